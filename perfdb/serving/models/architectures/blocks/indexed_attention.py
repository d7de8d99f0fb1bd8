"""DeepSeek sparse attention (DSA): MLA over the top tokens that a small indexer picks."""

from dataclasses import dataclass, replace
from typing import Self

from perfdb.core.devices import Device
from perfdb.core.op import Columns, Work
from perfdb.ops.sparse_layers.indexed import MEASURED, Indexer, attention_work
from perfdb.serving.models.architectures.blocks.block import Calls
from perfdb.serving.models.architectures.blocks.latent_attention import LatentAttention
from perfdb.serving.models.architectures.blocks.whole_layers import SparseBlock, WholeLayer, whole_layer
from perfdb.serving.models.kernel_calls.calls import Prompts
from perfdb.serving.models.kernel_calls.site import ACTIVATION_BYTES, Site
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Matrix

# There vLLM and SGLang run TensorRT-LLM's sparse kernels, whose FP8 entries are plain. Elsewhere they keep
# FlashMLA's layout: an FP8 latent with a float32 scale for each group, and the rotary part in 16 bits.
PLAIN_FP8_SM_VERSIONS = (100, 103)
SCALE_GROUP, SCALE_BYTES = 128, 4


@dataclass(frozen=True, kw_only=True)
class IndexedAttention(SparseBlock, LatentAttention):
    module: str = "self_attn"
    indexer: Indexer
    reuses_index: bool = False  # it takes an earlier layer's top tokens, and has no indexer
    scales_fp8_cache: bool = False

    @property
    def kind(self) -> str:
        return "sparse attention without an indexer" if self.reuses_index else "sparse attention"

    def matrices(self, split: Parallelism) -> list[Matrix]:
        """Every GPU holds the whole indexer."""
        if self.reuses_index:
            return super().matrices(split)
        heads, head_dim, _ = self.indexer
        return [
            *super().matrices(split),
            self.dense(
                "index_query", "indexer.wq_b", heads * head_dim, self.widths.query_rank or self.hidden
            ),
            self.dense("index_key", "indexer.wk", head_dim + heads, self.hidden),
        ]

    def on_device(self, device: Device) -> Self:
        return replace(self, scales_fp8_cache=device.sm_version not in PLAIN_FP8_SM_VERSIONS)

    def state_bytes(self, split: Parallelism, kv_cache_dtype: str, length: float) -> float:
        keys = 0 if self.reuses_index else length * self.indexer.key_bytes
        if self.scales_fp8_cache and kv_cache_dtype == "fp8":
            latent, rope = self.widths.latent, self.widths.rope
            return length * (latent + latent // SCALE_GROUP * SCALE_BYTES + rope * ACTIVATION_BYTES) + keys
        return super().state_bytes(split, kv_cache_dtype, length) + keys

    def whole_layer(self, site: Site) -> WholeLayer | None:
        names = [name for name, widths in MEASURED.items() if widths == (self.widths, self.indexer)]
        if not names or self.gates_output:
            return None
        labels, sizes = (("architecture", names[0]),), {"num_heads": self.heads // site.parallelism.tp_size}
        if not self.reuses_index:
            return whole_layer(site, "dsa_{}_module", labels, sizes)
        without_indexer = whole_layer(site, "dsa_{}_module_skip_indexer", labels, sizes, owner="any_engine")
        return without_indexer if without_indexer.has_rows(site) else None

    def mixing_work(self, site: Site, shape: Columns) -> Work:
        heads = self.heads // site.parallelism.tp_size
        return attention_work(self.widths, self.indexer, not self.reuses_index, {**shape, "num_heads": heads})

    def guess(self, site: Site, name: str, prompts: Prompts) -> Calls:
        """Even prompts attend in the latent space."""
        yield from self.absorb_calls(site, prompts.tokens)
        yield from super().guess(site, name, prompts)
