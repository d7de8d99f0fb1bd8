"""DeepSeek sparse attention (DSA): an indexer scores every token, and MLA attends to the top ones."""

from functools import partial
from typing import NamedTuple

import numpy as np

from perfdb.core.op import Columns, Work
from perfdb.core.ragged import new_pairs
from perfdb.ops.mla.modules import DEEPSEEK, MlaWidths, sparse_layer_ops, with_projections
from perfdb.ops.shared.fields import element_bytes

SCALE_BYTES = 4


class Indexer(NamedTuple):
    heads: int
    head_dim: int
    topk: int

    @property
    def key_bytes(self) -> int:
        """A key is cached in FP8, with its scale."""
        return self.head_dim + SCALE_BYTES


DEEPSEEK_V3_2 = (DEEPSEEK, Indexer(heads=64, head_dim=128, topk=2048))
# The tables have no columns for these widths, but name the model's class.
MEASURED = {
    "DeepseekV32ForCausalLM": DEEPSEEK_V3_2,
    "GlmMoeDsaForCausalLM": (
        MlaWidths(hidden=6144, query_rank=2048, latent=512, nope=192, rope=64, value=256),
        Indexer(heads=32, head_dim=128, topk=2048),
    ),
}


def attention_work(widths: MlaWidths, indexer: Indexer, runs_indexer: bool, shape: Columns) -> Work:
    batch, new, cached = shape["batch_size"], shape["isl"], shape["step"]
    selected = new_pairs(new, cached, indexer.topk)
    flops = 2 * selected * shape["num_heads"] * (2 * widths.latent + widths.rope)
    flops += runs_indexer * 2 * new_pairs(new, cached) * indexer.heads * indexer.head_dim
    latent_bytes = (widths.latent + widths.rope) * element_bytes(shape["kv_cache_dtype"])
    keys = runs_indexer * (new + cached) * indexer.key_bytes
    moved = np.minimum(selected, new + cached) * latent_bytes + keys
    return Work(batch * flops, batch * moved, batch * ((new + cached) * latent_bytes + keys))


def work(runs_indexer: bool, shape: Columns) -> Work:
    widths, indexer = MEASURED.get(shape.get("architecture", ""), DEEPSEEK_V3_2)
    weights = widths.weights(shape["num_heads"])
    weights += runs_indexer * indexer.head_dim * (indexer.heads * widths.query_rank + widths.hidden)
    attention = attention_work(widths, indexer, runs_indexer, shape)
    return with_projections(attention, weights, shape, shape["batch_size"] * shape["isl"])


OPS = (
    *sparse_layer_ops("dsa_{}_module", "a layer of DeepSeek sparse attention", partial(work, True)),
    *sparse_layer_ops(
        "dsa_{}_module_skip_indexer", "such a layer that reuses top tokens", partial(work, False)
    ),
)
