"""Multi-head latent attention (MLA): the cache holds one low-rank latent a token, for all heads."""

from dataclasses import dataclass

import numpy as np

from perfdb.core.names import DEFAULT_DTYPE
from perfdb.model.arrays import Floats
from perfdb.ops.mla.modules import DEEPSEEK, DEEPSEEK_CLASS, MlaWidths
from perfdb.ops.shared.fields import element_bytes
from perfdb.serving.models.architectures.blocks.block import Block, Calls, uneven
from perfdb.serving.models.architectures.blocks.whole_layers import WholeLayer, whole_layer
from perfdb.serving.models.kernel_calls.calls import Call, Decodes, Phase, Prompts, Shape, Table
from perfdb.serving.models.kernel_calls.decode_kernels import PORTABLE_KERNEL
from perfdb.serving.models.kernel_calls.site import ACTIVATION_BYTES, Site
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Matrix

COMPUTE_BOUND_HEADS = 128  # from about this many queries a latent, decode waits for FLOPs and not memory


@dataclass(frozen=True, kw_only=True)
class LatentAttention(Block):
    module: str = "self_attn"
    heads: int
    widths: MlaWidths
    gates_output: bool = False

    mixes_tokens = True
    limits_block_size = True

    @property
    def kind(self) -> str:
        return "latent attention"

    @property
    def has_usual_latent(self) -> bool:
        """The tables of MLA decode, and perfdb's kernel, are for DeepSeek's."""
        return (self.widths.latent, self.widths.rope) == (DEEPSEEK.latent, DEEPSEEK.rope)

    def matrices(self, split: Parallelism) -> list[Matrix]:
        heads, (hidden, query_rank, latent, nope, rope, value) = self.heads // split.tp_size, self.widths
        query = "q_b_proj" if query_rank else "q_proj"
        gate = [self.dense("attention_gate", "g_proj", heads * value, hidden)] if self.gates_output else []
        return [
            self.dense("latent_down", "kv_a_proj_with_mqa", query_rank + latent + rope, hidden),
            self.dense("query_up", query, heads * (nope + rope), query_rank or hidden),
            self._latent_up(split),
            self.dense("attention_out", "o_proj", hidden, heads * value),
            *gate,
        ]

    def state_bytes(self, split: Parallelism, kv_cache_dtype: str, length: float) -> float:
        return length * (self.widths.latent + self.widths.rope) * element_bytes(kv_cache_dtype)

    def split_fault(self, split: Parallelism) -> str | None:
        return uneven(self.heads, "heads", split)

    def transform_calls(self, site: Site, tokens: Floats, phase: Phase) -> Calls:
        if not self.whole_layer(site):
            yield from super().transform_calls(site, tokens, phase)
            # The two latents' norms, and rotary embedding with the cache write.
            rotated = (self.heads // site.parallelism.tp_size + 1) * self.widths.rope
            width = self.widths.query_rank + 2 * self.widths.latent + rotated
            yield site.elementwise(2 * width * tokens, kernels=3)

    def prompt_calls(self, site: Site, prompts: Prompts) -> Calls:
        """Prefill expands the latents, cached ones too, into each head's keys and values."""
        if whole := self.whole_layer(site):
            yield from whole.prompt_calls(site, prompts)
            return
        heads, widths = self.heads // site.parallelism.tp_size, self.widths
        yield site.gemm(self._latent_up(site.parallelism), prompts.number * prompts.length)
        if (widths.nope, widths.rope, widths.value) == (DEEPSEEK.nope, DEEPSEEK.rope, DEEPSEEK.value):
            yield from site.prefill("prefill_attention", _prefill_table(site), prompts, num_heads=heads)
            return
        # This is plain attention, whose two products have the FLOPs of a head of their mean width.
        head_dim = (widths.nope + widths.rope + widths.value) // 2
        sizes = {"num_heads": heads, "num_key_value_heads": heads, "head_dim": head_dim, "window_size": 0}
        labels = (("kv_cache_dtype", DEFAULT_DTYPE),)
        table = Table("context_attention", labels, (("attn_dtype", DEFAULT_DTYPE),), tuple(sizes.items()))
        yield from site.prefill("prefill_attention", table, prompts, **sizes)

    def decode_calls(self, site: Site, decodes: Decodes) -> Calls:
        """Decode takes each head's query into the latent space instead, and its output back."""
        heads, widths = self.heads // site.parallelism.tp_size, self.widths
        whole = self.whole_layer(site)
        if whole and site.runs_perfdb_decode:
            attention = _decode_call(site, decodes, heads)
            yield from (whole.around_attention(decodes, attention.table), attention)
            return
        if whole:
            # A sequence's queries share one reading of its cache, until their FLOPs take longer than that.
            share_read = max(1 / decodes.queries, min(1, heads / COMPUTE_BOUND_HEADS))
            yield from whole.decode_calls(decodes, share_read)
            return
        yield from self.absorb_calls(site, decodes.tokens)
        if self.has_usual_latent:
            yield _decode_call(site, decodes, heads)
            return
        cached = decodes.number * decodes.length
        flops = 2 * cached * decodes.queries * heads * (2 * widths.latent + widths.rope)
        read = cached * self.state_bytes(site.parallelism, site.kv_cache_dtype, 1)
        yield site.guess("decode_attention", flops, read, f"MLA decode with a latent of {widths.latent}")

    def absorb_calls(self, site: Site, tokens: Floats) -> Calls:
        heads, latent = self.heads // site.parallelism.tp_size, self.widths.latent
        for name, op_name, width in (
            ("absorb_query", "mla_gen_pre", self.widths.nope),
            ("absorb_output", "mla_gen_post", self.widths.value),
        ):
            table = Table(op_name, preferred=(("bmm_dtype", DEFAULT_DTYPE),), owner="any_engine")
            if (latent, width) == (DEEPSEEK.latent, DEEPSEEK.nope) and site.tables.has(table):
                yield Call(name, table, {"num_tokens": tokens, "num_heads": heads})
                continue
            moved = ACTIVATION_BYTES * heads * (width * latent + tokens * (width + latent))
            yield site.guess(
                name, 2 * tokens * heads * width * latent, moved, "MLA's absorption of these widths"
            )

    def whole_layer(self, site: Site) -> WholeLayer | None:
        """Whole layers serve for DeepSeek-V3's widths, where the release has no rows of the kernel alone."""
        kernel = _engine_decode_table(site)._replace(owner="release")
        if site.tables.has(kernel) or self.widths != DEEPSEEK or self.gates_output:
            return None
        heads = self.heads // site.parallelism.tp_size
        named = ((("architecture", name),) for name in (DEEPSEEK_CLASS, "none"))
        layers = (whole_layer(site, "mla_{}_module", labels, {"num_heads": heads}) for labels in named)
        return next((layer for layer in layers if layer.has_rows(site)), None)

    def _latent_up(self, split: Parallelism) -> Matrix:
        n = self.heads // split.tp_size * (self.widths.nope + self.widths.value)
        return self.dense("latent_up", "kv_b_proj", n, self.widths.latent)._replace(
            is_applied_to_tokens=False
        )


def _prefill_table(site: Site) -> Table:
    """The kernel reads projected 16-bit keys whatever the cache holds, so 16-bit rows serve for any."""
    own, plain = (_core_table("context_mla", dtype) for dtype in (site.kv_cache_dtype, DEFAULT_DTYPE))
    return own if site.tables.has(own) else plain


def _decode_call(site: Site, decodes: Decodes, heads: int) -> Call:
    """Kernels differ most in what sharing saves, so only rows of the very one that runs may price that."""
    shape: Shape = {"batch_size": decodes.number, "isl": 1, "step": decodes.length - 1}
    table = _decode_table(site)
    own = table._replace(owner="engine") if table.owner == "any_engine" else table
    if np.any(decodes.prefix_len) and not table.stands_for and site.tables.largest(own, "prefix_len"):
        shape |= {"prefix_len": decodes.prefix_len, "num_prefixes": decodes.num_prefixes}
    return Call("decode_attention", table, shape | {"num_heads": heads * decodes.queries})


def _decode_table(site: Site) -> Table:
    """Returns the rows that are most like the kernel that runs."""
    any_rows, kernel = _core_table("generation_mla", site.kv_cache_dtype), site.mla_decode
    if site.runs_perfdb_decode:
        return any_rows._replace(owner="library", framework="perfdb")
    if kernel is None:
        return any_rows
    own, other = _engine_decode_table(site), any_rows._replace(stands_for=kernel.title)
    alike = [other._replace(owner="library", framework=library) for library in kernel.stand_ins]
    other = other._replace(warning=f"the stand-in for {kernel.title} may be faster or slower than it is")
    options = (own, *alike, other._replace(not_kernel=PORTABLE_KERNEL), other)
    return next(filter(site.tables.has, options), own if kernel.can_be_collected else alike[0])


def _engine_decode_table(site: Site) -> Table:
    """An engine may have rows of its portable kernel on a GPU where it chooses another."""
    table = _core_table("generation_mla", site.kv_cache_dtype)
    return table._replace(owner="engine", not_kernel=PORTABLE_KERNEL if site.mla_decode else "")


def _core_table(op_name: str, kv_cache_dtype: str) -> Table:
    """Engines take these kernels from the same few libraries, so another's rows may stand in."""
    labels = (("kv_cache_dtype", kv_cache_dtype),)
    return Table(op_name, labels, (("mla_dtype", DEFAULT_DTYPE),), owner="any_engine")
