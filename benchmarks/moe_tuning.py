"""Three minutes of `perfdb tune moe` against vLLM's own tuned file, or against its default. Needs an H100.

    python -m benchmarks.unpack_peers peers wheels/vllm-0.35.0-*.whl
    PYTHONPATH=peers python -m benchmarks.moe_tuning --out moe.jsonl

The search is seeded with vLLM's files, but for those of the shape under test, on any device. The configs are
then timed afresh and in turns, so that a winner's luck in the search does not count.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import nullcontext
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import perfdb
from perfdb.collect.collector import Collector, Setup
from perfdb.core.bench import Config, Point
from perfdb.formats.records import dump_record
from perfdb.ops import find_op
from perfdb.ops.experts.engine_files import TOKENS, config_of, file_name, key_of
from perfdb.service.connection import Connection
from perfdb.service.measuring import tuning
from perfdb.service.measuring.options import TuneOptions
from perfdb.service.measuring.running import Monitor
from perfdb.service.measuring.sinks import ConnectionSink
from perfdb.service.measuring.sweeps import choose_points

CASES: dict[str, dict[str, Any]] = {
    "mixtral": {"model": "Mixtral-8x7B-v0.1", "tp_size": 2},
    "deepseek": {"model": "DeepSeek-V3", "tp_size": 16},
    "qwen": {"model": "Qwen3-30B-A3B", "tp_size": 1},  # vLLM has no file for it on an H100
}
ROUNDS = 3
MONITOR = Monitor(print, lambda stage: nullcontext(lambda done, total: None))
MOE = find_op("moe")

Table = dict[int, Config]  # by count of tokens


def vllm_tables() -> Path:
    return Path(
        str(metadata.distribution("vllm").locate_file("vllm/model_executor/layers/fused_moe/configs"))
    )


def import_all_but(db: Connection, point: Point) -> None:
    hidden = "E={E},N={N},".format(**key_of(point, ""))
    for path in sorted(vllm_tables().glob("*.json")):
        if not path.name.startswith(hidden) and "backend=" not in path.name:
            db.import_file(path)


def tuned_table(fields: dict[str, Any], layer: Point, budget_s: float, folder: str, out: Path) -> Table:
    """What `perfdb export-configs` gives after the search, whose trials are appended to `out`."""
    with perfdb.connect(f"sqlite:///{folder}/perf.db") as db:
        import_all_but(db, layer)
        options = TuneOptions.of(fields | {"impl": "vllm", "budget": budget_s})
        started = time.monotonic()
        report, _ = tuning.run("moe", options, lambda: nullcontext(ConnectionSink(db)), MONITOR)
        print(
            f"{report.measured} trials in {time.monotonic() - started:.0f} s; failed: {dict(report.failed)}"
        )
        with out.open("ab") as file:
            file.writelines(map(dump_record, report.records))
        query = {name: value for name, value in layer.items() if name != TOKENS}
        exported = db.export_configs(op_name="moe", device=report.series["device"], **query)
    return {entry[TOKENS]: config_of(entry) for entry in exported.entries}


def shipped_table(layer: Point, device: str) -> Table:
    path = vllm_tables() / file_name(key_of(layer, device))
    table = json.loads(path.read_text()) if path.exists() else {}
    return {int(tokens): config for tokens, config in table.items() if tokens.isdigit()}


def nearest(table: Table, tokens: int) -> Config:
    return table[min(table, key=lambda held: abs(held - tokens))]


def latencies_ms(collector: Collector, point: Point, configs: dict[str, Config]) -> dict[str, float]:
    """Timed in turns. A failure is printed, and gives NaN."""
    timings = defaultdict(list)
    for name, config in list(configs.items()) * ROUNDS:
        record = collector.measure(point, config)
        if record.latency_ms is None:
            print(f"{name} {config} at {point}: {record.status}, {record.details}")
        timings[name].append(record.latency_ms or np.nan)
    return {name: float(np.median(each)) for name, each in timings.items()}


def run_case(fields: dict[str, Any], budget_s: float, folder: str, out: Path) -> None:
    print(fields)
    layer = choose_points(MOE, None, {name: [value] for name, value in fields.items()}, None, None)[0]
    os.environ["TRITON_CACHE_DIR"] = f"{folder}/triton"  # compiling is part of the budget
    tuned, rows = tuned_table(fields, layer, budget_s, folder, out), {}
    with Collector(Setup(MOE, "vllm")) as collector:
        shipped = shipped_table(layer, collector.host.device.name)
        for tokens in shipped or tuned:
            point = layer | {TOKENS: tokens}
            configs = {
                "tuned": nearest(tuned, tokens),
                "default": collector.default_config(point),
            }
            rows[tokens] = latencies_ms(
                collector, point, configs | ({"file": shipped[tokens]} if shipped else {})
            )
    frame = pd.DataFrame.from_dict(rows, orient="index")
    print(f"milliseconds on {collector.host.device.name}, by tokens\n{frame.to_string()}")
    for rival in frame.columns.drop("tuned"):
        speedups = frame[rival] / frame["tuned"]
        print(
            f"over the {rival}: geometric mean {statistics.geometric_mean(speedups):.3f}"
            f"{' (target 1 or more)' * (rival == 'file')}, from {speedups.min():.3f} to {speedups.max():.3f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--case", choices=CASES, action="append", help="by default, each")
    parser.add_argument("--budget", type=float, default=180, help="seconds a case")
    parser.add_argument("--out", type=Path, required=True, help="a collector file, for the searches' trials")
    options = parser.parse_args()
    for name in options.case or CASES:
        with tempfile.TemporaryDirectory() as folder:
            run_case(CASES[name], options.budget, folder, options.out)


if __name__ == "__main__":
    main()
