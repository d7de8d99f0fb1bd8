"""collect."""

from functools import partial
from typing import Annotated

import typer

from perfdb.cli import measuring
from perfdb.cli.arguments import TAKES_FIELDS, AsJson, json_object
from perfdb.cli.output import note, progress_bar, show, show_rows
from perfdb.core.errors import PerfDBError

app = typer.Typer()


@app.command(**TAKES_FIELDS)
def collect(
    context: typer.Context,
    op_name: measuring.OpName,
    sweep: measuring.Sweep = None,
    preset: measuring.Preset = None,
    impl: measuring.Impl = None,
    version: measuring.Version = None,
    out: measuring.Out = None,
    timing: measuring.Timing = None,
    config: Annotated[
        list[str] | None, typer.Option(help="JSON changes to the default config: a trial.")
    ] = None,
    timeout: measuring.Timeout = 300,
    shard: measuring.Shard = None,
    ray: measuring.Ray = None,
    repeat: measuring.Repeat = False,
    retry_failed: measuring.RetryFailed = False,
    check_only: Annotated[
        bool, typer.Option("--check-only", help="Check results against the reference; store nothing.")
    ] = False,
    adaptive: Annotated[
        bool, typer.Option("--adaptive", help="Measure only the shapes that the model needs, on one GPU.")
    ] = False,
    target_error: Annotated[
        float | None,
        typer.Option(metavar="FRACTION", help="With --adaptive: the error to stop at. Default: 0.05."),
    ] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="With --adaptive: the time to stop at.")
    ] = None,
    borrow: Annotated[
        bool,
        typer.Option("--borrow/--no-borrow", help="With --adaptive: start from the rows of other devices."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Measure an op on every GPU of this host. Run it again to resume.

    A field may list values: --batch-size 1,2,4.
    """
    from perfdb.service.measuring import collecting
    from perfdb.service.measuring.options import CollectOptions
    from perfdb.service.measuring.running import Monitor

    if check_only and out:
        raise PerfDBError("--check-only does not go with --out")
    changes = [json_object("--config", text) for text in config or ()]
    options = CollectOptions.of(measuring.options_of(context) | {"config": changes})
    sink = partial(measuring.open_sink, context.obj, out)
    report = collecting.run(op_name, options, sink, Monitor(note, progress_bar))
    if report.cases and not as_json:
        show_rows(report.cases, as_json)
    show(report.totals() | ({"cases": report.cases} if report.cases and as_json else {}), as_json)
    report.raise_if_failed(check_only)
