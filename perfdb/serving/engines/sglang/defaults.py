"""SGLang's defaults."""

from typing import Any

from perfdb.serving.engines.settings import is_since
from perfdb.serving.models.replica import Replica

GRAPH_PADDING = ((2, 1), (16, 4), (256, 8), (512, 16), (16384, 32))
# From so many GiB of memory: the tokens of a step, and the largest graph below four GPUs and from four.
BY_MEMORY = {0: (2048, 8, 8), 20: (4096, 128, 160), 60: (8192, 256, 512), 160: (16384, 512, 512)}


def defaults(replica: Replica, release: str) -> dict[str, Any]:
    split, memory_gib = replica.parallelism, replica.device.memory_gib or 0
    tokens, *graphs = BY_MEMORY[max(least for least in BY_MEMORY if least <= memory_gib)]
    return {
        "max_num_batched_tokens": max(1, tokens // split.attention_dp_size),
        "max_num_seqs": 2048,
        "block_size": 1,
        "mixed_chunk": False,
        "max_graph_tokens": graphs[split.stage_gpus >= 4],
        "max_graph_prompt_tokens": 8192 if is_since(release, "1.0") else 0,
        "graph_padding": GRAPH_PADDING,
    }
