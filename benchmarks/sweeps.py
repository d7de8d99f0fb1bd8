"""The model of a shipped H100 sweep on fresh off-grid shapes, and adaptive collection beside the grid.

It replays recorded sweeps, so it needs no GPU.
"""

import argparse

import numpy as np
import pandas as pd

import perfdb
from perfdb.core.paths import shipped
from perfdb.model.adaptive import rounds
from perfdb.ops import find_op, op_in


def recorded(folder: str, op_name: str) -> pd.DataFrame:
    with perfdb.connect("sqlite://") as db:
        db.import_file(shipped("data") / folder / f"h100_{op_name}.jsonl.gz")
        return db.measurements()


def score(rows: pd.DataFrame, fresh: pd.DataFrame) -> tuple[float, float, float]:
    """The median error, the mean error and the share of intervals that hold."""
    with perfdb.connect("sqlite://") as db:
        db.import_frame(rows)
        found = db.predict_frame(fresh)
    errors = (found["latency_ms"] / found["latency"] - 1).abs()
    return errors.median(), errors.mean(), found["latency"].between(found["low_ms"], found["high_ms"]).mean()


def print_scores(op_name: str, fits: dict[str, pd.DataFrame], fresh: pd.DataFrame) -> None:
    """`fits` names each set of rows that a model is fitted to."""
    for name, rows in fits.items():
        median, mean, coverage = score(rows, fresh)
        print(
            f"{op_name}, {len(fresh)} batches, from {name}: "
            f"median error {median:.1%}, mean {mean:.1%}, coverage {coverage:.0%}"
        )


def adaptive_order(op_name: str, pool: pd.DataFrame, count: int) -> list[int]:
    op = op_in(find_op(op_name), *pool.iloc[0][["framework", "version", "kernel_source", "device"]])
    latency_ms, order = np.full(len(pool), np.nan), []
    whole = pool.assign(**{size.name: size.default for size in op.sizes if size.name not in pool})
    columns = dict(pool.iloc[0]) | {size.name: whole[size.name].to_numpy(float) for size in op.sizes}
    for rows, _ in rounds(op, columns, latency_ms, np.empty(0, np.intp)):
        latency_ms[rows] = pool["latency"].to_numpy()[rows]
        order += rows.tolist()
        if len(order) >= count:
            break
    return order[:count]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for op_name in ("generation_mla", "context_mla"):
        sweep, fresh = recorded("measured", op_name), recorded("holdout", op_name)
        sweep = sweep[sweep["max_kv_len"] == 0]  # benchmarks.ragged_accuracy scores the others
        sizes = ["num_heads", "batch_size", "isl", "step"]
        fresh = fresh[~fresh.set_index(sizes).index.isin(sweep.set_index(sizes).index)]
        is_regular = (np.log2(sweep[sizes[:3]].to_numpy()) % 1 == 0).all(axis=1) & (sweep["step"] % 1024 == 0)
        order = adaptive_order(op_name, sweep, is_regular.sum() // 2)
        print(f"{op_name}, on {len(fresh)} shapes that are in no sweep")
        for name, rows in {
            "the whole sweep": sweep,
            "its regular grid": sweep[is_regular],
            "adaptive, half as many": sweep.iloc[order],
            "adaptive, a quarter as many": sweep.iloc[order[: len(order) // 2]],
        }.items():
            median, mean, coverage = score(rows, fresh)
            print(
                f"  {name:28} {len(rows):5} rows",
                f"  median {median:5.1%}   mean {mean:5.1%}   coverage {coverage:.0%}",
            )


if __name__ == "__main__":
    main()
