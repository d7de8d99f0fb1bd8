"""tune."""

from functools import partial
from typing import Annotated

import typer

from perfdb.cli import measuring
from perfdb.cli.arguments import TAKES_FIELDS, AsJson
from perfdb.cli.output import note, progress_bar, show, show_rows

app = typer.Typer()


@app.command(**TAKES_FIELDS)
def tune(
    context: typer.Context,
    op_name: measuring.OpName,
    sweep: measuring.Sweep = None,
    impl: measuring.Impl = None,
    version: measuring.Version = None,
    out: measuring.Out = None,
    budget: Annotated[float | None, typer.Option(min=0, help="Stop after this many seconds.")] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Processes that compile ahead. Default: the cores, up to 8.")
    ] = None,
    timing: measuring.Timing = None,
    timeout: measuring.Timeout = 300,
    shard: measuring.Shard = None,
    ray: measuring.Ray = None,
    repeat: measuring.Repeat = False,
    retry_failed: measuring.RetryFailed = False,
    as_json: AsJson = False,
) -> None:
    """Search an implementation's configs for each shape, storing every trial. Run it again to resume.

    For moe, --model NAME --tp-size N gives the shapes.
    """
    from perfdb.service.measuring import tuning
    from perfdb.service.measuring.options import TuneOptions
    from perfdb.service.measuring.running import Monitor

    options, sink = (
        TuneOptions.of(measuring.options_of(context)),
        partial(measuring.open_sink, context.obj, out),
    )
    report, results = tuning.run(op_name, options, sink, Monitor(note, progress_bar))
    shapes = [{**dict(first.series.labels), **first.shape, **result._asdict()} for first, result in results]
    if as_json:
        show({"shapes": shapes} | report.totals(), as_json)
    else:
        show_rows([shape | {"ties": len(shape["ties"])} for shape in shapes], as_json)
    report.raise_if_failed()
