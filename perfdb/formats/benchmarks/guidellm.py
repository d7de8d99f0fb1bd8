"""GuideLLM's JSON report, which holds several runs."""

from typing import Any

import pandas as pd

from perfdb.core.errors import shown
from perfdb.formats.benchmarks.result import Json, lengths_of, log_in_order, statistics_ms
from perfdb.formats.traces import Trace
from perfdb.serving.workloads.synthetic import EVEN_BURSTINESS

# Its own time_per_output_token_ms includes the first token.
LATENCIES = {"ttft_ms": "time_to_first_token_ms", "tpot_ms": "inter_token_latency_ms"}


def is_result(document: Json) -> bool:
    return "benchmarks" in document


def results_of(document: Json, name: str) -> list[dict[str, Any]]:
    datasets = (document.get("config") or {}).get("spec", {}).get("data") or [{}]
    return [_result(run, datasets[0], name) for run in document["benchmarks"]]


def _result(run: Json, dataset: Json, name: str) -> dict[str, Any]:
    summary, config = _summary(run), run.get("config") or run["args"]
    is_whole = not (summary["warm_up"] or summary["cool_down"])  # else the log lacks some of the load
    result = {
        "model": (config.get("backend") or {}).get("model"),
        "summary": summary,
        "log": _log(run, summary["completed"], name) if is_whole else None,
    }
    most_in_flight = run["metrics"]["request_concurrency"]["successful"]["max"]
    return result | _timing(config["strategy"], most_in_flight) | _sharing(dataset, summary["isl"]["mean"])


def _summary(run: Json) -> dict[str, Any]:
    metrics = run["metrics"]
    prompts, outputs = (metrics[f"{part}_token_count"]["successful"] for part in ("prompt", "output"))
    latencies = {latency: metrics[own]["successful"] for latency, own in LATENCIES.items()}
    rate = prompts["count"] / (run.get("duration") or 1)
    return {
        "completed": prompts["count"],
        "failed": (metrics.get("request_totals") or run.get("request_totals") or {}).get("errored", 0),
        "isl": lengths_of(prompts["mean"], prompts.get("std_dev")),
        "osl": lengths_of(outputs["mean"], outputs.get("std_dev")),
        "latencies_ms": {
            latency: statistics_ms(found | {p: found.get("percentiles", {}).get(p) for p in ("p90", "p99")})
            for latency, found in latencies.items()
        },
        "warm_up": round(rate * (run.get("warmup_duration") or 0)),
        "cool_down": round(rate * (run.get("cooldown_duration") or 0)),
    }


def _log(run: Json, completed: int, name: str) -> Trace | None:
    requests = (run.get("requests") or {}).get("successful") or []
    if len(requests) != completed or not all(each.get("time_to_first_token_ms") for each in requests):
        return None  # it kept only a sample of them
    records = [
        {
            "arrival_s": each.get("request_start_time") or each["start_time"],
            "input_tokens": each["prompt_tokens"],
            "output_tokens": each["output_tokens"],
            "cached_tokens": each.get("cached_tokens"),
            **{latency: each[own] for latency, own in LATENCIES.items()},
        }
        for each in requests
    ]
    return log_in_order(pd.DataFrame(records), name) if records else None


def _timing(strategy: Json, most_in_flight: float) -> dict[str, Any]:
    kind, cap = strategy["type_"], strategy.get("max_concurrency")
    if strategy.get("rampup_duration"):
        return {"unknown_timing": "a ramp (rampup_duration)"}
    if kind in ("constant", "poisson"):
        return {
            "requests_per_s": strategy["rate"],
            "burstiness": 1 if kind == "poisson" else EVEN_BURSTINESS,
            "concurrency": cap if cap and most_in_flight >= cap else None,
        }
    if kind == "synchronous":
        return {"concurrency": 1}
    if kind in ("concurrent", "throughput"):
        return {"concurrency": strategy.get("streams") or round(most_in_flight)}
    return {"unknown_timing": f"the strategy {shown(kind)}"}


def _sharing(dataset: Json, mean_isl: float) -> dict[str, Any]:
    if (dataset.get("turns") or 1) > 1:  # all of a prompt but its own turn has been sent before
        return {"cache_hit_rate": max(0, 1 - dataset["prompt_tokens"] / mean_isl)}
    buckets = [bucket for bucket in dataset.get("prefix_buckets") or [] if bucket.get("prefix_tokens")]
    if len(dataset.get("prefix_buckets") or []) > 1 and buckets:
        return {"unknown_sharing": "several prefix_buckets"}
    return (
        {"prefix_len": buckets[0]["prefix_tokens"], "num_prefixes": buckets[0]["prefix_count"]}
        if buckets
        else {}
    )
