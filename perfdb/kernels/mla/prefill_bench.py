"""Inputs and the timed call of MLA prefill. Its reference is that of dense attention."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from perfdb.kernels.checking import poison_next_output
from perfdb.kernels.dense import Attention, Packed
from perfdb.kernels.lengths import is_ragged, kv_lengths, new_tokens
from perfdb.kernels.mla.prefill_config import PrefillConfig
from perfdb.kernels.tensors import random_tensor, torch_dtype


def make_inputs(point: Mapping[str, Any], device: str) -> Attention | Packed:
    if point["kv_cache_dtype"] != point["mla_dtype"]:
        raise NotImplementedError("prefill reads projected keys, so kv_cache_dtype must be mla_dtype")
    dtype, new_lens, kv_lens = torch_dtype(point["mla_dtype"]), new_tokens(point), kv_lengths(point)
    q, k, v = (
        random_tensor(sum(lengths), point["num_heads"], width, dtype=dtype, device=device)
        for lengths, width in ((new_lens, 192), (kv_lens, 192), (kv_lens, 128))
    )
    if is_ragged(point):
        return Packed.of(q, k, v, new_lens, kv_lens)
    return Attention(*(tensor.unflatten(0, (point["batch_size"], -1)) for tensor in (q, k, v)))


def packed(inputs: Attention | Packed) -> Packed:
    if isinstance(inputs, Packed):
        return inputs
    batch, new, total = *inputs.q.shape[:2], inputs.k.shape[1]
    q, k, v = (tensor.flatten(0, 1) for tensor in inputs)
    return Packed.of(q, k, v, [new] * batch, [total] * batch)


def prepare_triton(inputs: Attention | Packed, config: Mapping[str, Any]) -> Callable[[], torch.Tensor]:
    from perfdb.kernels.mla.prefill import mla_prefill  # the other implementations need no Triton

    q, k, v, q_starts, k_starts, new_lens, _ = packed(inputs)
    chosen, longest, out_shape = PrefillConfig(**config), max(new_lens), (*inputs.q.shape[:-1], 128)
    poison_next_output(q, 128)
    return lambda: mla_prefill(
        q, k, v, q_starts, k_starts, longest, sm_scale=q.shape[-1] ** -0.5, config=chosen
    ).view(out_shape)
