"""Files of queries and of shapes to measure."""

import difflib
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from perfdb.core.bench import Point
from perfdb.core.errors import PerfDBError, shown
from perfdb.core.lengths import LISTS, SEQ_LENS
from perfdb.core.names import SERIES_FIELDS
from perfdb.core.op import Op
from perfdb.core.ragged import is_ragged
from perfdb.formats.cells import Source, is_blank, joined
from perfdb.formats.columns import states_latency
from perfdb.formats.delimited import unescape_formula
from perfdb.formats.files import parse_json, read_tables
from perfdb.formats.folders import read_bytes
from perfdb.formats.sections import column_name
from perfdb.formats.unpacking import unpacked
from perfdb.ops import declared_ops, ops_named

MAX_SWEEP_POINTS = 1_000_000
LEAST_LIKENESS = 0.75  # by difflib's measure: two swapped letters in a word of four
PLAIN_WORDS = ("name", "source", "size", "num")  # parts of fields' names that also head users' own columns


def read_queries(path: Path) -> pd.DataFrame:
    """Fields get their plain names; other columns stay as they are. Indexed by line or row."""
    known = dict.fromkeys(
        [*SERIES_FIELDS, *(name for op in declared_ops().values() for name in op.query_fields)]
    )
    notices: list[str] = []
    tables = read_tables(unpacked(read_bytes(path), str(path)), str(path), known, notices)
    for notice in notices:
        logging.getLogger(__name__).warning("%s", notice)
    plain = [t.rename(columns=lambda c: column_name(c) if column_name(c) in known else c) for t, _ in tables]
    if len(plain) > 1 and any(frame.columns.has_duplicates for frame in plain):
        raise PerfDBError(f"{path}: a header names a column more than once")
    queries = pd.concat(plain)
    for place, (_, column) in enumerate(queries.items()):
        if column.dtype == object or column.astype(str).str.startswith("'").any():
            queries.isetitem(place, column.map(lambda cell: unescape_formula(joined(cell))).array)
    return queries


def near_misses(queries: pd.DataFrame) -> list[str]:
    """A column that is no field passes through to the answers, so a misspelt field would go unseen."""
    columns = {column_name(name): name for name in queries.columns}
    op_names = queries[columns["op_name"]].astype(str).unique().tolist() if "op_name" in columns else []
    ops = [op for op_name in op_names for op in ops_named(str(op_name))]
    fields = dict.fromkeys([*SERIES_FIELDS, *(name for op in ops for name in op.query_fields)])
    absent = [name for name in fields if name not in columns]
    return [
        f"the column {shown(given)} is no field, and changes no answer; did you mean {' or '.join(meant)}?"
        for column, given in columns.items()
        if column not in fields and (meant := _nearly_named(column, absent))
    ]


def _nearly_named(column: str, fields: list[str]) -> list[str]:
    """The field that it misspells, or else those that have all of its words."""
    if column in PLAIN_WORDS:
        return []
    words = set(column.split("_"))
    close = difflib.get_close_matches(column, fields, 1, LEAST_LIKENESS)
    return close or [field for field in fields if words <= set(field.split("_"))]


def read_sweep(path: Path, op: Op) -> list[dict[str, Any]]:
    """The fields of each point of a table or a JSON file. In JSON, a list of values means each in turn."""
    points: list[tuple[object, dict[str, Any]]]
    if path.suffix.casefold() == ".json":
        content = parse_json(read_bytes(path), str(path))
        try:
            if op.read_cases and (cases := op.read_cases(content)) is not None:
                return cases
        except PerfDBError as error:
            raise PerfDBError(f"{path}: {error}", error.code) from None
        grids = content if isinstance(content, list) else [content]
        source = Source(str(path), "entry")
        points = [(n, point) for n, grid in enumerate(grids, 1) for point in _expanded(grid, n, source)]
    else:
        frame, source = read_queries(path), Source(str(path))
        others = [name for name in frame if name in SERIES_FIELDS or states_latency(column_name(name))]
        own = frame.drop(columns=others)  # so that an export is a sweep
        if len(own) > MAX_SWEEP_POINTS:
            raise PerfDBError(f"{path}: a sweep has at most {MAX_SWEEP_POINTS} points", "too_large")
        points = [
            (n, {str(k): v for k, v in row.items() if not is_blank(v)})
            for n, row in zip(own.index, own.to_dict("records"), strict=True)
        ]
    measurable = [point for place, point in points if _has_lengths(op, point, place, source)]
    if left_out := len(points) - len(measurable):
        logging.getLogger(__name__).warning(
            "%s: %d ragged rows are left out, since only seq_lens can say what to measure", path, left_out
        )
    if not measurable:
        raise PerfDBError(f"{path} has no shapes")
    return measurable


def _has_lengths(op: Op, fields: dict[str, Any], place: object, source: Source) -> bool:
    """False for a ragged row of an export, which holds only their spread."""
    try:
        point = op.parse_point(fields)
    except PerfDBError as error:
        raise source.error(place, error) from None
    return SEQ_LENS.name in point or not is_ragged(point)


def _is_several(name: str, values: object) -> bool:
    """A list of lengths is one value; a list of such lists is several."""
    if not isinstance(values, list):
        return False
    return name not in LISTS or (bool(values) and all(isinstance(value, list) for value in values))


def _expanded(grid: object, place: int, source: Source) -> Iterator[Point]:
    if not isinstance(grid, dict):
        raise source.error(place, "expected an object of fields")
    choices = [values if _is_several(name, values) else [values] for name, values in grid.items()]
    for count, values in enumerate(itertools.product(*choices)):
        if count == MAX_SWEEP_POINTS:
            raise source.error(place, f"a sweep has at most {MAX_SWEEP_POINTS} points")
        yield dict(zip(grid, values, strict=True))
