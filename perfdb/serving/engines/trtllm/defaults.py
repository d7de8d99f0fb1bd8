"""TensorRT-LLM's defaults, and what it makes of given settings."""

from typing import Any

from perfdb.serving.engines.cache import sparse_block_size, state_of
from perfdb.serving.engines.settings import Asked, EngineSettings
from perfdb.serving.models.replica import Replica

GRAPH_PADDING = ((2, 1), (4, 4), (128, 8), (2**31, 64))


def defaults(replica: Replica, asked: Asked) -> dict[str, Any]:
    """Every batch is padded to a graph, as tuned deployments and the command see to."""
    return {
        "max_num_batched_tokens": 8192,
        "max_num_seqs": 2048,
        "block_size": sparse_block_size(replica) or 32,
        "chunked_prefill": False,
        "max_graph_tokens": 8192,
        "max_graph_prompt_tokens": 0,
        "graph_padding": GRAPH_PADDING,
    }


def adjusted(replica: Replica, settings: EngineSettings) -> EngineSettings:
    """It reuses no blocks of a recurrent model unless it is also told where to save their states."""
    return settings.changed(
        prefix_caching=settings.prefix_caching and not state_of(replica).recurrent_bytes,
        max_num_seqs=min(settings.max_num_seqs, settings.max_num_batched_tokens),
    )
