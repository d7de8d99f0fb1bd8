"""How fast models fit and answer, beside AIConfigurator's engine on the same tables and queries.

python -m benchmarks.prediction FOLDER, the unpacked aiconfigurator-core 0.12.0 wheel. The peer needs pyyaml.
"""

import argparse
import importlib
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from perfdb.connections.local import Database
from perfdb.model.latency.fit import fit
from perfdb.ops import find_op
from perfdb.service.prediction.predict import predict_many

SYSTEM, BACKEND, VERSION = "h200_sxm", "trtllm", "1.3.0rc20"
HEADS = [8, 16, 32, 64, 128]
QUERIES = 100_000


def best_s(call: Callable[[], object], repeats: int = 3) -> float:
    """In CPU time: everything here runs on one thread."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return min(times)


def mixed_queries() -> pd.DataFrame:
    """Prefill and decode, spread evenly in the logarithms over the tables' ranges."""
    rng = np.random.default_rng(0)
    is_prefill = rng.random(QUERIES) < 0.5
    batch, length = 2 ** (rng.random((2, QUERIES)) * np.where(is_prefill, [[8], [15]], [[10], [17]]))
    sizes = {
        "num_heads": rng.choice(HEADS, QUERIES),
        "batch_size": batch.astype(int),
        "isl": length.astype(int) + 1,
    }
    return pd.DataFrame(
        {"op_name": np.where(is_prefill, "context_mla", "generation_mla"), "device": SYSTEM} | sizes
    )


def peer_loop(folder: Path, queries: pd.DataFrame) -> Callable[[], object]:
    """The peer's fastest way: ops compiled into its engine beforehand, and then one call a query."""
    sys.path.insert(0, str(folder))
    core, common, engine, tables, ops = (
        importlib.import_module(f"aiconfigurator_core{name}")
        for name in ("", ".sdk.common", ".sdk.engine", ".sdk.perf_database", ".sdk.operations")
    )
    cache, attention = common.KVCacheQuantMode.bfloat16, common.FMHAQuantMode.bfloat16
    spec = json.loads(engine.build_database_probe_spec_json(tables.get_database(SYSTEM, BACKEND, VERSION)))
    spec["context_ops"] = json.loads(
        engine.build_ops_json([ops.ContextMLA("a", 1, h, cache, attention) for h in HEADS])
    )
    spec["generation_ops"] = json.loads(
        engine.build_ops_json([ops.GenerationMLA("a", 1, h, cache) for h in HEADS])
    )
    built = core.AicEngine.from_spec(bytes(core.engine_spec_bincode_from_json(json.dumps(spec))), None)
    methods = {"context_mla": built.evaluate_context_ops, "generation_mla": built.evaluate_generation_ops}
    rows = queries[["op_name", "num_heads", "batch_size", "isl"]].to_numpy().tolist()
    calls = [(methods[op], [HEADS.index(heads)], batch, length) for op, heads, batch, length in rows]
    return lambda: [call(op, batch, length) for call, op, batch, length in calls]


def time_answers(folder: Path, tables: Path) -> None:
    db, queries = Database("sqlite://"), mixed_queries()
    for kind in ("context_mla", "generation_mla"):
        db.import_file(tables / "mla" / BACKEND / VERSION / f"{kind}_perf.parquet")
    beyond = db.predict_frame(queries)["source"] == "extrapolated"
    for name, asked in (
        (f"mixed queries, {beyond.mean():.0%} beyond the data", queries),
        ("queries inside it", queries[~beyond]),
    ):
        ours, peer = best_s(partial(db.predict_frame, asked)), best_s(peer_loop(folder, asked), 2)
        print(f"a frame of {len(asked)} {name}: {1e3 * ours:.0f} ms (target: the peer's {1e3 * peer:.0f} ms)")
    singles: list[Any] = queries[:10_000].to_dict("records")

    def one_by_one() -> None:
        for query in singles:
            db.predict(**query)

    print(f"predict, warm, each query new: {1e2 * best_s(one_by_one):.0f} µs (target 300)")
    many_s = best_s(lambda: predict_many(db.catalog.now(), db.models, singles))
    print(f"a list of 10,000 queries: {1e3 * many_s:.0f} ms (target 100)")


def time_fits(tables: Path) -> None:
    """No series has 100,000 rows, so a GEMM table's three dtypes stand in, side by side along n."""
    rows = pd.read_parquet(tables / "gemm" / BACKEND / VERSION / "gemm_perf.parquet")
    rows["n"] += pd.factorize(rows["gemm_dtype"])[0]
    decode = pd.read_parquet(tables / "mla" / BACKEND / VERSION / "generation_mla_perf.parquet")
    decode = decode.query("kv_cache_dtype == 'bfloat16'").drop_duplicates(["num_heads", "batch_size", "step"])
    for name, table, count, target_s in (("generation_mla", decode, 1000, 1), ("gemm", rows, 100_000, 10)):
        op, sample = find_op(name), table.sample(count, random_state=0)
        columns: dict[str, Any] = {label.name: "bfloat16" for label in op.labels}
        columns |= {
            s.name: np.asarray(sample.get(s.name, np.full(count, s.default)), float) for s in op.sizes
        }
        taken_s = best_s(partial(fit, op, columns, sample["latency"].to_numpy()), 3 if count < 10_000 else 1)
        print(f"fitting {count} rows of {name}: {taken_s:.2f} s (target {target_s})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    tables = folder / "aiconfigurator_core" / "systems" / "data" / SYSTEM
    time_answers(folder, tables)
    time_fits(tables)


if __name__ == "__main__":
    main()
