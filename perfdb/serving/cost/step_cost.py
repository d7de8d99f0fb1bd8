"""The kernel time of one replica's steps, tabulated so that a batch is priced in microseconds."""

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from perfdb.model.arrays import Floats
from perfdb.serving.cost.costs import Costs
from perfdb.serving.cost.grids import Axis, Curve, Surface
from perfdb.serving.cost.steps import (
    has_measured_sharing,
    price_decodes,
    price_draft,
    price_logits,
    price_prompts,
    price_tokens,
)
from perfdb.serving.engines.scheduling.request import Batch
from perfdb.serving.models.kernel_calls.calls import Phase, Tables
from perfdb.serving.models.replica import Replica

# GEMMs move in steps of a tile, so tokens get the most points. Attention is nearly linear in its context.
TOKENS = Axis((1, 2, 3, 4, 6, 8, 12, 16, 24, 32), per_doubling=4, reach=32768)
SEQUENCES = Axis((1, 2, 3, 4, 6, 8), per_doubling=2, reach=256)
CONTEXT = Axis((1, 64, 256), per_doubling=1, reach=16384)
NEW_TOKENS = Axis((1, 16, 64, 128, 256), per_doubling=2, reach=16384)
CACHED_TOKENS = Axis((0, 256, 1024), per_doubling=1, reach=8192)
GROUP_SIZES_A_DOUBLING = 8  # that each get a table of what a shared prefix costs
OWN_TOKENS = 1024  # after a shared prefix, in those tables; what sharing saves hardly depends on them


class StepCost:
    """Each table is priced when it is first used. All times are in ms, for one attention rank."""

    def __init__(self, replica: Replica, tables: Tables, speculative_tokens: int = 0) -> None:
        self.replica, self.tables, self._speculative_tokens = replica, tables, speculative_tokens
        self.decode_tokens = Curve(partial(self._tokens_ms, "decode"), TOKENS._replace(reach=1024))
        self.prefill_tokens = Curve(partial(self._tokens_ms, "prefill"), TOKENS)
        self.pooled_prefill_tokens = Curve(self._pooled_ms, TOKENS)  # the part that ranks do together
        self.logits = Curve(lambda tokens: price_logits(replica, tables, tokens).gpu_ms, SEQUENCES)
        self.decodes = Surface(lambda *sizes: self.price_decodes(*sizes).gpu_ms, SEQUENCES, CONTEXT)
        self._prompts: dict[int, Surface] = {}
        self._prefixes: dict[float, Surface] = {}

    @cached_property
    def has_measured_sharing(self) -> bool:
        return has_measured_sharing(self.replica, self.tables)

    def prefix_cost(self, decodes: int, prefix_len: float, group_size: float) -> float:
        """Returns the unshared tokens that take a decode as long as its shared prefix does."""
        spacing = 2 ** math.floor(math.log2(group_size)) / GROUP_SIZES_A_DOUBLING
        size = round(group_size / spacing) * spacing
        if size not in self._prefixes:
            self._prefixes[size] = Surface(partial(self._prefix_costs, size), SEQUENCES, CONTEXT)
        return self._prefixes[size].line(decodes, prefix_len)[0]

    def prompts_ms(self, chunks: Sequence[tuple[int, int]]) -> float:
        """Attention over chunks of (new, cached) tokens: each costs its share of a batch of ones like it."""
        count = 1 << (len(chunks).bit_length() - 1)
        if count not in self._prompts:
            new_tokens = NEW_TOKENS._replace(reach=2 * NEW_TOKENS.reach // count)
            self._prompts[count] = Surface(partial(self._prompts_ms, count), new_tokens, CACHED_TOKENS)
        line = self._prompts[count].line
        total_ms = 0.0
        for new, cached in chunks:
            total_ms += line(new, cached)[0]
        return total_ms / count

    def explain(self, batch: Batch) -> Costs:
        """Returns the kernels of a batch whose chunks are all like its first."""
        replica, tables, chunks = self.replica, self.tables, len(batch.chunks)
        decode_tokens = batch.decodes * (self._speculative_tokens + 1)
        costs = price_tokens(
            replica, tables, decode_tokens + batch.prompt_tokens, "prefill" if chunks else "decode"
        )
        if chunks:
            costs += price_prompts(replica, tables, chunks, *batch.chunks[0])
        if batch.decodes:
            costs += self.price_decodes(batch.decodes, batch.context_tokens / batch.decodes)
        return costs + price_logits(replica, tables, decode_tokens + chunks)

    def price_decodes(self, decodes: ArrayLike, context_length: ArrayLike) -> Costs:
        """Attention over the drafts and the last token, and the passes that propose the next drafts."""
        drafts = self._speculative_tokens
        costs = price_decodes(self.replica, self.tables, decodes, context_length, drafts + 1)
        if not drafts:
            return costs
        one_pass = price_draft(self.replica, self.tables, decodes, context_length)
        passes = tuple(
            part._replace(name=f"draft_{part.name}", latency_ms=drafts * part.latency_ms)
            for part in one_pass.parts
        )
        return costs + Costs(costs.steps, passes, one_pass.warnings)

    def _prefix_costs(self, group_size: float, decodes: Floats, prefix_len: Floats) -> Floats:
        decodes, length = np.maximum(decodes, group_size), prefix_len + OWN_TOKENS
        queries = self._speculative_tokens + 1
        price = partial(price_decodes, self.replica, self.tables, decodes, query_tokens=queries)
        own_ms = price(OWN_TOKENS).gpu_ms
        unshared_ms = price(length).gpu_ms - own_ms
        shared_ms = price(length, prefix_len=prefix_len, num_prefixes=decodes / group_size).gpu_ms - own_ms
        share = np.divide(shared_ms, unshared_ms, out=np.ones(len(length)), where=unshared_ms > 0)
        return np.asarray(prefix_len * share.clip(0, 1))

    def _tokens_ms(self, phase: Phase, tokens: Floats) -> Floats:
        return price_tokens(self.replica, self.tables, tokens, phase).gpu_ms

    def _pooled_ms(self, tokens: Floats) -> Floats:
        costs = price_tokens(self.replica, self.tables, tokens, "prefill")
        return Costs(costs.steps, tuple(part for part in costs.parts if part.is_pooled)).gpu_ms

    def _prompts_ms(self, count: int, new_tokens: Floats, cached_tokens: Floats) -> Floats:
        return price_prompts(self.replica, self.tables, count, new_tokens, cached_tokens).gpu_ms
