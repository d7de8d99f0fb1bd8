"""The metrics of a run, whether `simulate` or `bench` gave its latencies."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfdb.core.capacity import Latency, LimitCheck, SessionMetrics
from perfdb.core.plans import rounded
from perfdb.model.arrays import Floats
from perfdb.serving.simulator.overload import is_overloaded, is_unsettled
from perfdb.serving.workloads.latencies import Latencies
from perfdb.serving.workloads.workload import Metric, Sessions, Workload

STATISTICS = (None, 50, 90, 99)  # of a Latency: the mean, and percentiles
LATE_TURN_S = 1.0  # by which a turn may miss its own time before a warning says so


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
        "sessions": workload.sessions and _sessions(workload.sessions, run, ranges),
    }


def overload_warnings(workload: Workload, run: Latencies) -> Iterator[str]:
    if is_overloaded(workload, run):
        served_per_s = (~np.isnan(run.e2e_ms)).sum() / _duration_s(run)
        yield (
            f"the queue only grows: requests arrive at {rounded(workload.requests_per_s or 0)} a second and "
            f"are served at about {rounded(served_per_s)}, so a longer run has longer latencies"
        )
    elif is_unsettled(workload, run):
        yield f"{too_short(run)}; give more with num_requests"


def too_short(run: Latencies) -> str:
    return (
        f"the requests all arrive within {rounded(np.ptp(run.sent_ms) / 1000)} s, and one takes "
        f"{rounded(np.nanmean(run.e2e_ms) / 1000)} s: that is too short to show whether this rate "
        "can be kept up"
    )


def late_turn_warnings(workload: Workload, run: Latencies) -> Iterator[str]:
    late_s = run.sent_ms / 1000 - (workload.arrival_s - workload.arrival_s.min())
    is_late = workload.is_timed & ~workload.is_first_turn & (late_s > LATE_TURN_S)
    if is_late.any():
        yield (
            f"{is_late.sum():,} turns were sent up to {rounded(late_s[is_late].max())} s after their "
            "arrival_s, as the answer before had not ended; their latencies count from when they were sent"
        )


def requests_frame(workload: Workload, run: Latencies) -> pd.DataFrame:
    """In a closed loop a request arrives when its client sends it, and so does a session's later turn."""
    sent_s = workload.arrival_s.min() + run.sent_ms / 1000
    return pd.DataFrame(
        {
            "arrival_s": sent_s
            if workload.concurrency
            else np.where(workload.is_first_turn, workload.arrival_s, sent_s),
            "isl": workload.isl,
            "osl": run.osl,
            "ttft_ms": run.ttft_ms,
            "tpot_ms": run.tpot_ms,
            "e2e_ms": run.e2e_ms,
            **_turns(workload),
        }
    )


def prefix_columns(workload: Workload) -> dict[str, Any]:
    """Returns the columns from which a trace's reader makes these prefixes again."""
    if not (prefixes := workload.prefixes):
        return {}
    if not any(prefix.is_hashed for prefix in prefixes if prefix):
        codes, _ = pd.factorize(np.array([prefix and prefix.segment_ids[0] for prefix in prefixes], object))
        return {
            "prefix_id": codes,
            "prefix_len": [prefix.tokens if prefix else 0 for prefix in prefixes],
        }
    hashed = next(filter(None, prefixes))
    return {
        "hash_ids": pd.Series([prefix.segment_ids if prefix else () for prefix in prefixes]),
        "hash_block_size": [(prefix or hashed).segment_tokens for prefix in prefixes],
    }


def _turns(workload: Workload) -> dict[str, Any]:
    if not (sessions := workload.sessions):
        return {}
    return {
        "session_id": sessions.number if sessions.labels is None else sessions.labels,
        "turn": pd.Series(sessions.number).groupby(sessions.number).cumcount() + 1,
        "delay_s": np.where(workload.is_timed, np.nan, sessions.delay_s),
    }


def _sessions(sessions: Sessions, run: Latencies, ranges: Ranges) -> SessionMetrics:
    """Only the time that a session spends on answers is uncertain, and not that of its pauses."""
    is_first = sessions.previous < 0
    turns, busy_ms = (
        np.bincount(sessions.first, each, len(is_first))[is_first] for each in (None, run.e2e_ms)
    )
    ended_ms = pd.Series(run.sent_ms + run.e2e_ms).groupby(sessions.first).max().to_numpy()
    duration_ms = np.where(np.isnan(busy_ms), np.nan, ended_ms - run.sent_ms[is_first])
    busy_share = float(np.nansum(busy_ms) / (np.nansum(duration_ms) or 1))
    return SessionMetrics(
        count=len(turns),
        completed=int((~np.isnan(busy_ms)).sum()),
        mean_turns=float(turns.mean()),
        max_turns=int(turns.max()),
        duration=_latency_of(duration_ms, *(1 + (end - 1) * busy_share for end in ranges.e2e)),
        first_ttft=_latency_of(run.ttft_ms[is_first], *ranges.ttft),
        later_ttft=_latency_of(run.ttft_ms[~is_first], *ranges.ttft),
    )


def _check(run: Latencies, metric: Metric, limit_ms: float) -> LimitCheck:
    measured_ms = run.latency_ms(metric)
    if np.isnan(measured_ms):
        return LimitCheck(metric.name, limit_ms, None, True)
    return LimitCheck(metric.name, limit_ms, measured_ms, measured_ms <= limit_ms)


def _duration_s(run: Latencies) -> float:
    return float(np.nanmax(run.sent_ms + run.e2e_ms)) / 1000


def _latency(run: Latencies, latency: str, low: float, high: float) -> Latency:
    return _with_interval([run.latency_ms(Metric(latency, each)) for each in STATISTICS], low, high)


def _latency_of(values_ms: Floats, low: float, high: float) -> Latency | None:
    if np.isnan(values_ms).all():
        return None
    return _with_interval([Metric("", each).of(values_ms) for each in STATISTICS], low, high)


def _with_interval(statistics_ms: list[float], low: float, high: float) -> Latency:
    mean_ms, p50_ms, p90_ms, p99_ms = statistics_ms
    return Latency(mean_ms, p50_ms, p90_ms, p99_ms, mean_ms * low, mean_ms * high)
