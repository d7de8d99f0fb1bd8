"""A step's GPU time on one attention rank, as a sum of parts that can be priced apart.

Each function takes numbers or arrays with an entry a step, and asks each table once. With pipeline
parallelism, the time is that of one batch's way through all the stages.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from perfdb.model.arrays import Floats
from perfdb.serving.cost.costs import Costs, price
from perfdb.serving.models.architectures.blocks.block import Block
from perfdb.serving.models.architectures.blocks.experts import Experts
from perfdb.serving.models.kernel_calls.calls import (
    Call,
    Decodes,
    Formula,
    MeasuredTables,
    Phase,
    PricedKernel,
    Prompts,
    Table,
    Tables,
)
from perfdb.serving.models.kernel_calls.collectives import gather_logits, pipeline_sends
from perfdb.serving.models.kernel_calls.site import Site
from perfdb.serving.models.replica import Replica

Counted = list[tuple[Call | Formula, int]]  # each with the number of layers that make it

SAMPLING_PASSES = 2  # over the logits, in 16-bit elements: they are read once, as 32-bit numbers
NO_DRAFT_LAYER = "the checkpoint has no draft layer; the draft is priced as one like the model's last"


def price_tokens(replica: Replica, tables: Tables, tokens: ArrayLike, phase: Phase) -> Costs:
    """Prices all that depends on the number of tokens alone. Every attention rank holds as many."""
    (count,) = _arrays(tokens)
    costs = _priced(replica, tables, _token_calls(replica, tables, count, phase), count)
    return replace(costs, warnings=replica.warnings + costs.warnings)


def price_prompts(
    replica: Replica, tables: Tables, prompts: ArrayLike, new_tokens: ArrayLike, cached_tokens: ArrayLike
) -> Costs:
    """Prices sequence mixing for `prompts` equal chunks of `new_tokens`, each after `cached_tokens`."""
    count, new, cached = _arrays(prompts, new_tokens, cached_tokens)
    calls = _prompt_calls(replica, tables, Prompts(count, np.maximum(new, 1), cached))
    return _priced(replica, tables, calls, count * new)


def price_decodes(
    replica: Replica,
    tables: Tables,
    decodes: ArrayLike,
    context_length: ArrayLike,
    query_tokens: int = 1,
    **sharing: Floats,
) -> Costs:
    """Prices sequence mixing for `decodes` sequences of `context_length` tokens, new ones included."""
    count, length = _arrays(decodes, context_length)
    calls = _decode_calls(replica, tables, Decodes(count, np.maximum(length, 1), query_tokens, **sharing))
    return _priced(replica, tables, calls, count)


def has_measured_sharing(replica: Replica, tables: Tables) -> bool:
    """Tells whether the rows that price its decodes' attention include shared prefixes."""
    if not isinstance(tables, MeasuredTables):
        return False
    calls = _decode_calls(replica, tables, Decodes(np.ones(1), np.ones(1), 1, prefix_len=1))
    return any(isinstance(call, Call) and "prefix_len" in call.shape for call, _ in calls)


def price_logits(replica: Replica, tables: Tables, sequences: ArrayLike) -> Costs:
    """Prices the logits of one token for each of `sequences`, and sampling from them."""
    (count,) = _arrays(sequences)
    return _priced(replica, tables, _logit_calls(replica, tables, count), count)


def price_draft(replica: Replica, tables: Tables, sequences: ArrayLike, context_length: ArrayLike) -> Costs:
    """Prices one pass of the draft layer with its logits, which proposes one token for each sequence."""
    count, length = _arrays(sequences, context_length)
    draft = replica.draft
    costs = price_tokens(draft, tables, count, "decode") + price_decodes(draft, tables, count, length)
    costs += price_logits(draft, tables, count)
    warnings = () if replica.architecture.draft_layers else (NO_DRAFT_LAYER,)
    return replace(costs, warnings=costs.warnings + warnings)


def needed_tables(replica: Replica, tables: Tables) -> list[Table]:
    return _tables_of(_every_call(replica, tables))


