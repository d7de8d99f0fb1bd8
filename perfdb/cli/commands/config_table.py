"""export-configs."""

import json
from pathlib import Path
from typing import Annotated

import typer

import perfdb
from perfdb.cli.arguments import TAKES_FIELDS, fields_of
from perfdb.cli.files import (
    output_file,
    output_option,
)
from perfdb.cli.output import note
from perfdb.core.errors import PerfDBError

app = typer.Typer()


@app.command("export-configs", **TAKES_FIELDS)
def export_configs(
    context: typer.Context,
    out: Annotated[
        Path | None,
        output_option("A .json or .csv file; for moe, a folder. Default: JSON on standard output."),
    ] = None,
    triton_version: Annotated[
        str | None, typer.Option(help="For a folder: the Triton that SGLang runs. Default: the one here.")
    ] = None,
) -> None:
    """Write recommended configs as the tuned table that an engine reads."""
    import pandas as pd

    from perfdb.formats.delimited import to_csv
    from perfdb.formats.tuned_tables import table_formats

    with perfdb.connect(context.obj) as db:
        table = db.export_configs(**fields_of(context))
    for warning in table.warnings:
        note(warning)
    layout, ending = table_formats().get(table.op_name), out.suffix.casefold() if out else ".json"
    if out and ending not in (".json", ".csv"):
        if not (layout and layout.files):
            raise PerfDBError(f"a tuned table is written as .json or .csv, and {out} is neither")
        files = layout.files.write(table.entries, triton_version)
        for name, content in files.items():
            _make_folder((out / name).parent)
            _write(out / name, json.dumps(content, indent=4) + "\n")
        note(f"exported {len(files)} files for {table.device} to {out}")
        return
    if triton_version:
        raise PerfDBError("--triton-version goes with a folder as --out")
    if ending == ".json":
        _write(out, json.dumps(table.entries, indent=4) + "\n")
    else:
        _write(out, to_csv(pd.DataFrame([{"device": table.device, **entry} for entry in table.entries])))
    note(f"exported {len(table.entries)} entries for {table.device}")
    if layout and layout.files:
        note("no engine reads this list; give a folder as --out for the files that they do")


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PerfDBError(f"cannot create {folder}: {error.strerror}") from None


def _write(path: Path | None, text: str) -> None:
    with output_file(path) as output:
        output.write(text.encode())
