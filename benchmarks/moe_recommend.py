"""What the bundled MoE trials recommend for shapes that they lack, against vLLM's default. Needs an H100.

    python -m benchmarks.unpack_peers peers wheels/vllm-0.35.0-*.whl
    PYTHONPATH=peers python -m benchmarks.moe_recommend

The layers are those of the built-in models on 1 to 8 GPUs, at random counts of tokens, wherever the
trials answer.
"""

import argparse
import itertools
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

import perfdb
from benchmarks.moe_tuning import MOE, latencies_ms, nearest, shipped_table
from perfdb.collect.collector import Collector
from perfdb.core.bench import Config, Point
from perfdb.core.paths import shipped
from perfdb.core.records import to_json
from perfdb.model.serving.architectures.builtin import BUILT_IN
from perfdb.ops.experts.bench import TOKEN_COUNTS
from perfdb.ops.experts.engine_files import TOKENS
from perfdb.service.measuring.sweeps import choose_points

TP_SIZES = (1, 2, 4, 8)


def layers() -> list[Point]:
    found: dict[str, Point] = {}
    for model, tp_size in itertools.product(BUILT_IN, TP_SIZES):
        with suppress(perfdb.PerfDBError):  # it has no experts, or none that can be measured so
            fields: dict[str, list[Any]] = {"model": [model], "tp_size": [tp_size], TOKENS: [1]}
            found |= {to_json(point): point for point in choose_points(MOE, None, fields, None, None)}
    return list(found.values())


def recommendations(per_layer: int) -> Iterator[tuple[Point, Config]]:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, perfdb.connect(f"sqlite:///{folder}/perf.db") as db:
        db.import_file(shipped("data") / "measured/h100_moe_trials.jsonl.gz")
        for layer in layers():
            for share in random.random(per_layer):
                point = layer | {TOKENS: round(max(TOKEN_COUNTS) ** share)}
                with suppress(perfdb.PerfDBError):  # vLLM's kernel does not take it
                    found = db.recommend(op_name="moe", device="H100", **point)
                    if found.source == "interpolated":
                        yield point, found.config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--per-layer", type=int, default=3, help="counts of tokens")
    options, rows = parser.parse_args(), []
    with Collector(MOE, "vllm") as collector:
        for point, config in recommendations(options.per_layer):
            configs = {"recommended": config, "default": collector.default_config(point)}
            if table := shipped_table(point, collector.host.device.name):
                configs["file"] = nearest(table, point[TOKENS])
            rows.append(point | latencies_ms(collector, point, configs))
    frame = pd.DataFrame(rows)
    print(f"milliseconds on {collector.host.device.name}\n{frame.to_string()}")
    print(f"{frame['recommended'].isna().sum()} recommended configs failed")
    for rival in ("default", "file"):
        speedups = (frame[rival] / frame["recommended"]).dropna()
        print(
            f"over the {rival}, at {len(speedups)} shapes: geometric mean "
            f"{statistics.geometric_mean(speedups):.3f}, from {speedups.min():.3f} to {speedups.max():.3f}"
        )


if __name__ == "__main__":
    main()
