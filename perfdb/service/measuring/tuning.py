"""Searching an implementation's configs at each point of a sweep."""

import math
import os
import time
from collections import Counter
from dataclasses import replace
from functools import partial

from perfdb.collect.collector import Setup, bench_of, shape_of
from perfdb.collect.fleet.discovery import open_fleet
from perfdb.collect.fleet.station import LocalStation
from perfdb.collect.own.finding import Measurable
from perfdb.collect.tuner import Budget, SearchResult, Seeds, precompile, search_result, tune_shape
from perfdb.core.bench import Implementation, Point, no_configs
from perfdb.core.devices import DEVICES, find_device
from perfdb.core.errors import PerfDBError, listing
from perfdb.core.op import Op
from perfdb.core.records import Record, to_json
from perfdb.service.measuring.options import TuneOptions
from perfdb.service.measuring.running import (
    CollectReport,
    Monitor,
    Request,
    SinkOpener,
    earlier_records,
    run_sweep,
)
from perfdb.service.measuring.sinks import Sink

COMPILE_SHARE = 0.5  # the most of a budget that compiling ahead may take
MAX_JOBS = 8  # each holds a CUDA context and a shape's inputs

Searched = tuple[Record, SearchResult]  # a shape's first record, which names it, and the search's result


def run(
    target: Measurable, options: TuneOptions, open_sink: SinkOpener, monitor: Monitor
) -> tuple[CollectReport, list[Searched]]:
    request = options.request(target)
    with open_sink() as sink:
        return tune(request, sink, monitor, options.budget, options.jobs)


def tune(
    request: Request, sink: Sink, monitor: Monitor, budget_s: float | None = None, jobs: int | None = None
) -> tuple[CollectReport, list[Searched]]:
    """The totals, and each searched shape with its result. `jobs` processes compile ahead."""
    started = time.time()
    request = replace(request, setup=_only_tunable(request.setup))
    budget_s = math.inf if budget_s is None else budget_s
    deadline = started + budget_s
    with open_fleet(request.setup, request.ray_address, monitor.note) as stations:
        first = stations[0]
        _refuse_untunable(request.setup.op, first.info.impl_name)
        seeds = _seeds(request, first.info.impl_name, first.info.series_fields["device"], sink, monitor)
        if isinstance(first, LocalStation):  # a Ray cluster's nodes do not share this host's compiler cache
            workers = jobs or min(MAX_JOBS, os.cpu_count() or 1)
            points = _without_trials(request, first, sink)
            with monitor.progress_bar("compiling") as advance:
                precompile(first, points, workers, started + COMPILE_SHARE * budget_s, advance, seeds)
        # Each kind of station takes every point.
        of_each_kind = Counter(to_json(station.info.series_fields) for station in stations)
        budget = Budget.shared(deadline, request.points, min(of_each_kind.values()))
        report, tasks = run_sweep(request, stations, partial(tune_shape, budget, seeds=seeds), sink, monitor)
    results = [(task.used[0], search_result(task.used)) for task in tasks if task.used]
    if report.already_stored:
        monitor.note(f"{report.already_stored} stored measurements were used; --repeat measures them again")
    if missed := len(tasks) - len(results):
        advice = "the same command resumes" if report.measured else "starting up took all of it, so give more"
        monitor.note(f"the budget ran out with {missed} shapes untouched; {advice}")
    return report, results


def _only_tunable(setup: Setup) -> Setup:
    """With no implementation named, one that has no configs must not stand in for one that cannot run."""
    bench = bench_of(setup.op)
    if setup.impl_name or not (tunable := _tunable(setup.op)):
        return setup
    return replace(setup, op=replace(setup.op, bench=replace(bench, implementations=tunable)))


def _tunable(op: Op) -> tuple[Implementation, ...]:
    return tuple(impl for impl in bench_of(op).implementations if impl.configs is not no_configs)


def _refuse_untunable(op: Op, impl_name: str) -> None:
    tunable = [impl.name for impl in _tunable(op)]
    if impl_name not in tunable:
        others = f", or an --impl that has: {listing(tunable)}" if tunable else ""
        raise PerfDBError(f"--impl {impl_name} has no config to tune; use `perfdb collect`{others}")


def _seeds(request: Request, impl_name: str, device_name: str, sink: Sink, monitor: Monitor) -> Seeds:
    """From the tables of this device, and then of the others of its generation."""
    op, device = request.setup.op, find_device(device_name)
    impl = next(impl for impl in bench_of(op).implementations if impl.name == impl_name)
    if impl.seeds is None:
        return {}
    alike = [other.name for other in DEVICES if device.sm_version and other.sm_version == device.sm_version]
    fields = {"op_name": op.name, "framework": impl.framework}
    entries = [
        entry
        for name in dict.fromkeys([device.name, *alike])
        for entry in sink.tuned_entries(fields | {"device": name})
    ]
    if not entries:
        monitor.note(
            f"no tuned table of {op.name} seeds the search; import the engine's into the database first"
        )
    return {to_json(point): list(impl.seeds(point, device, entries)) for point in request.points}


def _without_trials(request: Request, station: LocalStation, sink: Sink) -> list[Point]:
    """The points whose configs no earlier run has compiled."""
    op = request.setup.op
    earlier = earlier_records(sink, op, station.series_fields, station.code)
    tried = {to_json(record.shape) for record in earlier if record.is_trial}
    return [point for point in request.points if to_json(shape_of(op, point)) not in tried]
