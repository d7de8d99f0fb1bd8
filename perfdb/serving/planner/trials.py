"""One simulation that a search asks for, and the little that it needs to know of it. Both pickle."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from perfdb.core.errors import PerfDBError
from perfdb.serving.deployment import Deployment
from perfdb.serving.planner.options import Offer, figures_of, offer_of
from perfdb.serving.planner.problem import Problem
from perfdb.serving.planner.sizing import share_of
from perfdb.serving.simulator.overload import LIFETIMES
from perfdb.serving.simulator.steady import requests_in_flight
from perfdb.serving.simulator.verdict import (
    FULL,
    Missed,
    Run,
    Verdict,
    foreseen_requests,
    judge,
    peak_running,
)
from perfdb.serving.simulator.work import metered
from perfdb.serving.workloads.workload import Metric, Workload

SAMPLE_REQUESTS = 1500
# A distance is about the logarithm of the factor by which a deployment is too slow.
STEEP_LATENCIES, STEEP_WEIGHT = ("ttft_ms", "itl_ms"), 0.3  # a small change moves these much
HASTE_WEIGHT = 0.12  # for each factor of e by which a run ended early
OVERLOAD_DISTANCE = 0.03


class Size(NamedTuple):
    counts: tuple[int, ...]  # of the replicas in each pool, with the spares
    requests_per_s: float | None = None  # where that is searched


class Trial(NamedTuple):
    platform: int  # its place among the problem's
    fields: frozenset[tuple[str, Any]]  # the layout and the settings
    size: Size
    is_sample: bool
    may_give_up: bool = True
    most_work: float = math.inf


@dataclass(frozen=True)
class Result:
    """`distance` is 0 for a pass, and else grows with how far the deployment is from one."""

    distance: float
    excess: Mapping[Metric, float] = field(default_factory=dict)  # each latency over its limit, so far
    keeps_up: bool = True
    is_cache_full: bool = False
    peak_running: float = 0
    prompt_tokens: float = 0  # of a mean step that has any
    has_host_hits: bool = False
    work: float = 0  # in batches
    offer: Offer | None = None  # for a pass on the whole load
    refusal: tuple[str, Any] | None = None  # the message and code of an error

    @property
    def passes(self) -> bool:
        return not self.distance

    @property
    def worst_excess(self) -> float:
        return max(self.excess.values(), default=0)

    @property
    def could_trade(self) -> bool:
        """Tells whether only decoding is too slow, so that some time to a first token can be given for it."""
        waits = (ratio for metric, ratio in self.excess.items() if metric.latency in ("ttft_ms", "e2e_ms"))
        return self.is_slow_to_decode and max(waits, default=0) <= 1

    @property
    def is_slow_to_decode(self) -> bool:
        return any(ratio > 1 and metric.latency != "ttft_ms" for metric, ratio in self.excess.items())


def result_of(problem: Problem, trial: Trial) -> Result:
    with metered(trial.most_work) as work:
        try:
            result = _result(problem, trial)
        except Missed as missed:
            result = _summary(missed.so_far, missed.so_far.excess, missed.progress)
        except PerfDBError as error:
            if error.code not in ("too_large", "not_found"):
                raise
            result = Result(math.inf, refusal=(str(error), error.code))
    return replace(result, work=work.batches)


def expected_requests(problem: Problem, deployment: Deployment, rate: float | None) -> int:
    """Returns about how many requests a verdict on the whole load takes."""
    workload = problem.stressed(problem.workload_at(rate, None))
    return max(len(workload), foreseen_requests(deployment, workload, {}))


def _result(problem: Problem, trial: Trial) -> Result:
    """The limits must hold under the headroom with the spares down, and then just as the query has it."""
    platform, (counts, rate) = problem.platforms[trial.platform], trial.size
    deployment = platform.built(dict(trial.fields))
    assert deployment is not None
    working = deployment.with_counts(tuple(count - problem.spare_replicas for count in counts))
    check = partial(judge, limits=problem.limits, may_give_up=trial.may_give_up)

    def stressed(count: int | None) -> Workload:
        return problem.stressed(problem.workload_at(rate, count))

    if trial.is_sample:
        count = expected_requests(problem, working, rate)
        load = stressed(count) if problem.has_open_length else stressed(None)
        if not problem.has_open_length and len(load) <= SAMPLE_REQUESTS:  # its one pass, on cold caches
            once = check(working, load, most_requests=0).own
            if not once.is_within_limits:
                return _summary(once, once.excess)
        run = check(*_sample(working, load, count), most_requests=0).own
        return _summary(run, run.excess, keeps_up=not run.is_overloaded)

    hardest = verdict = check(working, stressed(None), resized=stressed if problem.has_open_length else None)
    for load in problem.other_loads:
        if not verdict.passes:
            break
        verdict = check(working, problem.stressed(load))
    deployment, as_asked = deployment.with_counts(counts), hardest
    # The query keeps the length that was hardest, so that its margins can be checked on the same requests.
    length = len(hardest.own.workload) if problem.has_open_length else None
    if verdict.passes and (problem.headroom or problem.spare_replicas):
        verdict = as_asked = check(deployment, problem.workload_at(rate, length))
    if not verdict.passes:
        return _of_verdict(verdict)
    fields = dict(trial.fields)
    if rate:
        fields |= {"requests_per_s": rate, "rate_multiplier": None, "sessions_per_s": None}
    if length:
        fields["num_requests"] = length
    return replace(
        _of_verdict(hardest), offer=offer_of(figures_of(deployment, as_asked), fields, platform, problem)
    )


def _sample(deployment: Deployment, workload: Workload, count: int) -> tuple[Deployment, Workload]:
    """Returns the busiest stretch of a load of `count` requests, and of that a share for as few replicas."""
    if len(workload) < count:
        workload = workload.repeated(round(count / len(workload)))
    if workload.requests_per_s and not workload.sessions:
        in_flight = requests_in_flight(deployment.main, workload)
        workload = workload.busiest(max(SAMPLE_REQUESTS, math.ceil(LIFETIMES * in_flight)))
    return share_of(deployment, workload, SAMPLE_REQUESTS)


def _of_verdict(verdict: Verdict) -> Result:
    if verdict.unserved:
        return Result(math.inf)
    return _summary(verdict.longest, verdict.excess, keeps_up=verdict.keeps_up)


def _summary(run: Run, excess: Mapping[Metric, float], progress: float = 1, keeps_up: bool = True) -> Result:
    distances = [
        math.log(ratio) * (STEEP_WEIGHT if metric.latency in STEEP_LATENCIES else 1)
        for metric, ratio in excess.items()
        if ratio > 1
    ]
    if not keeps_up:
        waits = np.nanmean(run.outcome.ttft_ms) / np.ptp(run.outcome.sent_ms)
        distances.append(OVERLOAD_DISTANCE + math.log1p(2 * waits))
    prefills = run.outcome.pools[0].log.prefill
    caches = [rank.cache for rank in run.outcome.pools[-1].ranks]
    return Result(
        max(distances, default=0) - HASTE_WEIGHT * math.log(progress),
        excess,
        keeps_up,
        any(cache.least_free < (1 - FULL) * cache.capacity for cache in caches),
        peak_running(run.outcome),
        prefills.prompt_tokens / max(1, prefills.steps),
        bool(run.outcome.host_cached_tokens.any()),
    )
