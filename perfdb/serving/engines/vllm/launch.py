"""`vllm serve`. The flags are those in the source of vLLM 0.24.0 and 0.35.0."""

from typing import Any

from perfdb.core.fields import MAX_SIZE
from perfdb.serving.engines.launch import FIRST_HOST, NODE_RANK, Launch, above_one, shell
from perfdb.serving.models.parallelism import Parallelism

KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}
DEEPEP_MODES = {
    "prefill": "deepep_high_throughput",
    "decode": "deepep_low_latency",
    "both": "deepep_low_latency",
}


def can_run(parallelism: Parallelism) -> bool:
    """Experts are split by width or by expert, never both ways."""
    return 1 in (parallelism.moe_tp_size, parallelism.moe_ep_size)


def command(launch: Launch) -> list[str]:
    replica, settings, split = launch.replica, launch.settings, launch.replica.parallelism
    flags: dict[str, Any] = {
        "--tensor-parallel-size": split.tp_size,
        "--pipeline-parallel-size": above_one(split.pp_size),
        "--data-parallel-size": above_one(split.attention_dp_size),
        "--enable-expert-parallel": split.moe_ep_size > 1,
        "--all2all-backend": DEEPEP_MODES[launch.role] if replica.uses_all_to_all else None,
        "--quantization": "fp8" if launch.requantized == "fp8" else None,
        "--kv-cache-dtype": _cache_dtype(launch),
        "--gpu-memory-utilization": launch.memory_share,
        **_cache_size(launch),
        "--max-model-len": _longest_request(launch),
        "--max-num-batched-tokens": settings.max_num_batched_tokens,
        "--max-num-seqs": min(settings.max_num_seqs, settings.max_num_batched_tokens),  # it refuses more
        "--block-size": launch.block_size,
        "--no-enable-prefix-caching": not settings.prefix_caching,
        "--no-enable-chunked-prefill": not settings.chunked_prefill,
        "--no-async-scheduling": not settings.overlap_scheduling,
        "--enforce-eager": not settings.max_graph_tokens,
        "--max-cudagraph-capture-size": launch.graph_tokens,
    }
    if settings.speculative_tokens:
        draft = {"method": "eagle3", "model": launch.draft_model} if launch.draft_model else {"method": "mtp"}
        flags["--speculative-config"] = draft | {"num_speculative_tokens": settings.speculative_tokens}
    if launch.role in KV_ROLES:
        flags["--kv-transfer-config"] = {"kv_connector": "NixlConnector", "kv_role": KV_ROLES[launch.role]}
    notes = launch.notes(quantizes=("fp8",))
    if launch.hosts > 1:
        flags |= {"--nnodes": launch.hosts, "--node-rank": NODE_RANK, "--master-addr": FIRST_HOST}
        notes.append(
            f"# On each of {launch.hosts} hosts, with NODE_RANK from 0; add --headless on all but the first."
        )
    return [*notes, shell(["vllm", "serve", launch.model_argument], flags)]


def _cache_size(launch: Launch) -> dict[str, int]:
    """A stated cache is given in blocks, or in bytes if their size is the engine's to choose."""
    tokens = launch.settings.kv_cache_tokens
    if not tokens:
        return {}
    if launch.block_size:
        return {"--num-gpu-blocks-override": tokens // launch.block_size + 1}  # one is never used
    return {"--kv-cache-memory-bytes": round(launch.replica.state_bytes(tokens))}


def _longest_request(launch: Launch) -> int | None:
    """vLLM does not start unless one such request fits in the cache, and without chunks also in a step."""
    settings, longest = launch.settings, launch.shortened_context
    if settings.chunked_prefill:
        return longest
    return min(settings.max_num_batched_tokens, longest or launch.context_length or MAX_SIZE)


def _cache_dtype(launch: Launch) -> str | None:
    """By default the cache is of the model's own 16 bits, unless the checkpoint declares a type."""
    replica = launch.replica
    is_default = replica.kv_cache_dtype in ("bfloat16", "float16") and not replica.quantization.kv_cache_dtype
    return None if is_default else replica.kv_cache_dtype
