"""Real serving runs, as cases that can be simulated again with other constants."""

import json
import zipfile
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfdb.connections.local import Database
from perfdb.model.arrays import Floats
from perfdb.service.capacity.deployments import deployment_of
from perfdb.service.capacity.estimating import fitting_deployment
from perfdb.service.capacity.fields import EstimateFields, SimulateFields
from perfdb.service.capacity.workloads import workload_of
from perfdb.serving.calibration.evidence import METRICS
from perfdb.serving.cost.correction import Correction
from perfdb.serving.cost.overheads import Overheads
from perfdb.serving.deployment import Deployment
from perfdb.serving.simulator.closed_loop import closed_loop
from perfdb.serving.simulator.loop import run
from perfdb.serving.workloads.workload import Workload

Row = Mapping[Hashable, Any]
Simulate = Callable[[Overheads], Floats]

SIZES = ("isl", "osl", "batch_size", "tp_size", "attention_dp_size", "moe_tp_size", "moe_ep_size")
MEANS = ("ttft_ms", "tpot_ms")
INFERENCEX_RANGE_RATIO = 0.8
SPARE_TOKENS = 512  # beside one prompt and the decodes, in a budget that is sized to the prompts


class Case(NamedTuple):
    source: str
    group: str  # runs of one group share their unrecorded settings, and so their errors
    engine: str
    figures: tuple[str, ...]
    measured_ms: Floats
    peer_ms: Floats
    simulate: Simulate  # with what the run records, and otherwise the engine's defaults
    simulate_as_run: Simulate  # also with the settings that are inferred


def hopper_runs(db: Database, path: Path) -> Iterator[Case]:
    """The checkpoints with experts are block-scaled, whatever a run's label says.

    NVIDIA's own TensorRT-LLM runs do not record their token budget. Their TTFT is the same number of
    prefills at every prompt length, so a step held one prompt.
    """
    for row in pd.read_csv(path).to_dict("records"):
        label = row["gemm_quant_mode"] if pd.notna(row["gemm_quant_mode"]) else "bfloat16"
        dtype = "fp8_block" if pd.notna(row["moe_ep_size"]) else label
        is_fp8_cache = dtype == "fp8" or (dtype == "fp8_block" and row["backend"] == "trtllm")
        is_inferencex = "DeepSeek" in row["model"] or "70B" in row["model"]
        query = {
            "model": row["model"],
            "gemm_dtype": dtype,
            "kv_cache_dtype": "fp8" if is_fp8_cache else "bfloat16",
            "range_ratio": INFERENCEX_RANGE_RATIO if is_inferencex else 1,
        }
        inferred = {}
        if row["backend"] == "trtllm" and not is_inferencex:
            budget = row["isl"] + row["batch_size"] + SPARE_TOKENS
            inferred = {"max_num_batched_tokens": budget, "chunked_prefill": False}
        group = f"{row['model'].split('/')[-1]} {row['system']} {row['backend']}"
        yield _closed_loop_case(db, "hopper", group, row, query, inferred)


def current_runs(db: Database, path: Path, wheel: Path) -> Iterator[Case]:
    """A family is one group on all its GPUs, as one launch script serves them."""
    table = pd.read_csv(path)
    configs = {name: _checkpoint(wheel, name) for name in table["checkpoint"].unique()}
    for row in table.to_dict("records"):
        query = {name: row[name] for name in ("gemm_dtype", "kv_cache_dtype")}
        query |= {"model": configs[row["checkpoint"]], "range_ratio": INFERENCEX_RANGE_RATIO}
        yield _closed_loop_case(db, "current", f"{row['family']} {row['backend']}", row, query, {})


def replays(db: Database, folder: Path) -> Iterator[Case]:
    """Each is NAME.csv.gz with its requests, and NAME.json with its deployment, warm-up and figures."""
    for path in sorted(folder.glob("*.json")):
        about = json.loads(path.read_text(encoding="utf-8"))
        requests = pd.read_csv(path.with_suffix(".csv.gz")).drop(columns=list(MEANS))
        fields = SimulateFields.parse(about["deployment"] | {"requests": requests})
        workload = workload_of(fields)
        deployment = deployment_of(db.catalog.now(), db.models, fields, workload)
        simulate = partial(_replay_ms, deployment, workload, about["warm_up"])
        figures = ("ttft_p50_ms", "ttft_p90_ms", "tpot_ms")
        measured_ms, peer_ms = (
            np.array([about[side][name] for name in figures]) for side in ("measured", "peer")
        )
        group = path.stem.rsplit("-", 2)[0]
        yield Case("replays", group, deployment.framework, figures, measured_ms, peer_ms, simulate, simulate)


def _closed_loop_case(
    db: Database, source: str, group: str, row: Row, query: dict[str, Any], inferred: dict[str, Any]
) -> Case:
    def simulator(more: dict[str, Any]) -> Simulate:
        named = {"device": row["system"], "framework": row["backend"]} | {name: row[name] for name in SIZES}
        fields = EstimateFields.parse(named | query | more)
        return partial(_closed_loop_ms, fitting_deployment(db.catalog.now(), db.models, fields, None), fields)

    measured_ms = np.array([row[name] for name in MEANS])
    peer_ms = np.array([row.get(f"peer_{name}", np.nan) for name in MEANS])
    plain = simulator({})
    as_run = simulator(inferred) if inferred else plain
    return Case(source, group, row["backend"], MEANS, measured_ms, peer_ms, plain, as_run)


def _closed_loop_ms(deployment: Deployment, fields: EstimateFields, overheads: Overheads) -> Floats:
    load = (fields.isl, fields.osl, fields.batch_size, fields.range_ratio)
    found = closed_loop(deployment.corrected(Correction(overheads)), *load)
    return np.array([found.ttft_ms, found.tpot_ms])


def _replay_ms(deployment: Deployment, workload: Workload, warm_up: int, overheads: Overheads) -> Floats:
    outcome = run(deployment.corrected(Correction(overheads)), workload)
    return np.array([figure.of(getattr(outcome, figure.latency)[warm_up:]) for figure in METRICS])


def _checkpoint(wheel: Path, name: str) -> dict[str, Any]:
    prefix = f"aiconfigurator_core/model_configs/{name.replace('/', '--')}_"
    with zipfile.ZipFile(wheel) as files:
        config: dict[str, Any] = json.loads(files.read(prefix + "config.json"))
        if (side := prefix + "hf_quant_config.json") in files.namelist():
            config["hf_quant_config.json"] = json.loads(files.read(side))
    return config
