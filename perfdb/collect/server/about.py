"""What a server tells of itself. Each page is optional, and one that is not as expected tells nothing."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import orjson
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from perfdb.collect.server.recording import Recording

# Of each of the counters, the first that a server has is taken. A word after the name picks one source.
SAMPLES = {
    "requests": ("vllm:request_success_total", "sglang:num_requests_total"),
    "prompt_tokens": ("vllm:prompt_tokens_total", "sglang:prompt_tokens_total"),
    "output_tokens": ("vllm:generation_tokens_total", "sglang:generation_tokens_total"),
    "cached_tokens": (
        "vllm:prompt_tokens_cached_total",
        "vllm:prefix_cache_hits_total",  # of older releases; it counts each try to admit a request
        "sglang:cached_tokens_total",
    ),
    "host_cached_tokens": (
        "vllm:prompt_tokens_by_source_total external_kv_transfer",
        "sglang:cached_tokens_total host",
    ),
    "loaded_bytes": ("vllm:kv_offload_load_bytes_total",),
    "load_s": ("vllm:kv_offload_load_time_total",),
    "preemptions": ("vllm:num_preemptions_total", "sglang:num_retracted_requests_total"),
    "running": ("vllm:num_requests_running", "sglang:num_running_reqs"),
    "waiting": ("vllm:num_requests_waiting", "sglang:num_queue_reqs"),
}
CACHE_CONFIG = "vllm:cache_config_info"
_READ = (CACHE_CONFIG, *(name.split()[0] for names in SAMPLES.values() for name in names))
_UNEXPECTED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


class Counters(NamedTuple):
    """Totals since the server started, over all its engines. `running` and `waiting` are of this moment."""

    requests: int
    prompt_tokens: int
    output_tokens: int
    cached_tokens: int  # in either tier, when a request was first admitted
    preemptions: int
    running: int
    waiting: int
    host_cached_tokens: int = 0
    loaded_bytes: int = 0  # from the host cache, by all GPUs
    load_s: float = 0  # that each of them took, added up

    @property
    def host_copy_gbps(self) -> float | None:
        return self.loaded_bytes / self.load_s / 1e9 if self.loaded_bytes > 0 and self.load_s > 0 else None

    def since(self, earlier: "Counters") -> "Counters":
        change = Counters._make(now - then for now, then in zip(self, earlier, strict=True))
        return change._replace(running=self.running, waiting=self.waiting)

    def share_of_others(self, recording: Recording) -> float:
        """Of the change over a run, returns the share of prompt or of output tokens that was not the run's.

        A request that failed may have had all its tokens made, so it counts in full.
        """
        was_sent = ~np.isnan(recording.sent_ms)
        pairs = ((self.prompt_tokens, recording.isl), (self.output_tokens, recording.osl))
        return max(0.0, *(1 - float(ours[was_sent].sum()) / max(1, total) for total, ours in pairs))


def json_object(page: bytes | None) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(found := orjson.loads(page or b""), dict):
            return found
    return {}


def counters_of(metrics: bytes | None) -> Counters | None:
    """Returns None unless the page of /metrics is an engine's."""
    with suppress(*_UNEXPECTED):
        totals: defaultdict[str, Any] = defaultdict(int)
        for sample in _samples(metrics):
            count = sample.value if sample.name in SAMPLES["load_s"] else int(sample.value)
            totals[sample.name] += count
            if source := sample.labels.get("source") or sample.labels.get("cache_source"):
                totals[f"{sample.name} {source}"] += count
        if totals.keys() - {CACHE_CONFIG}:
            found = {
                field: [totals[name] for name in each if name in totals] for field, each in SAMPLES.items()
            }
            return Counters(**{field: next(iter(values), 0) for field, values in found.items()})
    return None


