"""plot."""

import re
from pathlib import Path
from typing import Annotated

import typer

import perfdb
from perfdb.cli.arguments import TAKES_FIELDS, AsJson, fields_of
from perfdb.cli.files import (
    FIGURE_ENDINGS,
    output_option,
    write_figure,
)

app = typer.Typer()


@app.command(**TAKES_FIELDS)
def plot(
    context: typer.Context,
    kind: Annotated[str, typer.Argument(metavar="curve|roofline|configs|comparison")],
    out: Annotated[
        Path | None, output_option("An .html or .json file. Default: KIND.html.", FIGURE_ENDINGS)
    ] = None,
    x: Annotated[str | None, typer.Option(metavar="SIZE", help="The size across the plot.")] = None,
    by: Annotated[str | None, typer.Option(metavar="SIZE", help="curve: a line for each value.")] = None,
    lines: Annotated[str | None, typer.Option(metavar="1,8,64", help="curve: those values.")] = None,
    y: Annotated[str | None, typer.Option(metavar="SIZE", help="configs: the size up the plot.")] = None,
    color: Annotated[str | None, typer.Option(help="configs: a setting of the config, or speedup.")] = None,
    baseline: Annotated[
        str | None, typer.Option(help="comparison: its own fields, as in version=1.2.")
    ] = None,
    candidate: Annotated[str | None, typer.Option(help="comparison: likewise.")] = None,
    as_json: AsJson = False,
) -> None:
    """Draw a series into a page that needs no network."""
    from perfdb.plot import figure_json

    path = out or (None if as_json else Path(f"{kind}.html"))
    options = {"x": x, "by": by, "lines": lines, "y": y, "color": color}
    options |= {"baseline": baseline, "candidate": candidate}
    fields = {
        name: value.split(",") if kind == "configs" and re.fullmatch(r"\d+(, *\d+)+", str(value)) else value
        for name, value in fields_of(context).items()
    }
    with perfdb.connect(context.obj) as db:
        figure = figure_json(db, kind, fields | options)
    write_figure(figure, path, as_json)
