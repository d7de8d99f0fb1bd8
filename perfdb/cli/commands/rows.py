"""import, export, and the list of ops."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import perfdb
from perfdb.cli.arguments import TAKES_FIELDS, AsJson, filters_of
from perfdb.cli.files import output_file, output_option
from perfdb.cli.import_text import grouped, plannable
from perfdb.cli.output import note, progress_bar, show, show_rows
from perfdb.core.errors import PerfDBError, listing
from perfdb.core.results import ImportReport

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer()


@app.command("import")
def import_(
    context: typer.Context,
    paths: Annotated[list[Path] | None, typer.Argument(help="Files, folders or wheels.")] = None,
    bundled: Annotated[bool, typer.Option("--bundled", help="Add the data that ships with perfdb.")] = False,
    device: Annotated[str | None, typer.Option(help="The device that a tuned table is for.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add rows or tuned tables. What is stored already is not added again."""
    from perfdb.connections.local import Database
    from perfdb.service.data.importing import bundled_files, import_paths

    wanted = (paths or []) + (bundled_files() if bundled else [])
    if not wanted:
        raise PerfDBError("name the files to import, or give --bundled")
    is_long = any(path.is_dir() or path.suffix in (".whl", ".zip") for path in wanted)
    with perfdb.connect(context.obj) as db, ExitStack() as stack:
        if isinstance(db, Database):
            progress = stack.enter_context(progress_bar("importing")) if is_long else None
            report = import_paths(db.store, wanted, device, progress)
        else:
            report = sum((db.import_file(path, device=device) for path in wanted), ImportReport())
        devices = plannable(db.series()) if is_long and report.added and not as_json else []
    warnings, skipped = list(grouped(report.warnings)), list(grouped(report.skipped))
    for kind, messages in (("warning", warnings), ("skipped", skipped)):
        for message in messages:
            note(f"{kind}: {message}")
    if not as_json and (warnings, skipped) != (report.warnings, report.skipped):
        note("the same import with --json lists every file and row, and stores nothing twice")
    summary = {
        "added": report.added,
        "already_stored": report.already_stored,
        "runs": listing(report.runs, 5),
    }
    show(vars(report) if as_json else summary, as_json)
    if devices:
        print("\n`perfdb plan --model MODEL --device DEVICE --framework FRAMEWORK` has tables for:")
        show_rows(devices, as_json=False)


@app.command(**TAKES_FIELDS)
def export(
    context: typer.Context,
    out: Annotated[
        Path | None, output_option("A .csv, .parquet or .json file. Default: standard output.")
    ] = None,
    details: Annotated[
        bool, typer.Option("--details", help="Add trials, failures and what describes them.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write rows in the source schema. Any field is a filter."""
    from perfdb.connections.local import Database
    from perfdb.formats.writing import is_aiconfigurator_table, without_shared_rows, write_frames

    filters = filters_of(context)
    with perfdb.connect(context.obj) as db, ExitStack() as stack:
        frames: Iterable[pd.DataFrame]
        selection = None
        if isinstance(db, Database):  # streamed, since it may not fit in memory
            selection = stack.enter_context(db.select(filters, details))
            frames = selection.frames()
        else:
            frames = [db.measurements(details=details, **filters)]
        if out and is_aiconfigurator_table(out):
            frames = without_shared_rows(frames, lambda message: note(f"warning: {message}"))
        ending = ".json" if as_json else out.suffix.casefold() if out else ".csv"
        with output_file(out) as output:
            count = write_frames(frames, ending, output)
    for message in selection.warnings if selection else ():
        note(f"warning: {message}")
    if out or not count:
        note(f"exported {count} rows")


@app.command()
def ops(as_json: AsJson = False) -> None:
    """List the declared ops with their fields, implementations and sweeps."""
    from perfdb.collect.own.finding import offered_ops
    from perfdb.ops import declared_ops
    from perfdb.ops.description import describe

    for_table = [
        {"op_name": op.name, "fields": " ".join(f.name for f in op.fields)}
        | {"implementations": " ".join(describe(op)["implementations"]), "sweeps": " ".join(op.sweeps)}
        for op in declared_ops().values()
    ]
    show_rows([describe(op) for op in declared_ops().values()] if as_json else for_table, as_json)
    if offered := offered_ops():
        note(f"installed packages offer to measure {', '.join(offered)}")
