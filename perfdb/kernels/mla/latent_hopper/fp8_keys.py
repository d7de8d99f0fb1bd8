"""The scores of a tile of fp8 keys, as the keys times the transposed queries."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from perfdb.kernels.gluon import sync_partition
from perfdb.kernels.mla.latent_hopper.queries import Queries, load_columns, row_pointers
from perfdb.kernels.mla.latent_hopper.state import SCORES, SWIZZLED, TILE, Buffers, at, wait_for
from perfdb.kernels.mla.latent_hopper.widening import BLOCKS, BY_PAIR, PAIRS_A_BLOCK, product_layout, widen
from perfdb.kernels.mla.shares import Share


class SharedQ(NamedTuple):
    latent: gl.shared_memory_descriptor  # [2, TILE, 256]: the even pairs of columns, and the odd ones
    rotary: gl.shared_memory_descriptor  # [TILE, 64]


@gluon.jit
def allocate_q() -> SharedQ:
    return SharedQ(
        gl.allocate_shared_memory(gl.float16, [2, TILE, 256], SWIZZLED),
        gl.allocate_shared_memory(gl.float16, [TILE, 64], SWIZZLED),
    )


@gluon.jit
def _block_of(
    q: SharedQ, PARITY: gl.constexpr, BLOCK: gl.constexpr, ROWS: gl.constexpr
) -> gl.shared_memory_descriptor:
    part = at(q.latent, gl.to_tensor(PARITY))  # unless it is pinned, every block's address takes a register
    return part.slice(0, ROWS).slice(BLOCK * PAIRS_A_BLOCK, PAIRS_A_BLOCK, dim=1)


@gluon.jit
def _store_block(columns: gl.tensor, q: SharedQ, BLOCK: gl.constexpr) -> None:
    ROWS: gl.constexpr = columns.shape[0]
    parts = gl.split(columns.to(gl.float16).reshape([ROWS, PAIRS_A_BLOCK // 2, 2, 2]).permute((0, 1, 3, 2)))
    for parity in gl.static_range(2):
        _block_of(q, parity, BLOCK, ROWS).store(parts[parity].reshape([ROWS, PAIRS_A_BLOCK]))


@gluon.jit
def load_q(share: Share, piece: gl.tensor, queries: Queries, q: SharedQ, ROWS: gl.constexpr) -> SharedQ:
    WIDTH: gl.constexpr = 2 * PAIRS_A_BLOCK
    AHEAD: gl.constexpr = 2 if ROWS == TILE else BLOCKS  # the blocks that registers hold at once
    latent_rows, rotary_rows, live = row_pointers(share, piece, queries, ROWS)
    rotary = load_columns(rotary_rows, live, 64)
    blocks: gl.tuple = ()
    for block in gl.static_range(BLOCKS + AHEAD):
        if block >= AHEAD:
            _store_block(blocks[block - AHEAD], q, block - AHEAD)
        if block < BLOCKS:
            blocks += (load_columns(latent_rows + block * WIDTH, live, WIDTH),)
    q.rotary.slice(0, ROWS).store(rotary.to(gl.float16))
    fence_async_shared()
    sync_partition()
    return q


@gluon.jit
def _fill_tile(scores: gl.tensor) -> gl.tensor:
    """Repeats the query rows of [TILE keys, rows] until there are TILE."""
    for _ in gl.static_range(2):
        if scores.shape[1] < TILE:
            scores = gl.join(scores, scores).permute((0, 2, 1)).reshape([TILE, 2 * scores.shape[1]])
    return gl.convert_layout(scores, SCORES, assert_trivial=True)


@gluon.jit
def multiply(q: SharedQ, buffers: Buffers, step: gl.tensor, ROWS: gl.constexpr) -> gl.tensor:
    """Returns [TILE rows, TILE keys]. A block of columns is widened while the one before is multiplied."""
    PRODUCT: gl.constexpr = product_layout(4, ROWS)
    OPERAND: gl.constexpr = gl.DotOperandLayout(0, PRODUCT, 2)
    HAS_SCALES: gl.constexpr = len(buffers.scales) > 0
    latent = at(buffers.latent, step)
    wait_for(buffers.latent_ready, step)
    rotary = at(buffers.rotary, step).load(OPERAND)
    rotary = (rotary.to(gl.bfloat16, bitcast=True) if HAS_SCALES else rotary).to(gl.float16)
    scores, q_rotary = gl.zeros([TILE, ROWS], gl.float32, PRODUCT), q.rotary.slice(0, ROWS)
    scores = warpgroup_mma(rotary, q_rotary.permute((1, 0)), scores, use_acc=False, is_async=True)
    for block in gl.static_range(BLOCKS):
        scales = None
        if HAS_SCALES:
            scales = at(buffers.scales[block // 2], step).slice(block % 2, 1, dim=1).load(OPERAND)
        keys = widen(latent.slice(block * PAIRS_A_BLOCK, PAIRS_A_BLOCK, dim=1).load(OPERAND), scales, BY_PAIR)
        for parity in gl.static_range(2):
            q_block = _block_of(q, parity, block, ROWS)
            scores = warpgroup_mma(keys[parity], q_block.permute((1, 0)), scores, is_async=True)
        if block < BLOCKS - 1:
            scores = warpgroup_mma_wait(1, deps=[scores])
    mbarrier.arrive(at(buffers.scores_issued, step))
    scores = warpgroup_mma_wait(0, deps=[scores])
    return gl.convert_layout(_fill_tile(scores).permute((1, 0)), SCORES)
