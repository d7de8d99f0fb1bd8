"""Measuring a sweep into a sink, leaving out what the sink already holds."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perfdb.collect.collector import Collector, measurement_key
from perfdb.core.bench import Config, Point
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.op import TOTAL_HEADS, Op
from perfdb.core.records import OK, Record, to_json
from perfdb.formats.queries import read_sweep
from perfdb.ops.common import grid
from perfdb.service.sinks import Sink

Task = tuple[Point, Config | None]  # None is the default config
Observer = Callable[[Record | None, int, int], None]  # (the newest record, done, total)


@dataclass
class CollectReport:
    series: dict[str, str]
    measured: int = 0
    already_stored: int = 0
    failed: Counter[str] = field(default_factory=Counter)

    def count(self, record: Record) -> None:
        if record.status == OK:
            self.measured += 1
        else:
            self.failed[record.status] += 1


def sweep_points(op: Op, sweep: str | None, fields: Mapping[str, Sequence[Any]]) -> list[Point]:
    """The points of a named sweep or a file, with `fields` set to each of the values given.

    With no sweep named, fields that make whole shapes are the sweep.
    """
    op.refuse_unknown(fields)
    own = [f.name for f in op.fields] + [TOTAL_HEADS.name]
    if fixed := [name for name in fields if name not in own]:
        raise PerfDBError(f"{listing(fixed)} cannot be set: it comes from the host and from --impl")
    given = {"num_heads" if name == TOTAL_HEADS.name else name for name in fields}
    base: Iterable[Point]
    if sweep is None and all(size.name in given for size in op.sizes if size.default is None):
        base = [{}]
    elif (sweep or "default") in op.sweeps:
        base = op.sweeps[sweep or "default"]()
    elif sweep and Path(sweep).is_file():
        base = read_sweep(Path(sweep), op)
    else:
        raise PerfDBError(f"{shown(sweep)} is neither a file nor a sweep of {op.name} ({listing(op.sweeps)})")
    kept = ({name: value for name, value in point.items() if name not in given} for point in base)
    points = (op.parse_point(point | chosen) for point in kept for chosen in grid(**fields))
    return list({to_json(point): point for point in points}.values())


def tasks_for(collector: Collector, points: Sequence[Point], changes: Sequence[Config]) -> list[Task]:
    """Each point at its default config, and as a trial with each of the changes to that config."""
    tasks: list[Task] = []
    for point in points:
        default = collector.default_config(point) if changes else {}
        if unknown := [shown(name) for change in changes for name in change if name not in default]:
            raise PerfDBError(
                f"the config has no {listing(unknown)}; it has {listing(default) or 'nothing to set'}"
            )
        tasks += [(point, None), *((point, default | change) for change in changes)]
    return tasks


def collect(
    collector: Collector,
    tasks: Sequence[Task],
    sink: Sink,
    observer: Observer,
    repeat: bool = False,
    retry_failed: bool = False,
) -> CollectReport:
    earlier = () if repeat else sink.earlier(collector.op, collector.series_fields)
    done = {key_of(record) for record in earlier if record.status == OK or not retry_failed}
    pending = [task for task in tasks if collector.key(*task) not in done]
    report = CollectReport(collector.series_fields, already_stored=len(tasks) - len(pending))
    observer(None, report.already_stored, len(tasks))
    for count, task in enumerate(pending, start=report.already_stored + 1):
        record = collector.measure(*task)
        sink.add(record)
        report.count(record)
        observer(record, count, len(tasks))
    return report


def key_of(record: Record) -> str:
    return measurement_key(record.series, record.shape, record.config if record.is_trial else None)
