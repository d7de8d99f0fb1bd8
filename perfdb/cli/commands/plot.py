"""plot."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

import perfdb
from perfdb.cli.arguments import TAKES_FIELDS, AsJson, FieldsCommand, fields_of
from perfdb.cli.files import (
    FIGURE_ENDINGS,
    output_option,
    write_figure,
)

SIMULATE_FIELDS = "perfdb.service.capacity.fields:SimulateFields"

app = typer.Typer()


class PlotCommand(FieldsCommand):
    def invoke(self, ctx: Any) -> Any:
        """The plot of a cache takes the fields of a simulation, and the others those of an op."""
        self.model_name = SIMULATE_FIELDS if ctx.params["kind"] == "cache" else None
        return super().invoke(ctx)


@app.command(cls=PlotCommand, context_settings=TAKES_FIELDS["context_settings"])
def plot(
    context: typer.Context,
    kind: Annotated[str, typer.Argument(metavar="curve|roofline|configs|comparison|cache")],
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
    """Draw a series, or a load's hits by the cache's size, into a page that needs no network.

    \b
    cache takes the fields of simulate, with sizes as in --host-cache-gib 0,128,512.
    """
    from perfdb.plot import figure_json
    from perfdb.plot.caches import cache_figure

    path = out or (None if as_json else Path(f"{kind}.html"))
    options = {"x": x, "by": by, "lines": lines, "y": y, "color": color}
    options |= {"baseline": baseline, "candidate": candidate}
    fields = {
        name: value.split(",") if kind == "configs" and re.fullmatch(r"\d+(, *\d+)+", str(value)) else value
        for name, value in fields_of(context).items()
    }
    with perfdb.connect(context.obj) as db:
        query = fields | options
        figure = cache_figure(db.simulate, query) if kind == "cache" else figure_json(db, kind, query)
    write_figure(figure, path, as_json)
