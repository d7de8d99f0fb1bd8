"""The fewest replicas that meet the limits: formulas give a first guess, and simulations decide."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from perfdb.serving.deployment import Deployment
from perfdb.serving.planner.demand import Demand
from perfdb.serving.planner.screening import Candidate
from perfdb.serving.planner.trials import Trial, counts_of, trial_of, with_counts
from perfdb.serving.workloads.workload import Workload

FIRST_GROWTH, MOST_GROWTH = 0.1, 0.5  # of a pool that is too small; it doubles with each failure
HELPED = 0.95  # if growing one pool leaves this much of a latency, the other pool is the one to grow
CLOSE = 1.15  # a share of the replicas that misses a limit by less may pass when the others are simulated too


@dataclass(frozen=True)
class Design:
    """A kind of replica for each pool, in the order that a request passes them."""

    pools: tuple[Candidate, ...]
    demand: Demand

    @property
    def deployment(self) -> Deployment:
        prefill = self.pools[0].deployment.main if len(self.pools) > 1 else None
        return replace(self.pools[-1].deployment, prefill=prefill)

    @property
    def needs(self) -> list[float]:
        """The replicas of each pool, by formula."""
        last = self.pools[-1].replicas_for(self.demand)
        rate = last * self.pools[-1].busiest.requests_per_s
        return [rate / pool.busiest.requests_per_s for pool in self.pools[:-1]] + [last]

    @property
    def least_counts(self) -> tuple[int, ...]:
        """Fewer could not keep up, though a short simulation might not show it."""
        rate = self.demand.requests_per_s or 0
        return tuple(max(1, math.ceil(rate / pool.most_requests_per_s)) for pool in self.pools)

    @property
    def guess(self) -> tuple[int, ...]:
        return tuple(map(math.ceil, self.needs))

    @property
    def lifetime_s(self) -> float:
        """Of a request, with the guessed replicas."""
        pool, rate = self.pools[-1], (self.demand.requests_per_s or math.inf) / self.guess[-1]
        point = next((point for point in pool.points if point.requests_per_s >= rate), pool.points[-1])
        return point.batch_size * pool.ranks / point.requests_per_s

    def gpus(self, counts: Sequence[float]) -> float:
        return sum(count * pool.gpus for count, pool in zip(counts, self.pools, strict=True))


class Sizer:
    """Searches the counts of one design. No deployment is simulated twice on as many requests."""

    def __init__(self, design: Design, workload: Workload, max_gpus: int) -> None:
        self.design, self._workload, self._max_gpus = design, workload, max_gpus
        self._trials: dict[tuple[tuple[int, ...], int], Trial] = {}

    @property
    def nearest(self) -> Trial | None:
        """Of the trials that failed."""
        failed = (trial for trial in self._trials.values() if not trial.passes)
        return min(failed, key=lambda trial: trial.worst_excess, default=None)

    def smallest(self, enough: int) -> Trial | None:
        """Judged on `enough` requests. Then no pool can spare a replica."""
        design = self.design
        counts = tuple(map(max, design.guess, design.least_counts))
        while design.gpus(counts) > self._max_gpus:  # the formulas may be too hard on it
            loads = {
                place: need / (count - 1)
                for place, (need, count) in enumerate(zip(design.needs, counts, strict=True))
                if count > design.least_counts[place]
            }
            if not loads:
                return None
            place = min(loads, key=loads.__getitem__)
            counts = _with(counts, place, counts[place] - 1)
        return self._settled(counts, enough, FIRST_GROWTH)

    def confirmed(self, trial: Trial, enough: int) -> Trial | None:
        """The same search from where it ended, on more requests."""
        return self._settled(counts_of(trial.deployment), enough, FIRST_GROWTH / 4)

    def _settled(self, counts: tuple[int, ...], enough: int, growth: float) -> Trial | None:
        passing = self._grown(counts, enough, growth)
        for place in range(len(counts)):
            passing = passing and self._shrunk(passing, place, enough)
        return passing

    def _grown(self, counts: tuple[int, ...], enough: int, growth: float) -> Trial | None:
        """The first that passes as replicas are added to these, within max_gpus."""
        place, last_excess = 0, math.inf
        while self.design.gpus(counts) <= self._max_gpus:
            trial = self._trial(counts, enough)
            if trial.passes:
                return trial
            has_helped = not 1 < HELPED * last_excess <= trial.worst_excess
            place = self._weakest(trial) if has_helped else len(counts) - 1 - place
            last_excess = trial.worst_excess
            room = self._most(counts, place) - counts[place]
            counts = _with(counts, place, counts[place] + max(1, min(room, round(growth * counts[place]))))
            growth = min(2 * growth, MOST_GROWTH)
        return None

    def _shrunk(self, passing: Trial, place: int, enough: int) -> Trial:
        """In strides that double, and start again after a failure."""
        least, stride = self.design.least_counts[place], 1
        while (counts := counts_of(passing.deployment))[place] > least:
            fewer = max(least, counts[place] - stride)
            trial = self._trial(_with(counts, place, fewer), enough)
            if trial.passes:
                passing, stride = trial, 2 * stride
            else:
                least, stride = fewer + 1, 1
        return passing

    def _weakest(self, trial: Trial) -> int:
        """The pool that decodes if tokens are slow, and else the one with the least to spare by formula."""
        counts = counts_of(trial.deployment)
        if any(metric.latency == "tpot_ms" and ratio > 1 for metric, ratio in trial.excess.items()):
            return len(counts) - 1
        loads = [need / count for need, count in zip(self.design.needs, counts, strict=True)]
        has_room = all(
            rank.cache.least_free > rank.cache.capacity / 10 for rank in trial.outcome.pools[-1].ranks
        )
        is_late = any(metric.latency == "ttft_ms" and ratio > 1 for metric, ratio in trial.excess.items())
        return 0 if is_late and has_room else loads.index(max(loads))

    def _most(self, counts: tuple[int, ...], place: int) -> int:
        return counts[place] + int(
            (self._max_gpus - self.design.gpus(counts)) // self.design.pools[place].gpus
        )

    def _trial(self, counts: tuple[int, ...], enough: int) -> Trial:
        for (tried, requests), trial in self._trials.items():
            if tried == counts and (requests >= enough or _is_conclusive(trial)):
                return trial
        deployment = with_counts(self.design.deployment, counts)
        trial = trial_of(deployment, self._workload, self.design.demand.limits, enough)
        self._trials[counts, enough] = trial
        return trial


def _is_conclusive(trial: Trial) -> bool:
    """A router that chooses among replicas does better with all of them."""
    is_far_off = trial.worst_excess > CLOSE
    return trial.share == 1 or (is_far_off and trial.deployment.router == "round_robin")


def _with(counts: tuple[int, ...], place: int, count: int) -> tuple[int, ...]:
    return (*counts[:place], count, *counts[place + 1 :])
