"""What a deployment does with a workload, request by request."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from perfdb.core.capacity import Calibration, Simulation
from perfdb.core.errors import listing
from perfdb.core.limits import MAX_STEADY_REQUESTS
from perfdb.service.capacity.deployments import deployment_of
from perfdb.service.capacity.fields import Query, SimulateFields
from perfdb.service.capacity.metrics import (
    Ranges,
    late_turn_warnings,
    metrics_of,
    overload_warnings,
    prefix_columns,
    requests_frame,
    too_short,
)
from perfdb.service.capacity.workloads import has_open_length, workload_of
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.models import Models
from perfdb.serving.accuracy import accuracy_of
from perfdb.serving.deployment import Deployment
from perfdb.serving.describing import (
    description,
    does_not_fit,
    pricing_warnings,
)
from perfdb.serving.prices import cost_per_hour, costs_of
from perfdb.serving.simulator.breakdown import extrapolated_share, mean_steps
from perfdb.serving.simulator.loop import Outcome, Progress
from perfdb.serving.simulator.step_log import StepRow
from perfdb.serving.simulator.verdict import Verdict, judge
from perfdb.serving.validated import unchecked
from perfdb.serving.workloads.workload import Workload

MAX_UNASKED_REQUESTS = 30_000  # to which a given load is repeated if no limit asks for a verdict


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
    cost_per_hour(deployment, fields.price_per_gpu_hour)  # a missing price is refused before the run
    verdict = judge(
        deployment,
        workload,
        fields.limits,
        partial(workload_of, fields) if has_open_length(fields) else None,
        most_requests=MAX_STEADY_REQUESTS
        if fields.limits or has_open_length(fields)
        else MAX_UNASKED_REQUESTS,
        record="steps" if fields.record_steps else None,
        progress=progress,
    )
    found, tokens_per_s = summarize(deployment, verdict), verdict.tokens_per_s
    return replace(found, **costs_of(deployment, fields.price_per_gpu_hour, tokens_per_s)._asdict())


def check_weights_fit(deployment: Deployment, workload: Workload) -> None:
    for group in deployment.groups:
        if not group.holds_weights:
            raise does_not_fit(group, int((workload.isl + workload.osl).min()))


def summarize(deployment: Deployment, verdict: Verdict) -> Simulation:
    workload, outcome, limits = verdict.own.workload, verdict.own.outcome, verdict.own.limits
    served = ~np.isnan(outcome.e2e_ms)
    if not served.any():
        shortest = int((workload.isl + workload.osl).min())
        raise does_not_fit(min(deployment.groups, key=lambda group: group.capacity(shortest)), shortest)
    caches = [rank.cache for pool in outcome.pools for rank in pool.ranks]
    steps = mean_steps(outcome.pools)
    accuracy = accuracy_of(deployment, steps)
    ttft_share = float(np.nansum(outcome.ttft_ms) / np.nansum(outcome.e2e_ms))
    ranges = Ranges(accuracy.ttft, accuracy.tpot, accuracy.end_to_end(ttft_share))
    metrics = metrics_of(workload, outcome, limits, ranges)
    metrics |= _in_steady_state(verdict, metrics, ranges)
    reasons = unchecked(deployment, workload, limits)
    first = deployment.groups[0]
    return Simulation(
        **metrics,
        tokens_per_s_per_gpu=metrics["tokens_per_s"] / deployment.gpus,
        meets_limits=verdict.passes if limits else None,
        settled=verdict.longest.is_settled,
        steady_requests_per_s=verdict.requests_per_s,
        steady_tokens_per_s_per_gpu=verdict.tokens_per_s / deployment.gpus,
        rejected=int((~served).sum()),
        kv_cache_tokens=deployment.main.cache.tokens,
        gpu_cache_gib=first.cache.size_gib * first.replica.parallelism.gpus,
        preemptions=int(outcome.preemptions.sum()),
        mean_cache_use=float(np.mean([sample.cache_use for sample in outcome.timeline])),
        peak_cache_use=max(1 - cache.least_free / max(1, cache.capacity) for cache in caches),
        **_hit_rates(workload, outcome),
        gpus=deployment.gpus,
        validated=not reasons,
        unchecked=reasons,
        extrapolated_share=extrapolated_share(steps),
        deployment=description(deployment),
        warnings=[
            *_verdict_warnings(verdict),
            *_cache_warnings(deployment, workload, outcome),
            *late_turn_warnings(workload, outcome),
            *workload.warnings,
            *deployment.warnings,
            *pricing_warnings(deployment, steps),
        ],
        requests=requests_frame(workload, outcome).assign(
            cached_tokens=outcome.cached_tokens,
            host_cached_tokens=outcome.host_cached_tokens,
            preemptions=outcome.preemptions,
            replica=outcome.replica,
            rejected=~served,
            **prefix_columns(workload),
        ),
        timeline=_in_seconds(pd.DataFrame(outcome.timeline), "time"),
        steps=_steps(outcome),
    )


def _hit_rates(workload: Workload, outcome: Outcome) -> dict[str, Any]:
    """Each is a share of the served prompts' tokens, and counts a request when it was first admitted."""
    served = ~np.isnan(outcome.e2e_ms)
    tokens = int(workload.isl[served].sum())
    cached, on_host = int(outcome.cached_tokens.sum()), int(outcome.host_cached_tokens.sum())
    best = outcome.pools[0].best_cached_tokens(np.where(served, outcome.sent_ms, np.nan))
    return {
        "cache_hit_rate": cached / tokens,
        "gpu_cache_hit_rate": (cached - on_host) / tokens,
        "host_cache_hit_rate": on_host / tokens,
        "best_cache_hit_rate": None if best is None else best / tokens,
    }


