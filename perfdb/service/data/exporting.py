"""Choosing stored rows, to give them back in the source schema."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfdb.core.names import SOURCE_FIELDS
from perfdb.core.records import OK, UNCONFIRMED, withdrawals_of
from perfdb.model.arrays import Rows
from perfdb.ops import declared_ops
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.filters import filter_series, unmatched_sizes
from perfdb.store.reader import Reader
from perfdb.store.row_index import ABSENT, Matches, Numbers, Test
from perfdb.store.rows import StoredPart, decode_shapes, gained_sizes

DETAIL_COLUMNS = ("status", "is_trial", "config", "details", "run")

Columns = Iterator[tuple[str, Any]]  # each is blank in the rows that lack it


class Page(NamedTuple):
    rows: pd.DataFrame
    next_cursor: int | None  # the id of its last row, if more follow


class Selection:
    """The rows that some filters pick, in the order that they were stored.

    Without `details` these are rows at the default config. With it, trials and failures come too,
    and DETAIL_COLUMNS tell them apart.
    """

    def __init__(self, reader: Reader, snapshot: Snapshot, filters: Mapping[str, Any], details: bool) -> None:
        self._reader, self._details = reader, details
        series, self._sizes, warnings = filter_series(snapshot, filters)
        series = [each for each in series if details or each.rows or each.unusable]
        self._parts = {part.id: part for part in reader.parts([each.id for each in series])}
        self._defaults: dict[str, set[int]] = {name: set() for name in self._sizes}  # that stand for ABSENT
        can_pass = cache(self._can_pass)
        self._searched = [p.id for p in self._parts.values() if can_pass(p.size_names, p.op_name)]
        self._tests: dict[str, Test] = {name: sizes.allows for name, sizes in self._sizes.items()}
        self.columns = self._header()
        self.warnings = warnings + self._unmatched_sizes() + withdrawals_of(series)

    def frames(self) -> Iterator[pd.DataFrame]:
        """At least one, so that an empty selection still has its header."""
        is_empty = True
        for matches in self._find():
            is_empty = False
            yield self._frame(matches.ids())
        if is_empty:
            yield self._frame(np.empty(0, np.int64))

    def all_rows(self) -> pd.DataFrame:
        return tidy(pd.concat(self.frames(), ignore_index=True))

    def page(self, limit: int, offset: int = 0, cursor: int = 0) -> Page:
        """The offset counts from the cursor."""
        ids = np.empty(0, np.int64)
        for matches in self._find(cursor):
            if offset < len(matches):
                ids = np.concatenate([ids, matches.ids()[offset:]])
            offset = max(0, offset - len(matches))
            if len(ids) > limit:
                break
        return Page(tidy(self._frame(ids[:limit])), int(ids[limit - 1]) if len(ids) > limit else None)

    def _find(self, after_id: int = 0) -> Iterator[Matches]:
        return self._reader.find(self._searched, self._tests, self._details, after_id)

    def _frame(self, ids: Numbers) -> pd.DataFrame:
        if not len(ids):
            return pd.DataFrame().reindex(columns=self.columns)
        return _source_frame(self._reader.rows(ids), self._parts, self.columns, self._details)

    def _can_pass(self, size_names: tuple[str, ...], op_name: str) -> bool:
        """Whether the filters on sizes that such rows do not store allow their defaults."""
        gained = gained_sizes(size_names, op_name)
        lacking = [name for name in self._sizes if name not in size_names]
        if not all(name in gained and self._sizes[name].allows(gained[name]) for name in lacking):
            return False
        for name in lacking:
            self._defaults[name].add(gained[name])
        return True

    def _unmatched_sizes(self) -> list[str]:
        unmatched = dict(self._sizes) if self._parts else {}
        for matches in self._find() if unmatched else ():
            for name, left in unmatched.items():
                seen: list[int] = matches.sizes(name).tolist() if left else []
                unmatched[name] = left.without([*seen, *(self._defaults[name] if ABSENT in seen else ())])
            if not any(unmatched.values()):
                break
        return unmatched_sizes(unmatched)

    def _header(self) -> list[str]:
        """A size that the source schema lacks is left out if every row has its default."""
        header = _merged(part.header for part in self._parts.values())
        op_names = {part.op_name for part in self._parts.values()} & set(declared_ops())
        sizes = [size for name in op_names for size in declared_ops()[name].sizes if size.name in header]
        in_source = {size.name for size in sizes if size.in_source}
        optional = {size.name: size.default for size in sizes if size.name not in in_source}
        hidden = [name for name, default in optional.items() if not self._departs(name, default)]
        return [name for name in header if name not in hidden] + list(DETAIL_COLUMNS * self._details)

    def _departs(self, name: str, default: int | None) -> bool:
        allows = self._tests.get(name, lambda sizes: np.ones(len(sizes), bool))
        tests = self._tests | {name: lambda sizes: (sizes != default) & allows(sizes)}
        parts = [self._parts[part_id] for part_id in self._searched]
        stating = [part.id for part in parts if name in part.header and name in part.size_names]
        is_other_column = any(name in part.header and name not in part.size_names for part in parts)
        return is_other_column or any(self._reader.find(stating, tests, self._details))


def tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """Plain int64 for the sizes that every row has."""
    whole = [name for name, kind in frame.dtypes.items() if kind == "Int64" and not frame[name].hasnans]
    tidied = frame.copy(deep=False)
    for name in whole:  # far quicker than one astype, which copies every column
        tidied[name] = frame[name].astype("int64")
    return tidied


def _merged(headers: Iterable[tuple[str, ...]]) -> list[str]:
    before: dict[str, None] = dict.fromkeys(SOURCE_FIELDS)
    after: dict[str, None] = {}
    for header in dict.fromkeys(headers):
        before |= dict.fromkeys(header[: header.index("latency")])
        after |= dict.fromkeys(header[header.index("latency") :])
    return [*before, *(name for name in after or ["latency"] if name not in before)]


def _source_frame(
    rows: pd.DataFrame, parts_by_id: Mapping[int, StoredPart], header: Sequence[str], details: bool
) -> pd.DataFrame:
    """It is built by column, since the rows may have many parts."""
    rows = rows.reset_index(drop=True)
    part_of_row, part_ids = pd.factorize(rows["part_id"].to_numpy())
    parts = [parts_by_id[part_id] for part_id in part_ids.tolist()]
    columns: dict[str, Any] = {"latency": rows["latency_ms"]}
    for found in (_extras, _sizes, _spellings):  # a kept column stays, if its op has gained such a size since
        for name, column in found(rows, parts, part_of_row):
            if name in columns:  # one op's size may be another's label
                column = pd.Series(columns[name], dtype=object).fillna(pd.Series(column, dtype=object))
            columns[name] = column
    if details:
        columns |= _details(rows, parts, part_of_row)
    return pd.DataFrame({name: columns.get(name, np.nan) for name in header}, rows.index)


def _sizes(rows: pd.DataFrame, parts: list[StoredPart], part_of_row: Rows) -> Columns:
    """Nullable, so that sizes stay whole where another op's rows leave them blank."""
    layouts, encoded = defaultdict(list), rows["shape"].to_numpy()
    for place, part in enumerate(parts):
        layouts[part.size_names, part.op_name].append(place)
    sizes: dict[str, Rows] = defaultdict(lambda: np.full(len(rows), -1))
    for layout, places in layouts.items():
        of_layout = np.isin(part_of_row, places)
        for name, values in decode_shapes(encoded[of_layout].tolist(), *layout).items():
            sizes[name][of_layout] = values
    return ((name, pd.arrays.IntegerArray(values, values < 0)) for name, values in sizes.items())


