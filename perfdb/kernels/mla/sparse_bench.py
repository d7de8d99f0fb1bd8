"""Inputs, the plain reference and the timed calls of sparse MLA."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from perfdb.kernels.checking import Sampled, poison_next_output, sample_rows
from perfdb.kernels.lengths import kv_lengths, new_tokens
from perfdb.kernels.mla import entries
from perfdb.kernels.mla.decode_bench import SM_SCALE
from perfdb.kernels.mla.latent_config import KEY_WIDTH, VALUE_WIDTH, LatentConfig
from perfdb.kernels.tensors import random_tensor, torch_dtype


class SparseInputs(NamedTuple):
    q: torch.Tensor  # [tokens, heads, 576]
    kv_cache: torch.Tensor  # [slots, 576], or `entries`
    indices: torch.Tensor  # [tokens, topk]


def ragged_inputs(
    new_lens: Sequence[int],
    kv_lens: Sequence[int],
    num_heads: int,
    *,
    topk: int,
    device: str,
    dtype: str = "bfloat16",
    kv_dtype: str | None = None,
) -> SparseInputs:
    """Each query lists distinct keys from all over its own past, in no order, and then -1."""
    new, lengths = torch.tensor([new_lens, kv_lens], device=device)
    sequence = torch.repeat_interleave(new)[:, None]  # of each query
    tokens = torch.arange(len(sequence), device=device)[:, None]
    visible = (lengths - new.cumsum(0))[sequence] + tokens + 1
    first_slot = (lengths.cumsum(0) - lengths)[sequence]
    listed = visible.clamp_max(topk)
    places = torch.arange(topk, device=device)
    strata = (
        places * 1_000_003 + torch.randint(topk, tokens.shape, device=device)
    ) % listed  # a prime, so a shuffle
    low, high = strata * visible // listed, (strata + 1) * visible // listed
    keys = low + torch.randint(2**31, low.shape, device=device) % (high - low)
    indices = torch.where(places < listed, first_slot + keys, -1).int()
    q = random_tensor(len(tokens), num_heads, KEY_WIDTH, dtype=torch_dtype(dtype), device=device)
    if kv_dtype == entries.DTYPE_NAME:
        cache = entries.to_entries(random_tensor(sum(kv_lens), KEY_WIDTH, dtype=q.dtype, device=device))
    else:
        cache = random_tensor(sum(kv_lens), KEY_WIDTH, dtype=torch_dtype(kv_dtype or dtype), device=device)
    if indices.numel() < 4 * len(cache):  # with more entries than that, hardly any slot is unused
        unused = torch.ones(len(cache), dtype=torch.bool, device=device)
        unused[indices[indices >= 0]] = False
        cache.view(torch.uint8)[unused] = 0xFF  # NaN in every floating-point type
    return SparseInputs(q, cache, indices)


def make_inputs(point: Mapping[str, Any], device: str) -> SparseInputs:
    return ragged_inputs(
        new_tokens(point),
        kv_lengths(point),
        point["num_heads"],
        topk=point["topk"],
        device=device,
        dtype=point["mla_dtype"],
        kv_dtype=point["kv_cache_dtype"],
    )


def plain_sparse(inputs: SparseInputs) -> torch.Tensor:
    q, cache, indices = inputs
    absent = (indices < 0) | (indices >= len(cache))
    keys = entries.widened(cache.view(torch.uint8)[indices.masked_fill(absent, 0)].view(cache.dtype))
    keys.masked_fill_(absent[:, :, None], 0)
    scores = (q.float() @ keys.mT * SM_SCALE).masked_fill_(absent[:, None], -torch.inf)
    return scores.softmax(-1).masked_fill_(absent[:, None], 0) @ keys[..., :VALUE_WIDTH]


def reference(inputs: SparseInputs) -> Sampled:
    rows = sample_rows(len(inputs.q), inputs.q.device)
    return Sampled(0, rows, plain_sparse(SparseInputs(inputs.q[rows], inputs.kv_cache, inputs.indices[rows])))


def prepare_plain(inputs: SparseInputs, config: Mapping[str, Any]) -> Callable[[], torch.Tensor]:
    return lambda: plain_sparse(inputs)


def prepare_triton(inputs: SparseInputs, config: Mapping[str, Any]) -> Callable[[], torch.Tensor]:
    from perfdb.kernels.mla.latent import sparse_mla  # the plain path needs no Triton

    chosen = LatentConfig(**config)
    poison_next_output(inputs.q, VALUE_WIDTH)
    return lambda: sparse_mla(*inputs, sm_scale=SM_SCALE, config=chosen)