def _in_steady_state(verdict: Verdict, metrics: Mapping[str, Any], ranges: Ranges) -> dict[str, Any]:
    """Returns the metrics that judge the run.

    Where its own figures look good and it still fails, the shares are those that could be kept up.
    """
    own, longest = verdict
    longer = metrics if longest is own else metrics_of(longest.workload, longest.outcome, own.limits, ranges)
    checks = [
        replace(
            check,
            is_met=check.is_met and later.is_met and verdict.keeps_up,
            sustained_ms=None if longest is own else later.measured_ms,
        )
        for check, later in zip(metrics["limits"], longer["limits"], strict=True)
    ]
    judged = {"limits": checks, "overloaded": longest.is_overloaded}
    if own.limits and own.is_within_limits and not verdict.passes:
        served_share = verdict.requests_per_s / (own.workload.requests_per_s or verdict.requests_per_s)
        judged["share_within_limits"] = min(longer["share_within_limits"], served_share)
        judged["goodput_requests_per_s"] = longer["goodput_requests_per_s"]
    return judged


def _verdict_warnings(verdict: Verdict) -> Iterator[str]:
    own, longest = verdict
    is_worse = longest.is_overloaded or (own.is_within_limits and not longest.is_within_limits)
    if not longest.is_settled:
        cure = "no limit counts as met" if own.limits else "give a limit, and it is repeated until that shows"
        yield f"{too_short(own.outcome)}; {cure}"
    elif longest is own:
        yield from overload_warnings(own.workload, own.outcome) if is_worse else ()
    elif is_worse:
        missed = [metric.name for metric, ratio in longest.excess.items() if ratio > 1]
        fault = "the queue only grows" if longest.is_overloaded else f"it misses {listing(missed)}"
        times = len(longest.workload) // len(own.workload)
        yield f"{too_short(own.outcome)}; sent {times} times in a row, {fault}"


def _cache_warnings(deployment: Deployment, workload: Workload, outcome: Outcome) -> Iterator[str]:
    rejected = np.isnan(outcome.e2e_ms) & deployment.main.settings.accepts(workload.isl + workload.osl)
    if rejected.any():
        shortest = (workload.isl + workload.osl)[rejected].min()
        yield (
            f"{rejected.sum()} of {len(workload)} requests can never fit in the KV cache, and were rejected; "
            f"the shortest of them has {shortest} tokens"
        )
    if preempted := np.count_nonzero(outcome.preemptions):
        yield f"the KV cache filled up: {preempted} of {len(workload)} requests were preempted and recomputed"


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
