"""Retracting, confirming and superseding. Each is one transaction, and can be undone."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from perfdb.core.errors import PerfDBError, counted, shown
from perfdb.core.fields import parse_text
from perfdb.core.records import ACTIVE, SUPERSEDED, UNCONFIRMED
from perfdb.core.results import RunReport
from perfdb.core.tables import TunedTable
from perfdb.store.runs import Flag
from perfdb.store.standings import Settled
from perfdb.store.store import Store

FLAGS: dict[str, Flag] = {"retract": "retracted", "confirm": "confirmed", "supersede": "supersedes"}


def list_runs(store: Store) -> list[dict[str, Any]]:
    with store.read() as reader:
        return reader.runs()


def correct(store: Store, run: object, action: str, undo: bool) -> RunReport:
    run_id = parse_text("run", run)
    counts: Counter[str] = Counter()
    with store.write() as writer:
        tables_before = writer.reader.tuned_tables()
        for settled in writer.set_flag(run_id, FLAGS[action], not undo):
            counts.update(_changes(settled, run_id))
        tables = writer.reader.tuned_tables()
        [listed] = writer.reader.runs(run_id)
        if action == "supersede" and not undo:
            _check_can_supersede(listed)
    return RunReport(
        run_id,
        activated=counts["activated"] + _entries(tables, tables_before),
        deactivated=counts["deactivated"] + _entries(tables_before, tables),
        warnings=list(_warnings(listed, counts)),
    )


def _check_can_supersede(run: dict[str, Any]) -> None:
    if run["retracted"]:
        raise PerfDBError(f"run {shown(run['run'])} is retracted; restore it first")
    if run[UNCONFIRMED]:
        raise PerfDBError(
            f"{run[UNCONFIRMED]} rows of run {shown(run['run'])} seem to be in another unit; "
            "confirm it first, if they are right"
        )


def _changes(settled: Settled, run_id: str) -> dict[str, int]:
    rows, was_active, is_active = settled.rows, settled.rows.stored == ACTIVE, settled.standings == ACTIVE
    own = [holder for holder in rows.holders if holder.run_id == run_id]  # none, in a later version
    is_own, is_earlier = (
        rows.mask_of(own),
        rows.mask_of(rows.holders[: rows.holders.index(own[0]) if own else 0]),
    )
    masks = {
        "activated": is_active & ~was_active,
        "deactivated": was_active & ~is_active,
        "kept": is_active & is_own,
        "earlier": is_active & rows.is_usable & is_earlier & ~is_own,
        "others released": is_active & ~is_own & (settled.rows.stored == UNCONFIRMED),
        "others unconfirmed": was_active & ~is_own & (settled.standings == UNCONFIRMED),
    }
    return {name: int(mask.sum()) for name, mask in masks.items()}


def _entries(tables: list[TunedTable], others: list[TunedTable]) -> int:
    """Of the tables that are not among the others."""
    return sum(len(table.entries) for table in tables if table not in others)


def _warnings(run: dict[str, Any], counts: Counter[str]) -> Iterator[str]:
    if count := counts["others unconfirmed"]:
        yield f"{counted(count, 'row')} of other runs left the models, being off by a unit-like factor"
    if count := counts["others released"]:
        yield f"{counted(count, 'unconfirmed row')} of other runs entered the models, now uncontradicted"
    if run["retracted"]:
        if count := counts["kept"]:
            yield f"{count} of its rows will stay in answers, since other runs hold them too"
        return
    if count := run[UNCONFIRMED]:
        yield f"{count} of its rows will stay out of models until confirmed, being off by a unit-like factor"
    if count := run[SUPERSEDED]:
        yield f"{count} of its rows will stay out of answers, since a later run supersedes them"
    if run["supersedes"] and (count := counts["earlier"]):
        yield f"{counted(count, 'earlier row')} will stay until retracted, at shapes that it did not measure"
