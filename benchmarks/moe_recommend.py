"""What the bundled MoE trials predict for shapes that they lack, against vLLM's default. Needs an H100.

    python -m benchmarks.unpack_peers peers wheels/vllm-0.35.0-*.whl
    PYTHONPATH=peers python -m benchmarks.moe_recommend

The counts of tokens are random. `recommend` gives these configs for the tuned layers. It withholds them for
the others, which are the built-in models' on 1 to 8 GPUs, wherever the trials reach.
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

from benchmarks.moe_tuning import CASES, MOE, latencies_ms
from perfdb import PerfDBError
from perfdb.collect.collector import Collector, Setup, shape_of
from perfdb.connections.opening import open_database
from perfdb.core.bench import Config, Point
from perfdb.core.paths import shipped
from perfdb.ops.experts.bench import TOKEN_COUNTS
from perfdb.ops.experts.engine_files import TOKENS
from perfdb.service.measuring.sweeps import choose_points
from perfdb.serving.models.architectures.builtin import BUILT_IN

TP_SIZES = (1, 2, 4, 8)
COUNTS_A_LAYER = {"tuned": 24, "other": 3}


def layers_of(model: str, tp_size: int) -> list[Point]:
    fields: dict[str, list[Any]] = {"model": [model], "tp_size": [tp_size], TOKENS: [1]}
    try:
        return choose_points(MOE, None, fields, None, None)
    except PerfDBError:  # it has no experts, or none that can be measured so
        return []


def points() -> Iterator[tuple[str, Point]]:
    tuned = [layer for case in CASES.values() for layer in layers_of(**case)]
    every = [layer for each in itertools.product(BUILT_IN, TP_SIZES) for layer in layers_of(*each)]
    others = [layer for place, layer in enumerate(every) if layer not in tuned + every[:place]]
    random = np.random.default_rng(1)
    for group, layers in (("tuned", tuned), ("other", others)):
        for layer in layers:
            counts = {round(max(TOKEN_COUNTS) ** share) for share in random.random(COUNTS_A_LAYER[group])}
            yield from ((group, layer | {TOKENS: count}) for count in sorted(counts))


def predictions() -> Iterator[tuple[str, Point, Config]]:
    with tempfile.TemporaryDirectory() as folder, open_database(f"sqlite:///{folder}/perf.db") as db:
        db.import_file(shipped("data") / "measured/h100_moe_trials.jsonl.gz")
        for group, point in points():
            query = {"op_name": MOE.name, "device": "H100", **point}
            for series in db.recommender.tuned_series(db.catalog.now(), query):
                with suppress(PerfDBError):  # vLLM's kernel does not take it
                    found = series.recommend(shape_of(MOE, point))
                    if found and found.source == "interpolated":
                        yield group, point, found.config


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    rows = []
    with Collector(Setup(MOE, "vllm")) as collector:
        for group, point, config in predictions():
            configs = {"predicted": config, "default": collector.default_config(point)}
            rows.append({"group": group, **point, **latencies_ms(collector, point, configs)})
    frame = pd.DataFrame(rows)
    print(f"milliseconds on {collector.host.device.name}\n{frame.to_string()}")
    for name, speedups in (frame["default"] / frame["predicted"]).groupby(frame["group"]):
        print(
            f"{name} layers, {len(speedups)} shapes, over the default: geometric mean "
            f"{statistics.geometric_mean(speedups):.3f}, from {speedups.min():.3f} to {speedups.max():.3f}"
        )


if __name__ == "__main__":
    main()
