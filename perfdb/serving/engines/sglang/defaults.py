"""SGLang's defaults, and what it makes of given settings."""

from typing import Any

from perfdb.core.errors import PerfDBError
from perfdb.serving.engines.cache import sparse_block_size, state_of
from perfdb.serving.engines.memory import MOST_LOW_LATENCY_TOKENS
from perfdb.serving.engines.settings import Asked, EngineSettings
from perfdb.serving.engines.sglang.cache import HOPPER
from perfdb.serving.models.architectures.blocks.compressed_attention import CompressedAttention
from perfdb.serving.models.architectures.blocks.latent_attention import LatentAttention
from perfdb.serving.models.kernel_calls.decode_kernels import FLASH_ATTENTION_3, DecodeKernel
from perfdb.serving.models.replica import Replica

GRAPH_PADDING = ((2, 1), (16, 4), (256, 8), (512, 16), (2**31, 32))
# From so many GiB of memory: the tokens of a step, and the requests of a graph below four GPUs and from four.
BY_MEMORY = {0: (2048, 8, 8), 20: (4096, 128, 160), 60: (8192, 256, 512), 160: (16384, 512, 512)}
BY_MEMORY_BEFORE_1_0 = BY_MEMORY | {20: (2048, 24, 80), 35: (4096, 32, 160)}
# Running requests of all attention ranks together.
REQUESTS_WITH_DRAFTS, REQUESTS_WITH_COMPRESSED_ATTENTION = 48, 256
BLACKWELL = (100, 103)


def defaults(replica: Replica, asked: Asked) -> dict[str, Any]:
    split, query_tokens = replica.parallelism, 1 + (asked.speculative_tokens or 0)
    by_memory = BY_MEMORY if asked.is_since("1.0") else BY_MEMORY_BEFORE_1_0
    tokens, *graphs = by_memory[max(gib for gib in by_memory if gib <= (replica.device.memory_gib or 0))]
    budget = asked.max_num_batched_tokens or max(1, tokens // split.attention_dp_size)
    graphed = graphs[split.stage_gpus >= 4]
    graph_tokens, prompt_tokens = graphed * query_tokens, _graphed_prompt_tokens(replica, asked, budget)
    if prompt_tokens and asked.max_graph_tokens not in (None, graph_tokens):
        prompt_tokens = min(budget, asked.max_graph_tokens or 0)
    # Older releases cache a recurrent model's prefixes only without overlap.
    saves_states = state_of(replica).recurrent_bytes and asked.prefix_caching is not False
    return {
        "max_num_batched_tokens": budget,
        "max_num_seqs": _running_requests(replica, query_tokens, graphed),
        "block_size": sparse_block_size(replica) or (64 if replica.device.sm_version in BLACKWELL else 1),
        "overlap_scheduling": asked.is_since("0.5.14") or not saves_states,
        "mixed_chunk": False,
        "max_graph_tokens": graph_tokens,
        "max_graph_prompt_tokens": prompt_tokens,
        "graph_padding": GRAPH_PADDING,
    }


def adjusted(replica: Replica, settings: EngineSettings) -> EngineSettings:
    drafts, page = settings.speculative_tokens, settings.block_size
    if settings.chunked_prefill and settings.role != "decode":  # it takes only chunks of whole pages
        budget = max(1, settings.max_num_batched_tokens // page) * page
        settings = settings.changed(max_num_batched_tokens=budget)
    if replica.parallelism.pp_size > 1:
        if drafts:
            raise PerfDBError(
                "SGLang runs no drafts in a pipeline; leave out speculative_tokens or pp_size", "unsupported"
            )
        settings = settings.changed(overlap_scheduling=False)
    if settings.role == "decode":
        settings = settings.changed(prefix_caching=False)
    if drafts and not settings.is_since("1.0"):
        settings = settings.changed(mixed_chunk=False)
    if replica.uses_all_to_all and settings.role != "prefill":
        most = settings.graph_sizes(MOST_LOW_LATENCY_TOKENS // (1 + drafts))[-1]
        settings = settings.changed(max_num_seqs=min(settings.max_num_seqs, most))
    return settings


def mla_decode(replica: Replica) -> DecodeKernel | None:
    """The choice is the same for either type of cache."""
    return FLASH_ATTENTION_3 if replica.device.sm_version == HOPPER else None


def _running_requests(replica: Replica, query_tokens: int, graphed: int) -> int:
    """Under DeepEP the limit sizes a buffer, so it is kept to the largest graph."""
    ranks = replica.parallelism.attention_dp_size
    if replica.architecture.has(CompressedAttention):
        return max(1, REQUESTS_WITH_COMPRESSED_ATTENTION // ranks)
    if query_tokens > 1:
        return max(1, REQUESTS_WITH_DRAFTS // ranks)
    return graphed if replica.uses_all_to_all else 2048


def _graphed_prompt_tokens(replica: Replica, asked: Asked, budget: int) -> int:
    """Returns the largest step of prompts that has a graph. Many kinds of deployment have none."""
    model, split = replica.architecture, replica.parallelism
    if split.pp_size > 1 or model.encoder_parameters or model.has(CompressedAttention):
        return 0
    if asked.is_since("1.0"):
        return min(budget, 8192) if model.has(LatentAttention) else budget
    if not asked.is_since("0.5.14") or split.attention_dp_size > 1 or asked.role != "both":
        return 0
    return min(budget, 2048) if model.has(LatentAttention) else budget
