"""MLA with the up-projections absorbed: all heads attend to one cache of 576-wide latent rows."""

import math
from typing import Any

import torch

from perfdb.kernels.gpu import cdiv
from perfdb.kernels.launching import VECTOR_BYTES, Launcher
from perfdb.kernels.mla import latent_portable
from perfdb.kernels.mla.combine import allocate_pieces, combine
from perfdb.kernels.mla.entries import ENTRY_BYTES
from perfdb.kernels.mla.key_lists import pack_lists
from perfdb.kernels.mla.latent_config import (
    KEY_WIDTH,
    VALUE_WIDTH,
    LatentConfig,
    Problem,
    checked_config,
    grid,
    own_rows,
)
from perfdb.kernels.mla.plan import DecodePlan, StepShape, check_plan, plan_decode
from perfdb.kernels.mla.shares import STRIDE_UNIT
from perfdb.kernels.tensors import INTERPRETER, LOG2_E, gpu_at, require

__all__ = ["DecodePlan", "mla_decode", "plan_decode", "sparse_mla"]

Parts = tuple[torch.Tensor, torch.Tensor]  # of a query: the 512 latent columns, and the 64 rotary ones


def mla_decode(
    q: torch.Tensor | Parts,
    kv_cache: torch.Tensor,
    page_table: torch.Tensor,
    seq_lens: torch.Tensor,
    *,
    sm_scale: float,
    kv_scale: float = 1.0,
    config: LatentConfig | None = None,
    plan: DecodePlan | None = None,
) -> torch.Tensor:
    """Attend from the last tokens of each sequence to its cache.

    q: [batch, heads, 576], or [batch, query_len, heads, 576] for causal speculative tokens.
    It may be a pair, of the first 512 columns and the last 64, which a call with a plan reads in place.
    kv_cache: [pages, page_size, 576] of q's dtype or float8_e4m3fn; it is read as value * kv_scale.
    page_table: int32 [batch, max_pages]. seq_lens: int32 [batch], query tokens included.
    plan: from `plan_decode` on this page table and these lengths.
    Returns q's shape with 512 for 576. A query that sees no key gets zeros.
    """
    parts = (q,) if isinstance(q, torch.Tensor) else q
    shape = parts[0].shape
    require(len(shape) in (3, 4), "q must be [batch, heads, 576] or [batch, query_len, heads, 576]")
    if len(parts) > 1:
        shapes = [(*shape[:-1], width) for width in (VALUE_WIDTH, KEY_WIDTH - VALUE_WIDTH)]
        are_alike = [each.shape for each in parts] == shapes and parts[0].dtype == parts[-1].dtype
        require(are_alike, "q's two parts must be 512 and 64 wide, and otherwise alike")
    require(kv_cache.dim() == 3, "kv_cache must be [pages, page_size, 576]")
    require(seq_lens.shape == shape[:1] and seq_lens.dtype == torch.int32, "seq_lens must be int32 [batch]")
    return _attend(parts, kv_cache, page_table, seq_lens.contiguous(), sm_scale, kv_scale, config, plan)


def sparse_mla(
    q: torch.Tensor,
    kv_cache: torch.Tensor,
    indices: torch.Tensor,
    *,
    sm_scale: float,
    kv_scale: float = 1.0,
    config: LatentConfig | None = None,
) -> torch.Tensor:
    """Attend from each query token to its own list of keys, in prefill or decode.

    q: [tokens, heads, 576]. kv_cache: [slots, 576], as in `mla_decode`, or uint8 [slots, 656] of vLLM's
    `fp8_ds_mla` entries.
    indices: int32 [tokens, topk]; -1, or any other that is no slot, names no key.
    Returns [tokens, heads, 512]. A query with no key gets zeros.
    """
    require(q.dim() == 3, "q must be [tokens, heads, 576]")
    require(kv_cache.dim() == 2, "kv_cache must be [slots, 576]")
    return _attend((q,), kv_cache[:, None], indices, None, sm_scale, kv_scale, config, None)


def _aligned(part: torch.Tensor, has_fit_strides: bool) -> torch.Tensor:
    """Returns it with rows that start at multiples of 16 bytes. It is a copy only where it must be."""
    is_aligned = has_fit_strides and part.data_ptr() % VECTOR_BYTES == 0
    return part if is_aligned else part.clone(memory_format=torch.contiguous_format)


def _by_token(part: torch.Tensor) -> torch.Tensor:
    """Returns [tokens, heads, width]."""
    part = part.flatten(0, -3)
    token_stride, head_stride, stride = part.stride()
    return _aligned(part, stride == 1 and (token_stride | head_stride) % STRIDE_UNIT.value == 0)


