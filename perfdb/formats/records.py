"""Collector files: one self-contained JSON record a line, so that any subset of lines is a valid file."""

import json
import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import pandas as pd

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import parse_text
from perfdb.core.names import SERIES_FIELDS
from perfdb.core.records import (
    IMPLAUSIBLE,
    INVALID,
    OK,
    STATUSES,
    Record,
    Run,
    SeriesKey,
    is_plausible,
    to_json,
)
from perfdb.core.tables import OUTCOME_COLUMNS, Part, source_header
from perfdb.formats.cells import Source
from perfdb.formats.delimited import text_lines
from perfdb.formats.unpacking import check_table
from perfdb.ops import op_with

FORMAT = 1
FORMAT_KEY = "perfdb_format"
_TYPES = {"run": dict, "series": dict, "shape": dict, "config": dict, "is_trial": bool, "details": dict}


def dump_record(record: Record) -> bytes:
    op = op_with(record.series.op_name, dict(record.series.labels), record.shape)
    line = {
        FORMAT_KEY: FORMAT,
        "id": record.id,
        "series": record.series.fields,
        "shape": op.without_unused(record.shape),
        "config": record.config,
        "is_trial": record.is_trial,
        "status": record.status,
        "latency_ms": record.latency_ms,
        "details": record.details,
        "run": {"id": record.run.id, **record.run.provenance},
    }
    return json.dumps(line, separators=(",", ":")).encode() + b"\n"


def load_records(data: bytes, name: str, warnings: list[str]) -> list[Record]:
    return list(each_record(data, name, warnings))


def each_record(data: bytes, name: str, warnings: list[str]) -> Iterator[Record]:
    source, is_first, implausible = Source(name), True, []
    for number, line in enumerate(text_lines(data, name), start=1):
        if not line.strip():
            continue
        try:
            record = parse_record(json.loads(line))
        except (ValueError, RecursionError) as error:
            if line.endswith(("\n", "\r")) or is_first:
                raise source.error(number, f"not a line of JSON ({error})") from None
            warnings.append(f"{name}, line {number}: the last record was cut short, and is left out")
        except PerfDBError as error:
            raise source.error(number, error) from None
        else:
            is_first = False
            if _status(record) != record.status:
                implausible.append(number)
            yield record
    if implausible:
        lines = f"line{'s' * (len(implausible) > 1)} {listing(implausible, 50)}"
        warnings.append(f"{name}, {lines}: {IMPLAUSIBLE}")


def parse_record(line: Any) -> Record:
    if not isinstance(line, dict) or FORMAT_KEY not in line:
        raise PerfDBError(f"not a collector's record: it has no {FORMAT_KEY}")
    if line[FORMAT_KEY] != FORMAT:
        raise PerfDBError(f"format {shown(line[FORMAT_KEY])} is not {FORMAT}; a newer perfdb may read it")
    if wrong := [key for key, kind in _TYPES.items() if not isinstance(line.get(key), kind)]:
        raise PerfDBError(f"{listing(wrong)} missing or of the wrong type")
    if missing := [name for name in SERIES_FIELDS if name not in line["series"]]:
        raise PerfDBError(f"series lacks {listing(missing)}")
    try:
        json.dumps(line, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        raise PerfDBError("the record holds NaN, infinity or broken text") from None
    series = _series(tuple((k, v if type(v) is str else parse_text(k, v)) for k, v in line["series"].items()))
    op = op_with(series.op_name, dict(series.labels), line["shape"])
    op.refuse_unknown([*series.fields, *(parse_text("a field", name) for name in line["shape"])])
    if missing := [label.name for label in op.labels if label.required and label.name not in series.fields]:
        raise PerfDBError(f"series lacks {listing(missing)}")
    provenance = dict(line["run"])
    return Record(
        id=parse_text("id", line.get("id")),
        run=Run(parse_text("the run's id", provenance.pop("id", None)), provenance),
        series=series,
        shape=op.parse_shape(line["shape"]),
        config=line["config"],
        is_trial=line["is_trial"],
        status=line.get("status", ""),
        latency_ms=_latency(line.get("status"), line.get("latency_ms")),
        details=line["details"],
    )


@lru_cache(maxsize=256)  # a file's records are of few series
def _series(fields: tuple[tuple[str, str], ...]) -> SeriesKey:
    return SeriesKey.of({parse_text("a field", name): parse_text(name, value) for name, value in fields})


def _latency(status: object, latency: Any) -> float | None:
    if status not in STATUSES:
        raise PerfDBError(f"status is {shown(status)}; it must be one of {listing(STATUSES)}")
    if status != OK:
        return None
    if type(latency) not in (int, float) or not 0 < latency <= sys.float_info.max:
        raise PerfDBError(f"latency_ms is {shown(latency)}; a record that is ok needs a positive, finite one")
    return float(latency)


@dataclass
class _Group:
    """What is kept of the records of one part: a fraction of their own memory."""

    run: Run
    shapes: dict[int, tuple[int, ...]] = field(default_factory=dict)  # by place
    outcomes: list[tuple[Any, ...]] = field(default_factory=list)


def parts_of(records: Iterable[Record], name: str = "the records") -> Iterator[Part]:
    groups: dict[tuple[str, SeriesKey, tuple[str, ...]], _Group] = {}
    for place, r in enumerate(records):
        group = groups.setdefault((r.run.id, r.series, tuple(r.shape)), _Group(r.run))
        group.shapes[place] = tuple(r.shape.values())
        group.outcomes.append(
            (r.latency_ms or math.nan, _status(r), r.is_trial, to_json(r.config), r.id, to_json(r.details))
        )
        check_table(name, series=len(groups))
    for (_, series, size_names), group in groups.items():
        shapes = pd.DataFrame(list(group.shapes.values()), index=list(group.shapes), columns=size_names)
        outcomes = pd.DataFrame(group.outcomes, index=shapes.index, columns=OUTCOME_COLUMNS)
        op = op_with(series.op_name, dict(series.labels), size_names)
        yield Part(group.run, series, series.fields, source_header(op, series, shapes), shapes, outcomes)


def _status(record: Record) -> str:
    return INVALID if record.status == OK and not is_plausible(record.latency_ms) else record.status
