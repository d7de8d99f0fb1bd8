"""The replicas of one deployment for each hour of a trace.

Simulating every request would take minutes, so each hour is sized on its busiest stretches. The rest of the
hour is inferred to need no more.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from perfdb.core.limits import MAX_OUTPUT_TOKENS, MAX_REQUESTS
from perfdb.core.plans import Option, rounded
from perfdb.core.results import Progress, tell
from perfdb.core.schedules import Hour, Schedule
from perfdb.serving.deployment import Deployment
from perfdb.serving.planner.problem import Problem
from perfdb.serving.planner.sizing import Counts, can_be_shared, fewest_replicas, share_of
from perfdb.serving.planner.workers import Workers
from perfdb.serving.prices import cost_per_hour
from perfdb.serving.simulator.overload import LIFETIMES
from perfdb.serving.simulator.verdict import MARGIN, Missed, Verdict, judge
from perfdb.serving.workloads.traffic import HOUR_S, Stretch, Traffic
from perfdb.serving.workloads.workload import Workload

SHORTEST_STRETCH_S = 75  # a shorter one would be played again and again, as if its burst had lasted
SECOND_LOOK = 4  # times as many requests are simulated, where the option's replicas miss at first
UNEVEN_RUNNING = 1.5  # times the scaling target; lengths that change through the day do this
HOURS_IN_A_ROW, ROWS_A_REPORT = 4, 8  # that one worker sizes; and between two reports of progress


@dataclass(frozen=True)
class Day:
    """A trace of some hours or days, and the option that was sized for its peak."""

    problem: Problem
    option: Option
    deployment: Deployment
    traffic: Traffic
    load_of: Callable[[Stretch], Workload]
    stretch_requests: int  # a fleet that takes more to fill is simulated on a share of its replicas
    rate_multiplier: float

    @property
    def most(self) -> Counts:
        """It has the option's replicas without the spares."""
        return tuple(count - self.problem.spare_replicas for count in self.deployment.counts)

    def with_spares(self, working: Counts) -> Deployment:
        return self.deployment.with_counts([count + self.problem.spare_replicas for count in working])


class Sized(NamedTuple):
    stretch: Stretch  # the busiest, or else one that the option's own replicas do not carry
    working: Counts | None  # None in that case
    running_requests: float = 0


def hours_of(day: Day, progress: Progress | None) -> list[Hour]:
    numbers, hours = range(len(day.traffic.hours)), list[Hour]()
    rows = [numbers[first : first + HOURS_IN_A_ROW] for first in numbers[::HOURS_IN_A_ROW]]
    with Workers(partial(_hours_in_a_row, day), day.problem.after_fork) as workers:
        for first in range(0, len(rows), ROWS_A_REPORT):
            tell(progress, len(hours), len(numbers))
            hours += chain.from_iterable(workers.map(rows[first : first + ROWS_A_REPORT]))
    tell(progress, len(hours), len(numbers))
    return hours


def _hours_in_a_row(day: Day, numbers: range) -> list[Hour]:
    """The search for each starts from the hour before, in proportion to the work, or else from the peak."""
    traffic, hours = day.traffic, []
    known = Sized(traffic.busiest(traffic.whole, day.stretch_requests)[0], day.most)
    for number in numbers:
        period = traffic.hours[number]
        requests = len(traffic.rows(period))
        found = _sized(day, period, known) if requests else Sized(period, (1,) * len(day.most))
        known = found if found.working and max(found.working) > 1 else known
        deployment = day.with_spares(found.working or day.most)
        hour = Hour(
            hour=number,
            requests=requests,
            requests_per_s=day.rate_multiplier * requests / (period.until_s - period.from_s),
            replicas=deployment.main.count,
            prefill_replicas=deployment.prefill.count if deployment.prefill else None,
            gpus=deployment.gpus,
            running_requests=found.running_requests,
            meets_limits=found.working is not None,
            from_s=found.stretch.from_s,
            until_s=found.stretch.until_s,
        )
        hours.append(hour)
    return hours


