"""Inputs, the check and the timed calls of block-sparse attention."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from perfdb.kernels.block_sparse.case_spec import CaseSpec
from perfdb.kernels.block_sparse.config import TileConfig
from perfdb.kernels.block_sparse.layout import Layout, queries_of
from perfdb.kernels.block_sparse.operands import Call, Rotary
from perfdb.kernels.block_sparse.reference import Plain
from perfdb.kernels.checking import largest, sample_rows, worst_row_error
from perfdb.kernels.tensors import random_tensor, torch_dtype


class Expected(NamedTuple):
    tokens: torch.Tensor  # a sample of the new ones
    output: torch.Tensor
    appended: torch.Tensor
    call: Call  # whose caches the kernel must append to


def random_call(
    lengths: Sequence[int],
    new_tokens: int,
    heads: tuple[int, int, int],
    layout: Layout,
    *,
    device: str,
    dtype: str,
    rotary_dim: int = 0,
) -> Call:
    """`heads` is (query heads, KV heads, head size). The caches hold NaN from the new tokens on."""

    def random(*shape: int) -> torch.Tensor:
        return random_tensor(*shape, dtype=torch_dtype(dtype), device=device)

    (num_heads, kv_heads, dim), batch, total = heads, len(lengths), max(*lengths, new_tokens)
    query, key, value = (random(batch, new_tokens, n * dim) for n in (num_heads, kv_heads, kv_heads))
    k_cache, v_cache = (random(batch, kv_heads, total + 8, dim) for _ in range(2))
    angles = torch.rand(total, rotary_dim // 2, device=device) * 2 * torch.pi
    rotary = Rotary(angles.cos().to(query.dtype), angles.sin().to(query.dtype)) if rotary_dim else None
    counts = torch.tensor(lengths, dtype=torch.int32, device=device)
    return poisoned(Call(query, key, value, k_cache, v_cache, layout, counts, total, rotary))


def poisoned(call: Call) -> Call:
    """Put NaN wherever the call must write before it reads, or must not read at all."""
    rows = torch.arange(call.k_cache.shape[2], device=call.lengths.device)
    unused = (rows >= (call.lengths - call.query.shape[1])[:, None])[:, None, :, None]
    for cache in (call.k_cache, call.v_cache):
        cache.masked_fill_(unused, torch.nan)
    return call


def case_call(spec: CaseSpec, dtype: str, device: str) -> Call:
    tensors = {
        name: torch.from_numpy(filler.fill()).to(device, torch_dtype(dtype))
        for name, filler in spec.fillers.items()
    }
    rotary = None
    if "cosCacheT" in tensors:
        rotary = Rotary(tensors["cosCacheT"], tensors["sinCacheT"], spec.rotary_interleaved)
    return Call(
        query=tensors["queryT"],
        key=tensors.get("keyT"),
        value=tensors.get("valueT"),
        k_cache=tensors["pastKeyT"],
        v_cache=tensors["pastValueT"],
        layout=Layout.from_csr(spec.block_row_indices, spec.block_col_indices, spec.shape["block_size"]),
        lengths=torch.tensor(spec.lengths, dtype=torch.int32, device=device),
        total_length=spec.total_length,
        rotary=rotary,
        scale=spec.scale,
    )


def make_inputs(point: Mapping[str, Any], device: str) -> Call:
    dtype = point["attn_dtype"]
    if torch_dtype(dtype).itemsize < 2:
        raise NotImplementedError(f"this op has no {dtype} form")
    if "case" in point:
        return case_call(point["case"].spec, dtype, device)
    lengths = [point["isl"] + point["step"]] * point["batch_size"]
    pattern = (point[name] for name in ("block_size", "num_layouts", "local_blocks", "vertical_stride"))
    layout = Layout.strided(lengths[0], *pattern) if point["local_blocks"] else None
    queries = queries_of(lengths, point["isl"])
    if layout is None or layout.visible_pairs(point["num_heads"], queries) != point["qk_pairs"]:
        raise NotImplementedError(
            "qk_pairs does not define a layout; give local_blocks and vertical_stride, or a file of cases"
        )
    heads = (point["num_heads"], point["num_key_value_heads"], point["head_dim"])
    return random_call(
        lengths, point["isl"], heads, layout, device=device, dtype=dtype, rotary_dim=point["rotary_dim"]
    )


def _appended(call: Call) -> torch.Tensor:
    """[keys and values, batch, new tokens, KV heads, head size] as the caches hold them."""
    new_tokens, device = call.query.shape[1], call.query.device
    rows = (call.lengths - new_tokens).clamp_min(0)[:, None] + torch.arange(new_tokens, device=device)
    seqs = torch.arange(len(rows), device=device)[:, None]
    return torch.stack([cache[seqs, :, rows] for cache in (call.k_cache, call.v_cache)])


def reference(call: Call) -> Expected:
    tokens = sample_rows(call.query.shape[1], call.query.device)
    return Expected(tokens, Plain(call)(tokens), _appended(call).float(), call)


def error(output: torch.Tensor, expected: Expected) -> float:
    """The larger of the errors in the output and in the appended rows, leaving out a prompt's padding."""
    call = expected.call
    is_real = torch.arange(output.shape[1], device=output.device) < call.lengths[:, None]
    if not output[is_real].isfinite().all():
        return torch.nan
    sampled = is_real[:, expected.tokens]
    in_output = worst_row_error(output[:, expected.tokens][sampled], expected.output[sampled])
    in_cache = worst_row_error(_appended(call), expected.appended)
    return largest(in_output, in_cache)


def prepare_plain(call: Call, config: Mapping[str, Any]) -> Callable[[], torch.Tensor]:
    return Plain(poisoned(call))


def prepare_triton(call: Call, config: Mapping[str, Any]) -> Callable[[], torch.Tensor]:
    from perfdb.kernels.block_sparse.attention import block_sparse_attention  # the plain path needs no Triton

    chosen = TileConfig(**config) if config else None
    poisoned(call)
    return lambda: block_sparse_attention(*call, config=chosen)
