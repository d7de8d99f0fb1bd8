"""One warpgroup turns each tile of keys into softmax weights, written over the tile's rotary part."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    async_copy,
    fence_async_shared,
    mbarrier,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from perfdb.kernels.gluon import copy_async, hide_from, sum_in_lanes, sync_partition, weigh
from perfdb.kernels.mla import shares
from perfdb.kernels.mla.latent_hopper.fetching import prefetch_where
from perfdb.kernels.mla.latent_hopper.state import (
    TILE,
    Buffers,
    announce,
    at,
    first_query_row,
    padding_of,
    wait_for,
)
from perfdb.kernels.mla.schedule import count_tiles
from perfdb.kernels.mla.shares import Share

SCORES = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
OPERAND = gl.constexpr(gl.DotOperandLayout(0, SCORES.value, 2))
BY_ROW = gl.constexpr(gl.SliceLayout(1, SCORES.value))
LOAD = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))


class Queries(NamedTuple):
    q: gl.tuple  # as `shares.query_rows` takes it
    lse_ptr: gl.tensor
    qk_scale: gl.tensor
    v_scale: gl.tensor
    num_heads: gl.tensor
    query_len: gl.tensor


@gluon.jit
def _live_rows(share: Share, piece: gl.tensor, queries: Queries) -> gl.tensor:
    rows = shares.rows_of(share, piece, queries.num_heads * queries.query_len)
    return gl.minimum(rows - gl.program_id(0) * TILE, TILE)


@gluon.jit
def _query_rows(share: Share, piece: gl.tensor, rows: gl.tensor, queries: Queries) -> gl.tuple:
    first_row = first_query_row()
    return shares.query_rows(share, piece, first_row, rows, queries.q, queries.num_heads, queries.query_len)


@gluon.jit
def _columns(rows: gl.tensor, WIDTH: gl.constexpr) -> gl.tensor:
    return rows + gl.arange(0, WIDTH, gl.SliceLayout(0, LOAD))[None, :]


@gluon.jit
def _load_columns(rows: gl.tensor, live: gl.tensor, WIDTH: gl.constexpr) -> gl.tensor:
    return gl.load(_columns(rows, WIDTH), mask=live, other=0.0)


@gluon.jit
def _as_operand(columns: gl.tensor, scratch: gl.shared_memory_descriptor) -> gl.tensor:
    """By way of shared memory: loading in the operand's own layout would read 4 bytes a thread."""
    scratch.store(columns)
    return scratch.load(OPERAND)


@gluon.jit
def _load_q(share: Share, piece: gl.tensor, queries: Queries, q_shared: gl.tuple) -> gl.tuple:
    """Q as six operands, from columns 0, 128, 256, 384, 448 and 512.

    `q_shared` keeps the columns from 448 on, and for fp8 also those from 256 and 384. The others pass
    through it into registers.
    """
    IS_FP8: gl.constexpr = len(q_shared) == 3
    tail = q_shared[0]
    rows = gl.arange(0, TILE, gl.SliceLayout(1, LOAD))[:, None]
    latent, rotary = _query_rows(share, piece, rows, queries)
    live = rows < _live_rows(share, piece, queries)
    if IS_FP8:  # past its registers, which cannot hold all the columns
        q_256, q_384 = q_shared[1], q_shared[2]
        copy_async(q_256, _columns(latent + 256, 128), live)
        copy_async(q_384, _columns(latent + 384, 64), live)
        async_copy.commit_group()
    q_0, q_128 = _load_columns(latent, live, 128), _load_columns(latent + 128, live, 128)
    if not IS_FP8:
        q_256, q_384 = _load_columns(latent + 256, live, 128), _load_columns(latent + 384, live, 64)
    q_448, q_512 = _load_columns(latent + 448, live, 64), _load_columns(rotary, live, 64)
    q_0, q_128 = _as_operand(q_0, tail), _as_operand(q_128, tail)
    if IS_FP8:
        async_copy.wait_group(0)
    else:
        q_256, q_384 = _as_operand(q_256, tail), _as_operand(q_384, tail.slice(0, 64, dim=1))
    tail.slice(0, 64, dim=1).store(q_448)
    tail.slice(64, 64, dim=1).store(q_512)
    fence_async_shared()
    sync_partition()
    return q_0, q_128, q_256, q_384, tail.slice(0, 64, dim=1), tail.slice(64, 64, dim=1)


@gluon.jit
def _add_product(q: gl.base_value, keys: gl.base_value, scores: gl.base_value) -> gl.base_value:
    return warpgroup_mma(q, keys.permute((1, 0)), scores, is_async=True)


