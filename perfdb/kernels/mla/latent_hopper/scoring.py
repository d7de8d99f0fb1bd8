"""One warpgroup turns each tile of keys into softmax weights."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from perfdb.kernels.gluon import hide_from, sum_in_lanes, sync_partition, weigh
from perfdb.kernels.mla import shares
from perfdb.kernels.mla.latent_hopper import fp8_keys
from perfdb.kernels.mla.latent_hopper.queries import (
    Queries,
    live_rows,
    load_columns,
    prefetch_q,
    row_pointers,
    store_lse,
)
from perfdb.kernels.mla.latent_hopper.state import (
    SCORES,
    TILE,
    Buffers,
    announce,
    at,
    padding_of,
    wait_for,
)
from perfdb.kernels.mla.latent_hopper.widening import call_narrowest
from perfdb.kernels.mla.schedule import count_tiles
from perfdb.kernels.mla.shares import Share

OPERAND = gl.constexpr(gl.DotOperandLayout(0, SCORES.value, 2))
BY_ROW = gl.constexpr(gl.SliceLayout(1, SCORES.value))


@gluon.jit
def _as_operand(columns: gl.tensor, scratch: gl.shared_memory_descriptor) -> gl.tensor:
    """By way of shared memory: loading in the operand's own layout would read 4 bytes a thread."""
    scratch.store(columns)
    return scratch.load(OPERAND)


@gluon.jit
def _load_q(share: Share, piece: gl.tensor, queries: Queries, tail: gl.shared_memory_descriptor) -> gl.tuple:
    """Q as six operands, from columns 0, 128, 256, 384, 448 and 512.

    `tail` keeps the columns from 448 on. The others pass through it into registers.
    """
    latent, rotary, live = row_pointers(share, piece, queries, TILE)
    q_0, q_128 = load_columns(latent, live, 128), load_columns(latent + 128, live, 128)
    q_256, q_384 = load_columns(latent + 256, live, 128), load_columns(latent + 384, live, 64)
    q_448, q_512 = load_columns(latent + 448, live, 64), load_columns(rotary, live, 64)
    q_0, q_128 = _as_operand(q_0, tail), _as_operand(q_128, tail)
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
def _multiply(q: gl.tuple, buffers: Buffers, step: gl.tensor, BY_TMA: gl.constexpr) -> gl.tensor:
    """Q times a tile's keys: [TILE rows, TILE keys]."""
    keys = at(buffers.latent, step)
    wait_for(buffers.latent_ready, step)
    if not BY_TMA:  # threads' own copies arrive without a fence
        fence_async_shared()
    product = gl.zeros([TILE, TILE], gl.float32, SCORES)
    first_keys = keys.slice(0, 128, dim=1).permute((1, 0))
    product = warpgroup_mma(q[0], first_keys, product, use_acc=False, is_async=True)
    product = _add_product(q[1], keys.slice(128, 128, dim=1), product)
    product = _add_product(q[2], keys.slice(256, 128, dim=1), product)
    product = _add_product(q[3], keys.slice(384, 64, dim=1), product)
    product = _add_product(q[4], keys.slice(448, 64, dim=1), product)
    if BY_TMA:
        mbarrier.arrive(at(buffers.scores_issued, step))
    wait_for(buffers.rotary_ready, step)
    if not BY_TMA:
        fence_async_shared()
    product = _add_product(q[5], at(buffers.rotary, step), product)
    return warpgroup_mma_wait(0, deps=[product])


@gluon.jit
def _hide_before(scores: gl.tensor, first_seen: gl.tensor) -> gl.tensor:
    columns = gl.arange(0, TILE, gl.SliceLayout(0, SCORES))[None, :]
    return gl.where((columns & ~6) >= first_seen - (columns & 6), scores, -float("inf"))  # as in hide_from


@gluon.jit
def _score_piece(
    share: Share,
    piece: gl.tensor,
    first_tile: gl.tensor,
    step: gl.tensor,
    buffers: Buffers,
    q_shared: gl.base_value,
    queries: Queries,
    IS_FP8: gl.constexpr,
    BY_TMA: gl.constexpr,
    ROWS: gl.constexpr,
) -> gl.tensor:
    """Online softmax. Returns the next piece's first step."""
    _, _, qk_scale, v_scale, num_heads, query_len = queries
    length, end_key = shares.length_of(share, piece), shares.end_key_of(share, piece)
    if IS_FP8:
        q = fp8_keys.load_q(share, piece, queries, q_shared, ROWS)
    else:
        q = _load_q(share, piece, queries, q_shared)
    end_tile = gl.minimum(count_tiles(end_key, TILE), first_tile + share.steps - step)
    peak = gl.full([TILE], -1e30, gl.float32, BY_ROW)  # finite, so that a row with no keys gives no NaN
    totals = sum_in_lanes(gl.zeros([TILE, TILE], gl.float32, SCORES))
    has_next_piece = step + end_tile - first_tile < share.steps
    for tile in range(first_tile, end_tile):
        if has_next_piece & (tile == gl.maximum(end_tile - 2, first_tile)):
            prefetch_q(share, shares.next_piece(share, piece), queries)
        scores = fp8_keys.multiply(q, buffers, step, ROWS) if IS_FP8 else _multiply(q, buffers, step, BY_TMA)

        seen = length - (query_len - 1) - tile * TILE  # by the first query token; each next sees one more
        if seen < TILE:
            padding = padding_of(tile, length)
            tokens = (gl.program_id(0) * TILE + gl.arange(0, TILE, BY_ROW)) // num_heads
            scores = hide_from(_hide_before(scores, padding), padding + seen + tokens)
        weights, peak, totals, decay = weigh(scores, peak, totals, qk_scale)

        if not IS_FP8:  # whose scores have passed a barrier as they were transposed
            sync_partition()  # every warp has read the rotary keys
        at(buffers.weights, step).store(weights.to(buffers.weights.dtype))
        at(buffers.decay, step).store(decay)
        if tile == end_tile - 1:
            at(buffers.norm, step).store(v_scale / gl.maximum(gl.sum(totals, 1), 1e-30))
        announce(buffers.weights_ready, step)
        step += 1

    total = gl.convert_layout(gl.sum(totals, 1), BY_ROW, assert_trivial=True)
    store_lse(share, piece, first_tile, queries, peak, total)
    return step


@gluon.jit
def score(
    share: Share,
    buffers: Buffers,
    q_shared: gl.base_value,
    queries: Queries,
    IS_FP8: gl.constexpr,
    BY_TMA: gl.constexpr,
    OWN_ROWS: gl.constexpr,
) -> None:
    piece, first_tile, step = share.first_piece, share.first_tile, 0
    while step < share.steps:
        step = call_narrowest(
            _score_piece,
            share,
            live_rows(share, piece, queries),
            (piece, first_tile, step, buffers, q_shared, queries, IS_FP8, BY_TMA),
            OWN_ROWS,
        )
        piece = shares.next_piece(share, piece)
        first_tile = shares.first_tile_of(share, piece)
