"""Where QSA's routes cross over, and what the fastest gains over the published rule.

python -m benchmarks.qsa_routes [FILE]      from a collector's file; by default the bundled H100 one
python -m benchmarks.qsa_routes --stages    update, selection and each route's attention, timed on this GPU
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from perfdb.core.paths import shipped
from perfdb.ops.qsa import rule

BUNDLED = shipped("data") / "measured" / "h100_qsa_attention.jsonl.gz"
LETTERS = {"update_only": "U", "dense_mask": "D", "row_tokens": "R", "blocks": "B", "prefill_blocks": "P"}
STAGE_SHAPES = [(1, 131072), (8, 32768), (2048, 8192), (2048, 131072)]


def by_route(path: Path) -> pd.DataFrame:
    """Milliseconds, with a row a shape and a column a route."""
    rows = pd.json_normalize(pd.read_json(path, lines=True, typ="series").tolist())
    return rows.pivot_table("latency_ms", ["shape.isl", "shape.step"], "config.route", aggfunc="median")


def crossovers(path: Path) -> None:
    latency = by_route(path)
    shapes = latency.index.to_frame().to_numpy()
    ruled = rule.route(shapes[:, 0], shapes[:, 1])
    by_rule = latency.to_numpy()[np.arange(len(latency)), latency.columns.get_indexer(ruled)]
    gain, fastest = by_rule / latency.min(axis=1), latency.idxmin(axis=1)
    cells = fastest.map(LETTERS) + gain.map(lambda g: f" {g:.1f}" if g >= 1.05 else "")
    print(f"the fastest route {LETTERS}, and its gain over the rule's if 5% or more")
    table = cells.unstack()
    on_grid = table.loc[table.count(axis=1) > table.count(axis=1).max() / 2].dropna(axis=1)
    print(on_grid.to_string())
    print(f"the rule's route is within 5% of the fastest on {(gain < 1.05).sum()} of {len(gain)} shapes")
    print(f"gain: {np.exp(np.log(gain).mean()):.2f} x geometric mean, {gain.max():.1f} x at most")


def stages() -> None:
    from perfdb.collect.runtimes.cuda import CudaRuntime
    from perfdb.collect.sampling import sample
    from perfdb.kernels.qsa import attention, bench, indexer, update
    from perfdb.kernels.qsa.dimensions import routes_for

    runtime = CudaRuntime()
    print(runtime.device.name, "in microseconds, each with a launch of its own")
    for rows, cached in STAGE_SHAPES:
        step = bench.random_step(rows, cached, device="cuda", dtype="bfloat16")
        select = partial(indexer.select, update.update(step), step.cache.pooled, cached)
        calls = {"update": partial(update.update, step), "selection": select}
        calls |= {
            route: partial(attention.attend, step, select(), route) for route in routes_for(rows, cached)
        }
        times = {}
        for name, call in calls.items():
            call()
            times[name] = round(sample(runtime.timer(call, "graph_cold")).median_ms * 1e3, 1)
        print(f"{rows} rows after {cached}: {times}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=BUNDLED)
    parser.add_argument("--stages", action="store_true")
    arguments = parser.parse_args()
    stages() if arguments.stages else crossovers(arguments.file)
