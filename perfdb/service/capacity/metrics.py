"""The metrics of a run, whether `simulate` or `bench` gave its latencies."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfdb.core.capacity import Latency, LimitCheck
from perfdb.core.plans import rounded
from perfdb.serving.simulator.overload import is_overloaded, is_unsettled
from perfdb.serving.workloads.latencies import Latencies
from perfdb.serving.workloads.workload import Metric, Workload


class Ranges(NamedTuple):
    """The ends of each mean's 90% interval, as ratios to that mean. The gaps have TPOT's."""

    ttft: tuple[float, float]
    tpot: tuple[float, float]
    e2e: tuple[float, float]


def metrics_of(
    workload: Workload, run: Latencies, limits: Mapping[Metric, float], ranges: Ranges
) -> dict[str, Any]:
    """Returns the numbers of `Metrics`, for a run that served some request."""
    served = ~np.isnan(run.e2e_ms)
    good = served.copy()
    for metric, limit_ms in limits.items():
        good &= ~run.exceeds(metric, limit_ms)
    duration_s, has_gaps = _duration_s(run), not np.isnan(run.tpot_ms).all()
    return {
        "ttft": _latency(run, "ttft_ms", *ranges.ttft),
        "tpot": _latency(run, "tpot_ms", *ranges.tpot) if has_gaps else None,
        "itl": _latency(run, "itl_ms", *ranges.tpot) if has_gaps else None,
        "e2e": _latency(run, "e2e_ms", *ranges.e2e),
        "requests_per_s": int(served.sum()) / duration_s,
        "tokens_per_s": float(run.osl[served].sum()) / duration_s,
        "goodput_requests_per_s": int(good.sum()) / duration_s,
        "share_within_limits": float(good.mean()),
        "limits": [_check(run, metric, limit_ms) for metric, limit_ms in limits.items()],
        "duration_s": duration_s,
        "completed": int(served.sum()),
        "overloaded": is_overloaded(workload, run),
    }


def overload_warnings(workload: Workload, run: Latencies) -> Iterator[str]:
    if is_overloaded(workload, run):
        served_per_s = (~np.isnan(run.e2e_ms)).sum() / _duration_s(run)
        yield (
            f"the queue only grows: requests arrive at {rounded(workload.requests_per_s or 0)} a second and "
            f"are served at about {rounded(served_per_s)}, so a longer run has longer latencies"
        )
    elif is_unsettled(workload, run):
        yield (
            f"the requests all arrive within {rounded(np.ptp(run.sent_ms) / 1000)} s, and one takes "
            f"{rounded(np.nanmean(run.e2e_ms) / 1000)} s: that is too short to show whether this rate "
            "can be kept up; give more with num_requests"
        )


def requests_frame(workload: Workload, run: Latencies) -> pd.DataFrame:
    """In a closed loop, a request arrives when its client sends it."""
    sent_s = workload.arrival_s.min() + run.sent_ms / 1000
    return pd.DataFrame(
        {
            "arrival_s": sent_s if workload.concurrency else workload.arrival_s,
            "isl": workload.isl,
            "osl": run.osl,
            "ttft_ms": run.ttft_ms,
            "tpot_ms": run.tpot_ms,
            "e2e_ms": run.e2e_ms,
        }
    )


def _check(run: Latencies, metric: Metric, limit_ms: float) -> LimitCheck:
    measured_ms = run.latency_ms(metric)
    if np.isnan(measured_ms):
        return LimitCheck(metric.name, limit_ms, None, True)
    return LimitCheck(metric.name, limit_ms, measured_ms, measured_ms <= limit_ms)


def _duration_s(run: Latencies) -> float:
    return float(np.nanmax(run.sent_ms + run.e2e_ms)) / 1000


def _latency(run: Latencies, latency: str, low: float, high: float) -> Latency:
    mean_ms, p50_ms, p90_ms, p99_ms = (run.latency_ms(Metric(latency, p)) for p in (None, 50, 90, 99))
    return Latency(mean_ms, p50_ms, p90_ms, p99_ms, mean_ms * low, mean_ms * high)
