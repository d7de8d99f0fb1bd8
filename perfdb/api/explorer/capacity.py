"""The capacity view's forms, from the calls' own fields, and its charts of a simulation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np

from perfdb.core.capacity import Simulation
from perfdb.core.devices import DEVICES, GPU
from perfdb.core.names import is_dtype, match_key, standard
from perfdb.core.records import Series
from perfdb.formats.benchmarks.reading import result_json
from perfdb.formats.benchmarks.result import Result
from perfdb.formats.simulations import summary_json
from perfdb.formats.traces import Trace
from perfdb.plot.simulations import LATENCIES, distribution_figure, timeline_figure
from perfdb.plot.style import Json
from perfdb.service.capacity.fields import CalibrateFields, EstimateFields, Fields, PlanFields, SimulateFields
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.resolve import newest_first
from perfdb.serving.engines.registry import ENGINES
from perfdb.serving.models.architectures.builtin import BUILT_IN, built_in_name
from perfdb.serving.models.checkpoints.checkpoint import SIDE_FILES

LISTED = ("name", "stored_at", "model", "device", "framework", "error_before_pct", "error_after_pct")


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
        call.call: {name: _field(schema) for name, schema in call.model_json_schema()["properties"].items()}
        for call in (PlanFields, SimulateFields, EstimateFields, CalibrateFields)
    }


def _field(schema: Json) -> Json:
    value = schema.get("anyOf", [schema])[0]  # the other is null
    return {name: schema.get(name) for name in ("title", "description", "default")} | {
        "type": value.get("type"),
        "options": value.get("enum"),
    }


def usual_spelling(field: str, value: str) -> str:
    """A value that perfdb does not know stays as it is, for the call to refuse."""
    if field == "model":
        return built_in_name(value) or value
    return match_key(field, value) if field == "framework" else standard(field, value)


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


def simulation_view(simulation: Simulation, query: Mapping[str, Any]) -> Json:
    """Charts in place of the frames, which may have a million rows."""
    drawn = [latency for latency in LATENCIES if getattr(simulation, latency)]
    limits = zip(SimulateFields.parse(query).limits, simulation.limits, strict=True)
    percentiles = [asdict(limit) for metric, limit in limits if metric.percentile is not None]
    return summary_json(simulation) | {
        "percentiles": percentiles,
        "distributions": {latency: distribution_figure(simulation, latency) for latency in drawn},
        "timeline": timeline_figure(simulation),
    }
