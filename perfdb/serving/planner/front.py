"""The trade between the time for a token and the tokens from a GPU, at full load."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from perfdb.serving.deployment import Deployment
from perfdb.serving.planner.demand import Demand
from perfdb.serving.planner.pruning import within_limits
from perfdb.serving.planner.screening import Candidate, Point
from perfdb.serving.planner.sizing import Design
from perfdb.serving.planner.trials import with_counts

T = TypeVar("T")

MOST_POINTS = 10  # each takes a simulation
MAX_PREFILL_LOAD = 0.8  # the share of time that a prefill replica may be busy; its queue grows fast beyond
MAX_DECODE_REPLICAS = 32  # more would hardly refine their ratio to those that prefill


class Operation(NamedTuple):
    """A deployment at one load, by formula."""

    deployment: Deployment
    point: Point  # of a replica that decodes
    requests_per_s: float


class Pairing(NamedTuple):
    """Replicas that prefill, for those that decode."""

    prefill: Candidate
    counts: tuple[int, int]
    gpus: int
    requests_per_s: float


def pareto(items: Iterable[T], cost: Callable[[T], float], gain: Callable[[T], float]) -> list[T]:
    """Those that no other matches in one respect and beats in the other, cheapest first."""
    front: list[T] = []
    best = -math.inf
    for item in sorted(items, key=lambda item: (cost(item), -gain(item))):
        if gain(item) > best:
            front.append(item)
            best = gain(item)
    return front


def operations(candidates: Sequence[Candidate], demand: Demand, max_gpus: int) -> Iterator[Operation]:
    """Of one platform: each replica alone, and each that only decodes in its best ratio to prefill."""
    candidates = list(within_limits(candidates, demand._replace(requests_per_s=None)))
    prefills = [
        each._replace(points=[point for point in each.points if point.prefill_load <= MAX_PREFILL_LOAD])
        for each in candidates
        if each.role == "prefill"
    ]
    prefills = pareto(prefills, lambda each: each.gpus, lambda each: each.busiest.requests_per_s / each.gpus)
    for each in candidates:
        if each.role == "both":
            yield from (Operation(each.deployment, point, point.requests_per_s) for point in each.points)
    decodes = [(each, point) for each in candidates if each.role == "decode" for point in each.points]
    for gpus in {each.gpus for each, _ in decodes}:  # a larger replica may leave no room for the other pool
        alike = (pair for pair in decodes if pair[0].gpus == gpus)
        for decode, point in pareto(alike, lambda pair: pair[1].tpot_ms, lambda pair: pair[1].requests_per_s):
            pairings = [each for prefill in prefills for each in _pairings(prefill, decode, point, max_gpus)]
            if pairings:
                best = max(pairings, key=lambda each: (round(each.requests_per_s / each.gpus, 9), -each.gpus))
                deployment = with_counts(Design((best.prefill, decode), demand).deployment, best.counts)
                yield Operation(deployment, point, best.requests_per_s)


def spread(options: Iterable[Operation]) -> list[Operation]:
    """Some of the front by formula, from one end of it to the other."""
    front = pareto(
        options, lambda each: each.point.tpot_ms, lambda each: each.requests_per_s / each.deployment.gpus
    )
    places = np.linspace(0, len(front) - 1, min(len(front), MOST_POINTS)).round().astype(int)
    return [front[place] for place in places]


def _pairings(prefill: Candidate, decode: Candidate, point: Point, max_gpus: int) -> Iterator[Pairing]:
    prefill_rate = prefill.busiest.requests_per_s
    for decodes in range(1, min(MAX_DECODE_REPLICAS, (max_gpus - prefill.gpus) // decode.gpus) + 1):
        decode_rate, decode_gpus = decodes * point.requests_per_s, decodes * decode.gpus
        room, balanced = (max_gpus - decode_gpus) // prefill.gpus, decode_rate / prefill_rate
        for count in sorted({min(room, max(1, rounded(balanced))) for rounded in (math.floor, math.ceil)}):
            rate = min(count * prefill_rate, decode_rate)
            yield Pairing(prefill, (count, decodes), count * prefill.gpus + decode_gpus, rate)
