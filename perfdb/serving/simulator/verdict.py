"""Whether a deployment meets limits in a steady state. `simulate` and `plan` both ask here.

A load that ends before the queues have settled proves nothing. So a synthetic load of open length is made
longer, and any other is played again several times in a row.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from perfdb.core.limits import MAX_OUTPUT_TOKENS, MAX_STEADY_REQUESTS
from perfdb.serving.deployment import Deployment
from perfdb.serving.simulator.loop import Outcome, Progress, run
from perfdb.serving.simulator.overload import FEWEST_REQUESTS, LIFETIMES, is_overloaded
from perfdb.serving.simulator.steady import requests_in_flight
from perfdb.serving.simulator.step_log import Record
from perfdb.serving.workloads.gaps import ITL, Gaps
from perfdb.serving.workloads.workload import Metric, Workload

Limits = Mapping[Metric, float]  # in ms
Resized = Callable[[int], Workload]  # gives so many requests of a load whose length was left open

CLEAR_EXCESS = 0.2  # of arrivals over service; an overload by less is looked at again in a longer run
FULL = 0.9  # of a rank's cache or of its max_num_seqs
FULL_LIFETIMES = 20  # in place of LIFETIMES: a server that is nearly full takes longest to settle
SESSION_LIFETIMES = 3  # the turns reach their full rate only once the first sessions have ended
TAIL_REQUESTS, MAX_TAIL_SAMPLE = 10, 20_000  # so many should lie beyond a limited percentile, of at most
MARGIN = 1.25  # on a length that is foreseen, so that one run is usually enough
MIN_GROWTH, MAX_GROWTH = 1.5, 8  # of a load from one run to the next


@dataclass(frozen=True, eq=False)
class Run:
    """A workload with what a deployment made of it."""

    workload: Workload
    outcome: Outcome
    limits: Limits

    @cached_property
    def excess(self) -> dict[Metric, float]:
        """Maps each limited metric to its latency over its limit, or to 0 if no request has it."""
        return _excess(self.outcome, self.limits)

    @cached_property
    def is_overloaded(self) -> bool:
        return is_overloaded(self.workload, self.outcome)

    @property
    def may_only_peak(self) -> bool:
        """A slight growth of the wait may be a peak at the load's end. That matters if all else passes."""
        is_slight = self.is_overloaded and not is_overloaded(self.workload, self.outcome, CLEAR_EXCESS)
        return is_slight and self.is_within_limits

    @property
    def is_within_limits(self) -> bool:
        return all(ratio <= 1 for ratio in self.excess.values())

    @property
    def is_full(self) -> bool:
        """Tells whether a typical rank ran short of cache, or of sequences."""
        pool = self.outcome.pools[-1]
        cache_use = [1 - rank.cache.least_free / max(1, rank.cache.capacity) for rank in pool.ranks]
        return float(np.median(cache_use)) > FULL or peak_running(self.outcome) > FULL * (
            pool.group.settings.max_num_seqs
        )

    @cached_property
    def settling_requests(self) -> float:
        """Returns how many requests it takes to tell a steady state.

        A burst needs none, nor does a closed loop, unless its clients are users, who take whole sessions.
        """
        workload, outcome = self.workload, self.outcome
        rate, is_served = workload.requests_per_s, ~np.isnan(outcome.e2e_ms)
        if (starts := len(workload.starts)) < FEWEST_REQUESTS or not is_served.any():
            return 0
        if not rate:
            return LIFETIMES * workload.users * len(workload) / starts
        life_s = float(outcome.e2e_ms[is_served].mean()) / 1000
        # On average, a turn is sent halfway through its session.
        session_s = 2 * float(
            np.mean(outcome.sent_ms / 1000 - (workload.arrival_s - workload.arrival_s.min()))
        )
        return rate * max(
            (FULL_LIFETIMES if self.is_full else LIFETIMES) * life_s, SESSION_LIFETIMES * session_s
        )

    @property
    def is_settled(self) -> bool:
        """An overload is as sure a verdict as a steady state."""
        return self.is_overloaded or len(self.workload) >= self.settling_requests


class Verdict(NamedTuple):
    """The run that is reported, and the one that lasted longest, which is the same if that was enough."""

    own: Run
    longest: Run

    @property
    def keeps_up(self) -> bool:
        return self.longest.is_settled and not self.longest.is_overloaded

    @property
    def excess(self) -> dict[Metric, float]:
        return {metric: max(ratio, self.longest.excess[metric]) for metric, ratio in self.own.excess.items()}

    @property
    def unserved(self) -> int:
        """Counts the requests that the engine would take, but that can never fit in its cache."""
        workload, outcome = self.own.workload, self.own.outcome
        is_accepted = outcome.pools[-1].group.settings.accepts(workload.isl + workload.osl)
        return int(np.isnan(outcome.e2e_ms[is_accepted]).sum())

    @property
    def passes(self) -> bool:
        return self.keeps_up and not self.unserved and max(self.excess.values(), default=0) <= 1

    @property
    def requests_per_s(self) -> float:
        """Returns the rate of arrival if it is kept up with, and else the rate at which all were served."""
        if (rate := self.own.workload.requests_per_s) and not self.longest.is_overloaded:
            return float(f"{rate:.12g}")  # as it was asked, without the error of working it out from times
        workload, outcome = self.longest.workload, self.longest.outcome
        if workload.sessions and workload.users:  # by Little's law, so that the run's two ends do not count
            in_sessions_ms = float(np.nansum(outcome.e2e_ms) + 1000 * workload.sessions.delay_s.sum())
            return 1000 * min(workload.users, len(workload.starts)) * len(workload) / in_sessions_ms
        return 1000 * len(outcome.osl) / float(np.nanmax(outcome.sent_ms + outcome.e2e_ms))

    @property
    def tokens_per_s(self) -> float:
        outcome = self.own.outcome
        return self.requests_per_s * float(np.mean(outcome.osl * ~np.isnan(outcome.e2e_ms)))


