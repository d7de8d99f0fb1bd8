"""Linear attention by the gated delta rule (GDN), and Kimi's variant (KDA). Their state does not grow."""

from dataclasses import dataclass

from perfdb.model.arrays import Floats
from perfdb.ops.recurrent import CONVOLUTION
from perfdb.ops.shared.fields import element_bytes
from perfdb.serving.models.architectures.blocks.block import STATE_DTYPE, Block, Calls, uneven
from perfdb.serving.models.kernel_calls.calls import Amount, Call, Decodes, Phase, Prompts, Table
from perfdb.serving.models.kernel_calls.site import ACTIVATION_BYTES, Site
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Matrix


@dataclass(frozen=True, kw_only=True)
class GatedDeltaNet(Block):
    module: str = "linear_attn"
    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    conv_width: int
    state_dtype: str = STATE_DTYPE

    mixes_tokens = True
    limits_block_size = True
    op_name = "gdn"

    @property
    def kind(self) -> str:
        return "Gated DeltaNet"

    def channels(self, split: Parallelism) -> int:
        """Returns the channels of the convolution, which are the queries, keys and values."""
        return (2 * self.key_heads * self.key_dim + self.value_heads * self.value_dim) // split.tp_size

    def matrices(self, split: Parallelism) -> list[Matrix]:
        heads = self.value_heads // split.tp_size
        outputs = heads * self.value_dim
        return [
            self.dense("linear_attention_in", "in_proj_qkv", self.channels(split) + outputs, self.hidden),
            Matrix("linear_attention_gates", "plain", f"{self.module}.in_proj_a", 2 * heads, self.hidden),
            self.dense("linear_attention_out", "out_proj", self.hidden, outputs),
        ]

    def state_bytes(self, split: Parallelism, kv_cache_dtype: str, length: float) -> float:
        recurrent = self.value_heads // split.tp_size * self.key_dim * self.value_dim
        convolution = (self.conv_width - 1) * self.channels(split)
        return element_bytes(self.state_dtype) * recurrent + ACTIVATION_BYTES * convolution

    def draft_state_bytes(self, split: Parallelism) -> float:
        return ACTIVATION_BYTES * self.channels(split)

    def split_fault(self, split: Parallelism) -> str | None:
        heads = (uneven(n, "linear-attention heads", split) for n in (self.key_heads, self.value_heads))
        return next(filter(None, heads), None)

    def transform_calls(self, site: Site, tokens: Floats, phase: Phase) -> Calls:
        yield from super().transform_calls(site, tokens, phase)
        outputs = self.value_heads // site.parallelism.tp_size * self.value_dim
        yield site.elementwise(3 * tokens * outputs)  # the gated norm

    def prompt_calls(self, site: Site, prompts: Prompts) -> Calls:
        return self._calls(site, "prefill", self._tables(site, "context", ""), prompts.number, prompts.new)

    def decode_calls(self, site: Site, decodes: Decodes) -> Calls:
        """A state is written for each draft token, in case it is the last accepted: each costs a decode."""
        return self._calls(site, "decode", self._tables(site, "generation", "recurrent"), decodes.tokens, 1)

    def _calls(self, site: Site, step: str, tables: list[Table], batch: Floats, length: Amount) -> Calls:
        shape = {"batch_size": batch, "seq_len": length, "num_tokens": batch * length, "d_model": self.hidden}
        for name, table in zip(("convolution", "linear_attention"), tables, strict=True):
            yield Call(f"{step}_{name}", table, shape | dict(table.dimensions))

    def _tables(self, site: Site, phase: str, kernel: str) -> list[Table]:
        """Engines take these kernels from the same few libraries, so another's rows may stand in."""
        sizes = {
            "num_k_heads": self.key_heads // site.parallelism.tp_size,
            "num_v_heads": self.value_heads // site.parallelism.tp_size,
            "head_k_dim": self.key_dim,
            "head_v_dim": self.value_dim,
            "d_conv": self.conv_width,
        }
        table = Table(self.op_name, (("phase", phase),), dimensions=tuple(sizes.items()), owner="any_engine")
        return [table._replace(kernel=CONVOLUTION), table._replace(kernel=kernel, not_kernel=CONVOLUTION)]


@dataclass(frozen=True, kw_only=True)
class KimiDeltaAttention(GatedDeltaNet):
    """Each channel decays at a rate of its own, from a low-rank projection."""

    module: str = "self_attn"
    has_full_rank_gate: bool

    op_name = "kda"

    @property
    def kind(self) -> str:
        return "Kimi Delta Attention"

    def matrices(self, split: Parallelism) -> list[Matrix]:
        heads = self.value_heads // split.tp_size
        outputs, low_ranks = heads * self.value_dim, 1 if self.has_full_rank_gate else 2
        inputs = self.channels(split) + outputs * self.has_full_rank_gate + low_ranks * self.key_dim + heads
        return [
            self.dense("linear_attention_in", "q_proj", inputs, self.hidden),
            self.dense("linear_attention_gates", "f_b_proj", low_ranks * outputs, self.key_dim),
            self.dense("linear_attention_out", "o_proj", self.hidden, outputs),
        ]