def _spellings(rows: pd.DataFrame, parts: list[StoredPart], part_of_row: Rows) -> Columns:
    for name, column in pd.DataFrame([part.spelling for part in parts]).items():
        yield str(name), column.array.take(part_of_row)


def _extras(rows: pd.DataFrame, parts: list[StoredPart], part_of_row: Rows) -> Columns:
    """The columns that a file had and its op has not."""
    has_extras = np.array(
        [bool({*part.header} - {*part.size_names, *part.spelling, "latency"}) for part in parts]
    )
    texts = rows["details"][has_extras[part_of_row]]
    kept = pd.DataFrame([json.loads(text)["columns"] for text in texts], texts.index).reindex(rows.index)
    return ((str(name), column) for name, column in kept.items())


def _details(rows: pd.DataFrame, parts: list[StoredPart], part_of_row: Rows) -> dict[str, Any]:
    is_unconfirmed = np.array([part.standing == UNCONFIRMED for part in parts])[part_of_row]
    return {
        "status": rows["status"].mask(is_unconfirmed & (rows["status"] == OK), UNCONFIRMED),
        "is_trial": rows["is_trial"],
        **{name: rows[name].map(json.loads, na_action="ignore") for name in ("config", "details")},
        "run": pd.Series([part.run_id for part in parts]).array.take(part_of_row),
    }
