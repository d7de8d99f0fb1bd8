"""series."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import typer

import perfdb
from perfdb.cli.arguments import TAKES_FIELDS, AsJson, ListAll, filters_of
from perfdb.cli.output import note, rows_of, show_rows
from perfdb.cli.tables import FIELDS, MOST_LISTED, Row, short_device, show_fitted, show_series_table
from perfdb.core.names import SERIES_FIELDS, match_key

app = typer.Typer()

WIDEST_LIST = 25  # characters of a summary's cell; values that take more are only counted
COUNTS = ("rows", "trials", "unusable")


@app.command(**TAKES_FIELDS)
def series(
    context: typer.Context,
    list_all: ListAll = False,
    as_json: AsJson = False,
) -> None:
    """List the series, or summarise them if they are many. Any series field is a filter."""
    rows = rows_of(perfdb.connect(context.obj).series(**filters_of(context)))
    if as_json or list_all or not rows:
        show_rows(rows, as_json)
    elif len(rows) <= MOST_LISTED:
        show_series_table(
            [row | {name: row[name] or None for name in COUNTS[1:]} for row in rows], FIELDS, COUNTS
        )
    else:
        show_fitted(_summary(rows))
        total = sum(row["rows"] for row in rows)
        note(f"{len(rows)} series of {total} rows; narrow them by any field, or list them with --all")


def _summary(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """A row for each value of the first field that varies."""
    labels = [name for name in rows[0] if name not in (*SERIES_FIELDS, *COUNTS)]
    varying = [name for name in (*FIELDS, *labels) if len(_values(rows, name)) > 1]
    groups = defaultdict(list)
    for row in rows:
        groups[_values([row], varying[0])[0]].append(row)
    described = ["device", "framework", "version"] if varying[0] == "op_name" else varying[1:5]
    return [
        {varying[0]: value, "series": len(group), "rows": sum(row["rows"] for row in group)}
        | {"trials": sum(row["trials"] for row in group) or None}
        | {name: _described(name, _values(group, name)) for name in described}
        for value, group in sorted(groups.items())
    ]


def _values(rows: Sequence[Row], name: str) -> list[str]:
    """The distinct ones, each in one spelling."""
    values = {row[name] or "none" for row in rows}
    if name == "framework":
        return sorted({match_key(name, value) for value in values})
    return sorted(map(short_device, values) if name == "device" else values)


def _described(name: str, values: list[str]) -> str:
    text = ", ".join(values)
    return text if len(values) == 1 or len(text) <= WIDEST_LIST else f"{len(values)} {name}s"
