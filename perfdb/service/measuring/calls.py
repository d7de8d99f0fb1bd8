"""`collect` and `tune` for a program, which gets a frame."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import pandas as pd

from perfdb.collect.own.finding import Measurable
from perfdb.core.ragged import SPREAD_NAMES
from perfdb.core.records import Record
from perfdb.core.results import Progress
from perfdb.service.measuring import collecting, tuning
from perfdb.service.measuring.options import CollectOptions, TuneOptions
from perfdb.service.measuring.running import Monitor
from perfdb.service.measuring.sinks import Sink

OpenSink = Callable[[Callable[[str], None]], AbstractContextManager[Sink]]  # given a function that warns


def collect(
    target: Measurable, given: Mapping[str, Any], open_sink: OpenSink, progress: Progress | None
) -> pd.DataFrame:
    options = CollectOptions.of(given)
    report = collecting.run(target, options, partial(open_sink, _note), _monitor(progress))
    report.raise_if_failed(options.check_only)
    rows = [
        _row(record)
        | {"config": record.config, "is_trial": record.is_trial, "status": record.status}
        | {"latency_ms": record.latency_ms, "error": record.details.get("error"), "run": record.run.id}
        for record in report.records
    ]
    return _frame(rows)


def tune(
    target: Measurable, given: Mapping[str, Any], open_sink: OpenSink, progress: Progress | None
) -> pd.DataFrame:
    report, results = tuning.run(target, TuneOptions.of(given), partial(open_sink, _note), _monitor(progress))
    report.raise_if_failed()
    return _frame([_row(first) | result._asdict() for first, result in results])


def _row(record: Record) -> dict[str, Any]:
    return {**record.series.fields, **record.shape}


def _frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(rows)
    return frame.drop(columns=[name for name in SPREAD_NAMES if name in frame and not frame[name].any()])


def _note(line: str) -> None:
    print(line, file=sys.stderr)


def _monitor(progress: Progress | None) -> Monitor:
    return Monitor(_note, progress_bar=lambda stage: nullcontext(progress or (lambda done, total: None)))