class Missed(Exception):
    """Ends a run that cannot meet its limits any more, whatever becomes of the other requests."""

    def __init__(self, so_far: Run, progress: float) -> None:
        self.so_far = so_far
        self.progress = progress  # the share of the requests that had been sent


def judge(
    deployment: Deployment,
    workload: Workload,
    limits: Limits,
    resized: Resized | None = None,
    *,
    may_give_up: bool = False,
    most_requests: int = MAX_STEADY_REQUESTS,
    record: Record = None,
    progress: Progress | None = None,
) -> Verdict:
    """With `may_give_up` it raises `Missed` as soon as a miss is certain."""

    def played(load: Workload, is_reported: bool) -> Run:
        watch = partial(_give_up_if_lost, load, limits) if may_give_up and limits else None
        reporting = (record, progress) if is_reported else (None, None)
        return Run(load, run(deployment, load, *reporting, watch), limits)

    most = min(most_requests, int(MAX_OUTPUT_TOKENS / workload.osl.mean()))
    if resized and (count := min(most, foreseen_requests(deployment, workload, limits))) > len(workload):
        workload = resized(count)
    own = longest = played(workload, True)
    is_first = True
    while not longest.is_settled or (is_first and own.may_only_peak):
        if may_give_up and not (resized or longest.is_within_limits):
            raise Missed(longest, 1)
        length, is_first = len(longest.workload), False
        wanted = min(max(MARGIN * longest.settling_requests, MIN_GROWTH * length), MAX_GROWTH * length)
        wanted = max(wanted, foreseen_requests(deployment, workload, {}))
        times = min(math.ceil(wanted / len(workload)), most // len(workload))
        if resized and length < most:
            own = longest = played(resized(min(most, _on_ladder(wanted))), True)
        elif times * len(workload) > length:
            longest = played(workload.repeated(times), False)
        else:
            break
    return Verdict(own, longest)


def foreseen_requests(deployment: Deployment, workload: Workload, limits: Limits) -> int:
    """Returns by formula how many requests of an open loop it will take to judge the deployment."""
    if not workload.requests_per_s:
        return 0
    in_flight = requests_in_flight(deployment.main, workload)
    return max(tail_requests(limits), _on_ladder(MARGIN * LIFETIMES * in_flight))


def tail_requests(limits: Limits) -> int:
    """Returns how many requests it takes to tell the highest percentile that is limited."""
    tail = min((1 - metric.percentile / 100 for metric in limits if metric.percentile), default=1)
    return round(TAIL_REQUESTS / max(tail, TAIL_REQUESTS / MAX_TAIL_SAMPLE))


def peak_running(outcome: Outcome) -> float:
    """Returns about the most requests that ran at once on a rank of the pool that decodes."""
    return max((sample.running for sample in outcome.timeline), default=0) / len(outcome.pools[-1].ranks)


def _on_ladder(count: float) -> int:
    """Rounds up to one of three lengths a doubling, so that like deployments meet the very same load."""
    return int(float(f"{1000 * 2 ** (math.ceil(3 * math.log2(max(count, 1) / 1000)) / 3):.2g}"))


def _excess(outcome: Outcome, limits: Limits) -> dict[Metric, float]:
    return {metric: float(np.nan_to_num(outcome.latency_ms(metric))) / ms for metric, ms in limits.items()}


def _give_up_if_lost(workload: Workload, limits: Limits, so_far: Outcome, now_ms: float) -> None:
    """Takes each latency that is not known yet at its least: the wait so far, or else zero."""
    is_counted = so_far.pools[-1].group.settings.accepts(workload.isl + workload.osl)
    waited_ms = np.where(is_counted, now_ms - so_far.sent_ms, np.nan)
    for metric, limit_ms in limits.items():
        if metric.latency == ITL:
            unseen = (workload.osl - 1)[is_counted].sum() - so_far.gaps.counts.sum()
            gaps = Gaps.joined([so_far.gaps, Gaps(np.zeros(1), np.array([unseen]))])
            least_ms = gaps.statistic(metric.percentile)
        else:
            known_ms = getattr(so_far, metric.latency)
            if metric.latency == "tpot_ms":
                known_ms = known_ms[is_counted & (workload.osl > 1)]
            else:
                known_ms = np.where(np.isnan(known_ms), waited_ms, known_ms)[is_counted]
            least_ms = metric.of(np.nan_to_num(known_ms))
        if least_ms > limit_ms:
            run_so_far = Run(workload, so_far, limits)
            run_so_far.excess[metric] = max(run_so_far.excess[metric], least_ms / limit_ms)
            raise Missed(run_so_far, float(np.mean(~np.isnan(so_far.sent_ms))))