@gluon.jit
def _multiply(
    q: gl.tuple, buffers: Buffers, step: gl.tensor, IS_FP8: gl.constexpr, BY_TMA: gl.constexpr
) -> gl.tensor:
    """Q times a tile's keys: [TILE rows, TILE keys]."""
    NEEDS_FENCE: gl.constexpr = not (BY_TMA or IS_FP8)  # threads' own copies arrive without one
    keys = at(buffers.latent, step)
    wait_for(buffers.latent_ready, step)
    if NEEDS_FENCE:
        fence_async_shared()
    product = gl.zeros([TILE, TILE], gl.float32, SCORES)
    first_keys = keys.slice(0, 128, dim=1).permute((1, 0))
    product = warpgroup_mma(q[0], first_keys, product, use_acc=False, is_async=True)
    product = _add_product(q[1], keys.slice(128, 128, dim=1), product)
    if IS_FP8:
        wait_for(buffers.rotary_ready, step)
    product = _add_product(q[2], keys.slice(256, 128, dim=1), product)
    product = _add_product(q[3], keys.slice(384, 64, dim=1), product)
    product = _add_product(q[4], keys.slice(448, 64, dim=1), product)
    if not IS_FP8:
        if BY_TMA:
            mbarrier.arrive(at(buffers.scores_issued, step))
        wait_for(buffers.rotary_ready, step)
    if NEEDS_FENCE:
        fence_async_shared()
    product = _add_product(q[5], at(buffers.rotary, step), product)
    return warpgroup_mma_wait(0, deps=[product])


@gluon.jit
def _prefetch_q(share: Share, piece: gl.tensor, queries: Queries) -> None:
    """Two threads take a row's nine cache lines."""
    threads = gl.arange(0, 2 * TILE, gl.BlockedLayout([1], [32], [4], [0]))
    latent, rotary = _query_rows(share, piece, threads // 2, queries)
    live = threads // 2 < _live_rows(share, piece, queries)
    for line in gl.static_range(4):
        prefetch_where(latent + threads % 2 * 256 + line * 64, live)
    prefetch_where(rotary, live)


@gluon.jit
def _hide_before(scores: gl.tensor, first_seen: gl.tensor) -> gl.tensor:
    columns = gl.arange(0, TILE, gl.SliceLayout(0, SCORES))[None, :]
    return gl.where((columns & ~6) >= first_seen - (columns & 6), scores, -float("inf"))  # as in hide_from


@gluon.jit
def score(
    share: Share,
    buffers: Buffers,
    q_shared: gl.tuple,
    queries: Queries,
    IS_FP8: gl.constexpr,
    BY_TMA: gl.constexpr,
) -> None:
    """Online softmax over each piece of the share in turn."""
    _, lse_ptr, qk_scale, v_scale, num_heads, query_len = queries
    piece, first_tile, step = share.first_piece, share.first_tile, 0
    while step < share.steps:
        length, end_key = shares.length_of(share, piece), shares.end_key_of(share, piece)
        q = _load_q(share, piece, queries, q_shared)
        end_tile = gl.minimum(count_tiles(end_key, TILE), first_tile + share.steps - step)
        peak = gl.full([TILE], -1e30, gl.float32, BY_ROW)  # finite, so that a row with no keys gives no NaN
        totals = sum_in_lanes(gl.zeros([TILE, TILE], gl.float32, SCORES))
        has_next_piece = step + end_tile - first_tile < share.steps
        for tile in range(first_tile, end_tile):
            if not IS_FP8 and has_next_piece & (tile == gl.maximum(end_tile - 2, first_tile)):
                _prefetch_q(share, shares.next_piece(share, piece), queries)
            scores = _multiply(q, buffers, step, IS_FP8, BY_TMA)

            seen = length - (query_len - 1) - tile * TILE  # by the first query token; each next sees one more
            if seen < TILE:
                padding = padding_of(tile, length)
                tokens = (gl.program_id(0) * TILE + gl.arange(0, TILE, BY_ROW)) // num_heads
                scores = hide_from(_hide_before(scores, padding), padding + seen + tokens)
            weights, peak, totals, decay = weigh(scores, peak, totals, qk_scale)

            sync_partition()  # every warp has read the rotary keys
            at(buffers.rotary, step).store(weights.to(buffers.rotary.dtype))
            at(buffers.decay, step).store(decay)
            if tile == end_tile - 1:
                at(buffers.norm, step).store(v_scale / gl.maximum(gl.sum(totals, 1), 1e-30))
            announce(buffers.weights_ready, step)
            step += 1

        total = gl.convert_layout(gl.sum(totals, 1), BY_ROW, assert_trivial=True)
        rows = gl.arange(0, TILE, BY_ROW)
        places = shares.lse_places(share, piece, first_tile, first_query_row(), rows, num_heads * query_len)
        gl.store(lse_ptr + places, peak + gl.log2(total), mask=rows < _live_rows(share, piece, queries))
        piece = shares.next_piece(share, piece)
        first_tile = shares.first_tile_of(share, piece)
