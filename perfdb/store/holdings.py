"""Which runs hold which rows, and the standing that follows from it.

All the rows of a part have the same holders and the same standing. A part is split when that ends.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sqlalchemy as sa
from numpy.typing import NDArray

from perfdb.core.records import ACTIVE, OK, SUPERSEDED, SeriesKey
from perfdb.model.arrays import Floats
from perfdb.store import row_index
from perfdb.store.rows import IS_USABLE, decode_shapes, read_parts, read_rows, series_key
from perfdb.store.schema import among, holdings, measurements, parts, runs, series
from perfdb.store.units import too_fast

IDS_A_STATEMENT = 50_000


class Holder(NamedTuple):
    """A run, and its parts in one series."""

    run_id: str
    position: int
    retracted: bool
    confirmed: bool
    supersedes: bool
    too_fast: bool
    part_ids: list[int]


@dataclass(frozen=True)
class History:
    """Every row that a series was ever given. Both frames are indexed by id."""

    key: SeriesKey
    shapes: pd.DataFrame
    rows: pd.DataFrame  # part_id, standing, latency_ms, status, is_trial and record_id
    holders: list[Holder]  # in the order of storing


def counts_of(rows: pd.DataFrame) -> dict[str, int]:
    """What a part keeps count of."""
    is_ok, is_trial = (rows["status"] == OK).to_numpy(), rows["is_trial"].to_numpy(bool)
    masks = {"rows": is_ok & ~is_trial, "trials": is_ok & is_trial, "unusable": ~is_ok}
    return {name: int(mask.sum()) for name, mask in masks.items()}


def _is_other_version(series_id: int | sa.BindParameter[int]) -> sa.ColumnElement[bool]:
    own = series.alias()
    kernel = sa.select(own.c.kernel_sha256).where(own.c.id == series_id).scalar_subquery()
    return (series.c.kernel_sha256 == kernel) & (series.c.id != series_id)


def _of_other_versions(series_id: int, *columns: sa.ColumnElement[Any]) -> sa.Select[*tuple[Any, ...]]:
    """A selection over the parts of the kernel's other series, each with the first run that holds it."""
    return sa.select(*columns).select_from(series.join(parts).join(runs)).where(_is_other_version(series_id))


# Built once, since an import asks it of each new series.
_OTHER_VERSION = sa.select(series.c.id).where(_is_other_version(sa.bindparam("own"))).limit(1)