def vllm_settings(metrics: bytes | None, info: Mapping[str, Any]) -> dict[str, Any]:
    """Returns perfdb's fields. `info` is of /server_info, which only VLLM_SERVER_DEV_MODE=1 offers."""
    found: dict[str, Any] = {}
    with suppress(*_UNEXPECTED):
        configs = [sample.labels for sample in _samples(metrics) if sample.name == CACHE_CONFIG]  # by rank
        cache = configs[0]
        found["prefix_caching"] = cache["enable_prefix_caching"] == "True"
        found |= {"framework": "vllm", "block_size": int(cache["block_size"])}
        found["kv_cache_dtype"] = _cache_dtype(cache.get("cache_dtype"))
        if (rank_gib := cache.get("kv_offloading_size", "None")) != "None":
            found["host_cache_gib"] = float(rank_gib) * len(configs)
        # Where layers differ, a request's blocks are of several kinds, and only the first label counts well.
        tokens = cache.get("kv_cache_size_tokens", "")
        found["kv_cache_tokens"] = int(tokens) if tokens.isdigit() else None
        found["kv_cache_tokens"] = (
            found["kv_cache_tokens"] or int(cache["num_gpu_blocks"]) * found["block_size"]
        )
    with suppress(*_UNEXPECTED):
        config = info["vllm_config"]
        scheduler, parallel = config["scheduler_config"], config["parallel_config"]
        found |= {
            "framework": "vllm",
            "max_num_batched_tokens": scheduler.get("max_num_batched_tokens"),
            "max_num_seqs": scheduler.get("max_num_seqs"),
            "chunked_prefill": scheduler.get("enable_chunked_prefill"),
            "overlap_scheduling": scheduler.get("async_scheduling"),
            "tp_size": parallel.get("tensor_parallel_size"),
            "pp_size": parallel.get("pipeline_parallel_size"),
            "speculative_tokens": (config.get("speculative_config") or {}).get("num_speculative_tokens"),
            "max_graph_tokens": config["compilation_config"].get("max_cudagraph_capture_size"),
        }
    return found


def sglang_settings(info: Mapping[str, Any]) -> dict[str, Any]:
    """Returns perfdb's fields. Its server info also holds its API key, so only these are taken."""
    with suppress(*_UNEXPECTED):
        # With attention DP, tp_size counts the GPUs of all ranks, and the chunk is already one rank's.
        ranks = info["dp_size"] if info.get("enable_dp_attention") else 1
        chunk, state = info["chunked_prefill_size"] or 0, (info.get("internal_states") or [{}])[0]
        most_running = (info.get("max_running_requests") or 0) // ranks
        return {
            "framework": "sglang",
            "engine_version": info.get("version"),
            "kv_cache_tokens": info.get("max_total_num_tokens"),
            "kv_cache_dtype": _cache_dtype(info.get("kv_cache_dtype")),
            "block_size": info.get("page_size"),
            "host_cache_gib": _sglang_host_cache_gib(info),
            "prefix_caching": not info.get("disable_radix_cache"),
            "chunked_prefill": chunk > 0,
            "max_num_batched_tokens": chunk if chunk > 0 else info.get("max_prefill_tokens"),
            "max_num_seqs": state.get("effective_max_running_requests_per_dp") or most_running or None,
            "mixed_chunk": info.get("enable_mixed_chunk"),
            "overlap_scheduling": not info.get("disable_overlap_schedule"),
            "max_graph_tokens": 0 if info.get("disable_cuda_graph") else None,
            "speculative_tokens": info["speculative_num_steps"]
            if info.get("speculative_algorithm")
            else None,
            "tp_size": info.get("tp_size", 1) // ranks,
            "pp_size": info.get("pp_size"),
            "attention_dp_size": ranks if ranks > 1 else None,
            "moe_ep_size": info["ep_size"] if info.get("ep_size", 1) > 1 else None,
            "replicas": info["dp_size"] if info.get("dp_size", 1) > ranks else None,
        }
    return {}


def _sglang_host_cache_gib(info: Mapping[str, Any]) -> float | None:
    """Its size is in GB for each GPU. With none, it is a ratio to the GPU's cache, whose bytes it tells."""
    with suppress(*_UNEXPECTED):
        if info["enable_hierarchical_cache"]:
            gpu_gib = info["hicache_size"] * 1e9 / 2**30 or (
                info["hicache_ratio"] * info["internal_states"][0]["memory_usage"]["kvcache"]
            )
            return float(gpu_gib * info.get("tp_size", 1) * info.get("pp_size", 1))
    return None


def _cache_dtype(name: object) -> str | None:
    """The engines' `auto` is perfdb's default too."""
    return "fp8" if str(name).startswith("fp8") else None


def _samples(metrics: bytes | None) -> list[Sample]:
    lines = [line for line in (metrics or b"").decode().splitlines() if line.startswith(_READ)]
    return [
        sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples
    ]
