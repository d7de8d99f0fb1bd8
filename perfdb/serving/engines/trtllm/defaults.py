"""TensorRT-LLM's defaults."""

from typing import Any

from perfdb.serving.models.replica import Replica


def defaults(replica: Replica, release: str) -> dict[str, Any]:
    """Every size of batch is taken to have a graph, as tuned deployments see to."""
    return {
        "max_num_batched_tokens": 8192,
        "max_num_seqs": 2048,
        "block_size": 32,
        "chunked_prefill": False,
        "max_graph_tokens": 8192,
        "max_graph_prompt_tokens": 0,
        "graph_padding": (),
    }
