"""vLLM's defaults. One that moved is dated to the first release that is known to have it."""

from typing import Any

from perfdb.serving.engines.settings import is_since
from perfdb.serving.models.replica import Replica

GRAPH_PADDING = ((2, 1), (4, 4), (256, 8), (8192, 16))


def defaults(replica: Replica, release: str) -> dict[str, Any]:
    device, is_recent = replica.device, is_since(release, "0.35")
    memory_gib = device.memory_gib or 0
    is_large = memory_gib >= 70 and device.sm_version != 80
    has_large_graphs = is_recent and device.sm_version in (100, 103)
    return {
        "max_num_batched_tokens": 16384 if memory_gib >= 160 else 8192 if is_large else 2048,
        "max_num_seqs": 1024 if is_large else 256,
        "block_size": 64 if is_recent else 16,
        "max_graph_tokens": 1024 if has_large_graphs else 512,
        "max_graph_prompt_tokens": 8192 if has_large_graphs else 512,
        "graph_padding": GRAPH_PADDING,
    }
