"""MiniMax sparse attention (MSA): grouped attention over the top blocks that a small indexer picks."""

from dataclasses import dataclass

from perfdb.core.op import Columns, Work
from perfdb.ops.sparse_layers.blockwise import MINIMAX, MINIMAX_CLASS, BlockwiseWidths, attention_work
from perfdb.serving.models.architectures.blocks.attention import Attention
from perfdb.serving.models.architectures.blocks.whole_layers import SparseBlock, WholeLayer, whole_layer
from perfdb.serving.models.kernel_calls.site import ACTIVATION_BYTES, Site
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Matrix


@dataclass(frozen=True, kw_only=True)
class BlockSparseAttention(SparseBlock, Attention):
    module: str = "self_attn"
    index_dim: int
    selected_tokens: int

    @property
    def kind(self) -> str:
        return "block-sparse attention"

    @property
    def widths(self) -> BlockwiseWidths:
        group = self.heads // self.kv_heads
        return BlockwiseWidths(self.hidden, self.head_dim, group, self.index_dim, self.selected_tokens)

    def matrices(self, split: Parallelism) -> list[Matrix]:
        """The indexer has a query for each KV head, and one key."""
        outputs = (self.own_heads(split)[1] + 1) * self.index_dim
        return [*super().matrices(split), self.dense("indexer", "index_q_proj", outputs, self.hidden)]

    def state_bytes(self, split: Parallelism, kv_cache_dtype: str, length: float) -> float:
        return super().state_bytes(split, kv_cache_dtype, length) + length * self.index_dim * ACTIVATION_BYTES

    def whole_layer(self, site: Site) -> WholeLayer | None:
        if self.widths != MINIMAX or self.gates_output:
            return None
        heads = self.own_heads(site.parallelism)[0]
        return whole_layer(site, "msa_{}_module", (("architecture", MINIMAX_CLASS),), {"num_heads": heads})

    def mixing_work(self, site: Site, shape: Columns) -> Work:
        return attention_work(self.widths, {**shape, "num_heads": self.own_heads(site.parallelism)[0]})
