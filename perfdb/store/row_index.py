"""An index that finds and counts rows by their part and sizes, without reading them.

Rows are indexed in blocks of consecutive ids. A block has a column for the rows' parts, one for each size,
and one that marks trials and failures. A column is its distinct values and a compressed code for each id,
so most blocks are accepted or passed over on their values alone. The newest rows have no stored block.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import sqlalchemy as sa
from numpy.typing import NDArray

from perfdb.core.records import INVALID, OK
from perfdb.store.schema import among, blocks, measurements, parts, state

BLOCK_ROWS = 2**16  # so a code fits in 16 bits
MAX_UNINDEXED_ROWS = 4096  # a page reads these in about 10 ms, and a small write seldom has to index
BLOCKS_A_QUERY = 32
ABSENT = -1  # in a size's column, of a row without that size; in any, of an id without a row
PART, IS_DETAIL = "part", "is_detail"
CODEC = pyarrow.Codec("zstd")

Numbers = NDArray[np.int64]
Test = Callable[[Numbers], NDArray[np.bool_]]  # which of some values pass


def size_column(name: str) -> str:
    return f"size:{name}"


class Column:
    """Its bytes are two counts, the distinct values, and the compressed codes."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.length, value_count = np.frombuffer(data, "<i8", 2).tolist()
        self.values: Numbers = np.frombuffer(data, "<i8", 2 + value_count)[2:]

    @classmethod
    def of(cls, numbers: Numbers) -> "Column":
        codes, values = pd.factorize(numbers)
        head = np.concatenate([[len(codes), len(values)], values]).astype("<i8")
        return cls(head.tobytes() + CODEC.compress(codes.astype(_code_type(len(values))), asbytes=True))

    @cached_property
    def codes(self) -> NDArray[Any]:
        kind, compressed = _code_type(len(self.values)), self.data[8 * (2 + len(self.values)) :]
        return np.frombuffer(CODEC.decompress(compressed, self.length * kind.itemsize), kind)


def _code_type(value_count: int) -> np.dtype[Any]:
    return np.dtype("u1" if value_count <= 256 else "<u2")


@dataclass(frozen=True)
class Matches:
    """The rows of one block that pass some tests."""

    first_id: int
    columns: Mapping[str, Column]
    mask: NDArray[np.bool_]

    def __len__(self) -> int:
        return int(np.count_nonzero(self.mask))

    def ids(self) -> Numbers:
        return np.flatnonzero(self.mask) + self.first_id

    def sizes(self, name: str) -> Numbers:
        """The distinct values that they have of a size that was tested."""
        column = self.columns.get(size_column(name))
        if column is None:
            return np.array([ABSENT])
        return column.values[np.flatnonzero(np.bincount(column.codes[self.mask]))]


def find(
    connection: sa.Connection,
    part_ids: Collection[int],
    sizes: Mapping[str, Test],
    details: bool,
    after_id: int,
) -> Iterator[Matches]:
    """In the order of ids. A row without a size passes that size's test."""
    if not part_ids:
        return
    is_wanted = np.zeros(max(part_ids) + 2, bool)  # its last entry stands for ABSENT and all later parts
    is_wanted[list(part_ids)] = True
    tests: dict[str, Test] = {PART: lambda ids: is_wanted[np.minimum(ids, len(is_wanted) - 1)]}
    tests |= {size_column(name): _or_absent(test) for name, test in sizes.items()}
    if not details:
        tests[IS_DETAIL] = lambda flags: flags != 1
    for first_id, columns in _blocks(connection, list(tests), part_ids, after_id):
        passing = [(column, tests[name](column.values)) for name, column in columns.items()]
        if not all(passes.any() for _, passes in passing):
            continue
        mask = np.ones(columns[PART].length, bool)
        mask[: max(0, after_id + 1 - first_id)] = False
        for column, passes in passing:
            if not passes.all() and mask.any():
                mask &= passes.take(column.codes)
        if mask.any():
            yield Matches(first_id, columns, mask)


