"""Deployments at full load, chosen by formula and then simulated."""

import math
from collections.abc import Sequence

from perfdb.service.capacity.planning.brief import LIFETIMES, Brief, Platform
from perfdb.service.capacity.planning.candidates import Screened
from perfdb.service.capacity.planning.options import (
    MEAN_TPOT,
    MEAN_TTFT,
    Proposal,
    Result,
    proposal_of,
    result_of,
)
from perfdb.serving.deployment import Deployment
from perfdb.serving.planner.front import Operation, operations, pareto, spread
from perfdb.serving.planner.screening import candidate_of
from perfdb.serving.planner.trials import trial_of, with_counts
from perfdb.serving.simulator.closed_loop import closed_loop
from perfdb.serving.workloads.synthetic import synthetic

LOADS = (
    1,
    0.9,
    0.8,
    0.65,
    0.5,
    0.3,
)  # shares of the formula's load, tried in turn until one meets the limits
FEWEST_REQUESTS, MOST_REQUESTS = 400, 100_000  # for a disaggregated point, whose means settle soon


def front_of(searches: Sequence[Screened], brief: Brief) -> list[Proposal]:
    platform_of = {}
    options = []
    for search in searches:
        for option in operations(search.candidates, brief.demand, brief.fields.max_gpus):
            platform_of[id(option)] = search.platform
            options.append(option)
    results = ((_at_full_load(option, brief), platform_of[id(option)]) for option in spread(options))
    found = [proposal_of(result, brief, platform) for result, platform in results if result]
    return pareto(found, lambda each: each.option.tpot_ms, lambda each: each.option.tokens_per_s_per_gpu)


def saturated(deployment: Deployment, platform: Platform, brief: Brief) -> Proposal | None:
    """Aggregated replicas as `estimate` sees one at its largest batch, and enough of them for the rate."""
    alone = with_counts(deployment, (1,))
    options = list(
        operations([candidate_of(alone, "both", brief.demand)], brief.demand, brief.fields.max_gpus)
    )
    result = _at_full_load(max(options, key=lambda each: each.requests_per_s), brief) if options else None
    if not result:
        return None
    count = max(deployment.main.count, math.ceil((brief.fields.requests_per_s or 0) / result.requests_per_s))
    clients = count * int(result.in_flight[0])
    whole = result._replace(
        deployment=with_counts(deployment, (count,)),
        requests_per_s=count * result.requests_per_s,
        in_flight=[clients],
        load=_clients(clients),
        share=1 / count,
    )
    return proposal_of(whole, brief, platform) if whole.deployment.gpus <= brief.fields.max_gpus else None


def _at_full_load(option: Operation, brief: Brief) -> Result | None:
    simulate = _open_loop if option.deployment.prefill else _closed_loop
    return next(filter(None, (simulate(option, load, brief) for load in LOADS)), None)


def _closed_loop(option: Operation, load: float, brief: Brief) -> Result | None:
    """Just as `estimate` runs it."""
    fields, deployment = brief.fields, option.deployment
    batch_size = max(1, int(load * option.point.batch_size))
    found = closed_loop(deployment, fields.isl or 1, fields.osl or 1, batch_size, fields.range_ratio)
    latencies_ms = {MEAN_TTFT: found.ttft_ms, MEAN_TPOT: 0 if math.isnan(found.tpot_ms) else found.tpot_ms}
    if any(latencies_ms[figure] > limit_ms for figure, limit_ms in fields.limits.items()):
        return None
    clients = batch_size * deployment.main.replica.parallelism.attention_dp_size
    rate = 1000 * clients / (found.ttft_ms + (found.mean_osl - 1) * latencies_ms[MEAN_TPOT])
    return Result(deployment, found.outcome, latencies_ms, rate, [clients], _clients(clients))


def _open_loop(option: Operation, load: float, brief: Brief) -> Result | None:
    """Clients that all began at once would swamp a pool that only prefills, so requests come at a rate."""
    fields, rate = brief.fields, load * option.requests_per_s
    in_flight = rate * option.point.tpot_ms * brief.demand.osl / 1000
    count = min(MOST_REQUESTS, max(FEWEST_REQUESTS, round(LIFETIMES / 2 * in_flight)))
    workload = synthetic(
        fields.isl or 1, fields.osl or 1, count, requests_per_s=rate, range_ratio=fields.range_ratio
    )
    trial = trial_of(option.deployment, workload, fields.limits, FEWEST_REQUESTS)
    return (
        result_of(trial, {"requests_per_s": rate, "num_requests": count, "concurrency": None})
        if trial.passes
        else None
    )


def _clients(count: int) -> dict[str, int | None]:
    return {"concurrency": count, "requests_per_s": None, "num_requests": None}
