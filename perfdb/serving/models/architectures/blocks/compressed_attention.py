"""DeepSeek-V4's attention: one shared KV head, over a short window and over compressed older tokens."""

from dataclasses import dataclass

from perfdb.core.op import Columns, Work
from perfdb.ops.sparse_layers.compressed import (
    DENSE_RATIO,
    INDEXED_RATIO,
    MEASURED,
    CompressedWidths,
    attention_work,
)
from perfdb.serving.models.architectures.blocks.block import uneven
from perfdb.serving.models.architectures.blocks.whole_layers import SparseBlock, WholeLayer, whole_layer
from perfdb.serving.models.kernel_calls.site import Site
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Matrix


@dataclass(frozen=True, kw_only=True)
class CompressedAttention(SparseBlock):
    module: str = "attn"
    heads: int
    output_groups: int
    widths: CompressedWidths
    ratio: int  # tokens that one cached entry stands for; 0 if the layer sees only its window

    mixes_tokens = True

    @property
    def kind(self) -> str:
        return "compressed attention" if self.ratio else "window-only attention"

    def matrices(self, split: Parallelism) -> list[Matrix]:
        hidden, query_rank, head_dim, _, output_rank, _, indexer = self.widths
        width, groups = self.heads // split.tp_size * head_dim, self.output_groups // split.tp_size
        found = [
            self.dense("latent_down", "wq_a", query_rank + head_dim, hidden),
            self.dense("query_up", "wq_b", width, query_rank),
            self.dense("attention_down", "wo_a", output_rank, width),
            self.dense("attention_out", "wo_b", hidden, groups * output_rank),
        ]
        # A compressor has a value and a gate for each width; indexed layers pool two overlapping spans.
        pooled = 2 * head_dim if self.ratio else 0
        if self.ratio == INDEXED_RATIO:
            pooled = 4 * (head_dim + indexer.head_dim) + indexer.heads
            found.append(
                self.dense("index_query", "indexer.wq_b", indexer.heads * indexer.head_dim, query_rank)
            )
        if pooled:
            found.append(Matrix("compressor", "plain", f"{self.module}.compressor", pooled, hidden))
        return found

    def state_bytes(self, split: Parallelism, kv_cache_dtype: str, length: float) -> float:
        """Engines keep this cache in FP8, whatever type is asked for."""
        compressed = length / self.ratio if self.ratio else 0
        keys = compressed * self.widths.indexer.key_bytes if self.ratio == INDEXED_RATIO else 0
        return (min(length, self.widths.window) + compressed) * self.widths.entry_bytes + keys

    def split_fault(self, split: Parallelism) -> str | None:
        return uneven(self.heads, "heads", split) or uneven(self.output_groups, "output groups", split)

    def whole_layer(self, site: Site) -> WholeLayer | None:
        models = [model for model, widths in MEASURED.items() if widths == self.widths]
        if not models or self.ratio not in (INDEXED_RATIO, DENSE_RATIO):
            return None
        pattern = "dsv4_csa_{}_module" if self.ratio == INDEXED_RATIO else "dsv4_hca_{}_module"
        sizes = {"num_heads": self.heads // site.parallelism.tp_size, "compress_ratio": self.ratio}
        layers = [
            whole_layer(site, pattern, (("model", name), ("kv_cache_dtype", "fp8")), sizes) for name in models
        ]
        return next((layer for layer in layers if layer.has_rows(site)), layers[0])

    def mixing_work(self, site: Site, shape: Columns) -> Work:
        heads = self.heads // site.parallelism.tp_size
        return attention_work(self.widths, self.ratio, {**shape, "num_heads": heads})
