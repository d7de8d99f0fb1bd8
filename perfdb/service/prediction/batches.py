"""Reading many queries a column at a time."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from perfdb.core.errors import PerfDBError
from perfdb.core.fields import Size
from perfdb.core.op import Op
from perfdb.formats.cells import is_blank
from perfdb.model.arrays import Floats, Rows
from perfdb.service.query.frames import frame_queries

Column = pd.Series | list[Any]
NO_SIZE = -1.0  # stands for a cell that is neither blank nor a whole number
ANY_SIZE = Size("", minimum=0, maximum=2**53)


class Batch:
    def __init__(
        self,
        count: int,
        names: Collection[str],
        column: Callable[[str], Column],
        queries: Callable[[Rows], Sequence[Mapping[str, Any]]],
    ) -> None:
        self.queries = queries
        self._count, self._names, self._column = count, names, cache(column)
        self._numbers = cache(lambda name: _numbers(column(name)))
        self._blanks = cache(lambda name: np.fromiter(map(is_blank, column(name)), bool, count))

    @classmethod
    def of_list(cls, queries: Sequence[Mapping[str, Any]]) -> "Batch":
        return cls(
            len(queries),
            set().union(*queries),
            column=lambda name: [query.get(name) for query in queries],
            queries=lambda rows: [queries[row] for row in rows.tolist()],
        )

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> "Batch":
        return cls(
            len(frame),
            list(frame.columns),
            column=frame.__getitem__,
            queries=lambda rows: frame_queries(frame.iloc[rows]) if len(rows) else [],
        )

    def groups(self, fields: frozenset[str]) -> Iterator[tuple[Rows, Mapping[str, Any]]]:
        """The rows that agree in these fields, with their values."""
        columns = {name: self._column(name) for name in self._names if name in fields}
        cells = {
            name: column if isinstance(column, list) else column.array for name, column in columns.items()
        }
        for rows in _group_by([_codes(column) for column in columns.values()], self._count):
            yield rows, {name: column[rows[0]] for name, column in cells.items()}

    def with_only(self, fields: frozenset[str], rows: Rows) -> Rows:
        """Those of the rows that have no other fields."""
        if fields.issuperset(self._names):
            return rows
        return rows[[fields.issuperset(query) for query in self.queries(rows)]]

    def valid_shapes(self, op: Op, rows: Rows) -> Iterator[tuple[Rows, dict[str, Floats]]]:
        """Rows that state the same sizes, with their shapes. Those that the op refuses are left out.

        So are those that list lengths, which cannot be read a column at a time.
        """
        for name in (lengths.name for lengths in op.lists if lengths.name in self._names):
            rows = rows[self._blanks(name)[rows]]
        sizes = [size for size in op.query_sizes if size.name in self._names]
        for size in sizes:
            values = self._numbers(size.name)[rows]
            rows = rows[np.isnan(values) | (size.allows(values) & (values == np.floor(values)))]
        blanks = {size.name: np.isnan(self._numbers(size.name)[rows]) for size in sizes}
        for group in _group_by([mask for mask in blanks.values() if mask.any()], len(rows)):
            stated = [name for name, is_blank_in in blanks.items() if not is_blank_in[group[0]]]
            yield _checked(op, rows[group], {name: self._numbers(name)[rows[group]] for name in stated})


def _checked(op: Op, rows: Rows, sizes: dict[str, Floats]) -> tuple[Rows, dict[str, Floats]]:
    is_valid = np.ones(len(rows), bool)
    try:
        with np.errstate(all="ignore"):
            shapes = op.shape_of(
                sizes, require=lambda holds, _: np.logical_and(is_valid, holds, out=is_valid)
            )
    except PerfDBError:  # they all lack a size
        return rows[:0], {}
    return rows[is_valid], {name: np.full(len(rows), size, float)[is_valid] for name, size in shapes.items()}


def _group_by(codes: Sequence[Any], count: int) -> list[Rows]:
    """The indices at which all the arrays of codes agree."""
    group = np.zeros(count, np.intp)
    for column in codes:
        group = pd.factorize(group * (count + 1) + column)[0]
    order = np.argsort(group, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(group[order])) + 1) if count else []


def _codes(column: Column) -> Rows:
    """Equal for cells that mean the same."""
    if isinstance(column, pd.Series) and column.dtype != object:
        return pd.factorize(column)[0] + 1
    cells = column if isinstance(column, list) else column.tolist()
    if not set(map(type, cells)) <= {str, type(None)}:  # 1, 1.0 and True are equal, and a list has no hash
        cells = [
            None if is_blank(c) else (type(c), c if isinstance(c, str | int | float) else _identity(c))
            for c in cells
        ]
    numbers = {cell: number for number, cell in enumerate(set(cells))}
    return np.fromiter(map(numbers.__getitem__, cells), np.intp, len(cells))


def _identity(cell: object) -> object:
    """Each query of a request has its own copy of a device's description."""
    return repr(cell) if isinstance(cell, dict) else id(cell)


def _numbers(column: Column) -> Floats:
    """NaN for a blank."""
    if isinstance(column, pd.Series) and column.dtype.kind in "iuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    cells = column if isinstance(column, list) else column.tolist()
    if set(map(type, cells)) <= {int, float, type(None)}:
        try:
            return np.array(cells, np.float64)
        except OverflowError:
            pass
    of_text = cache(_number)
    return np.array([of_text(cell) if type(cell) is str else _number(cell) for cell in cells], np.float64)


def _number(cell: object) -> float:
    try:
        return np.nan if is_blank(cell) else ANY_SIZE.parse(cell)
    except PerfDBError:
        return NO_SIZE
