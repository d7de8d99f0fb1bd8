"""evaluate and audit."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import typer

import perfdb
from perfdb.cli.arguments import TAKES_FIELDS, AsJson, ListAll, filters_of
from perfdb.cli.output import note, progress_if_watched, rows_of, show_rows
from perfdb.cli.tables import FIELDS, MOST_LISTED, Row, show_series_table, without

app = typer.Typer()


@app.command(**TAKES_FIELDS)
def evaluate(context: typer.Context, as_json: AsJson = False) -> None:
    """Report the models' error and interval coverage on held-out shapes. Any series field is a filter."""
    show_rows(rows_of(perfdb.connect(context.obj).evaluate(**filters_of(context))), as_json)


@app.command(**TAKES_FIELDS)
def audit(
    context: typer.Context,
    reason: Annotated[
        list[str] | None, typer.Option(help="Only these checks: spike, repeats, faster or contradicted.")
    ] = None,
    summary: Annotated[bool, typer.Option("--summary", help="A row for each series and reason.")] = False,
    list_all: ListAll = False,
    as_json: AsJson = False,
) -> None:
    """List spikes, repeats that disagree, and rows that the roofline or other series contradict.

    Many findings are summarised. Any series field is a filter.
    """
    db, query = perfdb.connect(context.obj), filters_of(context) | {"reason": reason}

    def findings(as_summary: bool) -> Sequence[Row]:
        with progress_if_watched("auditing") as progress:
            return rows_of(db.audit(**query, summary=as_summary or None, progress=progress))

    if as_json or list_all:
        show_rows(findings(summary), as_json)
    elif (rows := findings(True)) and (summary or _total(rows, "findings") > MOST_LISTED):
        _show_summary(rows)
    elif rows and (rows := findings(False)):
        show_series_table(list(map(_with_shape, rows)), FIELDS, ("shape", "latency", "expected_ms", "reason"))
    else:
        show_rows(rows, as_json)


def _with_shape(row: Row) -> Row:
    """Its sizes in one cell, but for those that are 0."""
    sizes = [name for name, value in row.items() if type(value) is int]
    return without(row, *sizes) | {"shape": " ".join(f"{name}={row[name]}" for name in sizes if row[name])}


def _show_summary(rows: Sequence[Row]) -> None:
    for reason, count in Counter(row["reason"] for row in rows).most_common():
        of_reason = [row for row in rows if row["reason"] == reason]
        print(f"{reason}: {_total(of_reason, 'findings')} rows of {count} series")
    listed = [
        without(row, "evidence") | {"reason": row["reason"].split()[0], "ratio": round(row["ratio"], 1)}
        for row in rows[:MOST_LISTED]
    ]
    show_series_table(listed, FIELDS, ("reason", "findings", "rows", "ratio"))
    shown = f"these are the first {MOST_LISTED} of {len(rows)}; " if len(rows) > MOST_LISTED else ""
    note(f"{shown}--summary --all gives each with its evidence, and --all the rows themselves")


def _total(rows: Sequence[Row], name: str) -> int:
    return sum(row[name] for row in rows)
