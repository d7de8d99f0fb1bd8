"""inference-perf's stage_N_lifecycle_metrics.json and per_request_lifecycle_metrics.json, in seconds."""

from collections.abc import Sequence
from typing import Any

from perfdb.formats.benchmarks.result import Json, lengths_of, result_of_records, statistics_ms

LATENCIES = {
    "ttft_ms": "time_to_first_token",
    "tpot_ms": "time_per_output_token",
    "itl_ms": "inter_token_latency",
    "e2e_ms": "request_latency",
}
DEVIATIONS_P10_TO_P90 = 0.8 * 12**0.5  # in a uniform distribution


def is_result(document: Json) -> bool:
    return "load_summary" in document and "successes" in document


def is_record(document: Json) -> bool:
    return {"start_time", "end_time"} <= document.keys() and bool(
        {"info", "computed_metrics"} & document.keys()
    )


def results_of(document: Json, name: str) -> list[dict[str, Any]]:
    load, served = document["load_summary"], document["successes"]
    rate = load.get("achieved_rate") or load.get("requested_rate")  # a client may fall behind its schedule
    if not (rate or load.get("concurrency")):
        raise ValueError("it has no rate, as it pools the stages; give each stage_N_lifecycle_metrics.json")
    prompts, outputs = served.get("prompt_tokens") or {}, served.get("output_tokens") or {}
    summary = {
        "completed": served["count"],
        "failed": (document.get("failures") or {}).get("count", 0),
        "isl": _lengths(prompts if "mean" in prompts else served["prompt_len"]),
        "osl": _lengths(outputs if "mean" in outputs else served["output_len"]),
        "latencies_ms": {
            latency: statistics_ms(served["latency"].get(own), 1000) for latency, own in LATENCIES.items()
        },
    }
    timing = {"concurrency": load["concurrency"]} if load.get("concurrency") else {"requests_per_s": rate}
    hit_rate = min(1, prompts["cached"] / prompts["total"]) if prompts.get("cached") else None
    return [{"summary": summary, "cache_hit_rate": hit_rate} | timing]


def result_of(records: Sequence[Json], name: str) -> dict[str, Any]:
    return result_of_records([_request(record) for record in records], name)


def _lengths(tokens: Json) -> Json:
    has_spread = "p10" in tokens and "p90" in tokens
    return lengths_of(
        tokens["mean"],
        (float(tokens["p90"]) - float(tokens["p10"])) / DEVIATIONS_P10_TO_P90 if has_spread else None,
    )


def _request(record: Json) -> dict[str, Any]:
    """Earlier releases kept the counts and the times in `info` itself. The server's own counts come first."""
    info, computed = record.get("info") or {}, record.get("computed_metrics") or {}
    prompt = (info.get("request_metrics") or {}).get("text") or info or computed
    response = info.get("response_metrics") or info or computed
    usage, start_s = response.get("server_usage") or {}, record["start_time"]
    request = {
        "arrival_s": start_s,
        "end_s": record["end_time"],
        "input_tokens": prompt.get("input_tokens") or 0,
        "output_tokens": usage.get("completion_tokens") or response.get("output_tokens") or 0,
        "cached_tokens": (usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
        "error": record.get("error") and str(record["error"]),
    }
    if times_s := response.get("output_token_times"):
        return request | {"ttft_ms": 1000 * (times_s[0] - start_s), "e2e_ms": 1000 * (times_s[-1] - start_s)}
    return request | {name: 1000 * (computed.get(LATENCIES[name]) or 0) for name in ("ttft_ms", "tpot_ms")}
