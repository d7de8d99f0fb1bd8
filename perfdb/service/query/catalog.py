"""What the database holds, kept in memory and checked against it often."""

import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import parse_text
from perfdb.core.names import SERIES_FIELDS, match_key
from perfdb.core.records import Series, to_json
from perfdb.core.rules import Entry
from perfdb.core.tables import TunedTable
from perfdb.ops import ops_named
from perfdb.service.query.caching import cached_with_owner
from perfdb.service.query.outliers import ROWS, TRIALS
from perfdb.service.query.resolve import Choice, choose, series_of_op
from perfdb.store.store import Store

POLL_S = 0.25  # the longest that another process's write goes unnoticed
CACHED_CHOICES = 4096


class Snapshot:
    """The series at one revision of the database."""

    def __init__(self, store: Store, revision: int, series: list[Series]) -> None:
        self._store, self.revision, self.series = store, revision, series
        self.series_fields = frozenset(SERIES_FIELDS).union(*(dict(s.key.labels) for s in series))

    def choice(
        self, query: Mapping[str, Any], with_trials: bool = False, with_failures: bool = False
    ) -> Choice:
        """The series that could answer: those with usable rows, or with trials if asked.

        `with_failures` adds those in which every attempt failed.
        """
        fields = self.series_fields
        given = tuple(
            [(k, v if type(v) is str else parse_text(k, v)) for k, v in query.items() if k in fields]
        )
        return self._choose(given, with_trials, with_failures)

    def with_labels_of(self, series: Series) -> list[Series]:
        """The series of the same op and labels, itself among them."""
        of_op = (other for other in self.series if other.key.op_name == series.key.op_name)
        wanted = _labels(series)
        return [other for other in of_op if _labels(other) == wanted]

    @cached_property
    def tuned_tables(self) -> list[TunedTable]:
        with self._store.read() as reader:
            return reader.tuned_tables()

    @cached_property
    def reported_gpus(self) -> list[dict[str, Any]]:
        """What GPUs said of themselves when rows were collected on them, newest first."""
        with self._store.read() as reader:
            reported = [run["provenance"].get("gpu") for run in reader.runs() if not run["retracted"]]
        return [gpu for gpu in reversed(reported) if isinstance(gpu, dict)]

    @cached_property
    def imported_files(self) -> dict[str, str]:
        """The names of the files whose runs stand, by their SHA-256."""
        with self._store.read() as reader:
            sources = [run["provenance"] for run in reader.runs() if not run["retracted"]]
        return {str(source.get("sha256")): str(source.get("file")) for source in sources}

    def tuned_entries(self, op_name: str, device: str) -> list[Entry]:
        """Those of all the device's tables, each with its table's key."""
        wanted = (op_name, match_key("device", device))
        tables = [t for t in self.tuned_tables if (t.op_name, match_key("device", t.device)) == wanted]
        newest = {to_json(table.key): table for table in tables}
        return [table.key | entry for table in newest.values() for entry in table.entries]

    @cached_with_owner(CACHED_CHOICES)  # which makes no cycle, so an old snapshot is freed at once
    def _choose(self, given: tuple[tuple[str, str], ...], with_trials: bool, with_failures: bool) -> Choice:
        fields = dict(given)
        usable = [
            s for s in self.series if (s.trials if with_trials else s.rows) or (with_failures and s.unusable)
        ]
        held = listing(sorted(series.key.op_name for series in usable), 30) or "none"
        if "op_name" not in fields:
            if len({series.key.op_name for series in usable}) != 1:
                raise PerfDBError(f"the query needs an op_name; ops with rows: {held}")
            fields["op_name"] = usable[0].key.op_name
        if candidates := series_of_op(usable, fields["op_name"], fields):
            return choose(candidates, fields, None if with_failures else TRIALS if with_trials else ROWS)
        if not with_trials and any(
            series.unusable for series in series_of_op(self.series, fields["op_name"])
        ):
            held += "; its stored rows are unconfirmed or failed, as `perfdb runs` shows"
        measurable = [op.name for op in ops_named(fields["op_name"]) if op.bench]
        cure = f"measure some with `perfdb collect {measurable[0]}`, or " if measurable else ""
        raise PerfDBError(
            f"there are no rows of {shown(fields['op_name'])} (ops with rows: {held}); "
            f"{cure}add some with `perfdb import PATH` or `perfdb import --bundled`",
            "not_found",
        )


def _labels(series: Series) -> dict[str, str]:
    return {name: series.key.match_keys[name] for name, _ in series.key.labels}


class Checked(NamedTuple):
    """Replaced whole, so that when checks overlap, an older snapshot never gets a newer one's freshness."""

    snapshot: Snapshot
    fresh_until: float
    commits: int  # `Store.commits` before the check


class Catalog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._checked = Checked(Snapshot(store, -1, []), fresh_until=0.0, commits=-1)

    def fresh(self) -> Snapshot | None:
        """The snapshot, unless it is time to check it against the database."""
        snapshot, fresh_until, commits = self._checked
        return snapshot if time.monotonic() < fresh_until and Store.commits == commits else None

    def now(self) -> Snapshot:
        return self.fresh() or self.check()

    def check(self) -> Snapshot:
        """Asks the database, whether or not it is time to."""
        started, commits = time.monotonic(), Store.commits
        with self._store.read() as reader:
            revision, snapshot = reader.revision(), self._checked.snapshot
            if revision != snapshot.revision:
                snapshot = Snapshot(self._store, revision, reader.series())
        self._checked = Checked(snapshot, started + POLL_S, commits)
        return snapshot
