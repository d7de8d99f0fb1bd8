"""What a deployment does with a workload, request by request."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from perfdb.core.capacity import Calibration, Latency, Simulation
from perfdb.core.plans import rounded
from perfdb.service.capacity.deployments import deployment_of
from perfdb.service.capacity.fields import Query, SimulateFields
from perfdb.service.capacity.workloads import workload_of
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.models import Models
from perfdb.serving.accuracy import accuracy_with_tables
from perfdb.serving.cost.overheads import ErrorRange
from perfdb.serving.deployment import Deployment
from perfdb.serving.describing import (
    description,
    does_not_fit,
    pricing_warnings,
)
from perfdb.serving.simulator.breakdown import extrapolated_share, mean_steps
from perfdb.serving.simulator.loop import Outcome, Progress, run
from perfdb.serving.simulator.overload import is_overloaded, is_unsettled
from perfdb.serving.simulator.step_log import StepRow
from perfdb.serving.workloads.workload import Metric, Workload


def simulate(
    snapshot: Snapshot,
    models: Models,
    query: Query,
    calibration: Calibration | None = None,
    progress: Progress | None = None,
) -> Simulation:
    fields = SimulateFields.parse(query)
    workload = workload_of(fields)
    deployment = deployment_of(snapshot, models, fields, workload, calibration)
    check_weights_fit(deployment, workload)
    return summarize(
        deployment,
        workload,
        run(deployment, workload, "steps" if fields.record_steps else None, progress),
        fields.limits,
    )


def check_weights_fit(deployment: Deployment, workload: Workload) -> None:
    for group in deployment.groups:
        if not group.holds_weights:
            raise does_not_fit(group, int((workload.isl + workload.osl).min()))


def summarize(
    deployment: Deployment, workload: Workload, outcome: Outcome, limits: Mapping[Metric, float]
) -> Simulation:
    """Goodput counts the requests that meet the tightest limit on each latency."""
    served = ~np.isnan(outcome.e2e_ms)
    if not served.any():
        shortest = int((workload.isl + workload.osl).min())
        raise does_not_fit(min(deployment.groups, key=lambda group: group.capacity(shortest)), shortest)
    good = served.copy()
    for metric, limit_ms in limits.items():
        good &= ~outcome.exceeds(metric, limit_ms)
    duration_s = float(np.nanmax(outcome.sent_ms + outcome.e2e_ms)) / 1000
    tokens_per_s = float(workload.osl[served].sum()) / duration_s
    caches = [rank.cache for pool in outcome.pools for rank in pool.ranks]
    steps = mean_steps(outcome.pools)
    accuracy = accuracy_with_tables(deployment, steps)
    ttft_share = float(np.nansum(outcome.ttft_ms) / np.nansum(outcome.e2e_ms))
    overloaded = is_overloaded(workload, outcome)
    has_gaps = not np.isnan(outcome.tpot_ms).all()
    return Simulation(
        ttft=_latency(outcome, "ttft_ms", accuracy.ttft),
        tpot=_latency(outcome, "tpot_ms", accuracy.tpot) if has_gaps else None,
        itl=_latency(outcome, "itl_ms", accuracy.tpot) if has_gaps else None,
        e2e=_latency(outcome, "e2e_ms", accuracy.end_to_end(ttft_share)),
        requests_per_s=int(served.sum()) / duration_s,
        tokens_per_s=tokens_per_s,
        tokens_per_s_per_gpu=tokens_per_s / deployment.gpus,
        goodput_requests_per_s=int(good.sum()) / duration_s,
        share_within_limits=float(good.mean()),
        duration_s=duration_s,
        completed=int(served.sum()),
        rejected=int((~served).sum()),
        preemptions=int(outcome.preemptions.sum()),
        mean_cache_use=float(np.mean([sample.cache_use for sample in outcome.timeline])),
        peak_cache_use=max(1 - cache.least_free / max(1, cache.capacity) for cache in caches),
        cache_hit_rate=float(outcome.cached_tokens.sum() / workload.isl[served].sum()),
        overloaded=overloaded,
        gpus=deployment.gpus,
        validated=deployment.validated,
        extrapolated_share=extrapolated_share(steps),
        deployment=description(deployment),
        warnings=[
            *_load_warnings(workload, outcome, overloaded, duration_s),
            *workload.warnings,
            *deployment.warnings,
            *pricing_warnings(deployment, steps),
        ],
        requests=_requests(workload, outcome),
        timeline=_in_seconds(pd.DataFrame(outcome.timeline), "time"),
        steps=_steps(outcome),
    )


def _latency(outcome: Outcome, latency: str, ratios: ErrorRange) -> Latency:
    mean_ms, p50_ms, p90_ms, p99_ms = (outcome.latency_ms(Metric(latency, p)) for p in (None, 50, 90, 99))
    return Latency(mean_ms, p50_ms, p90_ms, p99_ms, mean_ms * ratios.low, mean_ms * ratios.high)


def _load_warnings(
    workload: Workload, outcome: Outcome, overloaded: bool, duration_s: float
) -> Iterator[str]:
    rejected = np.isnan(outcome.e2e_ms)
    if overloaded:
        sent_per_s, served_per_s = workload.requests_per_s or 0, (~rejected).sum() / duration_s
        yield (
            f"the queue only grows: requests arrive at {rounded(sent_per_s)} a second and are "
            f"served at about {rounded(served_per_s)}, so a longer run has longer latencies"
        )
    elif is_unsettled(workload, outcome):
        yield (
            f"the requests all arrive within {rounded(np.ptp(outcome.sent_ms) / 1000)} s, and one takes "
            f"{rounded(np.nanmean(outcome.e2e_ms) / 1000)} s: that is too short to show whether this rate "
            "can be kept up; give more with num_requests"
        )
    if rejected.any():
        shortest = (workload.isl + workload.osl)[rejected].min()
        yield (
            f"{rejected.sum()} of {len(workload)} requests can never fit in the KV cache, and were rejected; "
            f"the shortest of them has {shortest} tokens"
        )
    if preempted := np.count_nonzero(outcome.preemptions):
        yield f"the KV cache filled up: {preempted} of {len(workload)} requests were preempted and recomputed"


def _requests(workload: Workload, outcome: Outcome) -> pd.DataFrame:
    """In a closed loop, a request arrives when its client sends it."""
    sent_s = workload.arrival_s.min() + outcome.sent_ms / 1000
    return pd.DataFrame(
        {
            "arrival_s": sent_s if workload.concurrency else workload.arrival_s,
            "isl": workload.isl,
            "osl": workload.osl,
            "ttft_ms": outcome.ttft_ms,
            "tpot_ms": outcome.tpot_ms,
            "e2e_ms": outcome.e2e_ms,
            "cached_tokens": outcome.cached_tokens,
            "preemptions": outcome.preemptions,
            "replica": outcome.replica,
            "rejected": np.isnan(outcome.e2e_ms),
        }
    )


def _steps(outcome: Outcome) -> pd.DataFrame | None:
    if outcome.pools[0].log.rows is None:
        return None
    roles = ("prefill", "decode") if len(outcome.pools) > 1 else ("both",)
    frames = [
        pd.DataFrame(pool.log.rows, columns=list(StepRow._fields)).assign(role=role)
        for pool, role in zip(outcome.pools, roles, strict=True)
        if pool.log.rows
    ]
    return _in_seconds(pd.concat(frames).sort_values("start_ms", kind="stable", ignore_index=True), "start")


def _in_seconds(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    frame.insert(0, f"{name}_s", frame.pop(f"{name}_ms") / 1000)
    return frame
