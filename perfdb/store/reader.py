"""Reading from one state of the database."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pandas as pd
import sqlalchemy as sa

from perfdb.core.records import ACTIVE, OK, SUPERSEDED, UNCONFIRMED, Series, to_json
from perfdb.core.tables import OUTCOME_COLUMNS, TunedTable
from perfdb.store import row_index, schema
from perfdb.store.rows import IS_USABLE, StoredPart, read_parts, read_rows, read_rows_by_id, series_key

VISIBLE = (ACTIVE, UNCONFIRMED)  # the standings of rows that are listed and exported


class Reader:
    """Leaves out retracted and superseded rows, unless it is asked for the rows of one run."""

    def __init__(self, connection: sa.Connection, listed: dict[int, list[StoredPart]]) -> None:
        """`listed` keeps the parts of the latest revision for later readers, as every page needs them."""
        self._connection, self._listed = connection, listed

    def revision(self) -> int:
        """Rises with every write."""
        return int(self._connection.execute(sa.select(schema.state.c.revision)).scalar_one())

    def bundle_digest(self) -> str | None:
        digest: str | None = self._connection.scalar(sa.select(schema.state.c.bundle_digest))
        return digest

    def series(self, run_id: str | None = None) -> list[Series]:
        """Unconfirmed rows count as unusable. With a run, it counts all that the run holds."""
        part, run = schema.parts.c, schema.runs.c
        is_used = self._picks((ACTIVE,), run_id)
        rows, trials = (sa.func.sum(sa.case((is_used, part[name]), else_=0)) for name in ("rows", "trials"))
        query = sa.select(
            *(part.series_id, part.size_names, rows.label("rows"), trials.label("trials")),
            sa.func.sum(part["rows"] + part.trials + part.unusable).label("total"),
            sa.func.max(run.position).label("position"),
            sa.func.max(sa.case((self._states("started"), ""), else_=run.stored_at)).label("stored_at"),
        ).where(run.id == part.run_id, self._picks(VISIBLE, run_id))
        layouts = defaultdict(list)
        for layout in self._connection.execute(query.group_by(part.series_id, part.size_names)):
            layouts[layout.series_id].append(layout)
        collections = self._collections(run_id)
        return [
            _series(row, layouts[row.id], collections[row.id])
            for row in self._connection.execute(sa.select(schema.series).order_by(schema.series.c.id))
            if row.id in layouts
        ]

    def parts(self, series_ids: Collection[int]) -> list[StoredPart]:
        revision, wanted = self.revision(), set(series_ids)
        if (visible := self._listed.get(revision)) is None:
            self._listed.clear()
            visible = self._listed[revision] = self._parts(self._picks(VISIBLE))
        return [part for part in visible if part.series_id in wanted]

    def find(
        self, part_ids: Collection[int], sizes: Mapping[str, row_index.Test], details: bool, after_id: int = 0
    ) -> Iterator[row_index.Matches]:
        """The parts' rows whose sizes pass, in the order of storing. Trials and failures are details."""
        return row_index.find(self._connection, part_ids, sizes, details, after_id)

    def rows(self, ids: row_index.Numbers) -> pd.DataFrame:
        """Indexed by id, with the columns part_id, shape (still encoded) and OUTCOME_COLUMNS."""
        return read_rows_by_id(self._connection, ids, ["part_id", "shape", *OUTCOME_COLUMNS])

    def samples(self, series_id: int, run_id: str | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The shapes and outcomes of a series' active rows, or of those that a run holds."""
        return read_rows(self._connection, self._used_parts(series_id, run_id), OUTCOME_COLUMNS)

    def latencies(self, series_id: int) -> tuple[pd.DataFrame, list[float]]:
        """Of `samples`, only the shapes and latencies that succeeded at the default config; much quicker."""
        shapes, outcomes = read_rows(self._connection, self._used_parts(series_id), ["latency_ms"], IS_USABLE)
        return shapes.reset_index(drop=True), outcomes["latency_ms"].tolist()

    def failures(self, series_id: int) -> tuple[pd.DataFrame, list[str]]:
        """Of `samples`, only the shapes and statuses that failed at the default config."""
        row, parts = schema.measurements.c, self._used_parts(series_id)
        has_failed = (row.status != OK) & ~row.is_trial
        shapes, outcomes = read_rows(self._connection, parts, ["status"], has_failed)
        return shapes, outcomes["status"].tolist()

    def runs(self, run_id: str | None = None) -> list[dict[str, Any]]:
        """Retracted ones too, in the order of storing. A tuned table's entries count as rows."""
        runs, counts = schema.runs, self._counts_by_run(run_id)
        query = sa.select(runs).order_by(runs.c.position)
        return [
            {
                "run": run.id,
                "stored_at": run.stored_at,
                "rows": counts[run.id].total(),
                **{standing: counts[run.id][standing] for standing in (ACTIVE, UNCONFIRMED, SUPERSEDED)},
                **{flag: bool(getattr(run, flag)) for flag in ("retracted", "confirmed", "supersedes")},
                "provenance": json.loads(run.provenance),
            }
            for run in self._connection.execute(query.filter_by(id=run_id) if run_id else query)
        ]

    def tuned_tables(self) -> list[TunedTable]:
        """For each op, device and key, the newest whose run is not retracted."""
        table = schema.tuned_tables
        query = sa.select(table).where(table.c.id.in_(self._current_tuned_tables())).order_by(table.c.id)
        return [
            TunedTable(row.op_name, row.device, json.loads(row.entries), json.loads(row.key))
            for row in self._connection.execute(query)
        ]

    def model(self, of: Series, method: str) -> bytes | None:
        query = sa.select(schema.models.c.arrays).filter_by(
            series_id=of.id, method=method, revision=of.revision
        )
        arrays: bytes | None = self._connection.scalar(query)
        return arrays

    def calibrations(self) -> dict[str, tuple[str, dict[str, Any]]]:
        """By name: when each was stored, and its JSON."""
        rows = self._connection.execute(sa.select(schema.calibrations))
        return dict(sorted((row.name, (row.stored_at, json.loads(row.calibration))) for row in rows))

    def _picks(self, standings: Collection[str], run_id: str | None = None) -> sa.ColumnElement[bool]:
        """The parts of these standings, or else all those of a run."""
        part, holding = schema.parts.c, schema.holdings.c
        if run_id is None:
            return part.standing.in_(standings)
        return part.id.in_(sa.select(holding.part_id).where(holding.run_id == run_id))

    def _parts(self, *conditions: sa.ColumnElement[bool]) -> list[StoredPart]:
        return read_parts(self._connection, *conditions)

    def _used_parts(self, series_id: int, run_id: str | None = None) -> list[StoredPart]:
        return self._parts(schema.parts.c.series_id == series_id, self._picks((ACTIVE,), run_id))

    def _states(self, key: str) -> sa.ColumnElement[bool]:
        """Whether a run's provenance has the key."""
        return schema.runs.c.provenance.contains(f'"{key}":')

    def _collections(self, run_id: str | None) -> dict[int, list[dict[str, Any]]]:
        """By series, the provenance of each collection that gave it usable rows, the last stored last."""
        part, run = schema.parts.c, schema.runs.c
        query = sa.select(part.series_id, run.provenance).where(
            *(run.id == part.run_id, self._picks((ACTIVE,), run_id), part["rows"] + part.trials > 0),
            self._states("started") | self._states("declaration"),
        )
        found = defaultdict(list)
        for series_id, provenance in self._connection.execute(query.order_by(run.position)):
            found[series_id].append(json.loads(provenance))
        return found

    def _current_tuned_tables(self) -> sa.Select[Any]:
        table, run = schema.tuned_tables.alias().c, schema.runs.c
        retracted = sa.select(run.id).where(run.retracted)
        query = sa.select(sa.func.max(table.id)).where(table.run_id.not_in(retracted))
        return query.group_by(table.op_name, table.device, table["key"])

    def _counts_by_run(self, run_id: str | None) -> dict[str, Counter[str]]:
        """The rows that each holds, by their standing."""
        part, holding, table = schema.parts.c, schema.holdings.c, schema.tuned_tables.c
        of_parts = sa.select(holding.run_id, part.standing, part["rows"] + part.trials + part.unusable)
        of_parts = of_parts.where(holding.part_id == part.id)
        of_tables = sa.select(table.run_id, table.id.in_(self._current_tuned_tables()), table.entries)
        if run_id:
            of_parts = of_parts.where(holding.run_id == run_id)
            of_tables = of_tables.where(table.run_id == run_id)
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for holder, standing, count in self._connection.execute(of_parts):
            counts[holder][standing] += count
        for holder, is_current, entries in self._connection.execute(of_tables):
            counts[holder][ACTIVE if is_current else SUPERSEDED] += len(json.loads(entries))
        return counts


def _series(row: Any, layouts: list[Any], collections: list[dict[str, Any]]) -> Series:
    texts = sorted(layout.size_names for layout in layouts)
    size_names = tuple(dict.fromkeys(name for text in texts for name in json.loads(text)))
    rows, trials, total = (
        int(sum(getattr(each, name) for each in layouts)) for name in ("rows", "trials", "total")
    )
    declared = [to_json(run["declaration"]) for run in reversed(collections) if "declaration" in run]
    times = [layout.stored_at for layout in layouts] + [str(run.get("started", "")) for run in collections]
    return Series(
        *(row.id, series_key(row.fields), size_names, row.revision, rows, trials, total - rows - trials),
        declarations=tuple(reversed(dict.fromkeys(declared))),
        measured_at=max(times),
        position=max(layout.position for layout in layouts),
        is_collected=bool(collections),
    )
