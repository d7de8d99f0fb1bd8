"""Changing the database, inside one transaction."""

import json
import uuid
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import sqlalchemy as sa

from perfdb.core.errors import PerfDBError
from perfdb.core.limits import MAX_NEW_SERIES
from perfdb.core.records import ACTIVE, RETRACTED, Run, SeriesKey, is_plausible, to_json
from perfdb.core.tables import OUTCOME_COLUMNS, Contents, Part, TunedTable
from perfdb.model.arrays import Mask
from perfdb.store import matching, row_index, runs, units
from perfdb.store.engine import insert_many
from perfdb.store.holdings import Holdings, counts_of
from perfdb.store.reader import Reader
from perfdb.store.rows import encode_shapes
from perfdb.store.schema import (
    calibrations,
    digests_of,
    holdings,
    measurements,
    parts,
    series,
    state,
    tuned_tables,
)
from perfdb.store.standings import Settled, settle

ROWS_A_SLICE = 50_000  # as Python objects at one time


@dataclass
class Arrival:
    """What became of one file's contents."""

    added: int = 0  # rows and table entries that were not stored, or only as retracted
    already_stored: int = 0
    too_fast: int = 0  # rows that beat the roofline
    is_mostly_too_fast: bool = False
    run_ids: list[str] = field(default_factory=list)
    # The parts of each series that is new, came from a table, and needs no judging. Its rows are active.
    new_series: list[list[Part]] = field(default_factory=list)
    series: dict[int, SeriesKey] = field(default_factory=dict)  # the others, by id
    has_copies: bool = False  # of stored rows
    # Earlier runs of the very same file that hold other rows than it gives now.
    other_readings: list[str] = field(default_factory=list)


