"""compare."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import perfdb
from perfdb.cli import comparison_text
from perfdb.cli.arguments import TAKES_FIELDS, AsJson, Threshold, filters_of, take_operands
from perfdb.cli.output import note, rows_of, show_rows
from perfdb.core.errors import PerfDBError

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer()

REGRESSED = 3  # 1 is a refusal, and 2 a mistake in usage


@app.command(**TAKES_FIELDS, options_metavar="[BASELINE CANDIDATE] [OPTIONS]")
def compare(
    context: typer.Context,
    baseline: Annotated[
        str | None, typer.Option(help="The fields that set it apart: version=1.2,device=H100.")
    ] = None,
    candidate: Annotated[str | None, typer.Option(help="Likewise.")] = None,
    threshold: Threshold = None,
    allow_missing: Annotated[
        bool, typer.Option("--allow-missing", help="Pass although the candidate lacks some shapes.")
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print it for a pull request.")] = False,
    as_json: AsJson = False,
) -> None:
    """Compare two collector files, two results of bench, two runs by their ids, or two series.

    Exits with 3 if a shape is slower in the candidate, failed in it, or is missing from it;
    or if a latency of a result is slower, or more of its requests failed.
    """
    from perfdb.service.query.frames import warnings_in

    if markdown and as_json:
        raise PerfDBError("give --markdown or --json, not both")
    operands = take_operands(context)
    query = filters_of(context) | {"threshold": threshold, "gate": True}
    table = _comparison(context.obj, operands, [baseline, candidate], query)
    rows, warnings = comparison_text.gravest_first(rows_of(table)), warnings_in(table)
    if allow_missing and (kept := [row for row in rows if row["verdict"] != "missing"]) and kept != rows:
        warnings.append(f"the candidate lacks {len(rows) - len(kept)} of the baseline's shapes")
        note(f"warning: {warnings[-1]}")
        rows = kept
    if as_json:
        note(comparison_text.summary(rows))
        show_rows(rows, as_json)
    elif markdown:
        print(comparison_text.markdown(rows, warnings))
    else:
        comparison_text.show_text(rows)
    if comparison_text.fails(rows):
        raise typer.Exit(REGRESSED)


def _comparison(
    url: str | None, operands: list[str], sides: list[str | None], query: dict[str, Any]
) -> "pd.DataFrame":
    """A file may also stand where a side's fields would."""
    if not operands and all(side and "=" not in side and _is_file(side) for side in sides):
        operands, sides = [str(side) for side in sides], [None, None]
    if len(operands) > 2 or not (len(operands) == 2 or all(sides)):
        raise PerfDBError(
            "name two collector files or two runs, or give --baseline and --candidate, as in version=1.2"
        )
    if any(map(_is_file, operands)):
        paths = operands if len(operands) == 2 else operands * 2
        return perfdb.compare_files(*paths, baseline=sides[0], candidate=sides[1], **query)
    if len(operands) == 1:
        raise PerfDBError("a run is compared with another run; name two")
    if operands:
        sides = [
            f"run={run}" + (f",{side}" if side else "") for run, side in zip(operands, sides, strict=True)
        ]
    return perfdb.connect(url).compare(baseline=sides[0], candidate=sides[1], **query)


def _is_file(text: str) -> bool:
    """A run's id has no ending."""
    return Path(text).suffix[1:].isalpha() or "/" in text
