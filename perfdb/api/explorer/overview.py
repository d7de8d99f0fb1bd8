"""What is stored, in sums."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from perfdb.api.explorer.menus import FIRST, LAST
from perfdb.api.explorer.published import PUBLISHED, published
from perfdb.core.fields import Size
from perfdb.core.lengths import SEQ_LENS, Lengths
from perfdb.core.provenance import L40S_WITHDRAWAL
from perfdb.core.records import Series
from perfdb.ops import declared_ops
from perfdb.plot.style import Json
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.listing import ListedOp, list_ops
from perfdb.service.query.resolve import values_of


def overview(snapshot: Snapshot) -> Json:
    stored = [series for series in snapshot.series if series.rows or series.trials]
    tables = [each.series for each in published(snapshot)]
    withdrawn = [series.key.fields for series in stored if series.key.is_withdrawn]
    labels = dict.fromkeys(
        (series.key.op_name, name) for series in (*stored, *tables) for name, _ in series.key.labels
    )
    series_fields = list(dict.fromkeys([*FIRST, *(name for _, name in labels), *LAST]))

    def described(op: ListedOp) -> Json:
        """One op's size may be another's label, and is then no series field of the first."""
        op_name = op["op_name"]
        sizes = {size["name"] for size in op["sizes"] if (op_name, size["name"]) not in labels}
        own_fields = [name for name in series_fields if name not in sizes]
        return {**op, **_stand_ins(op_name), "series_fields": own_fields}

    return {
        "revision": snapshot.revision,
        "ops": {op["op_name"]: described(op) for op in list_ops(snapshot)},
        "series_fields": series_fields,
        "total": _sums(stored),
        "by_device": _grouped(stored, "device"),
        "by_op": _grouped(stored, "op_name"),
        "published": _entries(tables),
        "withdrawn": {"series": withdrawn, "notice": L40S_WITHDRAWAL},
    }


def _stand_ins(op_name: str) -> Json:
    """The fields that a query may give in place of sizes: lists, other sizes, and a table's keys."""
    if (op := declared_ops().get(op_name)) is None:
        return {"lists": [], "alternatives": [], "table_columns": []}
    replaced = op.stand_ins
    if op.lists == (SEQ_LENS,):  # they are whole lengths
        replaced = replaced | {SEQ_LENS.name: (*replaced[SEQ_LENS.name], "step")}

    def described(fields: Iterable[Lengths | Size]) -> list[Json]:
        return [{"name": field.name, "doc": field.doc, "replaces": replaced[field.name]} for field in fields]

    return {
        "lists": described(op.lists),
        "alternatives": described(size for size in op.query_sizes if size not in op.sizes),
        "table_columns": op.rule.table.key_columns if op.rule and op.rule.table else [],
    }


def _entries(tables: Sequence[Series]) -> list[Json]:
    """For each op and device. A rule has none."""
    counts: Counter[tuple[str, str]] = Counter()
    for series in tables:
        counts[series.key.op_name, series.key.device] += series.trials
    return [
        {"op_name": op_name, "device": device, "framework": PUBLISHED, "entries": count}
        for (op_name, device), count in sorted(counts.items())
    ]


def _grouped(stored: Sequence[Series], field: str) -> list[Json]:
    """The most rows first."""
    groups = defaultdict(list)
    for series in stored:
        groups[series.key.fields[field]].append(series)
    return sorted(({"name": name} | _sums(group) for name, group in groups.items()), key=lambda g: -g["rows"])


def _sums(stored: Sequence[Series]) -> Json:
    return {
        "series": len(stored),
        "rows": sum(series.rows for series in stored),
        "trials": sum(series.trials for series in stored),
        "withdrawn_rows": sum(series.rows for series in stored if series.key.is_withdrawn),
    } | {field: sorted(values_of(stored, field), key=str.casefold) for field in FIRST}
