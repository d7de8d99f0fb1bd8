"""collect, tune and check: the commands that run or compile kernels on this host."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import perfdb
from perfdb.cli.arguments import TAKES_FIELDS, AsJson, fields_of, json_object
from perfdb.cli.files import output_option
from perfdb.cli.output import note, progress_bar, show, show_rows
from perfdb.core.errors import PerfDBError

if TYPE_CHECKING:
    from perfdb.service.measuring.sinks import Sink

app = typer.Typer()

OpName = Annotated[str, typer.Argument(metavar="OP", help="An op's name, or a .py file that implements one.")]
Sweep = Annotated[str | None, typer.Option(help="A sweep's name, or a CSV or JSON file of shapes.")]
Preset = Annotated[str | None, typer.Option(help="Of a file of cases, only this suite.")]
Impl = Annotated[str | None, typer.Option(help="Default: the op's first that runs on this host.")]
Out = Annotated[Path | None, output_option("Append to this .jsonl file instead of the database.")]
Timing = Annotated[
    str | None, typer.Option(help="graph_cold (a GPU's default), graph_warm, graph_chained or eager.")
]
Timeout = Annotated[float, typer.Option(min=0.001, help="Seconds for one measurement.")]
Shard = Annotated[
    str | None, typer.Option(metavar="I/N", help="Measure one of N shares. Count from 0 or from 1.")
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Measure on a Ray cluster instead of this host.")
]
Repeat = Annotated[bool, typer.Option("--repeat", help="Measure shapes that are stored already.")]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Measure shapes that failed.")]
Version = Annotated[
    str | None, typer.Option(metavar="LABEL", help="Store the rows under this version, such as a commit.")
]


@app.command(**TAKES_FIELDS)
def collect(
    context: typer.Context,
    op_name: OpName,
    sweep: Sweep = None,
    preset: Preset = None,
    impl: Impl = None,
    version: Version = None,
    out: Out = None,
    timing: Timing = None,
    config: Annotated[
        list[str] | None, typer.Option(help="JSON changes to the default config: a trial.")
    ] = None,
    timeout: Timeout = 300,
    shard: Shard = None,
    ray: Ray = None,
    repeat: Repeat = False,
    retry_failed: RetryFailed = False,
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
    options = CollectOptions.of(_options_of(context) | {"config": changes})
    sink = partial(_open_sink, context.obj, out)
    report = collecting.run(op_name, options, sink, Monitor(note, progress_bar))
    if report.cases and not as_json:
        show_rows(report.cases, as_json)
    show(report.totals() | ({"cases": report.cases} if report.cases and as_json else {}), as_json)
    report.raise_if_failed(check_only)


@app.command(**TAKES_FIELDS)
def tune(
    context: typer.Context,
    op_name: OpName,
    sweep: Sweep = None,
    impl: Impl = None,
    version: Version = None,
    out: Out = None,
    budget: Annotated[float | None, typer.Option(min=0, help="Stop after this many seconds.")] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Processes that compile ahead. Default: the cores, up to 8.")
    ] = None,
    timing: Timing = None,
    timeout: Timeout = 300,
    shard: Shard = None,
    ray: Ray = None,
    repeat: Repeat = False,
    retry_failed: RetryFailed = False,
    as_json: AsJson = False,
) -> None:
    """Search an implementation's configs for each shape, storing every trial. Run it again to resume.

    For moe, --model NAME --tp-size N gives the shapes.
    """
    from perfdb.service.measuring import tuning
    from perfdb.service.measuring.options import TuneOptions
    from perfdb.service.measuring.running import Monitor

    options, sink = (
        TuneOptions.of(_options_of(context)),
        partial(_open_sink, context.obj, out),
    )
    report, results = tuning.run(op_name, options, sink, Monitor(note, progress_bar))
    shapes = [{**dict(first.series.labels), **first.shape, **result._asdict()} for first, result in results]
    if as_json:
        show({"shapes": shapes} | report.totals(), as_json)
    else:
        show_rows([shape | {"ties": len(shape["ties"])} for shape in shapes], as_json)
    report.raise_if_failed()


@app.command(**TAKES_FIELDS)
def check(
    context: typer.Context,
    op_name: OpName,
    device: Annotated[str, typer.Option(help="The device to compile for; this host need not have it.")],
    impl: Annotated[str | None, typer.Option(help="Default: the op's first.")] = None,
    config: Annotated[str, typer.Option(help="JSON changes to the default config.")] = "{}",
    timeout: Annotated[float, typer.Option(min=0.001, max=86400, help="Seconds to compile for.")] = 300,
    as_json: AsJson = False,
) -> None:
    """Compile a kernel for a device and say what memory it uses. The exit status is 1 unless it fits."""
    from perfdb.collect.own.finding import op_to_measure
    from perfdb.service.measuring import checking

    fields, changes = fields_of(context), json_object("--config", config)
    answer = checking.check(op_to_measure(op_name, impl), impl, device, fields, changes, timeout)
    show(answer, as_json)
    if not answer["fits"]:
        raise typer.Exit(1)


def _options_of(context: typer.Context) -> dict[str, Any]:
    """The command's options and the op's fields, as the keyword arguments of the same name would be."""
    options = {
        name: value for name, value in context.params.items() if name not in ("op_name", "out", "as_json")
    }
    return options | fields_of(context)


@contextmanager
def _open_sink(url: str | None, out: Path | None) -> Iterator["Sink"]:
    """The file `out` if there is one, else the database or server at `url`."""
    from perfdb.service.measuring.sinks import FileSink

    if out:
        with closing(FileSink(out)) as file:
            yield file
    else:
        with perfdb.connect(url) as db, db._sink(note) as sink:
            yield sink
