"""The trade between the time for a token and the tokens from a GPU, at full load."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from perfdb.serving.deployment import Deployment
from perfdb.serving.planner.curves import Curve, Point, curve_of, within_limits
from perfdb.serving.planner.evaluation import (
    MEAN_TPOT,
    MEAN_TTFT,
    Evaluation,
    as_asked,
    evaluate,
    with_counts,
)
from perfdb.serving.planner.problem import LIFETIMES, Lengths, Problem
from perfdb.serving.planner.space import Space
from perfdb.serving.simulator.closed_loop import closed_loop
from perfdb.serving.workloads.synthetic import synthetic

T = TypeVar("T")

MAX_POINTS = 10  # each takes a simulation
MAX_PREFILL_LOAD = 0.8  # the share of time that a prefill replica may be busy; its queue grows fast beyond
MAX_DECODE_REPLICAS = 32  # more would hardly refine their ratio to those that prefill
LOADS = (1, 0.9, 0.8, 0.65, 0.5, 0.3)  # shares of the formulas' load, tried until one meets the limits
MIN_POINT_REQUESTS, MAX_POINT_REQUESTS = 400, 100_000  # for a disaggregated point, whose means settle soon


class FrontPoint(NamedTuple):
    """A deployment at one load, by formula."""

    deployment: Deployment
    decoding: Point  # the load of a replica that decodes
    requests_per_s: float

    @property
    def requests_per_gpu(self) -> float:
        return self.requests_per_s / self.deployment.gpus


def front_of(spaces: Sequence[Space], problem: Problem, lengths: Lengths) -> list[Evaluation]:
    """Simulates some points of the formulas' front, from one end of it to the other."""
    points = (point for space in spaces for point in _points(space.curves, problem))
    front = pareto(points, lambda each: each.decoding.tpot_ms, lambda each: each.requests_per_gpu)
    places = np.linspace(0, len(front) - 1, min(len(front), MAX_POINTS)).round().astype(int)
    return pareto(
        filter(None, (_at_full_load(front[place], problem, lengths) for place in places)),
        lambda each: each.latencies_ms[MEAN_TPOT],
        lambda each: each.requests_per_s / each.deployment.gpus,
    )


def saturated(deployment: Deployment, problem: Problem, lengths: Lengths) -> Evaluation | None:
    """Evaluates aggregated replicas as `estimate` does one at its largest batch, with enough for the rate."""
    points = _points([curve_of(with_counts(deployment, (1,)), "both", problem.demand)], problem)
    busiest = max(points, key=lambda each: each.requests_per_s, default=None)
    if not (alone := busiest and _at_full_load(busiest, problem, lengths)):
        return None
    rate = as_asked(problem.demand.requests_per_s or 0)
    count = max(deployment.main.count, math.ceil(rate / alone.requests_per_s))
    clients = count * int(alone.in_flight[0])
    whole = replace(
        alone,
        deployment=with_counts(deployment, (count,)),
        requests_per_s=count * alone.requests_per_s,
        in_flight=[clients],
        load=_closed_load(clients),
        share=1 / count,
    )
    return whole if whole.deployment.gpus <= problem.max_gpus else None


def pareto(items: Iterable[T], cost: Callable[[T], float], gain: Callable[[T], float]) -> list[T]:
    """Returns those that no other matches in one respect and beats in the other, cheapest first."""
    front: list[T] = []
    best = -math.inf
    for item in sorted(items, key=lambda item: (cost(item), -gain(item))):
        if gain(item) > best:
            front.append(item)
            best = gain(item)
    return front


def _points(curves: Sequence[Curve], problem: Problem) -> Iterator[FrontPoint]:
    """Yields each replica of a platform alone, and each that only decodes in its best ratio to prefill."""
    curves = list(within_limits(curves, problem.demand._replace(requests_per_s=None)))
    for each in curves:
        if each.role == "both":
            yield from (FrontPoint(each.deployment, point, point.requests_per_s) for point in each.points)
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
            if paired := _best_pairing(prefills, decode, point, problem.max_gpus):
                yield paired


def _best_pairing(prefills: Sequence[Curve], decode: Curve, point: Point, max_gpus: int) -> FrontPoint | None:
    """Finds the counts of the two pools that serve the most requests a GPU, on the fewest GPUs."""
    best, best_rank = None, (0.0, 0)
    for prefill in prefills:
        prefill_rate = prefill.busiest.requests_per_s
        for decodes in range(1, min(MAX_DECODE_REPLICAS, (max_gpus - prefill.gpus) // decode.gpus) + 1):
            decode_rate, decode_gpus = decodes * point.requests_per_s, decodes * decode.gpus
            room, balanced = (max_gpus - decode_gpus) // prefill.gpus, decode_rate / prefill_rate
            for count in (min(room, max(1, rounded(balanced))) for rounded in (math.floor, math.ceil)):
                rate, gpus = min(count * prefill_rate, decode_rate), count * prefill.gpus + decode_gpus
                if (rank := (round(rate / gpus, 9), -gpus)) > best_rank:
                    both = replace(decode.deployment, prefill=prefill.deployment.main)
                    best, best_rank = FrontPoint(with_counts(both, (count, decodes)), point, rate), rank
    return best


def _at_full_load(point: FrontPoint, problem: Problem, lengths: Lengths) -> Evaluation | None:
    simulate = _open_loop if point.deployment.prefill else _closed_loop
    evaluations = (simulate(point, load, problem, lengths) for load in LOADS)
    return next((each for each in evaluations if each.passes), None)


def _closed_loop(point: FrontPoint, load: float, problem: Problem, lengths: Lengths) -> Evaluation:
    """Runs the benchmark that `estimate` does."""
    isl, osl, range_ratio = lengths
    found = closed_loop(
        point.deployment, isl, osl, max(1, int(load * point.decoding.batch_size)), range_ratio
    )
    return Evaluation(
        point.deployment,
        found.outcome,
        problem.demand.limits,
        {MEAN_TTFT: found.ttft_ms, MEAN_TPOT: float(np.nan_to_num(found.tpot_ms))},
        found.requests_per_s,
        [found.clients],
        load=_closed_load(found.clients),
    )


def _open_loop(point: FrontPoint, load: float, problem: Problem, lengths: Lengths) -> Evaluation:
    """Clients that all began at once would swamp a pool that only prefills, so requests come at a rate."""
    rate = load * point.requests_per_s
    in_flight = rate * point.decoding.tpot_ms * problem.demand.osl / 1000
    count = min(MAX_POINT_REQUESTS, max(MIN_POINT_REQUESTS, round(LIFETIMES / 2 * in_flight)))
    workload = synthetic(
        lengths.isl, lengths.osl, count, requests_per_s=rate, range_ratio=lengths.range_ratio
    )
    found = evaluate(point.deployment, workload, problem.demand.limits, MIN_POINT_REQUESTS)
    return replace(found, load={"requests_per_s": rate, "num_requests": count, "concurrency": None})


def _closed_load(clients: int) -> dict[str, int | None]:
    return {"concurrency": clients, "requests_per_s": None, "num_requests": None}
