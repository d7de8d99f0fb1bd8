"""Time `estimate` and `plan`.

    python -m benchmarks.serving_speed --db URL

The database must hold the aiconfigurator-core 0.12.0 wheel. The plans' targets are a tenth of the 16 s and
41 s that AIConfigurator took on a machine of two cores; it is not run here.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import perfdb

SETTING = {"device": "H200", "framework": "trtllm", "isl": 4000, "osl": 1000}
PLAN = {"max_gpus": 32, "max_ttft_ms": 2000, "max_tpot_ms": 50, "requests_per_s": 5}
MODELS = {
    "Qwen/Qwen3-32B": (2, 1500),
    "deepseek-ai/DeepSeek-V3": (8, 4000),
}  # tp_size, and the plan's target in ms
ESTIMATE_TARGET_MS = 10


def report(name: str, call: Callable[[], object], repeats: int, target_ms: float) -> None:
    wall, cpu = [], []
    for _ in range(repeats):
        started = time.perf_counter(), time.process_time()
        call()
        wall.append(1000 * (time.perf_counter() - started[0]))
        cpu.append(1000 * (time.process_time() - started[1]))
    wall_ms, cpu_ms = statistics.median(wall), statistics.median(cpu)
    print(f"{name:60} {wall_ms:7.1f} ms ({cpu_ms:.1f} of CPU), target {target_ms} ms")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--db", help="a SQLAlchemy URL; by default PERFDB_URL, else your own database")
    url = parser.parse_args().db
    for model, (tp_size, target_ms) in MODELS.items():
        with perfdb.connect(url) as db:
            db.plan(model=model, **SETTING, **PLAN)  # fits and stores any model that is not yet stored
        with perfdb.connect(url) as db:
            plan = partial(db.plan, model=model, **SETTING, **PLAN)
            report(f"{model}: 32-GPU plan, first on a connection", plan, 1, target_ms)
            report(f"{model}: 32-GPU plan, warm", plan, 5, target_ms)
            estimate = partial(db.estimate, model=model, batch_size=32, tp_size=tp_size, **SETTING)
            report(f"{model}: estimate, warm", estimate, 200, ESTIMATE_TARGET_MS)


if __name__ == "__main__":
    main()
