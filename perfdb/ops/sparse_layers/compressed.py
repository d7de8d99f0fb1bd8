"""DeepSeek-V4's attention over compressed tokens: to the top ones (CSA), or to all of far fewer (HCA)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from perfdb.core.fields import Size
from perfdb.core.op import Columns, Work
from perfdb.core.ragged import new_pairs
from perfdb.ops.mla.modules import sparse_layer_ops, with_projections
from perfdb.ops.sparse_layers.indexed import Indexer

INDEXED_RATIO, DENSE_RATIO = 4, 128
SCALES_BYTES = 8
HEADS_A_GROUP = 8  # that share a low-rank output projection, in both measured models


class CompressedWidths(NamedTuple):
    hidden: int
    query_rank: int
    head_dim: int
    rope: int
    output_rank: int
    window: int
    indexer: Indexer

    @property
    def entry_bytes(self) -> int:
        """A cached entry is in FP8, but for its rotary part."""
        return self.head_dim + self.rope + SCALES_BYTES


FLASH = CompressedWidths(4096, 1024, 512, 64, 1024, 128, Indexer(heads=64, head_dim=128, topk=512))
PRO = FLASH._replace(hidden=7168, query_rank=1536, indexer=FLASH.indexer._replace(topk=1024))
# The tables have no columns for these widths, but name the checkpoint.
MEASURED = {
    "deepseek-ai/DeepSeek-V4-Flash": FLASH,
    "sgl-project/DeepSeek-V4-Flash-FP8": FLASH,
    "deepseek-ai/DeepSeek-V4-Pro": PRO,
    "sgl-project/DeepSeek-V4-Pro-FP8": PRO,
}


def attention_work(widths: CompressedWidths, ratio: int, shape: Columns) -> Work:
    batch, new, cached = shape["batch_size"], shape["isl"], shape["step"]
    is_indexed, indexer, share = ratio == INDEXED_RATIO, widths.indexer, 1 / ratio if ratio else 0
    compressed = share * new_pairs(new, cached, ratio * indexer.topk if is_indexed else np.inf)
    flops = 4 * (compressed + new_pairs(new, cached, widths.window)) * shape["num_heads"] * widths.head_dim
    flops += is_indexed * 2 * share * new_pairs(new, cached) * indexer.heads * indexer.head_dim
    entries, recent = share * (new + cached), new + np.minimum(cached, widths.window)
    keys = is_indexed * entries * indexer.key_bytes
    moved = (np.minimum(compressed, entries) + recent) * widths.entry_bytes + keys
    return Work(batch * flops, batch * moved, batch * ((entries + recent) * widths.entry_bytes + keys))


def work(ratio: int, shape: Columns) -> Work:
    widths = MEASURED.get(shape.get("model", ""), FLASH)
    a_head = widths.head_dim * (widths.query_rank + widths.output_rank)
    a_head += widths.output_rank * widths.hidden // HEADS_A_GROUP
    weights = widths.hidden * (widths.query_rank + 3 * widths.head_dim) + a_head * shape["num_heads"]
    attention = attention_work(widths, ratio, shape)
    return with_projections(attention, weights, shape, shape["batch_size"] * shape["isl"])


RATIO = Size("compress_ratio", "Tokens that a cached entry stands for", minimum=0)
OPS = (
    *sparse_layer_ops(
        "dsv4_csa_{}_module", "DeepSeek-V4's indexed layer", partial(work, INDEXED_RATIO), RATIO
    ),
    *sparse_layer_ops(
        "dsv4_hca_{}_module", "DeepSeek-V4's heavily compressed layer", partial(work, DENSE_RATIO), RATIO
    ),
)
