"""Attention with grouped KV heads: over every token, a sliding window, or a chunk."""

from dataclasses import dataclass

import numpy as np

from perfdb.core.errors import PerfDBError
from perfdb.core.names import DEFAULT_DTYPE
from perfdb.core.ragged import pairs_within
from perfdb.model.arrays import Floats
from perfdb.ops.shared.fields import element_bytes
from perfdb.serving.models.architectures.blocks.block import Block, Calls, uneven
from perfdb.serving.models.kernel_calls.calls import Call, Decodes, Phase, Prompts, Shape, Table
from perfdb.serving.models.kernel_calls.site import Site
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Matrix


@dataclass(frozen=True, kw_only=True)
class Attention(Block):
    module: str = "self_attn"
    heads: int
    kv_heads: int
    head_dim: int
    value_dim: int
    window: int = 0  # the latest tokens that a query sees; 0 is all
    chunk: int = 0  # if not 0, a query sees only the tokens of its own chunk of this length
    norms_heads: bool = False  # queries and keys have norms of their own
    gates_output: bool = False

    mixes_tokens = True

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads:
            raise PerfDBError(
                f"the config's {self.heads} heads do not divide evenly among {self.kv_heads} KV heads"
            )

    @property
    def kind(self) -> str:
        return "chunked attention" if self.chunk else "sliding windows" if self.window else "full attention"

    def own_heads(self, split: Parallelism) -> tuple[int, int]:
        """Returns one GPU's query and KV heads. With more GPUs than KV heads, those are copied."""
        return self.heads // split.tp_size, max(1, self.kv_heads // split.tp_size)

    def matrices(self, split: Parallelism) -> list[Matrix]:
        heads, kv_heads = self.own_heads(split)
        outputs = heads * self.value_dim
        inputs = (heads + kv_heads) * self.head_dim + kv_heads * self.value_dim + outputs * self.gates_output
        return [
            self.dense("qkv", "q_proj", inputs, self.hidden),
            self.dense("attention_out", "o_proj", self.hidden, outputs),
        ]

    def state_bytes(self, split: Parallelism, kv_cache_dtype: str, length: float) -> float:
        width = self.own_heads(split)[1] * (self.head_dim + self.value_dim)
        return min(length, self.window or self.chunk or length) * width * element_bytes(kv_cache_dtype)

    def split_fault(self, split: Parallelism) -> str | None:
        if fault := uneven(self.heads, "heads", split):
            return fault
        if self.kv_heads % split.tp_size and split.tp_size % self.kv_heads:
            return (
                f"neither of the model's {self.kv_heads} KV heads "
                f"and tp_size {split.tp_size} divides the other"
            )
        return None

    def transform_calls(self, site: Site, tokens: Floats, phase: Phase) -> Calls:
        yield from super().transform_calls(site, tokens, phase)
        heads, kv_heads = self.own_heads(site.parallelism)
        elements = tokens * self.head_dim  # of one head
        shape: Shape = {"num_tokens": tokens, **self._sizes(site)}
        yield site.fused("rotary", "rotary_cache_write", shape, 2 * (heads + 2 * kv_heads) * elements)
        if self.norms_heads:
            yield site.elementwise(2 * (heads + kv_heads) * elements, kernels=2)
        if self.gates_output:
            yield site.elementwise(3 * heads * elements)

    def prompt_calls(self, site: Site, prompts: Prompts) -> Calls:
        window = self._measured_window(site, "context_attention")
        if self.chunk or window != self.window:
            prompts = self._as_full_attention(prompts)
        table = attention_table(site, "context_attention", **self._sizes(site), window_size=window)
        return site.prefill("prefill_attention", table, prompts, **dict(table.dimensions))

    def decode_calls(self, site: Site, decodes: Decodes) -> Calls:
        """Several queries of one sequence share its cache, as the heads of a group do."""
        window = self._measured_window(site, "generation_attention")
        table = attention_table(site, "generation_attention", **self._sizes(site), window_size=window)
        seen = decodes.length if window else np.minimum(decodes.length, self.window or self.chunk or np.inf)
        heads = self.own_heads(site.parallelism)[0] * decodes.queries
        shape: Shape = {**dict(table.dimensions), "num_heads": heads, "batch_size": decodes.number}
        yield Call("decode_attention", table, shape | {"isl": 1, "step": seen - 1})

    def _sizes(self, site: Site) -> dict[str, int]:
        heads, kv_heads = self.own_heads(site.parallelism)
        return {"num_heads": heads, "num_key_value_heads": kv_heads, "head_dim": self.head_dim}

    def _measured_window(self, site: Site, op_name: str) -> int:
        """Returns the window if the table has rows of it, and otherwise 0."""
        table = attention_table(site, op_name, head_dim=self.head_dim, window_size=self.window)
        return self.window if self.window and site.tables.has_dimensions(table) else 0

    def _as_full_attention(self, prompts: Prompts) -> Prompts:
        """Returns shorter prompts that have as many queries in all, and as many keys for each query."""
        keys = (self._pairs(prompts.length) - self._pairs(prompts.cached)) / prompts.new
        new = np.minimum(prompts.new, 2 * keys - 1)
        return Prompts(prompts.tokens / new, new, np.maximum(0, np.round(keys - (new + 1) / 2)))

    def _pairs(self, length: Floats) -> Floats:
        """Counts the pairs of a query and a key that it sees, among the first `length` tokens."""
        if not self.chunk:
            return np.asarray(pairs_within(length, self.window))
        chunks, rest = np.divmod(length, self.chunk)
        return np.asarray(chunks * pairs_within(self.chunk, self.chunk) + pairs_within(rest, self.chunk))


def attention_table(site: Site, op_name: str, **dimensions: int) -> Table:
    cache = site.kv_cache_dtype
    preferred = (("attn_dtype", cache), ("attn_dtype", DEFAULT_DTYPE))
    return Table(op_name, (("kv_cache_dtype", cache),), preferred, tuple(dimensions.items()))
