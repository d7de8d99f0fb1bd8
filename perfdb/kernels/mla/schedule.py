"""How programs share a batch's keys. Each works out its own share from the lengths, on the device.

The sequences' tiles of keys are laid end to end on a line, with a gap after each sequence for what
it costs to change to the next. Each worker takes an equal stretch of the line, so it attends to
the end of one sequence, then to whole ones, then to the start of another. Each of those is a piece.

    tiles    a a a a a a a . b . c c .
    workers  0 0 0 0 1 1 1 1 2 2 2 2

A worker is one program for each tile of query rows. A piece that opens its sequence goes to the
output. A worker's first piece may instead resume a sequence; that goes to the worker's own partial
output, for `combine` to merge. Both the Triton and the Gluon kernels call these functions.
"""

import triton
import triton.language as tl

SCAN_WIDTH = tl.constexpr(256)  # sequences read at once
CHANGE_KEYS = tl.constexpr(192)  # changing sequence takes about as long as attending to this many keys
MERGE_KEYS = tl.constexpr(128)  # and so does merging the pieces, if every worker leaves some


@triton.jit
def count_tiles(length: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """An empty sequence has one tile too, all of it masked, so that some worker writes its zeros."""
    return tl.maximum((length + (TILE - 1)) // TILE, 1)


@triton.jit
def _load_tiles(lens_ptr: tl.tensor, seqs: tl.tensor, batch: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    exists = seqs < batch
    return tl.where(exists, count_tiles(tl.load(lens_ptr + seqs, mask=exists), TILE), 0)


@triton.jit
def choose_stretch(
    lens_ptr: tl.tensor, lanes: tl.tensor, batch: tl.tensor, workers: tl.tensor, TILE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The length of a worker's stretch, and the room on the line that every sequence is padded to.

    Where lengths are nearly equal, padding makes stretches start where sequences do. That idles a
    few workers but leaves fewer pieces, and it is chosen when it ends sooner. Otherwise the room is 0.
    """
    GAP: tl.constexpr = CHANGE_KEYS // TILE
    total, longest = 0, 0
    for first in range(0, batch, SCAN_WIDTH):
        tiles = _load_tiles(lens_ptr, first + lanes, batch, TILE)
        total += tl.sum(tiles, 0)
        longest = tl.maximum(longest, tl.max(tiles, 0))
    packed = (total + batch * GAP + workers - 1) // workers

    workers_a_seq = tl.maximum(workers // batch, 1)
    seqs_a_worker = (batch + workers - 1) // workers
    piece = (longest + workers_a_seq - 1) // workers_a_seq
    padded = seqs_a_worker * piece
    is_padded = padded + (seqs_a_worker - 1) * GAP <= packed + MERGE_KEYS // TILE
    return tl.where(is_padded, padded, packed), tl.where(is_padded, piece * workers_a_seq, 0)


@triton.jit
def take_share(
    lens_ptr: tl.tensor,  # [batch]
    resumed_ptr: tl.tensor,  # [workers, 3], written for `combine`
    lanes: tl.tensor,  # arange(SCAN_WIDTH), in a layout of the caller's choice
    batch: tl.tensor,
    worker: tl.tensor,
    workers: tl.tensor,
    TILE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The sequence and the tile at which a worker starts, and how many tiles it takes from there on."""
    stretch, room = choose_stretch(lens_ptr, lanes, batch, workers, TILE)
    seq, first_tile, steps, tiles_left = 0, 0, 0, 0
    ahead = worker * stretch  # how far along the line the stretch starts, from sequence `first`
    for first in range(0, batch, SCAN_WIDTH):
        tiles = _load_tiles(lens_ptr, first + lanes, batch, TILE)
        widths = tl.where(room > 0, room, tiles + CHANGE_KEYS // TILE)
        offsets = ahead - (tl.cumsum(widths, 0) - widths)  # of the stretch, from each sequence's start
        begins = tl.minimum(tl.maximum(offsets, 0), tiles)
        ends = tl.minimum(tl.maximum(offsets + stretch, 0), tiles)
        is_resumed = (begins > 0) & (begins < tiles)  # true of one sequence at most
        seq += tl.sum((offsets >= tiles).to(tl.int32), 0)
        steps += tl.sum(ends - begins, 0)
        first_tile += tl.sum(tl.where(is_resumed, begins, 0), 0)
        tiles_left += tl.sum(tl.where(is_resumed, tiles - begins, 0), 0)
        ahead -= tl.sum(widths, 0)

    pieces_before = (first_tile + stretch - 1) // stretch
    tl.store(resumed_ptr + 3 * worker, seq)
    tl.store(resumed_ptr + 3 * worker + 1, pieces_before)
    tl.store(resumed_ptr + 3 * worker + 2, pieces_before + (tiles_left + stretch - 1) // stretch)
    return tl.minimum(seq, batch - 1), first_tile, steps


@triton.jit
def prefetch(pointers: tl.tensor) -> None:
    """Start bringing these addresses into L2."""
    tl.inline_asm_elementwise("prefetch.global.L2 [$1]; // $0", "=r,l", [pointers], tl.int32, False, 1)


@triton.jit
def prefetch_pages(
    table_ptr: tl.tensor, table_width: tl.tensor, batch: tl.tensor, worker: tl.tensor, workers: tl.tensor
) -> None:
    """The lengths, a page and its keys are three cache misses in a row. A good guess overlaps two."""
    workers_a_seq = tl.maximum(workers // batch, 1)
    row_ptr = table_ptr + tl.minimum(worker // workers_a_seq, batch - 1).to(tl.int64) * table_width
    prefetch(row_ptr)  # right for short sequences in a wide table
    prefetch(row_ptr + worker % workers_a_seq * (table_width // workers_a_seq))  # and for ones that fill it
