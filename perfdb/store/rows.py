"""Parts and their rows, read into frames.

A shape is stored as its sizes joined by commas, in the order that its part names.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute
import sqlalchemy as sa
from numpy.typing import NDArray

from perfdb.core.records import OK, SeriesKey
from perfdb.ops import declared_ops
from perfdb.store.schema import among, measurements, parts, series

CHUNK_ROWS = 100_000
ROWS_A_FETCH = 2000  # with many more alive at once, the garbage collector takes most of the time
CACHED_TEXTS = 2**15  # a page lists every part that it may draw on, and a write every series
DTYPES = {"part_id": np.int64, "latency_ms": np.float64, "is_trial": bool}  # others hold text
IS_USABLE = (measurements.c.status == OK) & ~measurements.c.is_trial


class StoredPart(NamedTuple):
    id: int
    series_id: int
    run_id: str  # the first run that holds it and is not retracted
    standing: str
    spelling_json: str
    size_names: tuple[str, ...]
    header: tuple[str, ...]
    op_name: str

    @property
    def spelling(self) -> dict[str, str]:
        spelling: dict[str, str] = json.loads(self.spelling_json)
        return spelling


def encode_shapes(shapes: pd.DataFrame) -> pyarrow.Array:
    if shapes.columns.empty:
        return pyarrow.repeat("", len(shapes))
    columns = [pyarrow.array(sizes).cast(pyarrow.string()) for sizes in shapes.to_numpy().T]
    return pyarrow.compute.binary_join_element_wise(*columns, ",")


def decode_shapes(encoded: Sequence[str], names: Sequence[str], op_name: str) -> dict[str, NDArray[np.int64]]:
    numbers = np.fromstring(",".join(encoded) if names else "", dtype=np.int64, sep=",")
    stored = dict(zip(names, numbers.reshape(len(encoded), len(names)).T, strict=True))
    return stored | {name: np.full(len(encoded), size) for name, size in gained_sizes(names, op_name).items()}


def gained_sizes(names: Sequence[str], op_name: str) -> dict[str, int]:
    """Sizes that the op has gained since rows with these were stored. Such rows have their defaults."""
    op = declared_ops().get(op_name)
    return {
        s.name: s.default for s in (op.sizes if op else ()) if s.name not in names and s.default is not None
    }


def read_parts(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[StoredPart]:
    part = parts.c
    names = ("id", "series_id", "run_id", "standing", "spelling", "size_names", "header")
    query = sa.select(*(part[name] for name in names), series.c.fields).order_by(part.id)
    rows = connection.execute(query.where(series.c.id == part.series_id, *conditions)).all()
    return [
        StoredPart._make([*plain, _names(size_names), _names(header), series_key(fields).op_name])
        for *plain, size_names, header, fields in rows
    ]


def read_rows(
    connection: sa.Connection,
    stored: Sequence[StoredPart],
    names: Sequence[str],
    *conditions: sa.ColumnElement[bool],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The parts' shapes, and the columns named. Both are indexed by id, which is the order of storing.

    A size that only some rows have is 0 in the others.
    """
    row, layouts = measurements.c, defaultdict(list)
    for part in stored:
        layouts[part.size_names, part.op_name].append(part.id)
    shapes, outcomes = [], []
    for layout, part_ids in layouts.items():
        wanted = among(row.part_id, part_ids), *conditions
        for chunk in _chunks(connection, ["shape", *names], *wanted):
            shapes.append(pd.DataFrame(decode_shapes(chunk.pop("shape").tolist(), *layout), chunk.index))
            outcomes.append(chunk)
    if not shapes:
        return pd.DataFrame(), _frame({}, names)
    return pd.concat(shapes).fillna(0).astype(np.int64).sort_index(), pd.concat(outcomes).sort_index()


def read_rows_by_id(connection: sa.Connection, ids: NDArray[np.int64], names: Sequence[str]) -> pd.DataFrame:
    """The ids rise. Where most of a range is wanted, it is quicker to read all of it."""
    row, first, last = measurements.c, int(ids[0]), int(ids[-1])
    wanted = row.id.between(first, last) if last - first < 2 * len(ids) else among(row.id, ids.tolist())
    return pd.concat(_chunks(connection, names, wanted)).loc[ids]


def _chunks(
    connection: sa.Connection, names: Sequence[str], *conditions: sa.ColumnElement[bool]
) -> Iterator[pd.DataFrame]:
    """At least one."""
    query = sa.select(*(measurements.c[name] for name in ("id", *names))).where(*conditions)
    cells: dict[str, list[Any]] = defaultdict(list)
    with connection.execute(query.execution_options(yield_per=ROWS_A_FETCH)) as result:
        for rows in result.partitions():
            for name, values in zip(("id", *names), zip(*rows, strict=True), strict=True):
                cells[name] += map(sys.intern, values) if name == "status" else values
            if len(cells["id"]) >= CHUNK_ROWS:
                yield _frame(cells, names)
                cells.clear()
    yield _frame(cells, names)


def _frame(cells: Mapping[str, list[Any]], names: Sequence[str]) -> pd.DataFrame:
    index = pd.Index(np.array(cells.get("id", []), np.int64), name="id")
    columns = {}
    for name in names:
        kind = DTYPES.get(name, object)
        columns[name] = pd.Series(np.array(cells.get(name, []), kind), index, kind)
    return pd.DataFrame(columns, index)


@lru_cache(maxsize=CACHED_TEXTS)
def series_key(fields: str) -> SeriesKey:
    return SeriesKey.of(json.loads(fields))


@lru_cache(maxsize=CACHED_TEXTS)
def _names(text: str) -> tuple[str, ...]:
    return tuple(json.loads(text))
