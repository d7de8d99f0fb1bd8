"""vLLM's defaults, and what it makes of given settings.

A change is dated to the first release that is known to have it.
"""

from typing import Any

from perfdb.core.errors import PerfDBError
from perfdb.kernels.mla.latent_config import (
    FASTEST_PAGE_SIZE,
    FIRST_SM_VERSION,
    FIRST_SM_VERSION_WITH_FP8,
    VLLM_PAGE_MULTIPLE,
)
from perfdb.serving.engines.cache import sparse_block_size, state_of
from perfdb.serving.engines.settings import Asked, EngineSettings
from perfdb.serving.engines.vllm.cache import recurrent_block_size
from perfdb.serving.models.architectures.blocks.latent_attention import LatentAttention
from perfdb.serving.models.replica import Replica

GRAPH_PADDING = ((2, 1), (4, 4), (256, 8), (2**31, 16))
COARSE_GRAPH_PADDING = ((2, 1), (4, 4), (256, 8), (1024, 128), (2**31, 256))
LOW_LATENCY_TOKENS = 256  # a step under DeepEP's low-latency kernels, whose buffers grow with it
A100, BLACKWELL = 80, (100, 103)
FIRST_PLUGIN_RELEASE = "0.24.0"  # the oldest for which perfdb's attention back end is written


def has_coarse_graphs(replica: Replica, settings: Asked | EngineSettings) -> bool:
    """On Blackwell, recent releases graph whole steps, with fewer sizes among the large ones."""
    return settings.is_since("0.35") and replica.device.sm_version in BLACKWELL


def defaults(replica: Replica, asked: Asked) -> dict[str, Any]:
    memory_gib = replica.device.memory_gib or 0
    is_large = memory_gib >= 70 and replica.device.sm_version != A100
    tokens = 16384 if memory_gib >= 160 and asked.is_since("0.35") else 8192 if is_large else 2048
    sequences = asked.max_num_seqs or (1024 if is_large else 256)
    graph_tokens = min(2 * sequences * (1 + (asked.speculative_tokens or 0)), 512)
    if has_coarse_graphs(replica, asked):
        graph_tokens = 8192
    elif replica.architecture.model_type == "gpt_oss":
        graph_tokens = 1024
    if replica.uses_all_to_all and asked.role != "prefill":
        tokens = LOW_LATENCY_TOKENS
    caches_states = asked.is_since("0.36") or bool(asked.host_cache_gib)  # a host cache is of no use without
    block_size = FASTEST_PAGE_SIZE if asked.runs_perfdb_decode else 64 if asked.is_since("0.35") else 16
    return {
        "max_num_batched_tokens": tokens,
        "max_num_seqs": sequences,
        "block_size": sparse_block_size(replica) or block_size,
        "prefix_caching": caches_states or not state_of(replica).recurrent_bytes,
        "max_graph_tokens": graph_tokens,
        "graph_padding": COARSE_GRAPH_PADDING if has_coarse_graphs(replica, asked) else GRAPH_PADDING,
    }


def adjusted(replica: Replica, settings: EngineSettings) -> EngineSettings:
    if settings.speculative_tokens and replica.parallelism.pp_size > 1 and not settings.is_since("0.36"):
        raise PerfDBError(
            f"vLLM {settings.engine_version} runs no drafts in a pipeline; "
            "leave out speculative_tokens or pp_size",
            "unsupported",
        )
    if settings.runs_perfdb_decode:
        _check_perfdb_decode(replica, settings)
    if (state := state_of(replica, settings.speculative_tokens)).recurrent_bytes:
        settings = settings.changed(block_size=recurrent_block_size(state, settings.block_size))
        settings = _with_whole_blocks(settings) if settings.prefix_caching else settings
    budget = settings.max_num_batched_tokens
    if not settings.chunked_prefill:  # it does not start unless the longest request fits in a step
        settings = settings.changed(max_model_len=min(settings.max_model_len or budget, budget))
    graph_tokens = budget
    if replica.uses_all_to_all and settings.role == "prefill":
        graph_tokens = 0  # DeepEP's high-throughput kernels cannot be captured
    elif settings.max_graph_tokens < budget:
        graph_tokens = max(settings.graph_sizes(settings.max_graph_tokens), default=0)
    return settings.changed(
        max_num_seqs=min(settings.max_num_seqs, budget),
        max_graph_tokens=graph_tokens,
        max_graph_prompt_tokens=graph_tokens,
    )


def _check_perfdb_decode(replica: Replica, settings: EngineSettings) -> None:
    latent = [block for block, _ in replica.architecture.groups if isinstance(block, LatentAttention)]
    if not (latent and all(type(block) is LatentAttention and block.has_usual_latent for block in latent)):
        needed = "a model with dense latent attention (MLA), whose latent is as wide as DeepSeek's"
    elif (replica.device.sm_version or 0) < FIRST_SM_VERSION:
        needed = "an NVIDIA GPU, Ampere or later"
    elif replica.kv_cache_dtype == "fp8" and (replica.device.sm_version or 0) < FIRST_SM_VERSION_WITH_FP8:
        needed = "Ada, Hopper or later for an fp8 cache"
    elif settings.block_size % VLLM_PAGE_MULTIPLE:
        needed = f"a block_size that is a multiple of {VLLM_PAGE_MULTIPLE}"
    elif not settings.is_since(FIRST_PLUGIN_RELEASE):
        raise PerfDBError(
            f"perfdb's decode needs vLLM {FIRST_PLUGIN_RELEASE} or later, not {settings.engine_version}; "
            "give such an engine_version, or leave out attention_backend",
            "unsupported",
        )
    else:
        return
    raise PerfDBError(f"perfdb's decode needs {needed}; leave out attention_backend", "unsupported")


def _with_whole_blocks(settings: EngineSettings) -> EngineSettings:
    """To cache a recurrent model's prefixes, vLLM ends its chunks on whole blocks."""
    size, cure = settings.block_size, "or turn prefix_caching off"
    if not settings.chunked_prefill:
        raise PerfDBError(
            f"vLLM caches a recurrent model's prefixes only in chunks; allow chunked_prefill, {cure}",
            "unsupported",
        )
    if size <= settings.max_num_batched_tokens or settings.is_since("0.36"):
        return settings
    if "max_num_batched_tokens" not in settings.given:
        return settings.changed(max_num_batched_tokens=2 * size)
    raise PerfDBError(
        f"max_num_batched_tokens is {settings.max_num_batched_tokens}, but vLLM {settings.engine_version} "
        f"caches this recurrent model's prefixes in blocks of {size} tokens, and a step must hold one; "
        f"raise that, {cure}",
        "unsupported",
    )
