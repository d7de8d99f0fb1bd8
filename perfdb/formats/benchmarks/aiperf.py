"""AIPerf's summary, profile_export_aiperf.json, and its records, profile_export.jsonl.

Its inter_token_latency is a request's mean, which is TPOT. Its inter_chunk_latency is each gap.
"""

from collections.abc import Sequence
from typing import Any

from perfdb.core.errors import shown
from perfdb.formats.benchmarks.result import Json, lengths_of, result_of_records, statistics_ms
from perfdb.serving.workloads.synthetic import EVEN_BURSTINESS

LATENCIES = {"ttft_ms": "time_to_first_token", "tpot_ms": "inter_token_latency", "e2e_ms": "request_latency"}
UNITS_MS = {"ns": 1e-6, "us": 1e-3, "ms": 1, "sec": 1000, "s": 1000}
UNKNOWN_TIMING = ("ramp", "cancellation", "prefill_concurrency", "user_centric", "rate_series", "seamless")


def is_result(document: Json) -> bool:
    return "request_count" in document and "input_sequence_length" in document


def is_record(document: Json) -> bool:
    return isinstance(document.get("metadata"), dict) and "request_start_ns" in document["metadata"]


def results_of(document: Json, name: str) -> list[dict[str, Any]]:
    def mean(metric: str) -> Any:
        return (document.get(metric) or {}).get("avg")

    prompts, outputs = (document[f"{part}_sequence_length"] for part in ("input", "output"))
    summary = {
        "completed": mean("request_count"),
        "failed": mean("error_request_count") or 0,
        "isl": lengths_of(prompts["avg"], prompts.get("std")),
        "osl": lengths_of(outputs["avg"], outputs.get("std")),
        "latencies_ms": {
            latency: statistics_ms(document[own], _unit_ms(document[own]))
            for latency, own in LATENCIES.items()
            if document.get(own)
        },
    }
    config = document["input_config"]
    models, phase, dataset = _by_phases(config) if "phases" in config else _by_flags(config)
    if len(models) > 1:
        raise ValueError("it sent requests to several models")
    cached = mean("usage_prompt_cache_read_tokens")
    result = {
        "model": models[0] if models else None,
        "summary": summary,
        "acceptance_length": mean("spec_decode_acceptance_length"),
    }
    if cached is None:
        return [result | _timing(phase) | _sharing(dataset, summary["completed"])]
    return [result | _timing(phase) | {"cache_hit_rate": min(1, cached / prompts["avg"])}]


def result_of(records: Sequence[Json], name: str) -> dict[str, Any]:
    first_ns = min(int(record["metadata"]["request_start_ns"]) for record in records)
    result = result_of_records([_request(record, first_ns) for record in records], name)
    has_turns = any(record["metadata"].get("turn_index") for record in records)
    return result | {"unknown_sharing": "the turns of conversations" if has_turns else None}


def _request(record: Json, first_ns: int) -> dict[str, Any]:
    about, metrics, error = record["metadata"], record.get("metrics") or {}, record.get("error")

    def value(metric: str) -> Any:
        return metrics[metric]["value"] if metric in metrics else None

    return {
        "arrival_s": (int(about["request_start_ns"]) - first_ns) / 1e9,
        "end_s": (int(about.get("request_end_ns", first_ns)) - first_ns) / 1e9,
        "input_tokens": value("input_sequence_length") or 0,
        "output_tokens": value("output_sequence_length") or 0,
        "cached_tokens": value("usage_prompt_cache_read_tokens"),
        "warm_up": about.get("benchmark_phase") == "warmup",
        "error": "cancelled" if about.get("was_cancelled") else error and str(error),
        **{name: float(value(own)) * _unit_ms(metrics[own]) for name, own in LATENCIES.items() if value(own)},
    }


def _unit_ms(metric: Json) -> float:
    if (unit := metric.get("unit", "ms")) not in UNITS_MS:
        raise ValueError(f"a latency has the unit {shown(unit)}")
    return UNITS_MS[unit]


def _by_phases(config: Json) -> tuple[list[str], Json, Json]:
    """Returns the models, the measured phase and the dataset."""
    phases = [
        phase
        for phase in config["phases"]
        if not (phase.get("exclude_from_results") or "warmup" in (phase.get("kind"), phase.get("name")))
    ]
    if len(phases) != 1:
        raise ValueError(f"it pools {len(phases)} phases; give its profile_export.jsonl instead")
    models = [item["name"] for item in config.get("models", {}).get("items", [])]
    return models, phases[0], (config.get("datasets") or [{}])[0]


def _by_flags(config: Json) -> tuple[list[str], Json, Json]:
    """Does the same for the earlier releases, which saved their flags under other names."""
    load = {key: value for key, value in config.get("loadgen", {}).items() if not key.startswith("warmup")}
    given = config.get("input", {})
    kind = load.get("arrival_pattern") or load.get("request_rate_mode") or "poisson"
    phase = load | {
        "type": "fixed_schedule" if given.get("fixed_schedule") else kind,
        "rate": load.get("request_rate"),
        "smoothness": load.get("arrival_smoothness"),
    }
    prompt, conversation = given.get("prompt", {}), given.get("conversation", {})
    prefixes = prompt.get("prefix_prompt", {})
    dataset = {
        "format": given.get("custom_dataset_type"),
        "turns": conversation.get("turn"),
        "entries": conversation.get("num_dataset_entries"),
        "prefix_prompts": prefixes
        | {
            "shared_system_length": prefixes.get("shared_system_prompt_length"),
            "user_context_length": prefixes.get("user_context_prompt_length"),
        },
    }
    return config.get("endpoint", {}).get("model_names", []), phase, dataset


def _timing(phase: Json) -> dict[str, Any]:
    stated = [phase.get("type", ""), *(key for key, value in phase.items() if value)]
    for key in stated:
        if key == "fixed_schedule" or any(word in key for word in UNKNOWN_TIMING):
            return {"unknown_timing": key}
    if not phase.get("rate"):
        return {"concurrency": phase.get("concurrency") or 1}
    return {
        "requests_per_s": phase["rate"],
        "burstiness": EVEN_BURSTINESS if phase.get("type") == "constant" else phase.get("smoothness") or 1,
        "concurrency": phase.get("concurrency"),
    }


def _sharing(dataset: Json, completed: int) -> dict[str, Any]:
    prefixes, turns = dataset.get("prefix_prompts") or {}, dataset.get("turns") or {}
    if (turns.get("mean") or turns.get("value") or 1) > 1 or dataset.get("format") == "multi_turn":
        return {"unknown_sharing": "the turns of conversations"}
    if "trace" in str(dataset.get("format")):
        return {"unknown_sharing": f"the prefixes of a {dataset['format']}"}
    marked = (dataset.get("cache_bust") or (dataset.get("prompts") or {}).get("cache_bust") or {}).get(
        "target"
    )
    if marked == "system_prefix":  # every prompt then starts with a mark of its own
        return {}
    if (dataset.get("entries") or completed) < completed and marked != "first_turn_prefix":
        return {"unknown_sharing": f"prompts that repeat, from {dataset['entries']} dataset entries"}
    if prefixes.get("pool_size"):
        return {"prefix_len": prefixes.get("length"), "num_prefixes": prefixes["pool_size"]}
    return {"prefix_len": prefixes.get("shared_system_length")}
