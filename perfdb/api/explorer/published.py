"""Published tables and rules. The menus offer them beside trials, as series of a framework of their own."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from perfdb.connections.local import Database
from perfdb.core.errors import PerfDBError
from perfdb.core.op import Op
from perfdb.core.records import Series, SeriesKey, to_json
from perfdb.core.rules import Entry
from perfdb.ops import declared_ops
from perfdb.plot.published import rule_figure, table_figure
from perfdb.plot.style import Json
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.resolve import ABSENT, matching

Labels = tuple[tuple[str, str], ...]

PUBLISHED = "published"
RENAMED = {"framework": "tuned_for"}  # in the menus, every table's framework is PUBLISHED
ANY_DEVICE = "any, by the published rule"


class Published(NamedTuple):
    """A rule has no entries."""

    op: Op
    device: str
    labels: Labels
    entries: list[Entry]

    @property
    def series(self) -> Series:
        fields = {"op_name": self.op.name, "device": self.device, "framework": PUBLISHED}
        key = SeriesKey.of({**dict(self.labels), **fields, "version": "", "kernel_source": ""})
        return Series(0, key, (), 0, rows=0, trials=len(self.entries), unusable=0)


def published(snapshot: Snapshot) -> Iterator[Published]:
    """The entries of the newest tables, by device and types; then the rules that need no table."""
    newest = {(t.op_name, t.device, to_json(t.key)): t for t in snapshot.tuned_tables}
    parts: dict[tuple[Op, str, Labels], list[Entry]] = {}
    for table in newest.values():
        op = declared_ops().get(table.op_name)
        if op and op.rule and (layout := op.rule.table):
            key = {RENAMED.get(name, name): value for name, value in table.key.items()}
            own = [(name, value) for name, value in sorted(key.items()) if name not in layout.key_columns]
            for entry in table.entries:
                types = [(name, str(entry[name])) for name in layout.text_columns if name in entry]
                parts.setdefault((op, table.device, (*own, *types)), []).append(entry)
    yield from (Published(*key, entries) for key, entries in parts.items())
    for op in declared_ops().values():
        if op.rule and not op.rule.table and "default" in op.sweeps:
            yield Published(op, ANY_DEVICE, (), [])


def published_figure(db: Database, query: Mapping[str, Any]) -> Json:
    every = list(published(db.catalog.now()))
    names = {"op_name", "device", *(name for each in every for name, _ in each.labels)}
    for each in every:
        if all(matching([each.series], name, query.get(name, ABSENT)) for name in names):
            if each.op.rule and (layout := each.op.rule.table):
                return table_figure(each.series.key, each.op, layout, each.entries, query)
            return rule_figure(db, each.op, query)
    raise PerfDBError("no such table is stored", "not_found")
