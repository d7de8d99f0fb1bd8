"""MiniMax sparse attention (MSA): an indexer scores every token, and each KV head takes its top blocks."""

from typing import NamedTuple

import numpy as np

from perfdb.core.op import Columns, Work
from perfdb.core.ragged import new_pairs
from perfdb.ops.mla.modules import sparse_layer_ops, with_projections
from perfdb.ops.shared.fields import element_bytes


class BlockwiseWidths(NamedTuple):
    hidden: int
    head_dim: int
    group: int  # query heads that share a KV head
    index_dim: int
    selected_tokens: int


# The tables have no columns for these widths, but name the model's class.
MINIMAX_CLASS = "MiniMaxM3ForCausalLM"
MINIMAX = BlockwiseWidths(hidden=6144, head_dim=128, group=16, index_dim=128, selected_tokens=2048)


def attention_work(widths: BlockwiseWidths, shape: Columns) -> Work:
    batch, new, cached = shape["batch_size"], shape["isl"], shape["step"]
    kv_heads = np.maximum(1, shape["num_heads"] / widths.group)
    selected = new_pairs(new, cached, widths.selected_tokens)
    flops = 4 * selected * shape["num_heads"] * widths.head_dim
    flops += 2 * new_pairs(new, cached) * kv_heads * widths.index_dim
    token_bytes = 2 * kv_heads * widths.head_dim * element_bytes(shape["kv_cache_dtype"])
    keys = 2 * (new + cached) * widths.index_dim
    moved = np.minimum(selected, new + cached) * token_bytes + keys
    return Work(batch * flops, batch * moved, batch * ((new + cached) * token_bytes + keys))


def work(shape: Columns) -> Work:
    heads = shape["num_heads"]
    weights = MINIMAX.hidden * MINIMAX.head_dim * (2 * heads + 3 * np.maximum(1, heads / MINIMAX.group) + 1)
    return with_projections(
        attention_work(MINIMAX, shape), weights, shape, shape["batch_size"] * shape["isl"]
    )


OPS = sparse_layer_ops("msa_{}_module", "a layer of MiniMax sparse attention", work)
