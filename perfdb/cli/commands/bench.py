"""bench."""

from pathlib import Path
from typing import Annotated, Any

import typer

import perfdb
from perfdb.cli import capacity_text
from perfdb.cli.arguments import AsJson, fields_of, takes_fields
from perfdb.cli.files import FIGURE_ENDINGS, FRAME_ENDINGS, output_option, write_figure, write_frame
from perfdb.cli.output import MISSED, note, progress_if_slow, show
from perfdb.core.capacity import BenchResult, Simulation

app = typer.Typer()

INTERRUPTED = 130  # as a shell has it


@app.command(**takes_fields("perfdb.service.capacity.fields:BenchFields"), options_metavar="URL [OPTIONS]")
def bench(
    context: typer.Context,
    out: Annotated[
        Path | None, output_option("Save each request's latencies: .csv, .parquet or .json.", FRAME_ENDINGS)
    ] = None,
    tokens: Annotated[
        Path | None, output_option("Save when each token came, likewise.", FRAME_ENDINGS)
    ] = None,
    plot: Annotated[
        Path | None, output_option("Draw the run over time: .html or .json.", FIGURE_ENDINGS)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Send a load to a running OpenAI-compatible server, and measure its latencies.

    \b
    Give --requests FILE, or --isl and --osl with --requests-per-s or
    --concurrency. The API key is that in OPENAI_API_KEY.
    With --model, --device and --framework, it also shows the prediction.
    With limits, it exits with 3 if one is missed, a request fails, or the run is overloaded.
    """
    from perfdb.service.capacity import benching

    def simulate(**query: Any) -> Simulation:  # nothing else needs the database
        with perfdb.connect(context.obj) as db:
            return db.simulate(**query)

    with progress_if_slow("sending") as progress:
        run = benching.bench(fields_of(context), simulate, progress)
    try:  # neither a full disk nor a closed pipe may lose both the files and the summary
        _save(run, out, tokens, plot)
    finally:
        _show(run, as_json)
    if run.interrupted or run.meets_limits is False:
        raise typer.Exit(INTERRUPTED if run.interrupted else MISSED)


def _save(run: BenchResult, out: Path | None, tokens: Path | None, plot: Path | None) -> None:
    for path, frame in ((out, run.requests), (tokens, run.tokens)):
        if path:
            write_frame(frame, path)
    if plot:
        from perfdb.plot.simulations import timeline_figure

        write_figure(timeline_figure(run), plot)


def _show(run: BenchResult, as_json: bool) -> None:
    from perfdb.formats.simulations import bench_json

    if as_json:
        show(bench_json(run), as_json)
        for warning in run.warnings:
            note(f"warning: {warning}")
    else:
        capacity_text.print_bench(run)
