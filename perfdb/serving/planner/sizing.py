"""The fewest replicas that meet the limits: formulas give a first guess, and simulations decide."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from perfdb.serving.deployment import Deployment
from perfdb.serving.planner.curves import FORMULA_ERROR, Curve
from perfdb.serving.planner.evaluation import Evaluation, counts_of, evaluate, with_counts
from perfdb.serving.planner.problem import Demand
from perfdb.serving.simulator.verdict import Limits, Missed, judge
from perfdb.serving.workloads.workload import Workload

Counts = tuple[int, ...]  # of replicas, in each pool

FIRST_GROWTH, MAX_GROWTH = 0.1, 0.5  # of a pool that is too small; it doubles with each failure
NO_GAIN = 0.95  # if growing one pool leaves this much of a latency, the other pool is the one to grow
NEAR_MISS = 1.15  # a share of the replicas that misses a limit by less may pass when all are simulated


@dataclass(frozen=True)
class Bounds:
    """What the formulas say of a deployment's size. It has a curve a pool, in the order of a request."""

    curves: tuple[Curve, ...]
    demand: Demand

    @property
    def deployment(self) -> Deployment:
        prefill = self.curves[0].deployment.main if len(self.curves) > 1 else None
        return replace(self.curves[-1].deployment, prefill=prefill)

    @property
    def needs(self) -> list[float]:
        """Returns the replicas that each pool needs. In a closed loop, the last pool sets the rate."""
        *others, last = self.curves
        if self.demand.requests_per_s:
            replicas = self.demand.requests_per_s / last.busiest.requests_per_s
        else:
            replicas = (self.demand.concurrency or 1) / (last.points[-1].batch_size * last.ranks)
        rate = replicas * last.busiest.requests_per_s
        return [*(rate / curve.busiest.requests_per_s for curve in others), replicas]

    @property
    def guess(self) -> Counts:
        return tuple(map(math.ceil, self.needs))

    @property
    def least(self) -> Counts:
        """Fewer replicas could not keep up, though a short simulation might not show it."""
        rate = self.demand.requests_per_s or 0
        return tuple(max(1, math.ceil(rate / curve.max_requests_per_s)) for curve in self.curves)

    @property
    def lifetime_s(self) -> float:
        """Returns how long a request stays in the last pool, with the guessed replicas."""
        curve, rate = self.curves[-1], (self.demand.requests_per_s or math.inf) / self.guess[-1]
        point = next((point for point in curve.points if point.requests_per_s >= rate), curve.points[-1])
        return point.batch_size * curve.ranks / point.requests_per_s

    def gpus(self, counts: Sequence[float]) -> float:
        return sum(count * curve.gpus for count, curve in zip(counts, self.curves, strict=True))

    def could_fit(self, max_gpus: int) -> bool:
        return self.gpus(self.least) <= max_gpus and self.gpus(self.needs) <= FORMULA_ERROR * max_gpus