def experts_kernel(replica: Replica, tables: Tables) -> PricedKernel | None:
    """Returns what prices most of the routed experts, or None if no measured kernel does."""
    shards = [shard for shard in replica.shards if isinstance(shard.block, Experts)]
    if not shards or not isinstance(tables, MeasuredTables):
        return None
    block, _, formats = max(shards, key=lambda shard: len(shard.layers))
    table = cast(Experts, block).table(replace(_outside_layers(replica, tables), formats=formats), "decode")
    names = set(tables.kernel_names(table))
    is_own = dict(table.labels)["moe_dtype"] in formats["experts"].table_dtypes(replica.device)
    return PricedKernel(names.pop() if len(names) == 1 else "", is_stand_in=not is_own)


def stand_in_warnings(replica: Replica, tables: Tables) -> set[str]:
    """Returns the warnings of the replica's stand-in tables and guesses."""
    calls = (call for call, _ in _every_call(replica, tables))
    return {call.table.warning if isinstance(call, Call) else call.warning for call in calls} - {""}


def _every_call(replica: Replica, tables: Tables) -> Counted:
    one = np.ones(1)
    return [
        *_token_calls(replica, tables, one, "prefill"),
        *_prompt_calls(replica, tables, Prompts(one, one, 0 * one)),
        *_decode_calls(replica, tables, Decodes(one, one, 1)),
        *_logit_calls(replica, tables, one),
    ]


def _priced(replica: Replica, tables: Tables, calls: Counted, amount: Floats) -> Costs:
    """A refusal names every table that the replica lacks, and not only those of this part."""
    if not all(map(tables.has, _tables_of(calls))):
        tables.require([*needed_tables(replica, tables), *_tables_of(calls)])
    return price(calls, (amount > 0).astype(np.float64), tables)


def _tables_of(calls: Counted) -> list[Table]:
    return [call.table for call, _ in calls if isinstance(call, Call)]


def _token_calls(replica: Replica, tables: Tables, tokens: Floats, phase: Phase) -> Counted:
    """A pipeline stage passes on its output and the residual."""
    calls = _of_blocks(replica, tables, lambda block, site: block.token_calls(site, tokens, phase))
    sends = pipeline_sends(_outside_layers(replica, tables), 2 * tokens * replica.architecture.hidden)
    return calls + [(send, 1) for send in sends]


def _prompt_calls(replica: Replica, tables: Tables, prompts: Prompts) -> Counted:
    return _of_blocks(replica, tables, lambda block, site: block.prompt_calls(site, prompts))


def _decode_calls(replica: Replica, tables: Tables, decodes: Decodes) -> Counted:
    return _of_blocks(replica, tables, lambda block, site: block.decode_calls(site, decodes))


def _logit_calls(replica: Replica, tables: Tables, sequences: Floats) -> Counted:
    site, logits = _outside_layers(replica, tables), sequences * replica.architecture.vocabulary
    calls: list[Call | Formula] = [
        site.gemm(replica.architecture.logits(replica.parallelism), sequences),
        *gather_logits(site, logits),
        site.elementwise(SAMPLING_PASSES * logits)._replace(name="sampling"),
    ]
    return [(call, 1) for call in calls]


def _arrays(*values: ArrayLike) -> list[Floats]:
    return [np.array(each, np.float64) for each in np.broadcast_arrays(*map(np.atleast_1d, values))]


def _of_blocks(
    replica: Replica, tables: Tables, calls_of: Callable[[Block, Site], Iterable[Call | Formula]]
) -> Counted:
    outside = _outside_layers(replica, tables)
    return [
        (call, len(shard.layers))
        for shard in replica.shards
        for call in calls_of(shard.block, replace(outside, formats=shard.formats))
    ]


def _outside_layers(replica: Replica, tables: Tables) -> Site:
    formats = {"logits": replica.logits_format}
    kernels = replica.deepep_mode, replica.runs_perfdb_decode, replica.mla_decode
    return Site(tables, replica.device, replica.parallelism, replica.kv_cache_dtype, formats, *kernels)
