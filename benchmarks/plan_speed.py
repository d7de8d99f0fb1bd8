"""Time 32-GPU plans with percentile limits, in both modes and with the settings searched.

    python -m benchmarks.plan_speed --db URL --trace AzureLLMInferenceTrace_conv.csv

The database must hold the aiconfigurator-core 0.12.0 wheel. It exits with 1 if a warm plan takes over 10 s,
or that of the whole trace over 20 s.
"""

import argparse
import os
import sys
import time
from pathlib import Path
from typing import Any

import perfdb
from perfdb.service.connection import Connection

TARGET_S, WHOLE_TRACE_TARGET_S = 10.0, 20.0
AZURE: dict[str, Any] = {
    "model": "Qwen3-32B",
    "device": "H100",
    "framework": "vllm",
    "requests_per_s": 40,
    "max_gpus": 32,
}
AZURE |= {"max_ttft_p99_ms": 1000, "max_tpot_p99_ms": 50}
LIMITS: dict[str, Any] = {"device": "H200", "max_gpus": 32, "max_ttft_p99_ms": 3000, "max_tpot_p90_ms": 50}
LENGTHS = {"isl": 4000, "osl": 1000}
TRACE = {"requests": Path(__file__).parents[1] / "examples" / "chat_trace.csv", "rate_multiplier": 5}
CASES: dict[str, dict[str, Any]] = {
    "Qwen3-32B, TensorRT-LLM, 20 requests/s": {
        "model": "Qwen3-32B",
        "framework": "trtllm",
        "requests_per_s": 20,
    }
    | LENGTHS,
    "DeepSeek-V3, TensorRT-LLM, 8 requests/s": {
        "model": "DeepSeek-V3",
        "framework": "trtllm",
        "requests_per_s": 8,
    }
    | LENGTHS,
    "DeepSeek-V3, SGLang, 5 requests/s": {"model": "DeepSeek-V3", "framework": "sglang", "requests_per_s": 5}
    | LENGTHS,
    "Llama-3.1-70B, vLLM, the example trace x 5": {"model": "Llama-3.1-70B", "framework": "vllm"} | TRACE,
}


def timed(db: Connection, query: dict[str, Any]) -> tuple[float, float]:
    """Returns the wall seconds, and the CPU seconds with those of the workers."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    plan = db.plan(**query)
    if not plan.options:
        sys.exit(plan.answer)
    return time.perf_counter() - wall, sum(os.times()[:4]) - cpu


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--db", help="a SQLAlchemy URL; by default PERFDB_URL, else your own database")
    parser.add_argument("--trace", type=Path, help="Azure's 2023 conversation trace")
    arguments, is_slow = parser.parse_args(), False
    cases = [(name, LIMITS | case, TARGET_S) for name, case in CASES.items()]
    if arguments.trace:
        whole = AZURE | {"requests": arguments.trace}
        cases.append(("Qwen3-32B, vLLM, 3,000 of the trace", whole | {"num_requests": 3000}, TARGET_S))
        cases.append(("Qwen3-32B, vLLM, the whole trace", whole, WHOLE_TRACE_TARGET_S))
    for name, query, target_s in cases:
        with perfdb.connect(arguments.db) as db:
            first_s, _ = timed(db, query)  # it loads the models, and fits any that is not yet stored
            wall_s, cpu_s = timed(db, query)
        is_slow |= wall_s > target_s
        print(
            f"{name:44} warm {wall_s:.1f} s ({cpu_s:.1f} of CPU); first on a connection {first_s:.1f} s",
            flush=True,
        )
    sys.exit(is_slow)


if __name__ == "__main__":
    main()
