"""The capacity view's forms, from the calls' own fields, and the files that it reads."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from perfdb.core.devices import DEVICES, GPU
from perfdb.core.names import is_dtype, match_key, standard
from perfdb.core.plan_words import LATENCIES, TERMS
from perfdb.core.records import Series
from perfdb.formats.benchmarks.reading import result_json
from perfdb.formats.benchmarks.result import Result
from perfdb.formats.traces import Trace
from perfdb.plot.style import Json
from perfdb.service.capacity.fields import (
    CalibrateFields,
    EstimateFields,
    Fields,
    LoadFields,
    PlanFields,
    SimulateFields,
)
from perfdb.service.capacity.workloads import SYNTHETIC_ONLY, TRACE_ONLY
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.resolve import newest_first
from perfdb.serving.engines.registry import ENGINES
from perfdb.serving.engines.settings import Settings
from perfdb.serving.models.architectures.builtin import BUILT_IN, built_in_name
from perfdb.serving.models.checkpoints.checkpoint import SIDE_FILES
from perfdb.serving.models.parallelism import Parallelism

LISTED = ("name", "stored_at", "model", "device", "framework", "error_before_pct", "error_after_pct")
LOAD, ENGINE, SPLIT, OTHER = GROUPS = (
    "More about the load",
    "The engine's settings",
    "Parallelism and routing",
    "Other settings",
)


def capacity_choices(snapshot: Snapshot, calibrations: Sequence[Mapping[str, Any]]) -> Json:
    stored = [series for series in snapshot.series if series.rows]
    types = {
        name: sorted({series.key.fields[name] for series in stored if name in series.key.fields})
        for name in filter(is_dtype, Fields.model_fields)
    }
    # An engine may have GEMM rows alone, which only serve to check another engine's.
    with_attention = {_platform(series) for series in stored if "kv_cache_dtype" in series.key.fields}
    gemms = [series for series in stored if series.key.op_name == "gemm"]
    return {
        "forms": _forms(),
        "groups": GROUPS,
        "terms": TERMS,
        "latencies": LATENCIES,
        "models": sorted(BUILT_IN, key=str.casefold),
        "side_files": list(SIDE_FILES),
        "platforms": _platforms([series for series in gemms if _platform(series) in with_attention]),
        "known_devices": [device.name for device in DEVICES if device.kind == GPU and device.memory_gib],
        "known_engines": list(ENGINES),
        "options": types,
        "calibrations": [{name: each[name] for name in LISTED} for each in calibrations],
    }


def _platform(series: Series) -> tuple[str, str]:
    return series.key.device, series.key.match_keys["framework"]


def _platforms(tables: Sequence[Series]) -> dict[str, dict[str, list[str]]]:
    """For each device, each engine's versions."""
    groups: dict[str, dict[str, list[Series]]] = {}
    for series in sorted(tables, key=lambda series: (series.key.device, series.key.framework.casefold())):
        groups.setdefault(series.key.device, {}).setdefault(series.key.match_keys["framework"], []).append(
            series
        )
    return {
        device: {
            engine: [each[0].key.version for each in newest_first(own)] for engine, own in engines.items()
        }
        for device, engines in groups.items()
    }


@cache
def _forms() -> Json:
    return {
        call.call: {
            name: _field(name, schema) for name, schema in call.model_json_schema()["properties"].items()
        }
        for call in (PlanFields, SimulateFields, EstimateFields, CalibrateFields)
    }


def _field(name: str, schema: Json) -> Json:
    kinds, group = list(_kinds(schema)), _group(name)
    is_automatic = group in (ENGINE, SPLIT) or "by default" in schema.get("description", "").casefold()
    return {key: schema.get(key) for key in ("title", "description", "default")} | {
        "type": kinds[0].get("type"),
        "options": kinds[0].get("enum"),
        "takes_list": any(kind.get("type") == "array" for kind in kinds[1:]),
        "group": group,
        "blank": "automatic" if is_automatic else "none",
        "only_for": "trace"
        if name in (*TRACE_ONLY, "startup_s")
        else "synthetic"
        if name in SYNTHETIC_ONLY
        else None,
    }


def _kinds(schema: Json) -> Iterator[Json]:
    """Yields the kinds of value that a field takes, the plainest first."""
    if "anyOf" not in schema:
        yield schema
    for kind in schema.get("anyOf", ()):
        yield from _kinds(kind)


def _group(name: str) -> str:
    """Names the fold that holds a field, unless the form shows it first."""
    if name in Settings.model_fields or is_dtype(name) or name == "version":
        return ENGINE
    if name.removeprefix("prefill_") in (*Parallelism._fields, "replicas", "device", "router"):
        return SPLIT
    is_of_load = name in SYNTHETIC_ONLY or name in LoadFields.model_fields.keys() - Fields.model_fields.keys()
    return LOAD if is_of_load else OTHER


def usual_spelling(field: str, value: str) -> str:
    """A value that perfdb does not know stays as it is, for the call to refuse."""
    if field == "model":
        return built_in_name(value) or value
    return (
        match_key(field, value) if field == "framework" else standard(field.removeprefix("prefill_"), value)
    )


def trace_json(trace: Trace) -> Json:
    """`requests` is what the calls take."""
    table = trace.requests
    return {
        "requests": trace.to_json(),
        "count": len(table),
        "duration_s": float(np.ptp(table["arrival_s"].dropna())) if "arrival_s" in table else None,
        "isl": round(table["isl"].mean()),
        "osl": round(table["osl"].mean()),
    }


def run_json(run: Result) -> Json:
    """`result` is what a calibration takes, as a client in Python would send it."""
    return {
        "result": result_json(run),
        "count": len(run.log.requests) if run.log else run.summary and run.summary.completed,
        "is_log": not (run.summary or run.concurrency),
    } | {name: getattr(run, name) for name in ("name", "model", "concurrency", "requests_per_s")}