def update(connection: sa.Connection, moved: Iterable[int] = ()) -> None:
    """Index the newest rows if they are many, and again the `blocks_of` rows that changed part."""
    indexed_id, last_id = _extent(connection)
    outdated = {first_id for first_id in moved if first_id <= indexed_id}
    if last_id - indexed_id > MAX_UNINDEXED_ROWS:
        outdated.update(range(_block_start(indexed_id + 1), last_id + 1, BLOCK_ROWS))
        indexed_id = last_id
        connection.execute(state.update().values(indexed_id=indexed_id))
    for first_id in sorted(outdated):
        connection.execute(blocks.delete().filter_by(first_id=first_id))
        if numbers := _read_block(connection, first_id, min(indexed_id, first_id + BLOCK_ROWS - 1)):
            columns = [{"name": name, "data": Column.of(each).data} for name, each in numbers.items()]
            connection.execute(blocks.insert().values(first_id=first_id), columns)


def blocks_of(ids: Numbers) -> list[int]:
    first_ids: list[int] = np.unique(_block_start(ids)).tolist()
    return first_ids


def _block_start(row_id: Any) -> Any:
    return row_id - row_id % BLOCK_ROWS


def _or_absent(test: Test) -> Test:
    return lambda values: (values == ABSENT) | test(values)


def _extent(connection: sa.Connection) -> tuple[int, int]:
    """The last id that stored blocks cover, and the last of any row."""
    last_id = connection.scalar(sa.select(sa.func.max(measurements.c.id))) or 0
    return connection.execute(sa.select(state.c.indexed_id)).scalar_one(), last_id


def _blocks(
    connection: sa.Connection, names: list[str], part_ids: Collection[int], after_id: int
) -> Iterator[tuple[int, dict[str, Column]]]:
    """Those columns of each block: first of the stored ones, then of ones made from the rows after them."""
    indexed_id, last_id = _extent(connection)
    step = BLOCKS_A_QUERY * BLOCK_ROWS
    for start in range(_block_start(after_id), indexed_id + 1, step) if after_id < indexed_id else ():
        wanted = blocks.c.name.in_(names), blocks.c.first_id.between(start, start + step - 1)
        stored: dict[int, dict[str, Column]] = defaultdict(dict)
        for name, first_id, data in connection.execute(sa.select(blocks).where(*wanted)):
            stored[first_id][name] = Column(data)
        yield from sorted(stored.items())
    for first_id in range(max(indexed_id, after_id) + 1, last_id + 1, BLOCK_ROWS):
        if numbers := _read_block(connection, first_id, first_id + BLOCK_ROWS - 1, part_ids):
            yield first_id, {name: Column.of(numbers[name]) for name in names if name in numbers}


def _read_block(
    connection: sa.Connection,
    first_id: int,
    last_id: int,
    part_ids: Collection[int] | None = None,
) -> dict[str, Numbers]:
    """A number for each id and column. The database joins each column into one text, which is far quicker."""
    row = measurements.c
    is_detail = row.is_trial | row.status.not_in([OK, INVALID])
    selected = (row.id, row.part_id, sa.func.nullif(row.shape, ""), sa.case((is_detail, row.id)))
    query = sa.select(*(sa.func.aggregate_strings(sa.cast(each, sa.Text), ",") for each in selected))
    query = query.where(row.id.between(first_id, last_id))
    joined = connection.execute(
        query if part_ids is None else query.where(among(row.part_id, part_ids))
    ).one()
    ids, part_of_row, sizes, detail_ids = (np.fromstring(text or "", np.int64, sep=",") for text in joined)
    if not len(ids):
        return {}
    places, length = ids - first_id, ids.max() - first_id + 1
    columns: dict[str, Numbers] = defaultdict(lambda: np.full(length, ABSENT))
    columns[PART][places], columns[IS_DETAIL][places] = part_of_row, 0
    columns[IS_DETAIL][detail_ids - first_id] = 1
    layouts = [
        (names, np.flatnonzero(np.isin(part_of_row, of_layout)))
        for names, of_layout in _layouts(connection, pd.unique(part_of_row).tolist()).items()
    ]
    widths = np.zeros(len(ids), np.int64)
    for names, rows in layouts:
        widths[rows] = len(names)
    starts = np.cumsum(widths) - widths
    for names, rows in layouts:
        for place, name in enumerate(names):
            columns[size_column(name)][places[rows]] = sizes[starts[rows] + place]
    return dict(columns)


def _layouts(connection: sa.Connection, part_ids: list[int]) -> dict[tuple[str, ...], list[int]]:
    """The parts, by the names of their sizes."""
    part, layouts = parts.c, defaultdict(list)
    for part_id, names in connection.execute(
        sa.select(part.id, part.size_names).where(among(part.id, part_ids))
    ):
        layouts[tuple(json.loads(names))].append(part_id)
    return layouts