class Sizer:
    """Searches the counts of one deployment's replicas. None is simulated twice on as many requests."""

    def __init__(self, bounds: Bounds, workload: Workload, max_gpus: int) -> None:
        self._bounds, self._workload, self._max_gpus = bounds, workload, max_gpus
        self._evaluations: dict[tuple[Counts, int], Evaluation] = {}

    @property
    def nearest_miss(self) -> Evaluation | None:
        failed = (each for each in self._evaluations.values() if not each.passes)
        return min(failed, key=lambda each: each.worst_excess, default=None)

    def smallest(self, sample: int) -> Evaluation | None:
        """Finds counts that pass on `sample` requests, and at which no pool can spare a replica."""
        bounds = self._bounds
        counts = tuple(map(max, bounds.guess, bounds.least))
        while bounds.gpus(counts) > self._max_gpus:  # the formulas may be too hard on it
            loads = {
                pool: need / (count - 1)
                for pool, (need, count) in enumerate(zip(bounds.needs, counts, strict=True))
                if count > bounds.least[pool]
            }
            if not loads:
                return None
            pool = min(loads, key=loads.__getitem__)
            counts = _with(counts, pool, counts[pool] - 1)
        return self._search(counts, sample, FIRST_GROWTH)

    def confirm(self, found: Evaluation, sample: int) -> Evaluation | None:
        """Repeats the search on more requests, from where it ended."""
        return self._search(counts_of(found.deployment), sample, FIRST_GROWTH / 4)

    def _search(self, counts: Counts, sample: int, growth: float) -> Evaluation | None:
        passing = self._grow(counts, sample, growth)
        for pool in range(len(counts)):
            passing = passing and self._shrink(passing, pool, sample)
        return passing

    def _grow(self, counts: Counts, sample: int, growth: float) -> Evaluation | None:
        """Adds replicas until the deployment passes, or exceeds max_gpus."""
        pool, last_excess = 0, math.inf
        while (spare_gpus := self._max_gpus - self._bounds.gpus(counts)) >= 0:
            found = self._evaluate(counts, sample)
            if found.passes:
                return found
            expected_excess = NO_GAIN * last_excess
            grew_wrong_pool = expected_excess > 1 and found.worst_excess >= expected_excess
            pool = len(counts) - 1 - pool if grew_wrong_pool else self._bottleneck(found)
            last_excess = found.worst_excess
            room = int(spare_gpus // self._bounds.curves[pool].gpus)
            counts = _with(counts, pool, counts[pool] + max(1, min(room, round(growth * counts[pool]))))
            growth = min(2 * growth, MAX_GROWTH)
        return None

    def _shrink(self, passing: Evaluation, pool: int, sample: int) -> Evaluation:
        """Takes replicas from one pool in strides that double, and that start again after a failure."""
        least, stride = self._bounds.least[pool], 1
        while (counts := counts_of(passing.deployment))[pool] > least:
            fewer = max(least, counts[pool] - stride)
            found = self._evaluate(_with(counts, pool, fewer), sample)
            if found.passes:
                passing, stride = found, 2 * stride
            else:
                least, stride = fewer + 1, 1
        return passing

    def _bottleneck(self, failed: Evaluation) -> int:
        """Blames the pool whose latency is late, or else the one with the least to spare by formula."""
        counts = counts_of(failed.deployment)
        if failed.misses("tpot_ms") or failed.misses("itl_ms"):
            return len(counts) - 1
        caches = [rank.cache for rank in failed.outcome.pools[-1].ranks]
        if failed.misses("ttft_ms") and all(cache.least_free > cache.capacity / 10 for cache in caches):
            return 0
        loads = [need / count for need, count in zip(self._bounds.needs, counts, strict=True)]
        return loads.index(max(loads))

    def _evaluate(self, counts: Counts, sample: int) -> Evaluation:
        for (tried, requests), found in self._evaluations.items():
            if tried == counts and (requests >= sample or _is_conclusive(found)):
                return found
        deployment = with_counts(self._bounds.deployment, counts)
        found = evaluate(deployment, self._workload, self._bounds.demand.limits, sample)
        self._evaluations[counts, sample] = found
        return found


def _is_conclusive(found: Evaluation) -> bool:
    """A router that chooses among replicas does better with all of them."""
    return found.share == 1 or (found.worst_excess > NEAR_MISS and found.deployment.router == "round_robin")


def _with(counts: Counts, pool: int, count: int) -> Counts:
    return (*counts[:pool], count, *counts[pool + 1 :])


def fewest_replicas(
    deployment: Deployment,
    workload: Workload,
    limits: Limits,
    max_gpus: int,
    headroom: float = 0,
    spare_replicas: int = 0,
) -> Deployment | None:
    """Finds counts that meet the limits, and at which no pool can spare a replica.

    It starts from the deployment's own counts. Those and the result's include the spares.
    """
    load, fewest = workload.heavier(1 + headroom) if headroom else workload, spare_replicas + 1

    @cache
    def passes(counts: Counts) -> bool:
        working = with_counts(deployment, tuple(count - spare_replicas for count in counts))
        try:
            return judge(working, load, limits, may_give_up=True).passes
        except Missed:
            return False

    counts, growth = tuple(max(fewest, count) for count in counts_of(deployment)), FIRST_GROWTH
    while with_counts(deployment, counts).gpus <= max_gpus and not passes(counts):
        grown = tuple(count + max(1, round(growth * count)) for count in counts)
        is_too_large = with_counts(deployment, grown).gpus > max_gpus
        counts = tuple(count + 1 for count in counts) if is_too_large else grown
        growth = min(2 * growth, MAX_GROWTH)
    if with_counts(deployment, counts).gpus > max_gpus:
        return None
    for pool in range(len(counts)):
        least, stride = fewest, 1
        while counts[pool] > least:
            fewer = _with(counts, pool, max(least, counts[pool] - stride))
            if passes(fewer):
                counts, stride = fewer, 2 * stride
            else:
                least, stride = fewer[pool] + 1, 1
    return with_counts(deployment, counts)
