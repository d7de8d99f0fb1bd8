"""Score `simulate` on the disaggregated runs of the aiconfigurator-core 0.12.0 wheel that give worker counts.

    python -m benchmarks.disaggregated WHEEL --db URL

The database must hold that wheel. No constant of the simulation was fitted to these runs.
"""

import argparse
import json
import zipfile
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import perfdb
from perfdb.service.connection import Connection

Run = Mapping[Hashable, Any]

RUNS = "aiconfigurator_core/systems/silicon_sample.csv"
CONFIGS = "aiconfigurator_core/model_configs"
SIZES = ("tp_size", "pp_size", "attention_dp_size", "moe_tp_size", "moe_ep_size")
LATENCIES = ["ttft_ms", "tpot_ms"]
# The file names a model and a precision. These are the wheel's checkpoints nearest to those that ran.
CHECKPOINTS = {
    ("deepseek-ai/DeepSeek-V3", "fp8"): "deepseek-ai/DeepSeek-R1",
    ("deepseek-ai/DeepSeek-V3", "fp4"): "nvidia/DeepSeek-V3.1-NVFP4",
    ("moonshotai/Kimi-K2.5", "fp4"): "nvidia/Kimi-K2.5-NVFP4",
    ("Qwen/Qwen3-235B-A22B-FP8", "fp8"): "Qwen/Qwen3-235B-A22B-FP8",
    ("Qwen/Qwen3-32B", "fp8"): "Qwen/Qwen3-32B-FP8",
}
STAND_IN = "Qwen/Qwen3-32B"  # for its NVFP4 checkpoint, which the wheel lacks
# Nearly all are InferenceX runs. These are the settings of its scripts.
SETTINGS = {"range_ratio": 0.8, "kv_cache_dtype": "fp8", "prefix_caching": False}
REQUESTS_PER_CLIENT = 10
FEW_CLIENTS = 128


def model_of(wheel: zipfile.ZipFile, run: Run) -> dict[str, Any]:
    checkpoint = CHECKPOINTS.get((run["model_path"], run["precision"]))
    prefix = f"{CONFIGS}/{(checkpoint or STAND_IN).replace('/', '--')}_"
    names = [name for name in ("config.json", "hf_quant_config.json") if prefix + name in wheel.namelist()]
    files = {name: json.loads(wheel.read(prefix + name)) for name in names}
    return {"model": files, "gemm_dtype": None if checkpoint else run["gemm_quant_mode"]}


def query_of(run: Run) -> dict[str, Any]:
    """The file writes 0 for a size that does not apply."""
    query = {"device": run["system"], "framework": run["backend"], "isl": run["isl"], "osl": run["osl"]}
    query |= {name: int(run[f"decode_{name}"]) or None for name in SIZES}
    query |= {f"prefill_{name}": int(run[f"prefill_{name}"]) or None for name in SIZES}
    query |= {"replicas": run["decode_num_workers"], "prefill_replicas": run["prefill_num_workers"]}
    return query | SETTINGS


def answer(db: Connection, query: Mapping[str, Any], clients: int) -> dict[str, Any]:
    """Mean latencies. Of a large run only three waves are simulated, and the second stands for eight."""
    waves = [1] * REQUESTS_PER_CLIENT if clients <= FEW_CLIENTS else [1, REQUESTS_PER_CLIENT - 2, 1]
    weights = np.repeat(waves, clients)
    try:
        found = db.simulate(concurrency=clients, num_requests=len(weights), **query).requests
    except perfdb.PerfDBError as refusal:
        return {"refusal": str(refusal)}
    return {name: np.average(found[name], weights=weights) for name in LATENCIES}


def read_runs(wheel: zipfile.ZipFile) -> pd.DataFrame:
    runs = pd.read_csv(wheel.open(RUNS))
    runs = runs[(runs["mode"] == "disagg") & runs["decode_num_workers"].notna()].reset_index(drop=True)
    clients = runs["decode_batch_size"] * runs["decode_attention_dp_size"] * runs["decode_num_workers"]
    return runs.assign(clients=clients.astype(int))


def report(scored: pd.DataFrame) -> None:
    """A ratio under 1 means that the real run was slower."""
    ratios = pd.DataFrame({name: scored[name] / scored[f"silicon_{name}"] for name in LATENCIES}).dropna()
    ranks = scored["decode_attention_dp_size"] > 1
    layout = ranks.map({True: "decode with attention DP", False: "decode with TP alone"})
    for groups in (pd.Series("all", scored.index), layout, scored["backend"], scored["system"]):
        errors = (100 * (ratios - 1).abs()).groupby(groups).median().round(1).add_prefix("median % error of ")
        medians = ratios.groupby(groups).median().round(2).add_prefix("median ratio of ")
        print(pd.concat([ratios.groupby(groups).size().rename("runs"), errors, medians], axis=1).to_string())
    print("measured over simulated:", (1 / ratios).quantile([0.05, 0.95]).round(2).to_dict("list"))
    print(f"refused: {len(scored) - len(ratios)} of {len(scored)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--db", required=True)
    parser.add_argument("--out", type=Path, help="a CSV file for every run and its answer")
    args = parser.parse_args()
    with zipfile.ZipFile(args.wheel) as wheel, perfdb.connect(args.db) as db:
        runs = read_runs(wheel)
        answers = [
            answer(db, model_of(wheel, run) | query_of(run), run["clients"])
            for run in runs.to_dict("records")
        ]
    scored = runs.join(pd.DataFrame(answers, index=runs.index))
    if args.out:
        scored.to_csv(args.out, index=False)
    report(scored)


if __name__ == "__main__":
    main()