class Writer:
    """Standings are stored a series at a time, as the caller takes each `Settled`. It must take them all."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._series_added = 0
        self.reader = Reader(connection, {})
        connection.execute(state.update().values(revision=state.c.revision + 1))  # waits for other writers
        self._holdings = Holdings(connection, self.reader.revision())

    def add(self, contents: Contents) -> Arrival:
        """Its runs come to hold all of its rows, of which only the new ones are stored."""
        is_too_fast = _too_fast(contents.parts)
        arrival = Arrival(too_fast=int(is_too_fast.sum()), is_mostly_too_fast=units.is_most(is_too_fast))
        given_runs = {part.run.id: part.run for part in contents.parts}
        file_run = contents.run or Run(uuid.uuid4().hex, {"file": contents.name})
        if contents.tuned_tables:
            given_runs[file_run.id] = file_run
        for run in given_runs.values():
            runs.add_run(self._connection, run, run.id == file_run.id and arrival.is_mostly_too_fast)
        self._add_parts(contents.parts, arrival)
        if contents.tuned_tables:
            arrival.added += self._add_tuned_tables(file_run, contents.tuned_tables)
        given = [part.shapes for part in contents.parts] + [table.entries for table in contents.tuned_tables]
        arrival.already_stored = sum(map(len, given)) - arrival.added
        arrival.run_ids = list(given_runs)
        if file_run.id in given_runs and not arrival.added:
            arrival.run_ids = [runs.merge_into_twin(self._connection, file_run)]
        elif file_run.id in given_runs and contents.parts:
            arrival.other_readings = runs.other_readings(self._connection, file_run)
        for run_id in arrival.run_ids if arrival.has_copies else ():
            self._holdings.name_first_holders(run_id)
        return arrival

    def settle_arrival(self, arrival: Arrival) -> Iterator[Settled]:
        return settle(self._holdings, arrival.series, runs.first_position(self._connection, arrival.run_ids))

    def set_flag(self, run_id: str, flag: runs.Flag, value: bool) -> Iterator[Settled]:
        runs.set_flag(self._connection, run_id, flag, value)
        self._holdings.name_first_holders(run_id)
        return settle(self._holdings, runs.series_of_run(self._connection, run_id), since=0)

    def put_calibration(self, name: str, calibration: Mapping[str, Any]) -> None:
        """In the place of any of that name."""
        self._connection.execute(calibrations.delete().filter_by(name=name))
        self._connection.execute(
            calibrations.insert().values(name=name, stored_at=runs.now(), calibration=json.dumps(calibration))
        )

    def set_bundle_digest(self, digest: str) -> None:
        self._connection.execute(state.update().values(bundle_digest=digest))

    def finish(self) -> None:
        row_index.update(self._connection, self._holdings.moved_blocks)

    def _add_parts(self, given: Sequence[Part], arrival: Arrival) -> None:
        ids_by_identity: dict[str, int] = {}
        by_series, new_series = defaultdict(list), set()
        for part in given:
            if part.series.identity not in ids_by_identity:
                stored_id = self._stored_series_id(part.series)
                ids_by_identity[part.series.identity] = stored_id or self._add_series(part.series)
                if stored_id is None:
                    new_series.add(ids_by_identity[part.series.identity])
            by_series[ids_by_identity[part.series.identity]].append(part)
        pending, new_tables = [], {}
        for series_id, of_series in by_series.items():
            if series_id in new_series and not _is_collected(of_series):
                new_tables[series_id] = new_rows = of_series
            else:
                arrival.series[series_id] = of_series[0].series
                new_rows = self._new_rows(series_id, of_series, arrival)
            pending += [(self._part_id(series_id, part), part) for part in new_rows]
        if pending:
            arrival.added += self._insert(pending)
        for series_id, of_series in new_tables.items():
            if self._is_in_doubt(series_id, of_series, arrival):
                arrival.series[series_id] = of_series[0].series
            else:
                arrival.new_series.append(of_series)

    def _is_in_doubt(self, series_id: int, given: list[Part], arrival: Arrival) -> bool:
        """Whether a new series must be read back for its standings. Most in a large import need not be."""
        if arrival.is_mostly_too_fast or (arrival.too_fast and units.is_most(_too_fast(given))):
            return True
        if not self._holdings.has_other_versions(series_id):
            return False
        rows = pd.concat([part.shapes.assign(latency=part.outcomes["latency_ms"]) for part in given])
        rows = rows[is_plausible(rows["latency"])].sort_index()
        latency_ms = rows.pop("latency").to_numpy()
        position = runs.first_position(self._connection, [given[0].run.id])
        earlier = self._holdings.earlier_versions(series_id, position)
        return bool(units.unlike_version(given[0].series, rows, latency_ms, earlier))

    def _new_rows(self, series_id: int, given: list[Part], arrival: Arrival) -> list[Part]:
        """The parts without their copies of stored rows, which their runs now hold too."""
        is_collected = _is_collected(given)
        outcomes = pd.concat([part.outcomes for part in given]).sort_index()
        if is_collected:
            outcomes = outcomes[~outcomes["record_id"].duplicated()]
            copied = matching.same_records(self._connection, outcomes["record_id"])
        else:
            shapes = pd.concat([part.shapes for part in given]).sort_index()
            copied = matching.same_values(
                self._holdings.history(series_id, given[0].series), shapes, outcomes["latency_ms"]
            )
        if len(copied):
            arrival.has_copies = True
            run_ids = pd.concat([pd.Series(part.run.id, part.shapes.index) for part in given])
            for run_id, rows in copied.groupby(run_ids):
                self._holdings.add_holder(str(run_id), rows.set_index("id"))
        if not is_collected:  # a record comes with its run, which stays retracted
            arrival.added += int((copied["standing"] == RETRACTED).sum())
        new = outcomes.index.difference(copied.index)
        kept = [(part, part.shapes.index.isin(new)) for part in given]
        return [
            replace(p, shapes=p.shapes[keep], outcomes=p.outcomes[keep]) for p, keep in kept if keep.any()
        ]

    def _insert(self, pending: list[tuple[int, Part]]) -> int:
        """In the order of the file."""
        rows = pd.concat([part.outcomes for _, part in pending]).astype({"is_trial": "int8"})
        rows["part_id"] = np.repeat([id_ for id_, _ in pending], [len(part.shapes) for _, part in pending])
        shapes = pyarrow.concat_arrays([encode_shapes(part.shapes) for _, part in pending])
        # SQLite's driver binds None and bool several times slower than other values.
        columns = [name for name in ("part_id", *OUTCOME_COLUMNS) if rows[name].notna().any()]
        order = np.argsort(rows.index.to_numpy(), kind="stable")
        for start in range(0, len(order), ROWS_A_SLICE):
            places = order[start : start + ROWS_A_SLICE]
            values = [_cells(rows[name].iloc[places]) for name in columns]
            values.append(shapes.take(places).to_numpy(zero_copy_only=False).tolist())
            insert_many(self._connection, measurements, [*columns, "shape"], zip(*values, strict=True))
        return len(rows)

    def _stored_series_id(self, key: SeriesKey) -> int | None:
        query = sa.select(series.c.id).filter_by(identity_sha256=digests_of(key)["identity_sha256"])
        series_id: int | None = self._connection.scalar(query)
        return series_id

    def _add_series(self, key: SeriesKey) -> int:
        self._series_added += 1
        if self._series_added > MAX_NEW_SERIES:
            raise PerfDBError(
                f"one import may add at most {MAX_NEW_SERIES:,} series, so nothing was stored; "
                "see that no label differs from row to row, or import it in pieces",
                "too_large",
            )
        values = digests_of(key) | {"fields": json.dumps(key.fields), "revision": 0}
        return self._insert_one(series, values)

    def _part_id(self, series_id: int, part: Part) -> int:
        """Of a part that only this run holds. Also counts the rows in, and marks their series as changed."""
        self._holdings.mark_changed(series_id)
        counts = counts_of(part.outcomes)
        layout = {
            "run_id": part.run.id,
            "series_id": series_id,
            "size_names": json.dumps(list(part.shapes)),
            "spelling": to_json(part.spelling),
            "header": json.dumps(part.header),
        }
        is_shared = sa.exists().where(holdings.c.part_id == parts.c.id, holdings.c.run_id != part.run.id)
        newest = sa.select(sa.func.max(parts.c.id)).filter_by(**layout).where(~is_shared)
        if part_id := self._connection.scalar(newest):
            totals = {name: parts.c[name] + count for name, count in counts.items()}
            self._connection.execute(parts.update().filter_by(id=part_id).values(totals))
        else:
            part_id = self._insert_one(parts, layout | counts | {"standing": ACTIVE})
            self._connection.execute(holdings.insert().values(part_id=part_id, run_id=part.run.id))
        return int(part_id)

    def _add_tuned_tables(self, run: Run, tables: list[TunedTable]) -> int:
        """Each run keeps its own copy. Returns the entries of those that differ from the ones in use."""
        in_use = self.reader.tuned_tables()
        for table in tables:
            values = {"op_name": table.op_name, "device": table.device, "key": to_json(table.key)}
            self._insert_one(tuned_tables, values | {"run_id": run.id, "entries": json.dumps(table.entries)})
        return sum(len(table.entries) for table in tables if table not in in_use)

    def _insert_one(self, table: sa.Table, values: Mapping[str, Any]) -> int:
        return int(self._connection.execute(table.insert().returning(table.c.id), values).scalar_one())


def settle_after_migration(connection: sa.Connection) -> None:
    """Give all rows the standings that this release would, and index them."""
    held = Holdings(connection, Reader(connection, {}).revision())
    deque(settle(held, held.in_doubt(), since=0), maxlen=0)
    row_index.update(connection, held.moved_blocks)


def _is_collected(given: list[Part]) -> bool:
    """A file holds a collector's records or a table's rows, and never both."""
    return bool(given[0].outcomes["record_id"].notna().any())


def _too_fast(given: Sequence[Part]) -> Mask:
    """An entry for each of the parts' usable rows."""
    masks = [np.empty(0, bool)]
    for part in given:
        latency_ms = part.outcomes["latency_ms"].to_numpy(np.float64)
        is_usable = is_plausible(latency_ms) & ~part.outcomes["is_trial"].to_numpy(bool)
        masks.append(units.too_fast(part.series, part.shapes, latency_ms)[is_usable])
    return np.concatenate(masks)


def _cells(column: pd.Series) -> list[Any]:
    """None stands for NaN, which PostgreSQL would keep and SQLite would not."""
    cells: list[Any] = np.where(column.notna(), column.to_numpy(object), np.array(None)).tolist()
    return cells