def _sized(day: Day, period: Stretch, known: Sized) -> Sized:
    """Finds the fewest replicas that carry the hour's busiest stretches.

    A stretch lasts for several lives of a request, whose tokens are taken to come as at the peak. If even the
    option's replicas miss on one, they may yet meet the limits over the hour, so a far longer one decides.
    """
    traffic, rows = day.traffic, day.traffic.rows(period)
    osl = float(traffic.osl[rows.start : rows.stop].mean())
    life_s = (day.option.ttft_ms + day.option.tpot_ms * osl) / 1000
    longest = int(min(MAX_REQUESTS, MAX_OUTPUT_TOKENS / osl)) // 2  # well within what one load may have
    seconds = day.rate_multiplier * max(SHORTEST_STRETCH_S, MARGIN * LIFETIMES * life_s)
    stretches = traffic.busiest(
        period, min(traffic.requests_in(period, seconds, day.stretch_requests), longest)
    )
    trials = Trials(day, stretches, day.stretch_requests)
    share = traffic.work_per_s(stretches[0]) / traffic.work_per_s(known.stretch)
    guess = (max(1, round(share * count)) for count in known.working or day.most)
    working = fewest_replicas(trials.carry, tuple(map(min, guess, day.most)), day.most)
    if working or stretches == [period]:
        return trials.sized(working or day.most)
    simulated = SECOND_LOOK * day.stretch_requests
    shares = min(day.most) if can_be_shared(day.deployment, day.problem.workload) else 1
    longer = traffic.busiest(period, min(shares * simulated, longest))
    return Trials(day, longer, simulated).sized(day.most)


class Trials:
    """Simulations of some stretches, each on about so many requests. Counts are without the spares."""

    def __init__(self, day: Day, stretches: list[Stretch], requests: int) -> None:
        self._day, self._requests = day, requests
        self._loads = {stretch: day.load_of(stretch) for stretch in stretches}
        self._passed = cache(self._judged)

    def carry(self, working: Counts) -> bool:
        return all(self._passed(stretch, working) for stretch in self._loads)

    def sized(self, working: Counts) -> Sized:
        if missed := next((each for each in self._loads if not self._passed(each, working)), None):
            return Sized(missed, None)
        day, (stretch, load) = self._day, next(iter(self._loads.items()))
        verdict = self._passed(stretch, working)
        if not verdict or day.problem.headroom or day.problem.spare_replicas:
            verdict = judge(*share_of(day.with_spares(working), load, self._requests), {})
        return Sized(stretch, working, _running(verdict))

    def _judged(self, stretch: Stretch, working: Counts) -> Verdict | None:
        """Returns None for a miss."""
        problem, deployment = self._day.problem, self._day.deployment.with_counts(working)
        trial = share_of(deployment, problem.stressed(self._loads[stretch]), self._requests)
        try:
            verdict = judge(*trial, problem.limits, may_give_up=True)
        except Missed:
            return None
        return verdict if verdict.passes else None


def _running(verdict: Verdict) -> float:
    """Returns the mean of the requests that run, for each replica of the pool that decodes."""
    outcome = verdict.longest.outcome
    running = [sample.running for sample in outcome.timeline]
    return sum(running) / max(1, len(running)) / outcome.pools[-1].group.count


