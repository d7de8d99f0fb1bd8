"""Time `simulate` and `estimate`, warm.

    python -m benchmarks.serving_speed TRACE --db URL

TRACE is AzureLLMInferenceTrace_conv.csv of github.com/Azure/AzurePublicDataset (2023; 19,366 requests). The
database must hold the aiconfigurator-core 0.12.0 wheel. Exits 1 if a limit is passed.

The sessions overflow the GPU's cache, so that both tiers are at work.
"""

import argparse
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import perfdb

Query = dict[str, Any]

SMALL: Query = {"model": "Llama-3.1-8B", "device": "H100", "framework": "vllm"}
DENSE: Query = {"model": "Qwen3-32B", "device": "H200", "framework": "trtllm", "tp_size": 2}
EXPERTS: Query = {"model": "DeepSeek-V3", "device": "H200", "framework": "sglang", "tp_size": 8}
RANKS = EXPERTS | {"tp_size": 1, "attention_dp_size": 8}
ESTIMATES = [
    (DENSE, 32),
    (DENSE, 256),
    (EXPERTS, 32),
    (RANKS, 16),
    (RANKS, 64),
    (SMALL, 512),
    (SMALL, 4096),
    (RANKS, 256),
]
LOAD: Query = {"isl": 1000, "osl": 1000, "range_ratio": 0.8}
SESSIONS: Query = {
    "isl": 4000,
    "prefix_len": 1024,
    "turn_isl": 600,
    "osl": 200,
    "range_ratio": 0.5,
    "turns": 10,
    "delay_s": 20,
    "sessions_per_s": 1,
    "host_cache_gib": 256,
}
TURNS = 100_000
TRACE_LIMIT_S, SESSIONS_LIMIT_S, ESTIMATE_LIMIT_S = 2, 20, 0.1
COPIES, GROWTH_LIMIT = 10, 11


def cpu_s(call: Callable[[], object], repeats: int) -> float:
    """A simulation uses one core, so on an idle machine this is its wall time too."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return statistics.median(times)


def peak_mib(call: Callable[[], object]) -> float:
    tracemalloc.start()
    call()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 2**20


def within(name: str, value: float, limit: float) -> bool:
    print(f"{name:76} {value:7.3f}, limit {limit}")
    return value <= limit


def scales(
    name: str, once: Callable[[], object], repeated: Callable[[], object], limit_s: float, memory: bool
) -> list[bool]:
    once_s = cpu_s(once, 3)
    passed = [
        within(f"simulate, s: {name}", once_s, limit_s),
        within(f"{COPIES} times as many: time, over that", cpu_s(repeated, 1) / once_s, GROWTH_LIMIT),
    ]
    if memory:
        once_mib = peak_mib(once)
        name = f"{COPIES} times as many: peak memory, over {once_mib:.1f} MiB"
        passed.append(within(name, peak_mib(repeated) / once_mib, GROWTH_LIMIT))
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trace", type=Path)
    parser.add_argument("--db", help="a SQLAlchemy URL; by default PERFDB_URL, else your own database")
    parser.add_argument("--memory", action="store_true", help="also trace memory, which takes half an hour")
    arguments = parser.parse_args()
    passed = []
    with perfdb.connect(arguments.db) as db:
        for deployment, batch_size in ESTIMATES:
            estimate = partial(db.estimate, **deployment, **LOAD, batch_size=batch_size)
            estimate()
            name = f"estimate, s: {' '.join(map(str, deployment.values()))}, batch_size {batch_size}"
            passed.append(within(name, cpu_s(estimate, 5), ESTIMATE_LIMIT_S))

        trace = db.simulate(**SMALL, requests=arguments.trace).requests[["arrival_s", "isl", "osl"]]
        span_s = trace["arrival_s"].max() - trace["arrival_s"].min()
        copies = [trace.assign(arrival_s=trace["arrival_s"] + copy * span_s) for copy in range(COPIES)]
        once, repeated = (partial(db.simulate, **SMALL, requests=each) for each in (trace, pd.concat(copies)))
        passed += scales(f"{len(trace):,} requests", once, repeated, TRACE_LIMIT_S, arguments.memory)

        once, repeated = (
            partial(db.simulate, **SMALL, **SESSIONS, num_requests=n * TURNS) for n in (1, COPIES)
        )
        passed += scales(f"{TURNS:,} turns", once, repeated, SESSIONS_LIMIT_S, arguments.memory)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
