"""Tables that time an attention block whole, projections included. They hold for one model's widths."""

from abc import abstractmethod
from functools import partial
from typing import NamedTuple

import numpy as np

from perfdb.core.names import DEFAULT_DTYPE
from perfdb.core.op import Columns, Work
from perfdb.model.arrays import Floats
from perfdb.serving.models.architectures.blocks.block import Block, Calls
from perfdb.serving.models.kernel_calls.calls import (
    Amount,
    Call,
    Decodes,
    Labels,
    Owner,
    Phase,
    Prompts,
    Shape,
    Table,
)
from perfdb.serving.models.kernel_calls.site import Site

USUAL_PROJECTIONS = ("fp8_block", DEFAULT_DTYPE)  # these tables hold few types, and stand in for the rest
FEW_KEYS = 16  # among the measured lengths, and within one tile of any kernel


class WholeLayer(NamedTuple):
    context: Table
    generation: Table
    sizes: dict[str, int]

    def has_rows(self, site: Site) -> bool:
        return site.tables.has(self.context) and site.tables.has(self.generation)

    def prompt_calls(self, site: Site, prompts: Prompts) -> Calls:
        return site.prefill("prefill_attention", self.context, prompts, **self.sizes)

    def decode_calls(self, decodes: Decodes, share_read: Amount = 1) -> Calls:
        """The tables have one query a sequence, so each query counts as a sequence."""
        step = (decodes.length - 1) * share_read
        shape: Shape = {"batch_size": decodes.tokens, "isl": 1, "step": step, **self.sizes}
        yield Call("decode_attention", self.generation, shape)

    def around_attention(self, decodes: Decodes, kernel: Table) -> Call:
        """Returns the projections alone: the layer over a few keys, less what a kernel takes there."""
        shape: Shape = {"batch_size": decodes.tokens, "isl": 1, "step": FEW_KEYS, **self.sizes}
        return Call("attention_projections", self.generation, shape, less=kernel)


def whole_layer(
    site: Site, op_pattern: str, labels: Labels, sizes: dict[str, int], owner: Owner = "engine"
) -> WholeLayer:
    """`op_pattern` has {} for the phase. The output projection, as the largest, gives the weights' type."""
    cache = () if "kv_cache_dtype" in dict(labels) else (("kv_cache_dtype", site.kv_cache_dtype),)

    def table(phase: str, dtype: str) -> Table:
        wanted = (*labels, *cache, ("gemm_type", dtype))
        return Table(op_pattern.format(phase), wanted, (("mla_dtype", DEFAULT_DTYPE),), owner=owner)

    context, generation = (
        site.table_for_weights("attention_out", partial(table, phase), USUAL_PROJECTIONS)
        for phase in ("context", "generation")
    )
    return WholeLayer(context, generation, sizes)


class SparseBlock(Block):
    """Sparse attention is measured only as whole layers. Other widths take their products and a roofline."""

    limits_block_size = True

    @abstractmethod
    def whole_layer(self, site: Site) -> WholeLayer | None:
        """Returns the layer's tables, or None unless the block has the widths of a measured model."""

    @abstractmethod
    def mixing_work(self, site: Site, shape: Columns) -> Work: ...

    def transform_calls(self, site: Site, tokens: Floats, phase: Phase) -> Calls:
        if not self.whole_layer(site):
            yield from super().transform_calls(site, tokens, phase)

    def prompt_calls(self, site: Site, prompts: Prompts) -> Calls:
        whole = self.whole_layer(site)
        return whole.prompt_calls(site, prompts) if whole else self.guess(site, "prefill_attention", prompts)

    def decode_calls(self, site: Site, decodes: Decodes) -> Calls:
        if whole := self.whole_layer(site):
            return whole.decode_calls(decodes)
        one_token_each = Prompts(decodes.tokens, np.ones_like(decodes.length), decodes.length - 1)
        return self.guess(site, "decode_attention", one_token_each)

    def guess(self, site: Site, name: str, prompts: Prompts) -> Calls:
        shape: Shape = {"batch_size": prompts.number, "isl": prompts.new, "step": prompts.cached}
        work = self.mixing_work(site, {**shape, "kv_cache_dtype": site.kv_cache_dtype})
        yield site.guess(name, work.flops, work.bytes, f"{self.kind} of these widths")
