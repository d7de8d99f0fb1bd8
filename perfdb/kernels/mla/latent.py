"""MLA with the up-projections absorbed: all heads attend to one cache of 576-wide latent rows."""

from typing import Any

import torch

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
)
from perfdb.kernels.mla.plan import DecodePlan, StepShape, check_plan, plan_decode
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


def _with_strides(parts: tuple[torch.Tensor, ...]) -> tuple[tuple[torch.Tensor, int, int], ...]:
    """Returns the latent and the rotary part, each with its strides of tokens and of heads."""
    if len(parts) == 1:
        parts = parts[0][..., :VALUE_WIDTH], parts[0][..., VALUE_WIDTH:]
    by_token = [(part if part.stride(-1) == 1 else part.contiguous()).flatten(0, -3) for part in parts]
    return tuple((part, part.stride(0), part.stride(1)) for part in by_token)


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
    q = parts[0]
    require(sum(each.shape[-1] for each in parts) == KEY_WIDTH, "q must be 576 wide")
    require(q.dtype in (torch.bfloat16, torch.float16), "q's dtype must be bfloat16 or float16")
    if cache.dtype == torch.uint8:
        require(cache.shape[-1] == ENTRY_BYTES, "a kv_cache of dtype uint8 must hold entries of 656 bytes")
    else:
        require(cache.shape[-1] == KEY_WIDTH, "kv_cache must be 576 wide")
        require(
            cache.dtype in (q.dtype, torch.float8_e4m3fn), "kv_cache must have q's dtype or float8_e4m3fn"
        )
    require(cache.is_contiguous(), "kv_cache must be contiguous")
    require(
        table.dim() == 2 and len(table) == len(q), "the page table or indices must have a row for each of q's"
    )
    require(table.dtype == torch.int32, "the page table or indices must be int32")
    require(sm_scale > 0 and kv_scale > 0, "sm_scale and kv_scale must be positive")
    out = q.new_empty((*q.shape[:-1], VALUE_WIDTH))
    if out.numel() == 0:
        return out
    heads, query_len = q.shape[-2], q.shape[1] if q.dim() == 4 else 1
    (num_pages, page_size, _), width, gpu = cache.shape, table.shape[1], gpu_at(q.device)
    problem = Problem(len(q), heads * query_len, max(1, width * page_size), cache.itemsize)
    if plan:
        check_plan(plan, StepShape(len(q), query_len, heads, page_size), config)
    config = plan.config if plan else checked_config(config, problem, gpu)

    overlap = gpu.sm_version >= 90  # from Hopper on, a kernel can be launched while the one before runs
    table = table.contiguous()
    if lengths is None:
        table, lengths = pack_lists(table, num_pages, overlap)
    options: dict[str, Any] = {"num_warps": config.num_warps, "num_stages": config.num_stages}
    if overlap:
        options["launch_pdl"] = True
    if config.path == "hopper":
        from perfdb.kernels.mla.latent_hopper import kernel as hopper  # the interpreter cannot load Gluon

        kernel = hopper.latent_kernel
        options |= hopper.describe(cache)
    else:
        kernel = latent_portable.latent_kernel
        options |= {"BLOCK_H": config.block_h, "BLOCK_N": config.block_n}
        options |= {"ON_GPU": gpu != INTERPRETER, "OVERLAP": overlap}

    row_tiles, workers = grid(config, problem, gpu)
    queries: Any
    if plan and plan.tables:
        queries, records, workers = _with_strides(parts), plan.tables.records, plan.workers
        pieces = allocate_pieces(out, workers, problem.rows, plan.tables.resumed)
    else:
        queries, records = torch.cat(parts, -1) if len(parts) > 1 else q.contiguous(), None
        pieces = allocate_pieces(out, workers, problem.rows)
    scales = (float(sm_scale * kv_scale * LOG2_E), float(kv_scale))
    sizes = (len(q), width, heads, query_len)
    kernel[row_tiles, workers](
        queries, cache, table, lengths, records, *pieces, *scales, *sizes, PAGE_SIZE=page_size, **options
    )
    combine(pieces, overlap, 0 if records is None else workers)
    return out
