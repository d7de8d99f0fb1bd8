"""Measuring only as much of a sweep as a target error needs."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from perfdb.collect.collector import Collector
from perfdb.collect.fleet.station import LocalStation, key_of
from perfdb.core.bench import Point
from perfdb.core.errors import PerfDBError
from perfdb.core.lengths import LISTS
from perfdb.core.names import BORROW
from perfdb.core.op import Columns, Op
from perfdb.model.adaptive import Forecast, rounds
from perfdb.ops import op_in
from perfdb.service.measuring.running import CollectReport, Monitor, Observer, Request, earlier_records
from perfdb.service.measuring.sinks import Destination, Sink


@dataclass
class AdaptiveReport(CollectReport):
    error: float | None = None  # the last estimate, of the series that ended worst
    stopped_by: str = "the end of the sweep"
    borrowing: str | None = None  # with --borrow: that the error rests on it, or why it failed


def collect_adaptively(
    request: Request, sink: Sink, monitor: Monitor, target_error: float, budget_s: float | None, borrow: bool
) -> AdaptiveReport:
    """On one device, since each round of shapes depends on the last."""
    if borrow and sink.connection is None:
        raise PerfDBError(
            "--borrow needs a database or a server, where the lenders' rows are; leave out --out"
        )
    with LocalStation(request.setup) as station, monitor.watching([station.info]) as observer:
        return measure_in_rounds(station, request.points, sink, observer, target_error, budget_s, borrow)


def measure_in_rounds(
    collector: Collector,
    points: Sequence[Point],
    sink: Sink,
    observer: Observer,
    target_error: float,
    budget_s: float | None,
    borrow: bool = False,
) -> AdaptiveReport:
    """What the sink holds already counts as measured, so the same call resumes."""
    deadline = time.monotonic() + (math.inf if budget_s is None else budget_s)
    impl, host = collector.impl, collector.host
    op = op_in(collector.op, impl.framework, collector.version, impl.kernel_source, host.device.name)
    report = AdaptiveReport(collector.series_fields)
    earlier = earlier_records(sink, op, collector.series_fields, collector.code)
    stored = {key_of(record): record for record in earlier}
    by_series = defaultdict(list)
    for point in points:
        by_series[tuple(point.get(label.name) for label in op.labels)].append(point)

    for pool in by_series.values():
        shared = {name: value for name, value in pool[0].items() if name not in LISTS}
        columns = shared | {size.name: np.array([p[size.name] for p in pool], float) for size in op.sizes}
        keys = [collector.key(point) for point in pool]
        tried = np.flatnonzero([key in stored for key in keys])
        latency_ms = np.array([stored[key].latency_ms if key in stored else None for key in keys], float)
        for row in tried:
            report.count_stored(stored[keys[row]])
        error = math.nan
        borrowed = partial(_borrowed, sink.connection if borrow else None, op, columns, report)
        for rows, error in rounds(op, columns, latency_ms, tried, borrowed):
            if error <= target_error:
                report.stopped_by = "the target error"
                break
            for row in rows:
                if time.monotonic() >= deadline:
                    report.error, report.stopped_by = None if math.isnan(error) else error, "the budget"
                    return report
                record = collector.measure(pool[row])
                sink.add(record)
                report.count(record)
                latency_ms[row] = record.latency_ms or math.nan
                observer(record, report.already_stored + report.measured + report.failed.total(), len(points))
        if not math.isnan(error):
            report.error = max(error, report.error or 0)
    return report


def _borrowed(
    connection: Destination | None, op: Op, columns: Columns, report: AdaptiveReport
) -> Forecast | None:
    """What `predict` answers with `borrow`, by the rows stored so far. A sweep outlasts a server's outage."""
    if connection is None:
        return None
    fields = {field.name: columns[field.name] for field in op.fields if field.name in columns}
    queries = pd.DataFrame({**report.series, **fields, BORROW: True})
    try:
        found = connection.predict_frame(queries)
    except PerfDBError as error:
        report.borrowing = f"none, as {error}"
        return None
    if found["error"].notna().any():
        report.borrowing = f"none, as {found['error'].dropna().iloc[0]}"
        return None
    report.borrowing = report.borrowing or "the error is that of predictions with --borrow"
    widths = np.log(found["high_ms"] / found["low_ms"])
    return Forecast(found["latency_ms"].to_numpy(np.float64), np.asarray(widths, np.float64))
