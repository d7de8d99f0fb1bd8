"""A plan for a trace of several hours: options that are sized for its peak, and a schedule for the answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfdb.core.errors import listing
from perfdb.core.limits import MAX_PLAN_REQUESTS, MAX_SCHEDULE_HOURS, MAX_WHOLE_DAY_REQUESTS
from perfdb.core.plans import Option, Plan
from perfdb.core.results import Progress
from perfdb.core.schedules import Hour
from perfdb.formats.traces import Trace, as_trace
from perfdb.service.capacity.fields import PlanFields
from perfdb.service.capacity.workloads import rows_within, times_of, trace_of, workload_of
from perfdb.serving.deployment import Deployment
from perfdb.serving.describing import context_warnings
from perfdb.serving.planner.problem import Problem
from perfdb.serving.planner.schedule import SHORTEST_STRETCH_S, Day, hours_of, schedule_of
from perfdb.serving.simulator.verdict import tail_requests
from perfdb.serving.workloads.traffic import HOUR_S, Stretch, Traffic
from perfdb.serving.workloads.workload import Workload

SHORTEST_S = 1.9 * HOUR_S  # of a trace that gets a schedule; a log of two hours spans a little less
TURN_GAPS = 10  # that a stretch of sessions lasts, so that few turns miss the one before in the cache
STRETCH_REQUESTS, MAX_STRETCH_REQUESTS = 4000, 40_000
FEWEST_TO_RESIZE = 1000  # requests in an hour that misses; the percentiles of fewer decide no purchase
MAX_SEARCHES, MISSES_A_SEARCH = 3, 2


class Searched(NamedTuple):
    plan: Plan
    problem: Problem
    workload: Workload  # all that the plan is for


# It plans with the query's fields so changed, and for these further loads.
Search = Callable[[Callable[[PlanFields], PlanFields], Sequence[Workload]], Searched]
Build = Callable[[Option, Workload], Deployment]


class Log:
    """The requests of a query in the order of their times, from which any stretch is cut quickly."""

    def __init__(self, fields: PlanFields, trace: Trace) -> None:
        time_s = times_of(trace)
        rows = rows_within(time_s, fields.from_s, fields.until_s)
        self._rows = rows[np.argsort(time_s[rows], kind="stable")][: fields.num_requests]
        self._fields, self._trace = fields, trace
        isl, osl = (trace.requests[name].to_numpy()[self._rows] for name in ("isl", "osl"))
        self.traffic = Traffic(time_s[self._rows], isl, osl)
        self.span_s = float(np.ptp(self.traffic.time_s))
        self.rate_multiplier = fields.rate_multiplier or 1
        if rate := fields.requests_per_s or fields.sessions_per_s:
            count = len(isl) if fields.requests_per_s else self._sessions()
            self.rate_multiplier *= rate * self.span_s / count

    def fields_of(self, stretch: Stretch) -> dict[str, Any]:
        """Returns the fields that make the stretch the whole load."""
        rows = self.traffic.rows(stretch)
        table = self._trace.requests.iloc[np.sort(self._rows[rows.start : rows.stop])]
        unset = ("from_s", "until_s", "num_requests", "requests_per_s", "sessions_per_s", "arrival_tick_s")
        return dict.fromkeys(unset) | {
            "requests": Trace(table.reset_index(drop=True), self._trace.warnings),
            "rate_multiplier": None if self.rate_multiplier == 1 else self.rate_multiplier,
        }

    def load_of(self, stretch: Stretch) -> Workload:
        return workload_of(self._fields.model_copy(update=self.fields_of(stretch)))

    @cached_property
    def stretch_requests(self) -> int:
        """It is how many requests it takes to judge one moment of the trace."""
        usual = max(STRETCH_REQUESTS, tail_requests(self._fields.limits))
        if "session_id" not in self._trace.requests:
            return usual
        stretch = self.traffic.busiest(self.traffic.whole, MAX_STRETCH_REQUESTS)[0]
        load = self.load_of(stretch)
        gaps_s = (load.arrival_s - load.arrival_s[load.previous_turn])[~load.is_first_turn]
        lasting = TURN_GAPS * gaps_s.sum() / max(1, len(gaps_s)) * (load.requests_per_s or 0)
        return max(usual, min(round(lasting), MAX_STRETCH_REQUESTS))

    def peaks(self) -> list[Stretch]:
        traffic, seconds = self.traffic, SHORTEST_STRETCH_S * self.rate_multiplier
        requests = traffic.requests_in(traffic.whole, seconds, self.stretch_requests)
        return traffic.busiest(traffic.whole, min(requests, MAX_STRETCH_REQUESTS))

    def day_of(self, searched: Searched, build: Build) -> Day:
        problem, option = searched.problem, searched.plan.options[0]
        deployment = build(option, problem.workload)
        return Day(
            problem,
            option,
            deployment,
            self.traffic,
            self.load_of,
            self.stretch_requests,
            self.rate_multiplier,
        )

    def _sessions(self) -> int:
        table = self._trace.requests
        names = table["session_id"].iloc[self._rows] if "session_id" in table else pd.Series([], dtype=object)
        return len(self._rows) - int(names.dropna().duplicated().sum())


def planned(fields: PlanFields, search: Search, build: Build, progress: Progress | None) -> Searched:
    """Any other load than a long trace is searched as it is."""
    if fields.requests is None or fields.concurrency or (fields.requests_per_s and fields.sessions_per_s):
        return search(_with({}), ())
    whole = _with({"requests": as_trace(fields.requests, "requests")})  # checked once
    trace = trace_of(_with({"from_s": None, "until_s": None})(whole(fields)))
    if "arrival_s" not in trace.requests or not (log := Log(fields, trace)).span_s:
        return search(whole, ())
    is_long = min(log.span_s, log.span_s / log.rate_multiplier) >= SHORTEST_S
    is_cut = len(log.traffic.time_s) > (MAX_WHOLE_DAY_REQUESTS if is_long else MAX_PLAN_REQUESTS)
    if not (is_long or is_cut):
        return search(whole, ())

    peaks = log.peaks() if is_cut else []
    adapted = partial(_of_peak, log.fields_of(peaks[0])) if is_cut else whole
    wants_schedule = is_long and not fields.gpus
    has_schedule = wants_schedule and len(log.traffic.hours) <= MAX_SCHEDULE_HOURS
    searched, others = search(adapted, list(map(log.load_of, peaks[1:]))), peaks[1:]
    day, hours = None, list[Hour]()
    for searches in range(1, MAX_SEARCHES + 1):
        if not searched.plan.options:
            break
        day = log.day_of(searched, build)
        hours = hours_of(day, progress) if has_schedule else []
        missed = [each for each in _missed(day, hours) if each not in others]
        if not missed or searches == MAX_SEARCHES:
            break
        if not (larger := search(adapted, list(map(log.load_of, others + missed)))).plan.options:
            break
        searched, others = larger, others + missed

    if is_cut:
        searched = _of_whole_trace(searched, [peaks[0], *others], fields, log, day)
    found = searched.plan
    if day and hours:
        found = _with_schedule(found, day, hours, fields.startup_s)
    elif day and wants_schedule:
        warning = f"a schedule covers at most {MAX_SCHEDULE_HOURS} hours; choose them with from_s and until_s"
        found = replace(found, warnings=[*found.warnings, warning])
    return searched._replace(plan=found)


def _with(changes: Mapping[str, Any]) -> Callable[[PlanFields], PlanFields]:
    return lambda fields: fields.model_copy(update=changes)


def _of_peak(load: Mapping[str, Any], fields: PlanFields) -> PlanFields:
    """An engine that needs no chunks for the peak's prompts might refuse a longer one of another hour."""
    return fields.model_copy(update={**load, "chunked_prefill": fields.chunked_prefill is not False})


