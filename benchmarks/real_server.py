"""Profile a real server, send it three other loads, and score the predictions of those.

    python -m benchmarks.real_server record URL FILE.json.gz --model Qwen3-8B --device H100 --settings JSON
    python -m benchmarks.real_server score [FILE.json.gz ...]

The settings are those of the server's command. `record` keeps them from `profile`, so that both can be tried.
`score` needs no server. It fits each recording's profile again, by default for those in data/holdout, and
scores the loads under it: with those settings, with none, and with no kernel table; then with no profile.
"""

import argparse
import gzip
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import perfdb
from perfdb.core.capacity import BenchResult, Calibration, Simulation
from perfdb.core.results import Progress
from perfdb.service.capacity import profiling
from perfdb.service.capacity.files import to_json
from perfdb.service.connection import Connection
from perfdb.serving.workloads.synthetic import arrivals

HOLDOUT = Path(__file__).parents[1] / "data" / "holdout"
NAME = "real-server"
SERVER = {"model": None, "device": None, "framework": "vllm"}  # with their defaults
BUNDLED_ENGINE = "vllm"  # no other has tables in the default database
# The share of the server's full rate, the median prompt and output, and the gaps' burstiness.
LOADS = {
    "light": (0.25, 1500, 120, 1.0),
    "busy": (0.55, 400, 200, 0.6),
    "nearly full": (0.85, 1100, 140, 1.0),
}
SYSTEM_PROMPTS, SYSTEM_TOKENS = 5, 1200  # that the prompts of the busy load begin with
FULL_CLIENTS = 192
TARGETS = {"TTFT p50": 6, "TTFT p90": 5, "TPOT": 4, "TTFT p99": 10, "gap p99": 10}  # mean errors in percent


def figures(run: Simulation | BenchResult) -> dict[str, float]:
    assert run.tpot and run.itl
    values = (run.ttft.p50_ms, run.ttft.p90_ms, run.tpot.mean_ms, run.ttft.p99_ms, run.itl.p99_ms)
    return dict(zip(TARGETS, values, strict=True))


def requests_of(name: str, count: int, seed: int) -> pd.DataFrame:
    _, isl, osl, _ = LOADS[name]
    random = np.random.default_rng([seed, isl])
    lengths = {
        "isl": random.lognormal(np.log(isl), 0.8, count),
        "osl": random.lognormal(np.log(osl), 0.5, count),
    }
    requests = pd.DataFrame(lengths).clip(10, pd.Series({"isl": 12_000, "osl": 450}), axis=1).astype(int)
    if name != "busy":
        return requests
    prefix_id = random.integers(SYSTEM_PROMPTS, size=count)
    return requests.assign(isl=requests["isl"] + SYSTEM_TOKENS, prefix_id=prefix_id, prefix_len=SYSTEM_TOKENS)


def record(db: Connection, arguments: argparse.Namespace) -> None:
    """The file is saved after each part, so that a run that is stopped keeps what it has."""
    url, seed = arguments.url, arguments.seed
    server = {name: getattr(arguments, name) for name in SERVER}
    recording: dict[str, Any] = {"settings": arguments.settings, "loads": {}}

    def save() -> None:
        arguments.file.write_bytes(gzip.compress(json.dumps(recording).encode(), mtime=0))

    def calibrate(query: Mapping[str, Any], progress: Progress | None) -> Calibration:
        recording["profile"] = {name: to_json(value) for name, value in query.items()}
        save()
        return db.capacity.calibrate(query, progress)

    fitted = profiling.profile(
        {"url": url, "name": NAME, "max_duration_s": arguments.profile_s} | server,
        db.capacity.describe,
        calibrate,
        None,
    )
    print(f"profile: {fitted.error_after_pct:.1f}%", fitted.settings, *fitted.warnings, sep="\n", flush=True)
    deployment: dict[str, Any] = server | arguments.settings | {"calibration": NAME}
    for name, (share, _, _, burstiness) in LOADS.items():
        full = db.simulate(requests=requests_of(name, 1500, seed), concurrency=FULL_CLIENTS, **deployment)
        rate = share * full.requests_per_s
        requests = requests_of(name, round(rate * arguments.load_s), seed)
        requests["arrival_s"] = arrivals(len(requests), rate, burstiness, seed).round(4)
        run = db.bench(url=url, requests=requests)
        requests[["ttft_ms", "tpot_ms"]] = run.requests[["ttft_ms", "tpot_ms"]].round(3)
        recording["loads"][name] = {"requests": requests.to_dict("list"), "figures": figures(run)}
        save()
        print(f"{name}: {run.completed} requests at {rate:.1f} a second", *run.warnings, sep="\n", flush=True)


def errors(path: Path, db: Connection, empty: Connection) -> Iterator[dict[str, Any]]:
    recording = json.loads(gzip.decompress(path.read_bytes()))
    profile, settings = recording["profile"], recording.get("settings", {})
    server = {name: profile[name] for name in SERVER}
    ways = {
        "profiled": (db, NAME, settings),
        "profiled, settings untold": (db, NAME, {}),
        "profiled, no table": (empty, NAME, settings),
        "tables": (db, None, settings),
    }
    if server["framework"] != BUNDLED_ENGINE:
        ways = {f"{server['framework']}, no table": (empty, NAME, settings)}
    for way, (connection, calibration, told) in ways.items():
        if calibration:
            connection.calibrate(**profile | told)
        for name, load in recording["loads"].items():
            requests = pd.DataFrame(load["requests"]).drop(columns=["ttft_ms", "tpot_ms"])
            run = connection.simulate(requests=requests, calibration=calibration, **server, **told)
            signed = {key: 100 * (value / load["figures"][key] - 1) for key, value in figures(run).items()}
            assert run.tpot
            means = (np.mean(load["requests"]["ttft_ms"]), load["figures"]["TPOT"])
            held = [
                each.low_ms <= ms <= each.high_ms
                for each, ms in zip((run.ttft, run.tpot), means, strict=True)
            ]
            yield {"way": way, "model": server["model"], "load": name, **signed, "in intervals": sum(held)}


def score(paths: list[Path]) -> None:
    with perfdb.connect() as db, perfdb.connect("sqlite://") as empty:
        table = pd.DataFrame(row for path in paths for row in errors(path, db, empty))
    print(table.round(1).to_string(index=False))
    means = table[list(TARGETS)].abs().groupby(table["way"], sort=False).mean()
    print(f"\nMean errors, in percent\n{pd.concat([means, pd.DataFrame(TARGETS, ['target'])]).round(1)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    recorder, scorer = commands.add_parser("record"), commands.add_parser("score")
    recorder.add_argument("url")
    recorder.add_argument("file", type=Path)
    for name, default in SERVER.items():
        recorder.add_argument(f"--{name}", default=default, required=not default)
    recorder.add_argument("--settings", type=json.loads, default={}, help="as perfdb's fields")
    recorder.add_argument("--seed", type=int, default=1)
    recorder.add_argument("--profile-s", type=float, default=180)
    recorder.add_argument("--load-s", type=float, default=36, help="the duration of each load")
    scorer.add_argument("files", type=Path, nargs="*", default=sorted(HOLDOUT.glob("*_server_*.json.gz")))
    arguments = parser.parse_args()
    if arguments.command == "score":
        score(arguments.files)
        return
    with perfdb.connect() as db:
        record(db, arguments)


if __name__ == "__main__":
    main()
