"""The files of `vllm bench serve` and of SGLang's benchmark, which grew from one script."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd

from perfdb.core.errors import PerfDBError
from perfdb.formats.benchmarks.result import Json, log_in_order, statistics_ms
from perfdb.formats.traces import Trace
from perfdb.serving.workloads.synthetic import EVEN_BURSTINESS

LATENCIES = {"ttft": "ttft_ms", "tpot": "tpot_ms", "itl": "itl_ms", "e2el": "e2e_ms", "e2e_latency": "e2e_ms"}
LISTS = ("input_lens", "output_lens", "start_times", "ttfts", "latencies", "itls", "cached_tokens", "errors")
ONLY_VLLM_SAVES = ("model_id", "tokenizer_id", "endpoint_type", "burstiness", "num_prompts")
ONLY_SGLANG_SAVES = ("sharegpt_output_len", "total_output_tokens_retokenized", "server_info")
SHARING_DATASETS = re.compile("prefix|mooncake|agent|turn")
# The flags of each dataset's prefix and of their number. A file has them if --metadata or a sweep saved them.
PREFIX_FLAGS = {
    "prefix_repetition_prefix_len": "prefix_repetition_num_prefixes",
    "gsp_system_prompt_len": "gsp_num_groups",
    "random_prefix_len": "num_prefixes",
    "prefix_len": "num_prefixes",
}


def is_result(document: Json) -> bool:
    return "completed" in document and "total_input_tokens" in document


def results_of(document: Json, name: str) -> list[dict[str, Any]]:
    run = {key: value for key, value in document.items() if value is not None}
    server = run.get("server_info") or {}
    is_random = str(run.get("dataset_name", "random")).startswith("random")  # SGLang saves its ratio anyway
    result = {
        "model": run.get("model_id") or server.get("model_path"),
        "tokenizer": run.get("tokenizer_id"),
        "summary": _summary(run),
        "log": _log(run, name),
        "range_ratio": run.get("random_range_ratio") if is_random else None,
        "has_centred_range": _is_vllm(run),
        "acceptance_length": run.get("accept_length") or run.get("spec_decode_acceptance_length"),
    }
    return [result | _timing(run) | ({} if server.get("disable_radix_cache") else _sharing(run))]


def _is_vllm(run: Json) -> bool:
    """Either client can drive either engine, so `backend` decides only if no other key does."""
    backend = str(run.get("backend", ""))
    if backend.startswith("sglang") or any(key in run for key in ONLY_SGLANG_SAVES):
        return False
    return backend.startswith(("vllm", "openai")) or any(key in run for key in ONLY_VLLM_SAVES)


def _summary(run: Json) -> dict[str, Any]:
    completed = int(run["completed"])
    if completed < 1:
        raise ValueError(f"completed is {completed}, as all its requests failed")
    latencies_ms: dict[str, dict[str, float]] = {}
    for own, latency in LATENCIES.items():
        ending = f"_{own}_ms"
        found = {key.removesuffix(ending): value for key, value in run.items() if key.endswith(ending)}
        latencies_ms.setdefault(latency, {}).update(statistics_ms(found))
    return {
        "completed": completed,
        "failed": run.get("failed", max(0, int(run.get("num_prompts", 0)) - completed)),
        "isl": {"mean": float(run["total_input_tokens"]) / completed},
        "osl": {"mean": float(run["total_output_tokens"]) / completed},
        "latencies_ms": latencies_ms,
    }


def _log(run: Json, name: str) -> Trace | None:
    """The lists are saved only on request, and some scripts keep only the lengths."""
    lists = {key: run[key] for key in LISTS if run.get(key)}
    if not ("input_lens" in lists and "output_lens" in lists):
        return None
    if len(set(map(len, lists.values()))) > 1:
        raise PerfDBError(f"{name}: its lists of requests differ in length")
    names = {"input_lens": "input_tokens", "output_lens": "output_tokens", "start_times": "arrival_s"}
    names |= {"cached_tokens": "cached_tokens", "errors": "error"}
    table = pd.DataFrame({column: lists[key] for key, column in names.items() if key in lists})
    if "ttfts" in lists:
        table["ttft_ms"] = 1000 * np.array(lists["ttfts"], float)
        if "latencies" in lists:
            table["e2e_ms"] = 1000 * np.array(lists["latencies"], float)
        elif "itls" in lists:
            table["e2e_ms"] = table["ttft_ms"] + 1000 * np.array([sum(gaps) for gaps in lists["itls"]], float)
    return log_in_order(table, name)


def _timing(run: Json) -> dict[str, Any]:
    timing = {
        "concurrency": run.get("max_concurrency"),
        "burstiness": min(float(run.get("burstiness", 1)), EVEN_BURSTINESS),
    }
    if strategy := run.get("ramp_up_strategy"):
        if not (run.get("ramp_up_start_rps") and run.get("ramp_up_end_rps")):
            return timing | {"unknown_timing": "a ramp whose rates it does not give"}
        ramp = {"end_requests_per_s": run["ramp_up_end_rps"], "is_exponential": strategy == "exponential"}
        return timing | {"requests_per_s": run["ramp_up_start_rps"], "ramp": ramp}
    if run.get("request_rate") == "trace":
        return timing | {"unknown_timing": "the times of a trace"}
    rate = float(run.get("request_rate", math.inf))
    return timing | {"requests_per_s": None if rate == math.inf else rate}


def _sharing(run: Json) -> dict[str, Any]:
    if "cache_report" in run:
        return {"cache_hit_rate": run["cache_report"]["cache_hit_rate_pct"] / 100}
    for key in ("cache_hit_rate", "prefix_cache_hit_rate"):
        if key in run:
            return {"cache_hit_rate": run[key]}
    for length, count in PREFIX_FLAGS.items():
        if int(run.get(length, 0)):
            return {"prefix_len": run[length], "num_prefixes": run.get(count, 1)}
    dataset = str(run.get("dataset_name", ""))
    return {"unknown_sharing": f"the prefixes of {dataset}"} if SHARING_DATASETS.search(dataset) else {}