def schedule_of(day: Day, hours: list[Hour], startup_s: float) -> Schedule:
    periods, groups = day.traffic.hours, day.deployment.groups
    needs = np.array([[each.prefill_replicas or 0, each.replicas][-len(groups) :] for each in hours])
    replica_hours = replica_seconds(periods, needs, startup_s) / HOUR_S
    span_hours = (periods[-1].until_s - periods[0].from_s) / HOUR_S
    gpu_hours = float(replica_hours @ [group.replica.parallelism.gpus for group in groups])
    peak_gpu_hours = day.deployment.gpus * span_hours
    saved = round(peak_gpu_hours - gpu_hours, 6)
    peak_price = cost_per_hour(day.deployment, day.problem.prices)
    prices = [
        cost_per_hour(day.deployment.with_counts(tuple(pool)), day.problem.prices) or 0
        for pool in np.eye(len(groups), dtype=int).tolist()
    ]
    saved_cost = peak_price and round(peak_price * span_hours - float(replica_hours @ prices), 6)
    target = _scaling_target(hours, day.problem.spare_replicas, startup_s)
    method = _method(day.traffic, hours)
    found = Schedule("", method, hours, startup_s, gpu_hours, peak_gpu_hours, saved, saved_cost, target)
    return replace(found, summary=_summary(found))


def _summary(found: Schedule) -> str:
    fewest, most = min(each.gpus for each in found.hours), max(each.gpus for each in found.hours)
    if fewest == most and not found.saved_gpu_hours:
        return "Every hour needs all of the answer's GPUs, so scaling saves nothing."
    share = found.saved_gpu_hours / found.peak_gpu_hours
    worth = f", which is worth {rounded(found.saved_cost)}" if found.saved_cost else ""
    text = (
        f"Scaling by the hour, from {fewest} to {most} GPUs, takes {rounded(found.gpu_hours)} GPU-hours in "
        f"place of {rounded(found.peak_gpu_hours)}, and saves {share:.0%}{worth}."
        f" Start replicas {found.startup_s:g} s before their hour"
    )
    if not (target := found.scale_at_running_requests):
        return f"{text}."
    text += f", or scale at {rounded(target)} running requests a replica."
    if (busiest := max(each.running_requests for each in found.hours)) > UNEVEN_RUNNING * target:
        text += f" That target saves less, as in other hours a replica carries up to {rounded(busiest)}."
    return text


def replica_seconds(periods: list[Stretch], needs: np.ndarray, startup_s: float) -> np.ndarray:
    """Sums each pool's replicas over time. At any time it has the most that it needs within `startup_s`."""
    starts, ends = np.array(periods, float).T
    edges = np.unique(np.concatenate([starts, ends, np.maximum(starts - startup_s, starts[0])]))
    total = np.zeros(needs.shape[1])
    for first_s, last_s in pairwise(edges):
        total += (last_s - first_s) * needs[(ends > first_s) & (starts - startup_s < last_s)].max(axis=0)
    return total


def _scaling_target(hours: list[Hour], spare_replicas: int, startup_s: float) -> float | None:
    """Returns a mean of running requests at which an autoscaler asks for the replicas of every hour.

    One replica fewer must exceed it, and it is no more than was seen to meet the limits. It leaves room for
    the steepest rise from one hour to the next, while a replica starts.
    There is none if one replica always does.
    """
    scaled = [each for each in hours if each.meets_limits and each.replicas > spare_replicas + 1]
    if not scaled:
        return None
    too_many = [each.running_requests * each.replicas / (each.replicas - 1) for each in scaled]
    rises = [after.requests_per_s / each.requests_per_s for each, after in pairwise(hours) if each in scaled]
    seen = max(each.running_requests for each in hours)
    return float(min([seen, *too_many]) / max([1, *rises]) ** min(1, startup_s / HOUR_S))


def _method(traffic: Traffic, hours: list[Hour]) -> str:
    covered = sum(len(traffic.rows(Stretch(each.from_s, each.until_s))) for each in hours)
    scaling = "Scaling itself was not simulated: the hours were, one by one, each from an empty cache."
    if covered >= len(traffic.time_s):
        return scaling
    return (
        f"Each hour is sized on its busiest stretches, which have {covered / len(traffic.time_s):.0%} of "
        "the requests, and on a share of a large fleet. The rest is inferred to need no more. " + scaling
    )
