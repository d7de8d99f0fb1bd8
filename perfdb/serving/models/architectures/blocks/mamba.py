"""Mamba-2: a short convolution, and a state-space scan whose state does not grow."""

from dataclasses import dataclass

from perfdb.model.arrays import Floats
from perfdb.ops.recurrent import CONVOLUTION
from perfdb.ops.shared.fields import element_bytes
from perfdb.serving.models.architectures.blocks.block import Block, Calls, uneven
from perfdb.serving.models.kernel_calls.calls import Amount, Call, Decodes, Formula, Phase, Prompts, Table
from perfdb.serving.models.kernel_calls.site import ACTIVATION_BYTES, Site
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Matrix

SCAN = "Mamba's scan"


@dataclass(frozen=True, kw_only=True)
class Mamba(Block):
    module: str = "mixer"
    heads: int
    head_dim: int
    state_dim: int
    groups: int  # of heads, which share the scan's input and output vectors
    conv_width: int
    chunk: int  # tokens that the scan takes at once
    state_dtype: str

    mixes_tokens = True
    limits_block_size = True

    @property
    def kind(self) -> str:
        return "Mamba"

    def matrices(self, split: Parallelism) -> list[Matrix]:
        inputs = self._inner(split) + self._channels(split) + self.heads // split.tp_size
        return [
            self.dense("mamba_in", "in_proj", inputs, self.hidden),
            self.dense("mamba_out", "out_proj", self.hidden, self._inner(split)),
        ]

    def state_bytes(self, split: Parallelism, kv_cache_dtype: str, length: float) -> float:
        recurrent = element_bytes(self.state_dtype) * self._inner(split) * self.state_dim
        return recurrent + ACTIVATION_BYTES * (self.conv_width - 1) * self._channels(split)

    def draft_state_bytes(self, split: Parallelism) -> float:
        return ACTIVATION_BYTES * self._channels(split)

    def split_fault(self, split: Parallelism) -> str | None:
        return uneven(self.heads, "Mamba heads", split)

    def transform_calls(self, site: Site, tokens: Floats, phase: Phase) -> Calls:
        yield from super().transform_calls(site, tokens, phase)
        yield site.elementwise(3 * tokens * self._inner(site.parallelism))  # the gated norm

    def prompt_calls(self, site: Site, prompts: Prompts) -> Calls:
        """Each chunk's float32 state is written, passed on to the next, and read back."""
        inner = self._inner(site.parallelism)
        states = prompts.number * (1 + prompts.new / self.chunk) * inner * self.state_dim
        moved = 4 * 4 * states + 3 * ACTIVATION_BYTES * prompts.tokens * inner
        flops = 2 * prompts.tokens * inner * (self.chunk + 2 * self.state_dim)
        yield self._convolution(site, "prefill_convolution", "context", prompts.number, prompts.new)
        yield site.guess("prefill_scan", flops, moved, SCAN)

    def decode_calls(self, site: Site, decodes: Decodes) -> Calls:
        """The state is read once, and written for each new token."""
        state = decodes.number * self._inner(site.parallelism) * self.state_dim
        moved = state * element_bytes(self.state_dtype) * (1 + decodes.queries)
        yield self._convolution(site, "decode_convolution", "generation", decodes.tokens, 1)
        yield site.guess("decode_scan", 4 * state * decodes.queries, moved, SCAN)

    def _convolution(
        self, site: Site, name: str, phase: str, batch: Floats, length: Amount
    ) -> Call | Formula:
        sizes = {
            "nheads": self.heads // site.parallelism.tp_size,
            "head_dim": self.head_dim,
            "n_groups": self._groups(site.parallelism),
            "d_state": self.state_dim,
            "d_conv": self.conv_width,
        }
        table = Table("mamba2", (("phase", phase),), dimensions=tuple(sizes.items()), kernel=CONVOLUTION)
        if not site.tables.has(table):
            return site.elementwise(2 * batch * (length + self.conv_width) * self._channels(site.parallelism))
        shape = {"batch_size": batch, "seq_len": length, "num_tokens": batch * length}
        return Call(name, table, {**shape, **sizes, "d_model": self.hidden, "chunk_size": self.chunk})

    def _inner(self, split: Parallelism) -> int:
        return self.heads // split.tp_size * self.head_dim

    def _groups(self, split: Parallelism) -> int:
        return -(-self.groups // split.tp_size)

    def _channels(self, split: Parallelism) -> int:
        return self._inner(split) + 2 * self._groups(split) * self.state_dim
