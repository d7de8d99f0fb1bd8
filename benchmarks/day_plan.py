"""Time a plan for a day's trace of five million requests, and check its schedule on whole hours.

    python -m benchmarks.day_plan --db URL [--check 3 9 14 21]

The database must hold the aiconfigurator-core 0.12.0 wheel. The trace is made up. Its rate has a daily wave
and bursts, its prompts are longest in the morning and its outputs in the evening. The time is that of reading
the CSV file and planning, after a small plan has fitted the tables. Each hour to check is then simulated
whole, with the schedule's replicas and with fewer. It exits with 1 if the plan takes over a minute, or an
hour misses.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import perfdb
from perfdb.core.plans import Plan
from perfdb.service.connection import Connection
from perfdb.serving.workloads.traffic import HOUR_S

TARGET_S = 60
DAY_S = 24 * HOUR_S
BURST_S, BURST_SIZE = 60, 0.1  # how long a swing of the rate lasts, and its typical share of the rate
LIMITS = {"max_ttft_p99_ms": 2000, "max_tpot_p99_ms": 80}


def made_up_day(requests: int, seed: int) -> pd.DataFrame:
    def wave(time_s: np.ndarray, peak_hour: float, depth: float) -> Any:
        return 1 + depth * np.cos(2 * np.pi * (time_s / HOUR_S - peak_hour) / 24)

    random = np.random.default_rng(seed)
    swings = lfilter([np.sqrt(2 / BURST_S)], [1, 1 / BURST_S - 1], random.normal(size=DAY_S))
    rate = wave(np.arange(DAY_S), 14, 0.65) * np.exp(BURST_SIZE * swings)
    seconds = np.repeat(np.arange(DAY_S), random.multinomial(requests, rate / rate.sum()))
    time_s = np.sort(seconds + random.random(requests)).round(3)
    isl = random.lognormal(np.log(800), 0.8, requests) * wave(time_s, 8, 0.5)
    osl = random.lognormal(np.log(160), 0.7, requests) * wave(time_s, 21, 0.5)
    lengths = {"isl": isl.clip(1, 12_000).astype(int), "osl": osl.clip(1, 2000).astype(int)}
    return pd.DataFrame({"arrival_s": time_s, **lengths})


def cpu_s() -> float:
    return sum(os.times()[:4])


def check(db: Connection, plan: Plan, trace: Path, number: int) -> bool:
    """Prints how the whole hour fares with the schedule's replicas, and then with fewer until it misses."""
    assert plan.schedule
    hour = plan.schedule.hours[number]
    query: dict[str, Any] = plan.options[0].query | {
        "from_s": number * HOUR_S,
        "until_s": (number + 1) * HOUR_S,
    }
    query |= {"requests": trace, "prefill_replicas": hour.prefill_replicas, **LIMITS}
    for replicas in range(hour.replicas, 0, -1):
        query["replicas"] = replicas
        run = db.simulate(**query)
        figures = ", ".join(f"{each.name} {each.measured_ms:,.0f} ms" for each in run.limits)
        print(f"hour {number}, {hour.requests:,} requests, {replicas} replicas: {figures}", flush=True)
        if not run.meets_limits:
            return replicas < hour.replicas
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--db", required=True)
    parser.add_argument("--requests", type=int, default=5_000_000)
    parser.add_argument("--model", default="Qwen/Qwen3-32B")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--check", type=int, nargs="*", default=[], metavar="HOUR")
    arguments = parser.parse_args()
    query: dict[str, Any] = {"model": arguments.model, "device": "H200", "framework": "vllm", **LIMITS}
    with tempfile.TemporaryDirectory() as folder, perfdb.connect(arguments.db) as db:
        trace = Path(folder, "day.csv")
        made_up_day(arguments.requests, arguments.seed).to_csv(trace, index=False)
        db.plan(**query, isl=1000, osl=100, requests_per_s=1)
        start_s, start_cpu_s = time.perf_counter(), cpu_s()
        plan = db.plan(**query, requests=trace, max_gpus=128)
        took_s, took_cpu_s = time.perf_counter() - start_s, cpu_s() - start_cpu_s
        assert plan.schedule, plan.answer
        print(plan.answer, *plan.warnings, plan.schedule.summary, sep="\n")
        print(plan.schedule.to_frame().round(1).to_string(index=False))
        peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{took_s:.1f} s, {took_cpu_s:.1f} s of CPU, {peak_gib:.1f} GiB at the peak", flush=True)
        verdicts = [check(db, plan, trace, number) for number in arguments.check]
    sys.exit(took_s > TARGET_S or not all(verdicts))


if __name__ == "__main__":
    main()
