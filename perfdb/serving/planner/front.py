"""With no load: the trade between the time for a token and the tokens from a GPU, at full load."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from perfdb.serving.deployment import Deployment
from perfdb.serving.planner.curves import Curve, Point, within_limits
from perfdb.serving.planner.options import MEAN_TPOT, MEAN_TTFT, Figures, Offer, figures_of, offer_of
from perfdb.serving.planner.problem import Fields, Lengths, Platform, Problem
from perfdb.serving.planner.space import Space
from perfdb.serving.planner.workers import Workers
from perfdb.serving.simulator.closed_loop import closed_loop
from perfdb.serving.simulator.verdict import Missed, Resized, Verdict, judge
from perfdb.serving.workloads.synthetic import REQUESTS_PER_CLIENT, synthetic
from perfdb.serving.workloads.workload import Workload

T = TypeVar("T")

MAX_POINTS = 10  # each takes a simulation
MAX_PREFILL_LOAD = 0.8  # the share of time that a prefill replica may be busy; its queue grows fast beyond
MAX_DECODE_REPLICAS = 32  # more would hardly refine their ratio to those that prefill
LOADS = (1, 0.9, 0.8, 0.65, 0.5, 0.3)  # shares of the formulas' load, tried until one meets the limits
MIN_POINT_REQUESTS = 400  # for a disaggregated point, whose means settle soon
NEAR_LIMIT = (
    0.9  # an estimate may simulate only a part of its load, so above this share the whole must pass too
)
SMALLER_FLEET = 0.95  # a pairing on fewer GPUs is preferred if it serves this share as much a GPU


class FrontPoint(NamedTuple):
    """A deployment at one load, by formula."""

    platform: Platform
    deployment: Deployment
    decoding: Point  # the load of a replica that decodes
    requests_per_s: float

    @property
    def requests_per_gpu(self) -> float:
        return self.requests_per_s / self.deployment.gpus


def at_full_load(spaces: Sequence[Space], problem: Problem, lengths: Lengths) -> list[Offer]:
    """Simulates some points of each mode's front by formula, from one end of it to the other."""
    points = [point for space in spaces for point in _points(space, problem.max_gpus)]
    chosen: list[FrontPoint] = []
    for mode in problem.modes:
        of_mode = (each for each in points if each.deployment.mode == mode)
        front = pareto(of_mode, lambda each: each.decoding.tpot_ms, lambda each: each.requests_per_gpu)
        places = np.linspace(len(front) - 1, 0, min(len(front), MAX_POINTS // len(problem.modes)))
        chosen += [front[place] for place in places.round().astype(int)]

    def offer_at(place: int) -> Offer | None:
        return _at_full_load(chosen[place], problem, lengths)

    with Workers(offer_at, problem.after_fork) as workers:
        return list(filter(None, workers.map(range(len(chosen)))))


def front_among(offers: Iterable[Offer]) -> list[Offer]:
    return pareto(offers, lambda each: each.option.tpot_ms, lambda each: each.option.tokens_per_s_per_gpu)


def pareto(items: Iterable[T], cost: Callable[[T], float], gain: Callable[[T], float]) -> list[T]:
    """Returns those that no other matches in one respect and beats in the other, cheapest first."""
    front: list[T] = []
    best = -math.inf
    for item in sorted(items, key=lambda item: (cost(item), -gain(item))):
        if gain(item) > best:
            front.append(item)
            best = gain(item)
    return front


def _points(space: Space, max_gpus: int) -> Iterator[FrontPoint]:
    """Yields each replica of a platform alone, and each that only decodes in its best ratio to prefill."""
    curves = list(within_limits(space.curves, space.demand))
    for each in curves:
        if each.role == "both":
            yield from (
                FrontPoint(space.platform, each.deployment, point, point.requests_per_s)
                for point in each.points
            )
    prefills = [
        each._replace(points=[point for point in each.points if point.prefill_load <= MAX_PREFILL_LOAD])
        for each in curves
        if each.role == "prefill"
    ]
    prefills = pareto(prefills, lambda each: each.gpus, lambda each: each.busiest.requests_per_s / each.gpus)
    decodes = [(each, point) for each in curves if each.role == "decode" for point in each.points]
    for gpus in {each.gpus for each, _ in decodes}:  # a larger replica may leave no room for the other pool
        alike = (pair for pair in decodes if pair[0].gpus == gpus)
        for decode, point in pareto(alike, lambda pair: pair[1].tpot_ms, lambda pair: pair[1].requests_per_s):
            pairings = [*_pairings(space.platform, prefills, decode, point, max_gpus)]
            enough = SMALLER_FLEET * max((each.requests_per_gpu for each in pairings), default=0)
            if good := [each for each in pairings if each.requests_per_gpu >= enough]:
                yield min(good, key=lambda each: (each.deployment.gpus, -each.requests_per_s))


def _pairings(
    platform: Platform, prefills: Sequence[Curve], decode: Curve, point: Point, max_gpus: int
) -> Iterator[FrontPoint]:
    """Yields the counts of the two pools that are nearest to a balance."""
    for prefill in prefills:
        prefill_rate, both = (
            prefill.busiest.requests_per_s,
            replace(decode.deployment, prefill=prefill.deployment.main),
        )
        for decodes in range(1, min(MAX_DECODE_REPLICAS, (max_gpus - prefill.gpus) // decode.gpus) + 1):
            decode_rate, room = (
                decodes * point.requests_per_s,
                (max_gpus - decodes * decode.gpus) // prefill.gpus,
            )
            balanced = decode_rate / prefill_rate
            for count in {min(room, max(1, rounded(balanced))) for rounded in (math.floor, math.ceil)}:
                rate = min(count * prefill_rate, decode_rate)
                yield FrontPoint(platform, both.with_counts((count, decodes)), point, rate)


def _at_full_load(point: FrontPoint, problem: Problem, lengths: Lengths) -> Offer | None:
    simulate = _open_loop if point.deployment.prefill else _closed_loop
    found = next(filter(None, (simulate(point, load, problem, lengths) for load in LOADS)), None)
    return found and offer_of(*found, point.platform, problem)


def _closed_loop(
    point: FrontPoint, load: float, problem: Problem, lengths: Lengths
) -> tuple[Figures, Fields] | None:
    """Runs the benchmark that `estimate` does."""
    (isl, osl, range_ratio), deployment = lengths, point.deployment
    found = closed_loop(deployment, isl, osl, max(1, int(load * point.decoding.batch_size)), range_ratio)
    latencies_ms = {MEAN_TTFT: found.ttft_ms, MEAN_TPOT: float(np.nan_to_num(found.tpot_ms))}
    excess = max((latencies_ms[metric] / limit_ms for metric, limit_ms in problem.limits.items()), default=0)
    count, rate = REQUESTS_PER_CLIENT * found.clients, found.requests_per_s
    whole = synthetic(isl, osl, count, concurrency=found.clients, range_ratio=range_ratio)
    if excess > 1 or (excess > NEAR_LIMIT and not _passing(deployment, whole, problem)):
        return None
    figures = Figures(
        deployment, whole, found.outcome, latencies_ms, rate, rate * found.mean_osl, [found.clients], {}
    )
    return figures, {"concurrency": found.clients}


def _open_loop(
    point: FrontPoint, load: float, problem: Problem, lengths: Lengths
) -> tuple[Figures, Fields] | None:
    """Clients that all began at once would swamp a pool that only prefills, so requests come at a rate."""
    rate = float(f"{load * point.requests_per_s:.3g}")

    def resized(count: int) -> Workload:
        return synthetic(
            lengths.isl, lengths.osl, count, requests_per_s=rate, range_ratio=lengths.range_ratio
        )

    if not (verdict := _passing(point.deployment, resized(MIN_POINT_REQUESTS), problem, resized)):
        return None
    fields = {"requests_per_s": rate, "num_requests": len(verdict.own.workload)}
    return figures_of(point.deployment, verdict), fields


def _passing(
    deployment: Deployment, workload: Workload, problem: Problem, resized: Resized | None = None
) -> Verdict | None:
    try:
        verdict = judge(deployment, workload, problem.limits, resized, may_give_up=True)
    except Missed:
        return None
    return verdict if verdict.passes else None
