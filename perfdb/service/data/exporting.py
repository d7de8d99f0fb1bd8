"""Choosing stored rows, to give them back in the source schema."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfdb.core.names import SOURCE_FIELDS
from perfdb.ops import declared_ops
from perfdb.service.data.source_rows import DETAIL_COLUMNS, source_frame
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.filters import filter_series, unmatched_sizes
from perfdb.store.reader import Reader
from perfdb.store.row_index import ABSENT, Matches, Numbers, Test
from perfdb.store.rows import gained_sizes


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
        self._parts = {
            p.id: p for p in reader.parts([s.id for s in series if details or s.rows or s.unusable])
        }
        self._defaults: dict[str, set[int]] = {name: set() for name in self._sizes}  # that stand for ABSENT
        can_pass = cache(self._can_pass)
        self._searched = [p.id for p in self._parts.values() if can_pass(p.size_names, p.op_name)]
        self._tests: dict[str, Test] = {name: sizes.allows for name, sizes in self._sizes.items()}
        self.columns = self._header()
        self.warnings = warnings + self._unmatched_sizes()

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
        return source_frame(self._reader.rows(ids), self._parts, self.columns, self._details)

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
