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
FIGURES = ("ttft_p50_ms", "ttft_p90_ms", "tpot_ms")


class Case(NamedTuple):
    source: str
    group: str  # runs of one group share their unrecorded settings, and so their errors
    engine: str
    figures: tuple[str, ...]
    measured_ms: Floats
    peer_ms: Floats
    simulate: Simulate  # with what the run records, and otherwise the engine's defaults


def published_runs(db: Database, path: Path, wheel: Path) -> Iterator[Case]:
    """A family is one group on all its GPUs, as one launch script serves them, with no prefix cache."""
    table = pd.read_csv(path)
    configs = {name: _checkpoint(wheel, name) for name in table["checkpoint"].unique()}
    for row in table.to_dict("records"):
        query = {name: row[name] for name in ("gemm_dtype", "kv_cache_dtype", *SIZES)}
        query |= {"model": configs[row["checkpoint"]], "device": row["system"], "framework": row["backend"]}
        fields = EstimateFields.parse(
            query | {"range_ratio": INFERENCEX_RANGE_RATIO, "prefix_caching": False}
        )
        simulate = partial(
            _closed_loop_ms, fitting_deployment(db.catalog.now(), db.models, fields, None), fields
        )
        measured_ms, peer_ms = (np.array([row[side + name] for name in MEANS]) for side in ("", "peer_"))
        group = f"{row['family']} {row['backend']}"
        yield Case("published", group, row["backend"], MEANS, measured_ms, peer_ms, simulate)


def replays(db: Database, folder: Path) -> Iterator[Case]:
    """Each is NAME.csv.gz with its requests, and NAME.json with its deployment, warm-up and figures."""
    for path in sorted(folder.glob("*.json")):
        about = json.loads(path.read_text(encoding="utf-8"))
        requests, group = pd.read_csv(path.with_suffix(".csv.gz")), path.stem.rsplit("-", 2)[0]
        yield _request_case(
            db, "replays", group, about["deployment"], requests, about["warm_up"], about["peer"]
        )


def recordings(db: Database, folder: Path) -> Iterator[Case]:
    """Each is a folder with a model's config.json, its requests by `load`, and about.json."""
    for path in sorted(folder.glob("*/about.json")):
        about = json.loads(path.read_text(encoding="utf-8"))
        deployment = about["deployment"] | {"model": json.loads(path.with_name("config.json").read_bytes())}
        for load, requests in pd.read_csv(path.with_name("requests.csv.gz")).groupby("load"):
            if not str(load).startswith("profile") and not str(load).endswith("-again"):
                fields = deployment | {"concurrency": about["concurrency"].get(load)}
                peer = about["peer"].get(load, {})
                yield _request_case(
                    db, "recordings", path.parent.name, fields, requests.dropna(axis=1), 0, peer
                )


def _request_case(
    db: Database,
    source: str,
    group: str,
    query: dict[str, Any],
    requests: pd.DataFrame,
    warm_up: int,
    peer: Row,
) -> Case:
    fields = SimulateFields.parse(query | {"requests": requests.drop(columns=list(MEANS))})
    workload = workload_of(fields)
    deployment = deployment_of(db.catalog.now(), db.models, fields, workload)
    measured_ms = np.array([metric.of(requests[metric.latency].to_numpy()[warm_up:]) for metric in METRICS])
    peer_ms = np.array([peer.get(name, np.nan) for name in FIGURES])
    simulate = partial(_replay_ms, deployment, workload, warm_up)
    return Case(source, group, deployment.framework, FIGURES, measured_ms, peer_ms, simulate)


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
