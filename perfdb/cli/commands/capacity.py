"""estimate, simulate, plan, profile, calibrate and calibrations."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import perfdb
from perfdb.cli import capacity_text
from perfdb.cli.arguments import AsJson, fields_of, takes_fields
from perfdb.cli.files import (
    FIGURE_ENDINGS,
    FRAME_ENDINGS,
    check_folder,
    output_option,
    write_figure,
    write_frame,
    write_report,
    write_texts,
)
from perfdb.cli.output import MISSED, progress_if_slow, show, show_rows
from perfdb.core.errors import PerfDBError
from perfdb.core.plans import FILE_NAMES

app = typer.Typer()

FIELDS = "perfdb.service.capacity.fields"


@app.command(**takes_fields(f"{FIELDS}:EstimateFields"))
def estimate(context: typer.Context, as_json: AsJson = False) -> None:
    """Estimate the mean TTFT, TPOT and throughput of one replica under a closed loop."""
    with perfdb.connect(context.obj) as db, progress_if_slow("estimating"):
        found = db.estimate(**fields_of(context))
    _show(found, as_json, capacity_text.print_estimate)


@app.command(**takes_fields(f"{FIELDS}:SimulateFields"))
def simulate(
    context: typer.Context,
    out: Annotated[
        Path | None, output_option("Save each request's latencies: .csv, .parquet or .json.", FRAME_ENDINGS)
    ] = None,
    steps: Annotated[Path | None, output_option("Save each step that ran, likewise.", FRAME_ENDINGS)] = None,
    plot: Annotated[
        Path | None, output_option("Draw the run over time: .html or .json.", FIGURE_ENDINGS)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Simulate a trace or a synthetic load, request by request.

    \b
    Give --requests FILE, or --isl and --osl with --requests-per-s or
    --concurrency.
    """
    from perfdb.formats.simulations import simulation_json, summary_json

    query: dict[str, Any] = fields_of(context) | ({"record_steps": True} if steps else {})
    with perfdb.connect(context.obj) as db, progress_if_slow("simulating") as progress:
        found = db.simulate(progress=progress, **query)
    if as_json:
        show(summary_json(found) if out else simulation_json(found), as_json)
    else:
        capacity_text.print_simulation(found)
    for path, frame in ((out, found.requests), (steps, found.steps)):
        if path and frame is not None:
            write_frame(frame, path)
    if plot:
        from perfdb.plot.simulations import timeline_figure

        write_figure(timeline_figure(found), plot)


@app.command(**takes_fields(f"{FIELDS}:PlanFields"))
def plan(
    context: typer.Context,
    out: Annotated[
        Path | None, output_option("Save a report for whoever signs the order: .html.", (".html",))
    ] = None,
    files: Annotated[
        Path | None, typer.Option(help="With --target, the folder for the answer's files.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find the cheapest deployment that carries a load within latency limits, and its launch command.

    \b
    Give --requests FILE, or --isl and --osl with --requests-per-s.
    A limit may name any percentile: --max-ttft-p99-ms 800.
    --device and --framework may each list several: H100,H200.
    A setting that is given is kept to, and a list is searched: 0,200.
    It exits with 3 if no deployment meets the limits.
    """
    from perfdb.service.capacity.bench_command import with_bench_commands

    query = fields_of(context)
    if files and not query.get("target"):
        raise PerfDBError("--files needs --target kubernetes, or --target dynamo")
    if files:
        check_folder(context, files, FILE_NAMES.values(), query)
    with perfdb.connect(context.obj) as db, progress_if_slow("planning") as progress:
        found = db.plan(progress=progress, **query)
    _show(found, as_json, lambda plan: capacity_text.print_plan(with_bench_commands(plan, query)))
    if out:
        write_report(with_bench_commands(found, query), out)
    if found.options and files:
        if not found.options[0].files:
            raise PerfDBError(found.options[0].file_warnings[0])
        write_texts(found.options[0].files, files)
    elif found.options and not as_json:
        capacity_text.print_files(found.options[0].files)
    if not found.options:
        raise typer.Exit(MISSED)


@app.command(**takes_fields(f"{FIELDS}:CalibrateFields"))
def calibrate(context: typer.Context, as_json: AsJson = False) -> None:
    """Fit the cost of a step to your own benchmark results, and store it by name.

    --results takes one or more files of `vllm bench serve`, SGLang's benchmark or GuideLLM, or traces with
    measured ttft_ms and tpot_ms. The other fields describe the deployment that was measured.
    """
    with perfdb.connect(context.obj) as db, progress_if_slow("calibrating") as progress:
        found = db.calibrate(progress=progress, **fields_of(context))
    _show(found, as_json, capacity_text.print_calibration)


@app.command(**takes_fields("perfdb.service.capacity.fields:ProfileFields"), options_metavar="URL [OPTIONS]")
def profile(context: typer.Context, as_json: AsJson = False) -> None:
    """Measure an idle OpenAI-compatible server for at most three minutes, and store a calibration of it.

    It needs no kernel table. Settings that the server tells are read, and those that you give win.
    The API key is that in OPENAI_API_KEY.
    """
    with perfdb.connect(context.obj) as db, progress_if_slow("profiling") as progress:
        found = db.profile(progress=progress, **fields_of(context))
    _show(found, as_json, capacity_text.print_calibration)


@app.command()
def calibrations(context: typer.Context, as_json: AsJson = False) -> None:
    """List the stored calibrations."""
    from perfdb.formats.writing import json_rows

    with perfdb.connect(context.obj) as db:
        stored = db.calibrations()
    show_rows(
        json_rows(stored if as_json else stored.drop(columns=["constants", "error_before_pct"])), as_json
    )


def _show(found: Any, as_json: bool, print_text: Callable[[Any], None]) -> None:
    if as_json:
        show(asdict(found), as_json)
    else:
        print_text(found)
