"""The kernel's entry point, which deals out the work and starts the warpgroups."""

from functools import lru_cache

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language.extra.cuda import gdc_wait

from perfdb.kernels.gluon import Descriptor
from perfdb.kernels.mla.latent_hopper.accumulating import (
    Output,
    accumulate,
    accumulate_and_copy,
    accumulate_and_fetch,
)
from perfdb.kernels.mla.latent_hopper.converting import allocate_landing, convert
from perfdb.kernels.mla.latent_hopper.fetching import Cache
from perfdb.kernels.mla.latent_hopper.scoring import Queries, score
from perfdb.kernels.mla.latent_hopper.state import SWIZZLED, TILE, allocate_buffers
from perfdb.kernels.mla.schedule import SCAN_WIDTH, prefetch_pages
from perfdb.kernels.mla.shares import SIZES, Share, find_share, prefetch_plan
from perfdb.kernels.tensors import enter_cuda_context

# Each warp scans all the lengths by itself, which needs no barrier.
SCAN = gl.constexpr(gl.BlockedLayout([SCAN_WIDTH.value // 32], [32], [4], [0]))


@lru_cache
def _layout(columns: int, itemsize: int) -> gl.NVMMASharedLayout:
    return gl.NVMMASharedLayout(min(128, columns * itemsize), 8 * itemsize, rank=3)


def describe(kv_cache: torch.Tensor) -> tuple[Descriptor | None, ...]:
    """The kernel's arguments for the copy engine, which serves if no tile can straddle two pages."""
    shape, strides, itemsize = list(kv_cache.shape), list(kv_cache.stride()), kv_cache.itemsize
    if shape[1] % TILE.value or 0 in shape or kv_cache.dtype == torch.uint8:
        return None, None
    enter_cuda_context(kv_cache.device)
    widths = 256 if itemsize == 1 else 512, 64  # an fp8 tile's latent columns are fetched in halves
    return tuple(
        Descriptor(kv_cache, shape, strides, [1, TILE.value, n], _layout(n, itemsize)) for n in widths
    )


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
    q_tail = gl.allocate_shared_memory(DTYPE, [TILE, 128], SWIZZLED)
    buffers = allocate_buffers(DTYPE, IS_FP8, BY_TMA)
    if IS_FP8:
        landing = allocate_landing(cache, 1 if BY_TMA else 128)  # every copying thread arrives
        q_256 = gl.allocate_shared_memory(DTYPE, [TILE, 128], SWIZZLED)
        q_384 = gl.allocate_shared_memory(DTYPE, [TILE, 64], SWIZZLED)
        gl.warp_specialize(
            [
                (score, (share, buffers, (q_tail, q_256, q_384), queries, True, BY_TMA)),
                (accumulate, (share, buffers, output)),
                (convert, (share, buffers, landing, cache, PAGE_SIZE)),
            ],
            [8, 4],
            [160, 48 if BY_TMA else 56],  # the rest of the registers are `score`'s
        )
    else:
        gl.warp_specialize(
            [
                (score, (share, buffers, (q_tail,), queries, False, BY_TMA)),
                (
                    accumulate_and_fetch if BY_TMA else accumulate_and_copy,
                    (share, buffers, output, cache, PAGE_SIZE),
                ),
            ],
            [8],
            [160],
        )
