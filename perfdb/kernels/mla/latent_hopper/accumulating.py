"""Two warpgroups, with 256 output columns each, add up weights times values."""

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
    Place,
    advance,
    fetch,
    first_cursor,
    prefetch_rotary,
)
from perfdb.kernels.mla.latent_hopper.pieces import (
    Output,
    Piece,
    count_rows,
    first_piece,
    next_piece,
    output_rows,
)
from perfdb.kernels.mla.latent_hopper.state import TILE, Buffers, at, first_query_row, has_decayed, wait_for
from perfdb.kernels.mla.shares import Share

OUTPUT = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 2], [16, 256, 16]))


@gluon.jit
def _scale_rows(acc: gl.tensor, factors: gl.shared_memory_descriptor) -> gl.tensor:
    return acc * factors.load(gl.SliceLayout(1, acc.type.layout))[:, None]


@gluon.jit
def _rescale(acc: gl.tensor, buffers: Buffers, step: gl.tensor) -> gl.tensor:
    """Wait for a step's weights, and put the accumulator on their scale."""
    wait_for(buffers.weights_ready, step)
    decay = at(buffers.decay, step)
    if has_decayed(decay):
        acc = _scale_rows(acc, decay)
    return acc


@gluon.jit
def _add_values(acc: gl.tensor, buffers: Buffers, step: gl.tensor) -> gl.tensor:
    product = warpgroup_mma(at(buffers.rotary, step), at(buffers.latent, step), acc, is_async=True)
    acc = warpgroup_mma_wait(0, deps=[product])
    sync_partition()  # both warpgroups are done with the step's buffers
    return acc


@gluon.jit
def _store(
    acc: gl.tensor, share: Share, buffers: Buffers, step: gl.tensor, piece: Piece, output: Output
) -> None:
    """By way of the last step's latent buffer, for 16-byte stores."""
    first_row, rows = first_query_row(), gl.arange(0, TILE, gl.SliceLayout(1, COPY))[:, None]
    targets = output_rows(share, piece, output, first_row, rows)
    scratch = at(buffers.latent, step)
    scratch.store(_scale_rows(acc, at(buffers.norm, step)).to(scratch.dtype))
    columns = gl.arange(0, 512, gl.SliceLayout(0, COPY))[None, :]
    live = rows < count_rows(share, piece, output, first_row)
    gl.store(targets + columns, scratch.load(COPY), mask=live)
    fence_async_shared()
    sync_partition()


@gluon.jit
def _end_step(
    acc: gl.tensor, piece: Piece, share: Share, buffers: Buffers, step: gl.tensor, output: Output
) -> tuple[gl.tensor, Piece]:
    """After a piece's last step, store its result and begin the next."""
    if step == piece.last_step:
        following = next_piece(piece, share)
        _store(acc, share, buffers, step, piece, output)
        acc, piece = gl.zeros_like(acc), following
    return acc, piece


@gluon.jit
def _fetch_latent(
    buffers: Buffers, step: gl.tensor, cache: Cache, place: Place, PAGE_SIZE: gl.constexpr
) -> None:
    prefetch_rotary(cache, place, PAGE_SIZE)
    fetch(cache, place, at(buffers.latent, step), at(buffers.latent_ready, step), 0, PAGE_SIZE)


@gluon.jit
def _fetch_rotary(
    buffers: Buffers, step: gl.tensor, cache: Cache, place: Place, PAGE_SIZE: gl.constexpr
) -> None:
    fetch(cache, place, at(buffers.rotary, step), at(buffers.rotary_ready, step), 512, PAGE_SIZE)


@gluon.jit
def accumulate_and_fetch(
    share: Share, buffers: Buffers, output: Output, cache: Cache, PAGE_SIZE: gl.constexpr
) -> None:
    """After each step, TMA refills its buffers: the rotary one for two steps on, and the latent for three."""
    cursor = first_cursor(share, cache, PAGE_SIZE)
    two_on = Place(cursor.place.pages * 0, gl.to_tensor(0))  # Triton's loops do not carry an alias
    piece, acc = first_piece(share), gl.zeros([TILE, 512], gl.float32, OUTPUT)
    for step in range(-3, share.steps):  # the negative steps only fill the buffers
        if step >= 0:
            acc = _rescale(acc, buffers, step)
            if step != piece.last_step:  # after the next tile's QK, this runs during that tile's softmax
                wait_for(buffers.scores_issued, step + 1)
            acc = _add_values(acc, buffers, step)
        if (step + 2 >= 0) & (step + 2 < share.steps):
            _fetch_rotary(buffers, step + 2, cache, two_on, PAGE_SIZE)
        acc, piece = _end_step(acc, piece, share, buffers, step, output)
        if step + 3 < share.steps:
            _fetch_latent(buffers, step + 3, cache, cursor.place, PAGE_SIZE)
        two_on = cursor.place
        if step + 4 < share.steps:
            cursor = advance(cursor, share, cache, PAGE_SIZE)


@gluon.jit
def accumulate_and_copy(
    share: Share, buffers: Buffers, output: Output, cache: Cache, PAGE_SIZE: gl.constexpr
) -> None:
    """The threads start their own copies while the next tile's QK runs, and multiply during its softmax."""
    cursor = first_cursor(share, cache, PAGE_SIZE)
    piece, acc = first_piece(share), gl.zeros([TILE, 512], gl.float32, OUTPUT)
    for step in range(-2, share.steps):  # the negative steps only fill the buffers
        two_on, has_two_on = cursor.place, step + 2 < share.steps
        if step + 3 < share.steps:
            cursor = advance(cursor, share, cache, PAGE_SIZE)
        if step >= 0:
            acc = _rescale(acc, buffers, step)
            if has_two_on:
                _fetch_latent(buffers, step + 2, cache, two_on, PAGE_SIZE)
            acc = _add_values(acc, buffers, step)
        elif has_two_on:
            _fetch_latent(buffers, step + 2, cache, two_on, PAGE_SIZE)
        if has_two_on:
            _fetch_rotary(buffers, step + 2, cache, two_on, PAGE_SIZE)
        acc, piece = _end_step(acc, piece, share, buffers, step, output)
