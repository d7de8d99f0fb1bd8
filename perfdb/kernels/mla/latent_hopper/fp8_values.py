"""Two warpgroups add up transposed fp8 values times transposed weights, and fetch the tiles.

The accumulator has two halves of the latent columns. A half has its even columns and its odd ones, each as
[PAIRS, query rows].
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from perfdb.kernels.gluon import sync_partition
from perfdb.kernels.mla.latent_hopper.fetching import (
    COPY,
    Cache,
    Cursor,
    advance,
    fetch_fp8_tile,
    first_cursor,
)
from perfdb.kernels.mla.latent_hopper.pieces import (
    Output,
    Piece,
    count_rows,
    first_piece,
    next_piece,
    output_rows,
)
from perfdb.kernels.mla.latent_hopper.state import (
    STAGES,
    TILE,
    Buffers,
    at,
    first_query_row,
    has_decayed,
    wait_for,
)
from perfdb.kernels.mla.latent_hopper.widening import (
    BY_VALUE,
    PAIRS_A_BLOCK,
    call_narrowest,
    product_layout,
    widen,
)
from perfdb.kernels.mla.shares import Share

PAIRS = gl.constexpr(2 * PAIRS_A_BLOCK.value)  # a block for each warpgroup
KEYS = gl.constexpr(32)  # of one product, whose operands must fit in registers beside the accumulator


@gluon.jit
def _scale_rows(half: gl.tuple, factors: gl.shared_memory_descriptor) -> gl.tuple:
    even, odd = half
    by_row = factors.slice(0, even.shape[1]).load(gl.SliceLayout(0, even.type.layout))[None, :]
    return even * by_row, odd * by_row


@gluon.jit
def _scales_of(pairs: gl.tensor, scales: gl.shared_memory_descriptor) -> gl.tensor:
    """Returns the scale of each of [PAIRS, keys], from [keys, 2 blocks]."""
    blocks = pairs.reshape([2, PAIRS_A_BLOCK, pairs.shape[1]])
    by_block = scales.permute((1, 0)).load(gl.SliceLayout(1, blocks.type.layout))
    by_pair, _ = gl.broadcast(by_block[:, None, :], blocks)
    return gl.convert_layout(by_pair.reshape(pairs.shape), pairs.type.layout, assert_trivial=True)


@gluon.jit
def _add_values(acc: gl.tuple, buffers: Buffers, step: gl.tensor, HALF: gl.constexpr) -> gl.tuple:
    even_sum, odd_sum = acc[HALF]
    ROWS: gl.constexpr = even_sum.shape[1]
    OPERAND: gl.constexpr = gl.DotOperandLayout(0, even_sum.type.layout, 2)
    HAS_SCALES: gl.constexpr = len(buffers.scales) > 0
    values = at(buffers.latent, step).slice(HALF * PAIRS, PAIRS, dim=1)
    weights = at(buffers.weights, step).slice(0, ROWS)
    for first in gl.static_range(0, TILE, KEYS):
        pairs = values.slice(first, KEYS).permute((1, 0)).load(OPERAND)
        scales = _scales_of(pairs, at(buffers.scales[HALF], step).slice(first, KEYS)) if HAS_SCALES else None
        even, odd = widen(pairs, scales, BY_VALUE)
        by_key = weights.slice(first, KEYS, dim=1).permute((1, 0))
        even_sum = warpgroup_mma(even, by_key, even_sum, is_async=True)
        odd_sum = warpgroup_mma(odd, by_key, odd_sum, is_async=True)
        even_sum, odd_sum = warpgroup_mma_wait(0, deps=[even_sum, odd_sum])
    return even_sum, odd_sum


@gluon.jit
def _store(
    acc: gl.tuple, share: Share, buffers: Buffers, piece: Piece, output: Output, ROWS: gl.constexpr
) -> None:
    """By way of the last step's latent buffer, which holds one half, for 16-byte stores."""
    DTYPE: gl.constexpr = output.out_ptr.dtype.element_ty
    scratch = at(buffers.latent, piece.last_step).slice(0, ROWS)
    first_row, rows = first_query_row(), gl.arange(0, ROWS, gl.SliceLayout(1, COPY))[:, None]
    targets = output_rows(share, piece, output, first_row, rows)
    targets += gl.arange(0, 2 * PAIRS, gl.SliceLayout(0, COPY))[None, :]
    live = rows < count_rows(share, piece, output, first_row)
    for half in gl.static_range(2):
        even, odd = _scale_rows(acc[half], at(buffers.norm, piece.last_step))
        results = gl.join(even, odd).permute((1, 0, 2)).reshape(scratch.shape)
        scratch.store(results.to(DTYPE).to(scratch.dtype, bitcast=True))
        gl.store(targets + half * 2 * PAIRS, scratch.load(COPY).to(DTYPE, bitcast=True), mask=live)
    fence_async_shared()
    sync_partition()


@gluon.jit
def _fetch(
    cursor: Cursor, share: Share, buffers: Buffers, step: gl.tensor, cache: Cache, PAGE_SIZE: gl.constexpr
) -> Cursor:
    if step < share.steps:
        fetch_fp8_tile(buffers, step, cache, cursor.place, PAGE_SIZE)
    if step + 1 < share.steps:
        cursor = advance(cursor, share, cache, PAGE_SIZE)
    return cursor


@gluon.jit
def _accumulate_piece(
    share: Share,
    piece: Piece,
    first_step: gl.tensor,
    cursor: Cursor,
    buffers: Buffers,
    output: Output,
    cache: Cache,
    PAGE_SIZE: gl.constexpr,
    ROWS: gl.constexpr,
) -> Cursor:
    """A step begins by refilling the buffers of the one before."""
    zeros = gl.zeros([PAIRS, ROWS], gl.float32, product_layout(8, ROWS))
    acc = (zeros, zeros), (zeros, zeros)
    for step in range(first_step, piece.last_step + 1):
        cursor = _fetch(cursor, share, buffers, step + STAGES - 1, cache, PAGE_SIZE)
        wait_for(buffers.weights_ready, step)
        decay = at(buffers.decay, step)
        if has_decayed(decay):
            acc = _scale_rows(acc[0], decay), _scale_rows(acc[1], decay)
        if ROWS > 16 and step != piece.last_step:  # wide products should run during the next tile's softmax
            wait_for(buffers.scores_issued, step + 1)
        acc = _add_values(acc, buffers, step, 0), _add_values(acc, buffers, step, 1)
        sync_partition()  # both warpgroups are done with the step's buffers
    _store(acc, share, buffers, piece, output, ROWS)
    return cursor


@gluon.jit
def accumulate(
    share: Share,
    buffers: Buffers,
    output: Output,
    cache: Cache,
    PAGE_SIZE: gl.constexpr,
    OWN_ROWS: gl.constexpr,
) -> None:
    cursor = first_cursor(share, cache, PAGE_SIZE)
    for stage in range(STAGES - 1):
        cursor = _fetch(cursor, share, buffers, stage, cache, PAGE_SIZE)
    piece, step = first_piece(share), 0
    while step < share.steps:
        rows = count_rows(share, piece, output, first_query_row())
        cursor = call_narrowest(
            _accumulate_piece, share, rows, (piece, step, cursor, buffers, output, cache, PAGE_SIZE), OWN_ROWS
        )
        piece, step = next_piece(piece, share), piece.last_step + 1
