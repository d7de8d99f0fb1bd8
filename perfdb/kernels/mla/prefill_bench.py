"""Inputs and the timed call of MLA prefill. Its reference is that of dense attention."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from perfdb.kernels.checking import poison_next_output
from perfdb.kernels.dense import Attention
from perfdb.kernels.mla.prefill_config import PrefillConfig
from perfdb.kernels.tensors import random_tensor, torch_dtype


def make_inputs(point: Mapping[str, Any], device: str) -> Attention:
    if point["kv_cache_dtype"] != point["mla_dtype"]:
        raise NotImplementedError("prefill reads projected keys, so kv_cache_dtype must be mla_dtype")
    dtype, total = torch_dtype(point["mla_dtype"]), point["isl"] + point["step"]
    shapes = ((point["isl"], 192), (total, 192), (total, 128))
    batch, heads = point["batch_size"], point["num_heads"]
    return Attention(
        *(random_tensor(batch, n, heads, width, dtype=dtype, device=device) for n, width in shapes)
    )


def prepare_triton(inputs: Attention, config: Mapping[str, Any]) -> Callable[[], torch.Tensor]:
    from perfdb.kernels.mla.prefill import mla_prefill  # the other implementations need no Triton

    (batch, new, _, width), chosen = inputs.q.shape, PrefillConfig(**config)
    q, k, v = (tensor.flatten(0, 1) for tensor in inputs)
    sequences = torch.arange(batch + 1, dtype=torch.int32, device=q.device)
    starts = (sequences * new, sequences * inputs.k.shape[1])
    poison_next_output(q, 128)
    return lambda: mla_prefill(q, k, v, *starts, new, sm_scale=width**-0.5, config=chosen).unflatten(
        0, (batch, new)
    )
