"""A procedure runs at every point of a sweep, less what the sink holds, while a monitor tells the user."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from perfdb.collect.collector import Setup, shape_of
from perfdb.collect.fleet.dispatch import Task, run_tasks
from perfdb.collect.fleet.station import Procedure, Station, StationInfo
from perfdb.core.bench import CASE, Point
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.names import match_key
from perfdb.core.op import Op
from perfdb.core.records import OK, Record, to_json
from perfdb.ops import op_with
from perfdb.ops.stored import CODE
from perfdb.service.measuring.sinks import Sink

Observer = Callable[[Record | None, int, int], None]  # (the newest record, points done, points in all)
SinkOpener = Callable[[], AbstractContextManager[Sink]]


@dataclass(frozen=True)
class Monitor:
    note: Callable[[str], None]  # shows one line
    progress_bar: Callable[[str], AbstractContextManager[Callable[[int, int], None]]]  # yields f(done, total)

    @contextmanager
    def watching(self, stations: Sequence[StationInfo]) -> Iterator[Observer]:
        """Say what is measured where, then show progress and each failure."""
        for station in stations:
            for name in station.passed_over:
                self.note(f"{name} cannot run here; `--impl {name}` says why")
            self.note(_describe(station))
        with self.progress_bar("measuring") as advance:

            def observe(record: Record | None, done: int, total: int) -> None:
                advance(done, total)
                if record and record.status != OK:
                    trial = f" with {record.config}" if record.is_trial else ""
                    labels = dict(record.series.labels)
                    point = labels | op_with(record.series.op_name, labels, record.shape).without_unused(
                        record.shape
                    )
                    self.note(f"{record.status} at {point}{trial}: {record.details['error']}")

            try:
                yield observe
            except KeyboardInterrupt:
                self.note("interrupted; what was measured is stored, and the same command resumes")
                raise


def _describe(station: StationInfo) -> str:
    fields = station.series_fields
    place = f"{fields['device']} ({station.name})" if station.name else fields["device"]
    version = f" (version {fields['version']})" if station.code else ""
    method = "not timed" if fields["timing"] == "unknown" else f"timed {fields['timing']}"
    return f"{fields['op_name']} by {station.impl_name}{version} on {place}, {method}"


@dataclass(frozen=True)
class Request:
    """What to measure, and where."""

    setup: Setup
    points: Sequence[Point]
    ray_address: str | None = None  # None measures on this host
    repeat: bool = False  # measure again all that is stored
    retry_failed: bool = False  # measure again what is stored as a failure


@dataclass
class CollectReport:
    series: dict[str, str]
    measured: int = 0
    already_stored: int = 0
    failed: Counter[str] = field(default_factory=Counter)
    cases: list[dict[str, Any]] = field(default_factory=list)  # a row for each named case, with its metrics
    records: list[Record] = field(default_factory=list)  # fresh ones, and those that were stored already

    def count(self, record: Record) -> None:
        if record.status == OK:
            self.measured += 1
        else:
            self.failed[record.status] += 1
        self._keep(record)

    def count_stored(self, record: Record) -> None:
        self.already_stored += 1
        self._keep(record)

    def totals(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("cases", "records")}

    def raise_if_failed(self, check_only: bool = False) -> None:
        """A run fails if every measurement did, and a run of checks if any did."""
        failures = self.failed.total()
        if failures and not self.measured:
            last = next(r for r in reversed(self.records) if r.status != OK)
            raise PerfDBError(f"every measurement failed; the last with {last.details.get('error')}")
        if failures and check_only:
            raise PerfDBError(f"{failures} of {failures + self.measured} checks failed")

    def _keep(self, record: Record) -> None:
        self.records.append(record)
        if CASE in record.details and not record.is_trial:
            outcome = {"status": record.status, "latency_ms": record.latency_ms}
            self.cases.append({CASE: record.details[CASE], **outcome, **record.details.get("metrics", {})})


def run_sweep(
    request: Request, stations: Sequence[Station], procedure: Procedure, sink: Sink, monitor: Monitor
) -> tuple[CollectReport, list[Task]]:
    """The totals, and each point's task with its records. Only the calling thread writes to the sink."""
    described = [station.info.series_fields for station in stations]
    report = CollectReport({name: listing(fields[name] for fields in described) for name in described[0]})
    with monitor.watching([station.info for station in stations]) as observe:
        tasks = tasks_for(request, stations, sink)
        done = 0
        observe(None, done, len(tasks))
        for task, record in run_tasks(stations, tasks, procedure, monitor.note):
            if record:
                sink.add(record)
                report.count(record)
            else:
                for stored in task.replayed():
                    report.count_stored(stored)
                done += 1
            observe(record, done, len(tasks))
    return report, tasks


def tasks_for(request: Request, stations: Sequence[Station], sink: Sink) -> list[Task]:
    """Every point once for each kind of station, so that no model of GPU is left with part of a sweep."""
    op = request.setup.op
    kinds = {to_json(station.info.series_fields): station.info for station in stations}
    tasks = []
    for info in kinds.values():
        series_fields, code = info.series_fields, info.code
        by_shape = defaultdict(list)
        earlier = earlier_records(sink, op, series_fields, code) if code or not request.repeat else []
        for record in () if request.repeat else earlier:
            if record.status == OK or not request.retry_failed:
                by_shape[to_json(record.shape)].append(record)
        for point in request.points:
            tasks.append(Task(series_fields, point, by_shape[to_json(shape_of(op, point))]))
    return tasks


def earlier_records(sink: Sink, op: Op, series_fields: Mapping[str, str], code: str | None) -> list[Record]:
    """Those that can stand in for measurements. Refuses to add to the latencies of other code."""
    wanted = {name: match_key(name, value) for name, value in series_fields.items()}
    held = [r for r in sink.earlier(op, series_fields) if wanted.items() <= r.series.match_keys.items()]
    if code is None:
        return held
    if other := [r.run.id for r in held if r.status == OK and r.details.get(CODE) != code]:
        raise PerfDBError(
            f"version {shown(series_fields['version'])} already holds rows of other code, from run "
            f"{listing(other, 3)}; give another --version, or first retract that run or remove its file"
        )
    return [record for record in held if record.details.get(CODE) == code]
