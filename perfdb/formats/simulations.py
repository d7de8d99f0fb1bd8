"""A run as JSON, where each frame is a list of objects and a missing latency is null."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import orjson
import pandas as pd

from perfdb.core.capacity import BenchResult, Metrics, Simulation
from perfdb.core.results import result_of
from perfdb.formats.writing import json_rows

FRAMES = ("requests", "timeline", "steps")
ROWS_AT_ONCE = 20_000
LATENCIES = ("ttft", "tpot", "itl", "e2e")
SESSION_LATENCIES = ("duration", "first_ttft", "later_ttft")


def summary_json(run: Metrics) -> dict[str, Any]:
    """All but the frames."""
    values = {name: value for name, value in vars(run).items() if name not in (*FRAMES, "tokens")}
    values["limits"] = [asdict(limit) for limit in run.limits]
    return values | {name: values[name] and asdict(values[name]) for name in (*LATENCIES, "sessions")}


def simulation_json(simulation: Simulation) -> dict[str, Any]:
    frames = {name: getattr(simulation, name) for name in FRAMES}
    return summary_json(simulation) | {
        name: None if frame is None else json_rows(frame) for name, frame in frames.items()
    }


def bench_json(run: BenchResult) -> dict[str, Any]:
    """All but each token's time, and the prediction's frames."""
    return summary_json(run) | {
        "predicted": run.predicted and summary_json(run.predicted),
        "requests": json_rows(run.requests),
        "timeline": json_rows(run.timeline),
    }


def simulation_bytes(simulation: Simulation) -> bytes:
    """The same JSON. Rows become objects a few at a time: all at once would take gigabytes."""

    def encoded(frame: pd.DataFrame) -> orjson.Fragment:
        parts = (frame[start : start + ROWS_AT_ONCE] for start in range(0, len(frame), ROWS_AT_ONCE))
        return orjson.Fragment(b"[" + b",".join(orjson.dumps(json_rows(part))[1:-1] for part in parts) + b"]")

    frames = {name: getattr(simulation, name) for name in FRAMES}
    rows = {name: None if frame is None else encoded(frame) for name, frame in frames.items()}
    return orjson.dumps(summary_json(simulation) | rows, option=orjson.OPT_SERIALIZE_NUMPY)


def simulation_of(body: Mapping[str, Any]) -> Simulation:
    frames = {name: _frame(body[name]) for name in FRAMES if body[name] is not None}
    return result_of(Simulation, {**body, **frames})


def _frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(rows)
    return frame.astype({name: float for name in frame.columns if name.endswith("_ms")})
