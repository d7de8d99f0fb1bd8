"""Reads a day's trace of five million requests, and logs of 30 million hash ids, beside pandas' own readers.

python -m benchmarks.reading_traces [WORD ...] runs the cases whose names hold a WORD. Each reader has a
process of its own, whose CPU time and peak memory are shown.
"""

import argparse
import gzip
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from perfdb.formats.load_files import open_trace
from perfdb.formats.traces import settled

REQUESTS = 5_000_000
SESSIONS, TURNS, HASHES_A_TURN = 600, 100, 10  # each turn repeats those before, which makes 30 million


def day(is_dated: bool) -> pd.DataFrame:
    random = np.random.default_rng(0)
    time_ms = np.sort(random.integers(0, 86_400_000, REQUESTS))
    dates = pyarrow.array(np.datetime64("2026-01-31") + time_ms.astype("m8[ms]")).cast(pyarrow.string())
    lengths = {"isl": random.integers(1, 8000, REQUESTS), "osl": random.integers(1, 1000, REQUESTS)}
    return pd.DataFrame(({"timestamp": dates.to_pandas()} if is_dated else {"arrival_ms": time_ms}) | lengths)


def turns(session: int) -> list[dict[str, Any]]:
    first = session * TURNS * HASHES_A_TURN
    counts = range(HASHES_A_TURN, (TURNS + 1) * HASHES_A_TURN, HASHES_A_TURN)
    return [{"t": n, "in": 64 * n, "out": 9, "hash_ids": list(range(first, first + n))} for n in counts]


def write(path: Path) -> None:
    """The name of a case says what it holds."""
    if path.stem == "agents":
        sessions = ({"id": n, "block_size": 64, "requests": turns(n)} for n in range(SESSIONS))
        path.write_text("\n".join(map(json.dumps, sessions)))
        return
    if path.stem == "hashes":
        frame = pd.DataFrame([turn for session in range(SESSIONS) for turn in turns(session)])
        frame = frame.assign(t=frame.index / 7).set_axis(["arrival_s", "isl", "osl", "hash_ids"], axis=1)
    else:
        frame = day(path.name.startswith("dates"))
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif path.stem == "hashes":
        frame.to_csv(path, index=False)
    else:
        with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
            options = pyarrow.csv.WriteOptions(quoting_style="none")
            pyarrow.csv.write_csv(pyarrow.Table.from_pandas(frame), file, options)


def with_perfdb(path: Path) -> object:
    return settled(open_trace(path))


def with_pandas(path: Path) -> object:
    """It checks nothing, and leaves a CSV's lists as text."""
    if path.suffix == ".jsonl":
        frame = pd.read_json(path, lines=True)
    else:
        frame = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    return pd.to_datetime(frame["timestamp"]) if "timestamp" in frame else frame


def measured(job: Callable[[Path], object], path: Path) -> str:
    start_s = time.process_time()
    job(path)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    return f"{time.process_time() - start_s:5.1f} s {peak_mib:6,.0f} MiB"


def in_a_process(job: Callable[[Path], object], path: Path) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured, job, path).result()


CASES = (
    *(f"dates.{ending}" for ending in ("csv", "csv.gz", "jsonl", "parquet")),
    *(f"numbers.{ending}" for ending in ("csv", "jsonl", "parquet")),
    *(f"hashes.{ending}" for ending in ("csv", "jsonl", "parquet")),
    "agents.jsonl",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words
    for name in (name for name in CASES if not words or any(word in name for word in words)):
        with tempfile.TemporaryDirectory() as folder:
            in_a_process(write, path := Path(folder) / name)
            ours, theirs = in_a_process(with_perfdb, path), in_a_process(with_pandas, path)
            print(f"{name:16} {path.stat().st_size / 2**20:4.0f} MiB   perfdb {ours}   pandas {theirs}")


if __name__ == "__main__":
    main()
