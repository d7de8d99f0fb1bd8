"""estimate and plan."""

from dataclasses import asdict
from typing import Any

import typer

import perfdb
from perfdb.cli.arguments import TAKES_FIELDS, AsJson, fields_of
from perfdb.cli.output import note, show, show_rows
from perfdb.core.capacity import Deployment, Part, Pool

app = typer.Typer()

SHARED = "--model NAME-or-config.json --device GPU --framework ENGINE --isl TOKENS --osl TOKENS"
DTYPES = "--version, --gemm-dtype, --moe-dtype, --kv-cache-dtype"


def _takes(required: str, optional: str) -> dict[str, Any]:
    return TAKES_FIELDS | {"epilog": f"Required: {required}.\n\nOptional: {optional}, {DTYPES}."}


@app.command(
    **_takes(
        f"{SHARED} --batch-size REQUESTS", "--tp-size, --attention-dp-size, --moe-tp-size, --moe-ep-size"
    )
)
def estimate(context: typer.Context, as_json: AsJson = False) -> None:
    """Estimate the TTFT, TPOT and throughput of serving a model."""
    found = perfdb.connect(context.obj).estimate(**fields_of(context.args))
    if as_json:
        show(asdict(found), as_json)
        return
    show({name: value for name, value in asdict(found).items() if name != "breakdown"}, as_json)
    print()
    show_rows([_part_row(part) for part in found.breakdown], as_json)


@app.command(**_takes(SHARED, "--max-ttft-ms, --max-tpot-ms, --requests-per-s, --max-gpus (32), --mode"))
def plan(context: typer.Context, as_json: AsJson = False) -> None:
    """Search for the deployments that meet latency limits, and the fewest GPUs for a request rate.

    --device may list several: H100,H200.
    """
    found = perfdb.connect(context.obj).plan(**fields_of(context.args))
    if as_json:
        show(asdict(found), as_json)
        return
    for title, deployments in (("Pareto front", found.front), ("\nFewest GPUs", found.fewest_gpus)):
        if deployments:
            print(title)
            show_rows([_deployment_row(deployment) for deployment in deployments], as_json)
    for warning in found.warnings:
        note(f"warning: {warning}")


def _part_row(part: Part) -> dict[str, Any]:
    table = [part.series[name] for name in ("version", "kernel_source")] if part.series else []
    return vars(part) | {"series": " ".join(table)}


def _deployment_row(deployment: Deployment) -> dict[str, Any]:
    share = f"{deployment.extrapolated_share:.0%}"
    return vars(deployment) | {"extrapolated_share": share, "pools": list(map(_pool_text, deployment.pools))}


def _pool_text(pool: Pool) -> str:
    role = "" if pool.role == "both" else f"{pool.role} "
    experts = (
        f" dp{pool.attention_dp_size} moe_tp{pool.moe_tp_size} ep{pool.moe_ep_size}"
        if pool.moe_tp_size
        else ""
    )
    return f"{pool.workers} x {role}tp{pool.tp_size}{experts} batch {pool.batch_size}"
