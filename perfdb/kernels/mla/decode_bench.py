"""Inputs, the plain reference and the timed calls of MLA decode."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from perfdb.kernels.checking import poison_next_output
from perfdb.kernels.gpu import cdiv
from perfdb.kernels.lengths import kv_lengths, shared_prefixes
from perfdb.kernels.mla.latent_config import KEY_WIDTH, VALUE_WIDTH, LatentConfig
from perfdb.kernels.tensors import random_tensor, torch_dtype

SM_SCALE = 192**-0.5  # DeepSeek's, from the head size before absorption
REFERENCE_TOKENS = 2**19  # gathered at once, which bounds the reference's memory


class DecodeInputs(NamedTuple):
    q: torch.Tensor  # [batch, query_len, heads, 576]
    kv_cache: torch.Tensor
    page_table: torch.Tensor
    seq_lens: torch.Tensor


def ragged_inputs(
    lengths: Sequence[int],
    num_heads: int,
    *,
    device: str,
    dtype: str,
    kv_dtype: str | None = None,
    page_size: int = 64,
    query_len: int = 1,
    max_len: int = 0,
    shared: Iterable[tuple[Sequence[int], int]] = (),
) -> DecodeInputs:
    """Random values in shuffled pages, with NaN in every slot that no sequence uses.

    The page table is wide enough for the longest sequence, and for `max_len` tokens. For each (rows, tokens)
    of `shared`, those rows begin with the same whole pages, as many as fit in `tokens` and in the row.
    A later pair may extend an earlier one.
    """
    seq_lens = torch.tensor(lengths, dtype=torch.int32, device=device)
    width = max(1, cdiv(max([max_len, *lengths]), page_size))
    keys_left = seq_lens[:, None] - page_size * torch.arange(width, device=device)  # from each page on
    in_use = keys_left > 0
    # For each entry of the table, the one whose page it lists.
    owners = torch.arange(keys_left.numel(), device=device).view_as(keys_left)
    for rows, tokens in shared:
        longest = max(rows, key=lengths.__getitem__)
        entries = list(rows), slice(tokens // page_size)
        owners[entries] = owners[longest, entries[1]].where(keys_left[entries] >= page_size, owners[entries])
    distinct, pages = owners[in_use].unique(return_inverse=True)
    shuffled = torch.randperm(len(distinct) + 1, dtype=torch.int32, device=device)
    table = shuffled[0].repeat(len(lengths), width)  # a page that holds no key
    table[in_use] = shuffled[1:][pages]
    keys_in_page = torch.zeros(len(shuffled), dtype=torch.int64, device=device)
    keys_in_page[shuffled[1:]] = keys_left.flatten()[distinct]
    unused = torch.arange(page_size, device=device) >= keys_in_page[:, None]

    cache = random_tensor(unused.numel(), KEY_WIDTH, dtype=torch_dtype(kv_dtype or dtype), device=device)
    cache.view(torch.uint8)[unused.flatten().nonzero()[:, 0]] = 0xFF  # NaN in every floating-point type
    q = random_tensor(len(lengths), query_len, num_heads, KEY_WIDTH, dtype=torch_dtype(dtype), device=device)
    return DecodeInputs(q, cache.view(-1, page_size, KEY_WIDTH), table, seq_lens)


def make_inputs(point: Mapping[str, Any], device: str) -> DecodeInputs:
    return ragged_inputs(
        kv_lengths(point),
        point["num_heads"],
        device=device,
        dtype=point["mla_dtype"],
        kv_dtype=point["kv_cache_dtype"],
        page_size=point["page_size"],
        query_len=point["query_len"],
        shared=shared_prefixes(point),
    )


def plain_decode(inputs: DecodeInputs, dtype: torch.dtype) -> torch.Tensor:
    """Gather each sequence's pages and attend, with the products in `dtype`."""
    q, cache, table, lengths = inputs
    batch, query_len, heads, _ = q.shape
    keys = cache.view(torch.uint8)[table.long()].view(cache.dtype).flatten(1, 2).to(dtype)
    positions = torch.arange(keys.shape[1], device=q.device)
    keys.masked_fill_((positions >= lengths[:, None])[:, :, None], 0)
    scores = (q.flatten(1, 2).to(dtype) @ keys.mT).float().view(batch, query_len, heads, -1) * SM_SCALE
    visible = lengths[:, None] - torch.arange(query_len - 1, -1, -1, device=q.device)
    hidden = (positions >= visible[:, :, None])[:, :, None]
    weights = scores.masked_fill_(hidden, -torch.inf).softmax(-1).masked_fill_(hidden, 0).to(dtype)
    return (weights.flatten(1, 2) @ keys[..., :VALUE_WIDTH]).view(batch, query_len, heads, VALUE_WIDTH)


def reference(inputs: DecodeInputs) -> torch.Tensor:
    """In groups of similar lengths, so that little is padding."""
    q, cache, table, lengths = inputs
    out = q.new_empty((*q.shape[:-1], VALUE_WIDTH), dtype=torch.float32)
    by_length = lengths.argsort(descending=True)
    descending, done = lengths[by_length].tolist(), 0
    while done < len(descending):
        longest = max(1, descending[done])
        similar = sum(4 * length >= descending[done] for length in descending[done:])
        group = by_length[done : done + min(similar, max(1, REFERENCE_TOKENS // longest))]
        pages = table[group, : cdiv(longest, cache.shape[1])]
        out[group] = plain_decode(DecodeInputs(q[group], cache, pages, lengths[group]), torch.float32)
        done += len(group)
    return out


def prepare_plain(inputs: DecodeInputs, config: Mapping[str, Any]) -> Callable[[], torch.Tensor]:
    # Most CPUs have no 16-bit arithmetic, and torch emulates it far slower than it converts.
    dtype = inputs.q.dtype if inputs.q.is_cuda else torch.float32
    return lambda: plain_decode(inputs, dtype)


def plan_arguments(inputs: DecodeInputs) -> dict[str, Any]:
    """Returns all that `plan_decode` takes from them."""
    q, cache, table, lengths = inputs
    return {
        "page_table": table,
        "seq_lens": lengths,
        "page_size": cache.shape[1],
        "num_heads": q.shape[2],
        "query_len": q.shape[1],
        "kv_dtype": cache.dtype,
    }


def prepare_triton(inputs: DecodeInputs, config: Mapping[str, Any]) -> Callable[[], torch.Tensor]:
    """An engine's layers have one plan between them, so making it is not timed."""
    from perfdb.kernels.mla.latent import mla_decode, plan_decode  # the plain path needs no Triton

    plan = plan_decode(**plan_arguments(inputs), config=LatentConfig(**config))
    poison_next_output(inputs.q, VALUE_WIDTH)
    return lambda: mla_decode(*inputs, sm_scale=SM_SCALE, plan=plan)
