"""rank and regressions: the questions that span series."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated

import typer

import perfdb
from perfdb.cli.arguments import TAKES_FIELDS, AsJson, ListAll, Threshold, filters_of
from perfdb.cli.output import cell, note, progress_if_watched, rows_of, show_rows
from perfdb.cli.tables import FIELDS, MOST_LISTED, Row, print_wrapped, show_series_table, without

app = typer.Typer()

# A regression's columns that the terminal's table has no room for.
ONLY_IN_FULL = ("baseline_kernel_source", "faster", "worst_shape", "baseline_ms", "candidate_ms", "warnings")


@app.command(**TAKES_FIELDS)
def rank(
    context: typer.Context,
    borrow: Annotated[
        bool, typer.Option("--borrow/--no-borrow", help="Add the devices that have no rows.")
    ] = False,
    list_all: ListAll = False,
    as_json: AsJson = False,
) -> None:
    """Rank every device, engine and version for one shape. Any series field is a filter."""
    query = filters_of(context) | {"borrow": borrow or None}
    with progress_if_watched("ranking") as progress:
        rows = rows_of(perfdb.connect(context.obj).rank(**query, progress=progress))
    if as_json or list_all:
        show_rows(rows, as_json)
        return
    listed = [
        without(row, "ties_best", "warnings")
        | {"rank": _marked(row["rank"], row)}
        | {name: float(f"{row[name]:.3g}") for name in ("latency_ms", "low_ms", "high_ms", "slowdown")}
        for row in rows[:MOST_LISTED]
    ]
    show_series_table(listed, ("rank", *FIELDS), ("latency_ms", "low_ms", "high_ms", "slowdown", "source"))
    if any(row["ties_best"] for row in rows[1:MOST_LISTED]):
        print("= its interval overlaps the best's")
    _show_notes(rows)


@app.command(**TAKES_FIELDS)
def regressions(
    context: typer.Context,
    baseline: Annotated[str | None, typer.Option(help="The older version.")] = None,
    candidate: Annotated[str | None, typer.Option(help="The newer version.")] = None,
    threshold: Threshold = None,
    list_all: ListAll = False,
    as_json: AsJson = False,
) -> None:
    """List what became slower between two versions of an engine, worst first. Any field is a filter."""
    query = filters_of(context) | {"baseline": baseline, "candidate": candidate, "threshold": threshold}
    with progress_if_watched("comparing") as progress:
        rows = rows_of(perfdb.connect(context.obj).regressions(**query, progress=progress))
    if as_json or list_all:
        show_rows(rows, as_json)
    elif not rows:
        print("no shape that both versions measured became slower")
    else:
        listed = [
            without(row, *ONLY_IN_FULL)
            | {"rank": _marked(position, row)}
            | {name: round(row[name], 2) for name in ("slowdown", "speedup", "worst_slowdown")}
            for position, row in enumerate(rows[:MOST_LISTED], start=1)
        ]
        fields = ("rank", "op_name", "device", "kernel_source", "timing")
        show_series_table(listed, fields, ("shapes", "slower", "slowdown", "speedup", "worst_slowdown"))
        first = rows[0]
        print_wrapped(
            f"the worst shape of 1 is {cell(first['worst_shape'])}: "
            f"from {first['baseline_ms']:.3g} ms to {first['candidate_ms']:.3g}"
        )
        _show_notes(rows)


def _marked(position: int, row: Row) -> str:
    return f"{position}{'=' if row.get('ties_best') and position > 1 else ''}{'!' if row['warnings'] else ''}"


def _show_notes(rows: Sequence[Row]) -> None:
    """Each warning once, after the ranks that have it."""
    ranks = defaultdict(list)
    for position, row in enumerate(rows[:MOST_LISTED], start=1):
        for warning in row["warnings"]:
            ranks[warning].append(str(position))
    for warning, positions in ranks.items():
        print_wrapped(f"! {', '.join(positions)}: {cell(warning)}")
    if len(rows) > MOST_LISTED:
        note(f"these are the first {MOST_LISTED} of {len(rows)}; --all lists them all")
