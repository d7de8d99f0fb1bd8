"""collect."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

import perfdb
from perfdb.cli.arguments import TAKES_FIELDS, AsJson, fields_of, json_object
from perfdb.cli.output import note, progress_bar, show
from perfdb.core.errors import PerfDBError
from perfdb.core.records import OK, Record

app = typer.Typer()


@app.command(**TAKES_FIELDS)
def collect(
    context: typer.Context,
    op_name: Annotated[str, typer.Argument(metavar="OP")],
    sweep: Annotated[
        str | None, typer.Option(help="A sweep's name, or a CSV or JSON file of shapes.")
    ] = None,
    impl: Annotated[str | None, typer.Option(help="Default: the op's first that runs on this host.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Append to this .jsonl file instead of the database.")
    ] = None,
    timing: Annotated[
        str | None, typer.Option(help="graph_cold (a GPU's default), graph_warm or eager.")
    ] = None,
    config: Annotated[
        list[str] | None, typer.Option(help="JSON changes to the default config: a trial.")
    ] = None,
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds for one measurement.")] = 300,
    repeat: Annotated[bool, typer.Option("--repeat", help="Measure shapes that are stored already.")] = False,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Measure shapes that failed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure an op on this host. Run it again to resume. A field may list values: --batch-size 1,2,4."""
    from perfdb.collect.collector import Collector
    from perfdb.ops import find_op
    from perfdb.service import collecting
    from perfdb.service.sinks import ConnectionSink, FileSink, Sink

    op = find_op(op_name)
    fields = {name: str(values).split(",") for name, values in fields_of(context.args).items()}
    points = collecting.sweep_points(op, sweep, fields)
    changes = [json_object("--config", text) for text in config or ()]
    sink: Sink = FileSink(out) if out else ConnectionSink(perfdb.connect(context.obj))
    with (
        closing(sink),
        Collector(op, impl, timing, timeout, provenance={"sweep": Path(sweep or "").name}) as collector,
    ):
        tasks = collecting.tasks_for(collector, points, changes)
        note(f"{op.name} by {collector.impl.name} on {collector.host.device.name}, timed {collector.timing}")
        with progress_bar("measuring") as advance:

            def observe(record: Record | None, done: int, total: int) -> None:
                advance(done, total)
                if record and record.status != OK:
                    note(f"{record.status} at {record.shape}: {record.details['error']}")

            try:
                report = collecting.collect(collector, tasks, sink, observe, repeat, retry_failed)
            except KeyboardInterrupt:
                note("interrupted; what was measured is stored, and the same command resumes")
                raise
    show(vars(report), as_json)
    if report.failed and not report.measured:
        raise PerfDBError("every measurement failed")