class Holdings:
    def __init__(self, connection: sa.Connection, revision: int) -> None:
        self._connection, self._revision = connection, revision
        self.moved_blocks: set[int] = set()  # of the row index, in which rows have changed part

    def history(self, series_id: int, key: SeriesKey) -> History:
        stored = read_parts(self._connection, parts.c.series_id == series_id)
        names = ["part_id", "latency_ms", "status", "is_trial", "record_id"]
        shapes, rows = read_rows(self._connection, stored, names)
        standings = pd.Series({part.id: part.standing for part in stored}, dtype=object)
        query = sa.select(parts.c.id, runs.c.id, *(runs.c[name] for name in Holder._fields[1:-1]))
        query = query.where(
            parts.c.series_id == series_id, holdings.c.part_id == parts.c.id, holdings.c.run_id == runs.c.id
        )
        held = defaultdict(list)
        for part_id, *run in self._connection.execute(query.order_by(runs.c.position)):
            held[tuple(run)].append(part_id)
        holders = [Holder._make([*run, part_ids]) for run, part_ids in held.items()]
        standing = standings.loc[rows["part_id"]].set_axis(rows.index)  # `map` would copy each string
        return History(key, shapes, rows.assign(standing=standing), holders)

    def add_holder(self, run_id: str, rows: pd.DataFrame) -> None:
        """The rows are stored ones: indexed by id, with part_id, status and is_trial."""
        query = sa.select(holdings.c.part_id).filter_by(run_id=run_id)
        held = self._connection.scalars(
            query.where(among(holdings.c.part_id, rows["part_id"].unique().tolist()))
        )
        for _, of_part in rows[~rows["part_id"].isin(held.all())].groupby("part_id"):
            self._connection.execute(holdings.insert().values(run_id=run_id, part_id=self._isolate(of_part)))

    def set_standings(self, series_id: int, rows: pd.DataFrame, standings: NDArray[Any]) -> bool:
        """Of a history's rows. Returns whether any changed."""
        is_changed = rows["standing"].to_numpy(object) != standings
        if not is_changed.any():
            return False
        for (_, standing), changed in rows.assign(standing=standings)[is_changed].groupby(
            ["part_id", "standing"]
        ):
            self._connection.execute(
                parts.update().filter_by(id=self._isolate(changed)).values(standing=standing)
            )
        self.mark_changed(series_id)
        return True

    def mark_changed(self, series_id: int) -> None:
        self._connection.execute(series.update().filter_by(id=series_id).values(revision=self._revision))

    def earlier_versions(self, series_id: int, position: int) -> Iterator[tuple[str, pd.DataFrame, Floats]]:
        """The version, shapes and trusted latencies of the kernel's other series, as they were before a run.

        The last stored comes first. Within one run, series count in the order of their ids.
        """
        is_earlier = sa.tuple_(runs.c.position, series.c.id) < (position, series_id)
        is_trusted = parts.c.standing.in_([ACTIVE, SUPERSEDED]) & (parts.c["rows"] > 0)
        query = _of_other_versions(series_id, series.c.fields, parts.c.id).where(is_earlier, is_trusted)
        part_ids = defaultdict(list)
        for fields, part_id in self._connection.execute(
            query.order_by(runs.c.position.desc(), series.c.id.desc())
        ):
            part_ids[fields].append(part_id)
        for fields, ids in part_ids.items():
            stored = read_parts(self._connection, among(parts.c.id, ids))
            shapes, rows = read_rows(self._connection, stored, ["latency_ms"], IS_USABLE)
            yield series_key(fields).version, shapes, rows["latency_ms"].to_numpy()

    def later_versions(self, series_id: int, position: int) -> dict[int, SeriesKey]:
        """The kernel's other series that have rows which `earlier_versions` counts as later than these."""
        is_later = sa.tuple_(runs.c.position, series.c.id) > (position, series_id)
        query = _of_other_versions(series_id, series.c.id, series.c.fields).where(is_later)
        found = self._connection.execute(query.order_by(runs.c.position, series.c.id))
        return {other_id: series_key(fields) for other_id, fields in found}

    def has_other_versions(self, series_id: int) -> bool:
        return self._connection.scalar(_OTHER_VERSION, {"own": series_id}) is not None

    def in_doubt(self) -> dict[int, SeriesKey]:
        """The series whose standings an earlier release may have judged otherwise, found without a scan.

        They have several runs, rows that are not active, an earlier version, or a part whose first or last
        row is too fast.
        """
        row, connection = measurements.c, self._connection
        of_runs = (
            sa.select(parts.c.series_id).where(parts.c.id == holdings.c.part_id).group_by(parts.c.series_id)
        )
        first_versions = sa.select(sa.func.min(series.c.id)).group_by(series.c.kernel_sha256)
        doubted = {
            *connection.scalars(of_runs.having(sa.func.count(holdings.c.run_id.distinct()) > 1)),
            *connection.scalars(sa.select(parts.c.series_id).where(parts.c.standing != ACTIVE)),
            *connection.scalars(sa.select(series.c.id).where(series.c.id.not_in(first_versions))),
        }
        keys = {each.id: series_key(each.fields) for each in connection.execute(sa.select(series))}
        of_part = measurements.alias().c
        ends = [
            sa.select(end(of_part.id)).where(of_part.part_id == parts.c.id).scalar_subquery()
            for end in (sa.func.min, sa.func.max)
        ]
        is_end = row.id.in_(sa.union(*(sa.select(end).select_from(parts) for end in ends)))
        stored = {part.id: part for part in read_parts(connection)}
        query = sa.select(row.part_id, row.shape, row.latency_ms).where(is_end, IS_USABLE)
        for part_id, shape, latency_ms in connection.execute(query):
            part = stored[part_id]
            sizes = decode_shapes([shape], part.size_names, part.op_name)
            if too_fast(keys[part.series_id], sizes, np.array([latency_ms])).any():
                doubted.add(part.series_id)
        return {series_id: keys[series_id] for series_id in doubted}

    def name_first_holders(self, run_id: str) -> None:
        """Each of the run's parts names the first run that holds it, preferring those not retracted."""
        held = holdings.alias()
        first = sa.select(runs.c.id).where(holdings.c.part_id == parts.c.id, holdings.c.run_id == runs.c.id)
        first = first.order_by(runs.c.retracted, runs.c.position).limit(1)
        of_run = parts.c.id.in_(sa.select(held.c.part_id).where(held.c.run_id == run_id))
        self._connection.execute(parts.update().where(of_run).values(run_id=first.scalar_subquery()))

    def _isolate(self, rows: pd.DataFrame) -> int:
        """The id of a part of just these rows, which share a part. If it has others, the fewer move out."""
        ids, row = rows.index.to_numpy(np.int64), measurements.c
        of_rows = sa.select(row.part_id).filter_by(id=int(ids[0])).scalar_subquery()
        source = self._connection.execute(sa.select(parts).where(parts.c.id == of_rows)).one()._asdict()
        counts = counts_of(rows)
        others = {name: source[name] - count for name, count in counts.items()}
        if sum(others.values()) >= len(ids):
            return self._move_out(source, ids, counts)
        if any(others.values()):
            in_part = self._connection.scalars(sa.select(row.id).filter_by(part_id=source["id"]))
            self._move_out(source, np.setdiff1d(np.fromiter(in_part, np.int64), ids), others)
        return int(source["id"])

    def _move_out(self, source: dict[str, Any], ids: NDArray[np.int64], counts: dict[str, int]) -> int:
        """To a new part with the same holders. Returns its id."""
        left = {name: source[name] - count for name, count in counts.items()}
        self._connection.execute(parts.update().filter_by(id=source["id"]).values(left))
        values = {name: value for name, value in source.items() if name != "id"} | counts
        part_id: int = self._connection.execute(parts.insert().returning(parts.c.id), values).scalar_one()
        holders = sa.select(sa.literal(part_id), holdings.c.run_id).where(holdings.c.part_id == source["id"])
        self._connection.execute(holdings.insert().from_select(["part_id", "run_id"], holders))
        for start in range(0, len(ids), IDS_A_STATEMENT):
            moved = among(measurements.c.id, ids[start : start + IDS_A_STATEMENT].tolist())
            self._connection.execute(measurements.update().where(moved).values(part_id=part_id))
        self.moved_blocks.update(row_index.blocks_of(ids))
        return part_id
