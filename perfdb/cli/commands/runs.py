"""runs, and the commands that correct one."""

from typing import Annotated

import typer

import perfdb
from perfdb.cli.arguments import AsJson
from perfdb.cli.output import note, printable, rows_of, show, show_rows
from perfdb.core.results import RunReport

app = typer.Typer()

RunId = Annotated[str, typer.Argument(help="An id from `perfdb runs`.")]
Undo = Annotated[bool, typer.Option("--undo", help="Take it back.")]


@app.command()
def runs(context: typer.Context, as_json: AsJson = False) -> None:
    """List the collections and imports, with their provenance."""
    with perfdb.connect(context.obj) as db:
        show_rows(rows_of(db.runs()), as_json)


@app.command()
def retract(context: typer.Context, run: RunId, undo: Undo = False, as_json: AsJson = False) -> None:
    """Leave a bad run out of all answers and exports. Its rows stay stored."""
    with perfdb.connect(context.obj) as db:
        _report(db.retract(run, undo=undo), "is restored" if undo else "is retracted", as_json)


@app.command()
def restore(context: typer.Context, run: RunId, as_json: AsJson = False) -> None:
    """Bring a retracted run back."""
    retract(context, run, True, as_json)


@app.command()
def confirm(context: typer.Context, run: RunId, undo: Undo = False, as_json: AsJson = False) -> None:
    """Let a run's rows into models, though they contradict earlier ones by a unit-like factor."""
    with perfdb.connect(context.obj) as db:
        _report(db.confirm(run, undo=undo), "is no longer confirmed" if undo else "is confirmed", as_json)


@app.command()
def supersede(context: typer.Context, run: RunId, undo: Undo = False, as_json: AsJson = False) -> None:
    """Let a run replace the earlier rows at the shapes that it measured."""
    with perfdb.connect(context.obj) as db:
        _report(db.supersede(run, undo=undo), f"{'no longer ' * undo}supersedes earlier runs", as_json)


def _report(report: RunReport, outcome: str, as_json: bool) -> None:
    change = f"rows that entered answers: {report.activated}; that left them: {report.deactivated}"
    note(f"run {printable(report.run)} {outcome} ({change})")
    for message in report.warnings:
        note(f"warning: {message}")
    if as_json:
        show(vars(report), as_json)
