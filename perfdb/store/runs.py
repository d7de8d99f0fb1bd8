"""Adding runs, and setting what users say of them."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa

from perfdb.core.errors import PerfDBError, shown
from perfdb.core.records import Run, SeriesKey, to_json
from perfdb.store.rows import series_key
from perfdb.store.schema import holdings, parts, runs, series, tuned_tables

Flag = Literal["retracted", "confirmed", "supersedes"]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def add_run(connection: sa.Connection, run: Run, too_fast: bool) -> None:
    """Does nothing if the run is stored."""
    if connection.scalar(sa.select(runs.c.id).filter_by(id=run.id)) is None:
        position = (connection.scalar(sa.select(sa.func.max(runs.c.position))) or 0) + 1
        values = {"stored_at": now(), "provenance": to_json(run.provenance), "retracted": False}
        connection.execute(runs.insert().values(id=run.id, position=position, too_fast=too_fast, **values))


def first_position(connection: sa.Connection, run_ids: Collection[str]) -> int:
    return connection.scalar(sa.select(sa.func.min(runs.c.position)).where(runs.c.id.in_(run_ids))) or 0


def set_flag(connection: sa.Connection, run_id: str, flag: Flag, value: bool) -> None:
    if not connection.execute(runs.update().filter_by(id=run_id).values({flag: value})).rowcount:
        raise PerfDBError(f"there is no run {shown(run_id)}; `perfdb runs` lists them", "not_found")


def series_of_run(connection: sa.Connection, run_id: str) -> dict[int, SeriesKey]:
    held = sa.select(parts.c.series_id).where(parts.c.id == holdings.c.part_id, holdings.c.run_id == run_id)
    query = sa.select(series.c.id, series.c.fields).where(series.c.id.in_(held)).order_by(series.c.id)
    return {row.id: series_key(row.fields) for row in connection.execute(query)}


def merge_into_twin(connection: sa.Connection, run: Run) -> str:
    """Drop a new run if an unretracted one of the same file holds just the same. Returns the one left."""
    same_file = [runs.c.provenance == to_json(run.provenance), ~runs.c.retracted, runs.c.id != run.id]
    held = _held_by(connection, run.id)
    for part_id in held[0][:1]:  # all frames have one provenance, so narrow them
        same_file.append(runs.c.id.in_(sa.select(holdings.c.run_id).filter_by(part_id=part_id)))
    for twin in connection.scalars(
        sa.select(runs.c.id).where(*same_file).order_by(runs.c.position.desc())
    ).all():
        if _held_by(connection, twin) == held:
            connection.execute(holdings.delete().filter_by(run_id=run.id))
            connection.execute(tuned_tables.delete().filter_by(run_id=run.id))
            connection.execute(runs.delete().filter_by(id=run.id))
            return str(twin)
    return run.id


def other_readings(connection: sa.Connection, run: Run) -> list[str]:
    """The unretracted runs of the same file that hold rows that this one does not.

    A file's folders can give it another framework, version or device, and then it is another table.
    """
    if "sha256" not in run.provenance:
        return []
    own_parts = sa.select(holdings.c.part_id).filter_by(run_id=run.id).correlate(None)
    holds_others = sa.exists().where(holdings.c.run_id == runs.c.id, holdings.c.part_id.not_in(own_parts))
    same_file = runs.c.provenance == to_json(run.provenance), ~runs.c.retracted
    found = connection.scalars(sa.select(runs.c.id).where(*same_file, holds_others).order_by(runs.c.position))
    return [other for other in found.all() if _origins(connection, other) == _origins(connection, run.id)]


def _origins(connection: sa.Connection, run_id: str) -> set[tuple[str, str, str]]:
    return {(key.framework, key.version, key.device) for key in series_of_run(connection, run_id).values()}


def _held_by(connection: sa.Connection, run_id: str) -> tuple[list[int], list[Any]]:
    """Its parts' ids, and its tuned tables."""
    table = tuned_tables.c
    of_parts = sa.select(holdings.c.part_id).filter_by(run_id=run_id).order_by(holdings.c.part_id)
    of_tables = sa.select(table.op_name, table.device, table["key"], table.entries).filter_by(run_id=run_id)
    return list(connection.scalars(of_parts)), list(connection.execute(of_tables.order_by(table.id)))
