"""compare."""

from statistics import geometric_mean
from typing import Annotated

import typer

import perfdb
from perfdb.cli.arguments import TAKES_FIELDS, AsJson, fields_of
from perfdb.cli.output import note, show_rows

app = typer.Typer()

REGRESSED = 3  # 1 is a refusal, and 2 a mistake in usage


@app.command(**TAKES_FIELDS)
def compare(
    context: typer.Context,
    baseline: Annotated[str, typer.Option(help="The fields that set it apart: version=1.2,device=H100.")],
    candidate: Annotated[str, typer.Option(help="Likewise.")],
    threshold: Annotated[
        float | None, typer.Option(help="The least change that counts. Default: 0.03.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare two series on their shared shapes. Exits with 3 if the candidate is slower on any."""
    from perfdb.formats.writing import json_rows

    query = fields_of(context.args) | {"baseline": baseline, "candidate": candidate, "threshold": threshold}
    shapes = perfdb.connect(context.obj).compare(**query)
    show_rows(json_rows(shapes), as_json)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in shapes["verdict"].value_counts().items())
    note(f"speed-up {geometric_mean(shapes['speedup']):.3f} over {len(shapes)} shapes: {counts}")
    if (shapes["verdict"] == "slower").any():
        raise typer.Exit(REGRESSED)