def _missed(day: Day, hours: Sequence[Hour]) -> list[Stretch]:
    """Returns stretches that the deployment does not carry: a missed hour's, and the longest request's."""
    late = [each for each in hours if not each.meets_limits and each.requests >= FEWEST_TO_RESIZE]
    stretches = [Stretch(each.from_s, each.until_s) for each in late]
    missed = sorted(stretches, key=day.traffic.work_per_s)[-MISSES_A_SEARCH:]
    lengths = day.traffic.isl + day.traffic.osl
    row = int(np.argmax(lengths * day.deployment.main.settings.accepts(lengths)))
    if not day.deployment.main.capacity(int(lengths[row])):
        missed.append(day.traffic.starting_with(row, day.stretch_requests))
    return missed


def _of_whole_trace(
    searched: Searched, peaks: Sequence[Stretch], fields: PlanFields, log: Log, day: Day | None
) -> Searched:
    """Makes each option's query cut the first peak from the trace, and says what was simulated."""
    found, traffic = searched.plan, log.traffic
    window = peaks[0]._asdict() | fields.model_dump(include={"arrival_tick_s"}, exclude_none=True)
    lists: dict[str, Any] = {
        name: [replace(each, query=each.query | window) for each in getattr(found, name)]
        for name in ("options", "front", "fewest_gpus")
    }
    whole = Workload(traffic.time_s / log.rate_multiplier, traffic.isl, traffic.osl)
    warnings = found.warnings
    if day:  # the requests that the engine rejects are counted again
        of_peak = set(context_warnings(day.deployment, searched.workload))
        warnings = [
            *context_warnings(day.deployment, whole),
            *(each for each in warnings if each not in of_peak),
        ]
    times = listing(f"from {each.from_s:,} to {each.until_s:,} s" for each in peaks)
    answer = f"{found.answer} That is at the peak of the {len(whole):,} requests."
    warning = f"only the trace's busiest stretches were searched: {times}; the figures are those of the first"
    found = replace(
        found, **lists, answer=answer if found.options else found.answer, warnings=[*warnings, warning]
    )
    return Searched(found, searched.problem, whole)


def _with_schedule(found: Plan, day: Day, hours: list[Hour], startup_s: float) -> Plan:
    warnings = found.warnings
    if late := [str(each.hour) for each in hours if not each.meets_limits]:
        warnings = [
            f"with all its replicas, the answer misses the limits within hour {listing(late)}",
            *warnings,
        ]
    return replace(found, schedule=schedule_of(day, hours, startup_s), warnings=warnings)