def _query_arguments(parts: tuple[torch.Tensor, ...], is_planned: bool) -> tuple[Any, ...]:
    """Returns them as `shares.query_rows` takes them."""
    if not is_planned:
        q = torch.cat(parts, -1) if len(parts) > 1 else parts[0]
        return _aligned(q, q.is_contiguous()), None, None, None, None, None
    latent = _by_token(parts[0])
    rotary = _by_token(parts[1]) if len(parts) > 1 else latent[..., VALUE_WIDTH:]
    strides = (*latent.stride()[:2], *rotary.stride()[:2])
    return latent, rotary, *(stride // STRIDE_UNIT.value for stride in strides)


def _check(parts: tuple[torch.Tensor, ...], cache: torch.Tensor, table: torch.Tensor) -> None:
    q = parts[0]
    require(len(parts) > 1 or q.shape[-1] == KEY_WIDTH, "q must be 576 wide")
    require(q.dtype in (torch.bfloat16, torch.float16), "q's dtype must be bfloat16 or float16")
    if cache.dtype == torch.uint8:
        require(cache.shape[-1] == ENTRY_BYTES, "a kv_cache of dtype uint8 must hold entries of 656 bytes")
    else:
        require(cache.shape[-1] == KEY_WIDTH, "kv_cache must be 576 wide")
        is_readable = cache.dtype in (q.dtype, torch.float8_e4m3fn)
        require(is_readable, "kv_cache must have q's dtype or float8_e4m3fn")
    require(cache.is_contiguous(), "kv_cache must be contiguous")
    has_rows = table.dim() == 2 and table.shape[0] == q.shape[0]
    require(has_rows, "the page table or indices must have a row for each of q's")
    require(table.dtype == torch.int32, "the page table or indices must be int32")


def _attend(
    parts: tuple[torch.Tensor, ...],  # q, whole or in two
    cache: torch.Tensor,
    table: torch.Tensor,
    lengths: torch.Tensor | None,
    sm_scale: float,
    kv_scale: float,
    config: LatentConfig | None,
    plan: DecodePlan | None,
) -> torch.Tensor:
    _check(parts, cache, table)
    require(sm_scale > 0 and kv_scale > 0, "sm_scale and kv_scale must be positive")
    *leading, heads, _ = parts[0].shape
    out = parts[0].new_empty((*leading, heads, VALUE_WIDTH))
    if out.numel() == 0:
        return out
    batch, query_len = leading[0], math.prod(leading[1:])
    (num_pages, page_size, _), width, gpu = cache.shape, table.shape[1], gpu_at(out.device)
    rows, records, resumed = heads * query_len, None, None
    if plan:
        check_plan(plan, StepShape(batch, query_len, heads, page_size), config)
        config, workers = plan.config, plan.workers
        if plan.tables:
            records, resumed = plan.tables.records, plan.tables.resumed
    else:
        problem = Problem(batch, rows, max(1, width * page_size), cache.itemsize)
        config = checked_config(config, problem, gpu)
        workers = grid(config, problem, gpu)[1]

    overlap = gpu.sm_version >= 90  # from Hopper on, a kernel can be launched while the one before runs
    table = table.contiguous()
    if lengths is None:
        table, lengths = pack_lists(table, num_pages, overlap)
    queries = _query_arguments(parts, records is not None)
    pieces = allocate_pieces(out, workers, rows, resumed)
    scales = (float(sm_scale * kv_scale * LOG2_E), float(kv_scale))
    arguments = (*queries, cache, table, lengths, records, *pieces, *scales, batch, width, heads, query_len)
    options: dict[str, Any] = {"PAGE_SIZE": page_size, "launch_pdl": overlap}
    options |= {"num_warps": config.num_warps, "num_stages": config.num_stages}
    if config.path == "hopper":
        from perfdb.kernels.mla.latent_hopper import kernel as hopper  # the interpreter cannot load Gluon

        kernel, arguments = hopper.latent_kernel, (*arguments, *hopper.describe(cache))
        options["OWN_ROWS"] = own_rows(config, rows, cache.itemsize)
    else:
        kernel = latent_portable.latent_kernel
        options |= {"BLOCK_H": config.block_h, "BLOCK_N": config.block_n}
        options |= {"ON_GPU": gpu != INTERPRETER, "OVERLAP": overlap}

    launcher = Launcher(*queries[: 1 if records is None else 2], cache, table, lengths)
    variant = (records is None, arguments[-1] is None)  # without a plan, and without the copy engine
    launcher.launch(kernel, (cdiv(rows, config.block_h), workers, 1), arguments, variant, **options)
    combine(launcher, pieces, overlap, 0 if records is None else workers)
    return out
