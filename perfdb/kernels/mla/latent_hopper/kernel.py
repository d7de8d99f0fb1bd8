"""The kernel's entry point, which deals out the work and starts the warpgroups."""

from functools import lru_cache

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language.extra.cuda import gdc_wait

from perfdb.kernels.gluon import Descriptor
from perfdb.kernels.mla.latent_hopper import fp8_keys, fp8_values
from perfdb.kernels.mla.latent_hopper.accumulating import accumulate_and_copy, accumulate_and_fetch
from perfdb.kernels.mla.latent_hopper.fetching import Cache
from perfdb.kernels.mla.latent_hopper.pieces import Output
from perfdb.kernels.mla.latent_hopper.queries import Queries
from perfdb.kernels.mla.latent_hopper.scoring import score
from perfdb.kernels.mla.latent_hopper.state import SWIZZLED, TILE, allocate_buffers, allocate_fp8_buffers
from perfdb.kernels.mla.schedule import SCAN_WIDTH, prefetch_pages
from perfdb.kernels.mla.shares import SIZES, Share, find_share, prefetch_plan
from perfdb.kernels.tensors import enter_cuda_context

# Each warp scans all the lengths by itself, which needs no barrier.
SCAN = gl.constexpr(gl.BlockedLayout([SCAN_WIDTH.value // 32], [32], [4], [0]))


@lru_cache
def _layout(columns: int, itemsize: int) -> gl.NVMMASharedLayout:
    return gl.NVMMASharedLayout(min(128, columns * itemsize), 8 * itemsize, rank=3)


def _descriptor(cache: torch.Tensor, columns: int) -> Descriptor:
    block, layout = [1, TILE.value, columns], _layout(columns, cache.itemsize)
    return Descriptor(cache, list(cache.shape), list(cache.stride()), block, layout)


def describe(kv_cache: torch.Tensor) -> tuple[Descriptor | None, ...]:
    """The kernel's arguments for the copy engine, which serves if no tile can straddle two pages."""
    if kv_cache.shape[1] % TILE.value or 0 in kv_cache.shape or kv_cache.dtype == torch.uint8:
        return None, None
    enter_cuda_context(kv_cache.device)
    if kv_cache.itemsize == 1:  # its latent values are fetched as pairs
        return _descriptor(kv_cache.view(torch.int16), 256), _descriptor(kv_cache, 64)
    return _descriptor(kv_cache, 512), _descriptor(kv_cache, 64)


@gluon.jit(do_not_specialize=SIZES)
def latent_kernel(
    q_ptr: gl.tensor,
    rotary_ptr: gl.tensor,
    q_token_stride: gl.tensor,
    q_head_stride: gl.tensor,
    rotary_token_stride: gl.tensor,
    rotary_head_stride: gl.tensor,
    cache_ptr: gl.tensor,
    table_ptr: gl.tensor,
    lens_ptr: gl.tensor,
    records_ptr: gl.tensor,
    out_ptr: gl.tensor,
    partial_ptr: gl.tensor,
    lse_ptr: gl.tensor,
    resumed_ptr: gl.tensor,
    qk_scale: gl.tensor,
    v_scale: gl.tensor,
    batch: gl.tensor,
    table_width: gl.tensor,
    num_heads: gl.tensor,
    query_len: gl.tensor,
    latent_descriptor: gl.base_value,
    rotary_descriptor: gl.base_value,
    PAGE_SIZE: gl.constexpr,
    OWN_ROWS: gl.constexpr,  # from `latent_config.own_rows`
) -> None:
    """Takes the portable kernel's grid and arguments. Launch it with 4 warps; it starts the others."""
    DTYPE: gl.constexpr = out_ptr.dtype.element_ty
    IS_FP8: gl.constexpr = cache_ptr.dtype.element_ty.primitive_bitwidth == 8
    BY_TMA: gl.constexpr = latent_descriptor is not None
    worker, workers = gl.program_id(1), gl.num_programs(1)
    gdc_wait()
    prefetch_pages(table_ptr, table_width, batch, worker, workers)
    lanes = gl.arange(0, SCAN_WIDTH, SCAN)
    piece, first_tile, steps = find_share(lens_ptr, records_ptr, resumed_ptr, lanes, batch, TILE)
    if steps == 0:
        return

    share = Share(lens_ptr, records_ptr, piece, first_tile, steps)
    prefetch_plan(share, resumed_ptr)
    cache = Cache(cache_ptr, table_ptr, table_width, (latent_descriptor, rotary_descriptor) if BY_TMA else ())
    output = Output(out_ptr, partial_ptr, num_heads * query_len)
    q = (q_ptr, rotary_ptr, q_token_stride, q_head_stride, rotary_token_stride, rotary_head_stride)
    queries = Queries(q, lse_ptr, qk_scale, v_scale, num_heads, query_len)
    if IS_FP8:
        q_shared = fp8_keys.allocate_q()
        buffers = allocate_fp8_buffers(cache_ptr.dtype.element_ty.is_uint8(), BY_TMA)
        gl.warp_specialize(
            [
                (score, (share, buffers, q_shared, queries, True, BY_TMA, OWN_ROWS)),
                (fp8_values.accumulate, (share, buffers, output, cache, PAGE_SIZE, OWN_ROWS)),
            ],
            [8],
            [184],  # the rest of the registers are `score`'s
        )
    else:
        q_tail = gl.allocate_shared_memory(DTYPE, [TILE, 128], SWIZZLED)
        buffers = allocate_buffers(DTYPE, BY_TMA)
        gl.warp_specialize(
            [
                (score, (share, buffers, q_tail, queries, False, BY_TMA, OWN_ROWS)),
                (
                    accumulate_and_fetch if BY_TMA else accumulate_and_copy,
                    (share, buffers, output, cache, PAGE_SIZE),
                ),
            ],
            [8],
            [160],
        )
