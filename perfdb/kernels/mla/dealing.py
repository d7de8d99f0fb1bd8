"""Dealing a plan's pieces out to the workers, so that all end together and shared keys come from L2.

A bundle's prefix is cut into chunks, each of which opens the share of one worker. The bundles of a group
are cut alike, so their workers read the same keys at the same time. What the chunks leave of the prefixes,
and then each sequence's own keys, lie on a line as in `schedule`. A worker takes what it has room for.

    workers  0 0 0 0 | 1 1 1 1 | 2 2 2 2 | 3 3 3 3
    tiles    A A A .   B B B .   a . b b   . c . d      bundle A is sequences a and b, and B is c and d

A sequence's last piece goes to the output. Its others go to consecutive partial outputs, for `combine`.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from perfdb.kernels.mla.latent_config import MAX_WORKERS
from perfdb.kernels.mla.prefixes import Bundles, bundle_up, count_up_to
from perfdb.kernels.mla.schedule import CHANGE_KEYS, SCAN_WIDTH, choose_stretch, count_tiles
from perfdb.kernels.mla.shares import END_KEY, FIELDS, FIRST_TILE, LENGTH, MEMBERS, NEXT, SIZE, SLOTS, STEPS

WORKERS = tl.constexpr(MAX_WORKERS)  # the width of a vector over them; a plan has fewer
# Bundles that take wider products have a call start so many steps later, and slow its steps by this factor.
# Both are from the shared sweep over an fp8 cache, on an H100.
WIDE_START_STEPS, WIDE_STEP_COST = tl.constexpr(4), tl.constexpr(1.2)


class Rooms(NamedTuple):
    """Vectors over the workers."""

    ends: tl.tensor  # of each one's stretch of the line
    ranks: tl.tensor  # the workers up to this one whose stretch is not empty


class Span(NamedTuple):
    """Tiles that lie together on the line. Here and below, a field is a vector over the sorted sequences."""

    start: tl.tensor  # on the line
    first_tile: tl.tensor
    tiles: tl.tensor
    first_rank: tl.tensor  # of the worker that takes its first tile
    pieces: tl.tensor


class Sequences(NamedTuple):
    seq: tl.tensor
    length: tl.tensor
    pieces: tl.tensor
    first_partial: tl.tensor  # the one before its own, whose `lse` has room for its last piece


class Tables(NamedTuple):
    records_ptr: tl.tensor
    resumed_ptr: tl.tensor
    second_record: tl.tensor  # of this worker; its later ones follow


@triton.jit
def _rank_at(rooms: Rooms, points: tl.tensor) -> tl.tensor:
    return tl.gather(rooms.ranks, count_up_to(rooms.ends, points), 0)


@triton.jit
def _span(rooms: Rooms, start: tl.tensor, first_tile: tl.tensor, tiles: tl.tensor) -> Span:
    first_rank = _rank_at(rooms, start)
    pieces = tl.where(tiles > 0, _rank_at(rooms, start + tiles - 1) - first_rank + 1, 0)
    return Span(start, first_tile, tiles, first_rank, pieces)


@triton.jit
def _once_a_bundle(bundles: Bundles, values: tl.tensor) -> tl.tensor:
    return tl.where(bundles.member == 0, values, 0)


@triton.jit
def _before(bundles: Bundles, values: tl.tensor) -> tl.tensor:
    """Returns the sum over earlier bundles, of a value that all members have alike."""
    return tl.cumsum(_once_a_bundle(bundles, values), 0) - values


@triton.jit
def _if_wide_products_pay(bundles: Bundles, tiles: tl.tensor, workers: tl.tensor) -> Bundles:
    """Returns the bundles, or every sequence by itself if that is sooner done."""
    shared = bundles.shared_tiles
    apart, together = tl.sum(tiles, 0), tl.sum(tiles - shared + _once_a_bundle(bundles, shared), 0)
    keeps = (together * WIDE_STEP_COST + workers * WIDE_START_STEPS <= apart).to(tl.int32)
    return Bundles(keeps * bundles.member, tl.maximum(keeps * bundles.size, 1), keeps * shared)


@triton.jit
def _count_chunks(bundles: Bundles, stretch: tl.tensor, workers: tl.tensor) -> tl.tensor:
    """A prefix gets chunks of up to a stretch, within its part of the workers and what `combine` merges."""
    tiles = bundles.shared_tiles
    in_all = tl.maximum(tl.sum(_once_a_bundle(bundles, tiles), 0), 1)
    most = tl.minimum(tl.maximum(workers * tiles // in_all, 1), -workers + (WORKERS - 1))
    chunks = tl.minimum(tl.cdiv(tiles, stretch), most)
    return tl.maximum(tl.minimum(chunks, workers - _before(bundles, chunks)), 0)


@triton.jit
def _write_pieces(
    tables: Tables,
    sequences: Sequences,
    bundles: Bundles,
    is_taken: tl.tensor,
    taken_before: tl.tensor,  # this worker's earlier pieces
    tiles: tl.tuple,  # the first, and the end
    pieces_before: tl.tensor,  # the sequence's earlier pieces
    TILE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Each member writes its part of its bundle's record. Returns the records written, and their steps."""
    first_tile, end_tile = tiles
    index = taken_before + _before(bundles, is_taken.to(tl.int32))
    record = tl.where(index == 0, tl.program_id(0), tables.second_record + index - 1)
    fields, leads = tables.records_ptr + record * FIELDS, is_taken & (bundles.member == 0)
    tl.store(fields + NEXT, tables.second_record + index, mask=leads)
    tl.store(fields + FIRST_TILE, first_tile, mask=leads)
    tl.store(fields + END_KEY, tl.minimum(end_tile * TILE, sequences.length), mask=leads)
    tl.store(fields + LENGTH, sequences.length, mask=leads)
    tl.store(fields + SIZE, bundles.size, mask=leads)

    turn = (pieces_before + 1) % sequences.pieces  # in `combine`, which takes the output first
    partial, is_partial = sequences.first_partial + turn, turn > 0
    tl.store(fields + MEMBERS + bundles.member, sequences.seq, mask=is_taken)
    tl.store(fields + SLOTS + bundles.member, 2 * partial + is_partial, mask=is_taken)
    resumed = tables.resumed_ptr + 3 * partial
    tl.store(resumed, sequences.seq, mask=is_taken & is_partial)
    tl.store(resumed + 1, turn, mask=is_taken & is_partial)
    tl.store(resumed + 2, sequences.pieces, mask=is_taken & is_partial)
    return tl.sum(leads.to(tl.int32), 0), tl.sum(tl.where(leads, end_tile - first_tile, 0), 0)


@triton.jit
def _write_span(
    tables: Tables,
    sequences: Sequences,
    bundles: Bundles,
    span: Span,
    room: tl.tuple,  # this worker's start, end and rank
    taken_before: tl.tensor,
    pieces_before: tl.tensor,  # the sequence's, before this span
    TILE: tl.constexpr,
) -> tl.tuple:
    start, end, rank = room
    first, last = tl.maximum(start - span.start, 0), tl.minimum(end - span.start, span.tiles)
    tiles = (span.first_tile + first, span.first_tile + last)
    pieces_before += rank - span.first_rank
    return _write_pieces(tables, sequences, bundles, first < last, taken_before, tiles, pieces_before, TILE)


@triton.jit(do_not_specialize=["batch", "max_size"])
def deal_kernel(
    lens_ptr: tl.tensor,
    order_ptr: tl.tensor,  # this and the next mean nothing if no bundle can have two members
    links_ptr: tl.tensor,
    records_ptr: tl.tensor,  # written, as `shares` reads them
    resumed_ptr: tl.tensor,  # written, as `combine` reads it
    batch: tl.tensor,
    max_size: tl.tensor,  # of a bundle
    WIDTH: tl.constexpr,  # more than the batch
    TILE: tl.constexpr,
    HAS_NARROW_PRODUCTS: tl.constexpr,  # as `DecodePlan` has it
) -> None:
    """There is a program for each worker. All work out the same layout, and each writes its own records."""
    GAP: tl.constexpr = CHANGE_KEYS // TILE
    worker, workers = tl.program_id(0), tl.num_programs(0)
    places, all_workers = tl.arange(0, WIDTH), tl.arange(0, WORKERS)
    exists = places < batch
    seq = tl.load(order_ptr + places, mask=exists, other=0) if max_size > 1 else places
    length = tl.load(lens_ptr + seq, mask=exists, other=0)
    bundles = bundle_up(links_ptr, places, batch, max_size, TILE)
    all_tiles = tl.where(exists, count_tiles(length, TILE), 0)
    if HAS_NARROW_PRODUCTS:
        bundles = _if_wide_products_pay(bundles, all_tiles, workers)
    shared = bundles.shared_tiles
    own = all_tiles - shared

    # Cut the prefixes into chunks, and find how long every worker's share must then be.
    longest_chunk = tl.cdiv(tl.sum(own + _once_a_bundle(bundles, shared), 0) + batch * GAP, workers)
    chunks = _count_chunks(bundles, longest_chunk, workers)
    first_worker, chunked = _before(bundles, chunks), tl.minimum(shared, chunks * longest_chunk)
    chunk_width = tl.where(chunks > 0, tl.cdiv(chunked, tl.maximum(chunks, 1)) + GAP, 0)
    rest = shared - chunked
    rest_widths, own_widths = tl.where(rest > 0, rest + GAP, 0), tl.where(exists, own + GAP, 0)
    widths = _once_a_bundle(bundles, chunks * chunk_width + rest_widths) + own_widths
    stretch = tl.cdiv(tl.sum(widths, 0), workers)
    if tl.max(shared, 0) == 0:  # as without a plan
        stretch, padded = choose_stretch(lens_ptr, tl.arange(0, SCAN_WIDTH), batch, workers, TILE)
        own_widths = tl.where(padded > 0, padded, own_widths)

    # Give each worker the room on the line that its chunk leaves.
    opened_with = tl.gather(chunk_width, count_up_to(first_worker + chunks, all_workers), 0)
    sizes = tl.where(all_workers < workers, tl.maximum(stretch - opened_with, 0), 0)
    rooms = Rooms(tl.cumsum(sizes, 0), tl.cumsum((sizes > 0).to(tl.int32), 0))
    is_mine = all_workers == worker
    end, rank = tl.sum(tl.where(is_mine, rooms.ends, 0), 0), tl.sum(tl.where(is_mine, rooms.ranks, 0), 0)
    room = (end - tl.sum(tl.where(is_mine, sizes, 0), 0), end, rank)

    # Count the pieces of each sequence, and number their partial outputs.
    rests = _span(rooms, _before(bundles, rest_widths), chunked, rest)
    own_starts = tl.sum(_once_a_bundle(bundles, rest_widths), 0) + tl.cumsum(own_widths, 0) - own_widths
    owns = _span(rooms, own_starts, shared, own)
    partials = tl.where(exists, chunks + rests.pieces + owns.pieces - 1, 0)
    num_partials = tl.sum(partials, 0)
    # No piece goes with the last partial output's `lse`, so the sequences of one piece may all write there.
    first_partial = tl.where(partials > 0, tl.cumsum(partials, 0) - partials, num_partials)
    sequences = Sequences(seq, length, partials + 1, first_partial)

    # Write this worker's records: its chunk, then rests of prefixes, then own keys.
    has_ended = _once_a_bundle(bundles, (rest > 0) & (rests.start + rest <= room[0]))
    spans_before = tl.sum(has_ended + (exists & (own_starts + own <= room[0])).to(tl.int32), 0)
    tables = Tables(records_ptr, resumed_ptr, workers + worker + spans_before)
    chunk, count = worker - first_worker, tl.maximum(chunks, 1)
    is_taken = (chunk >= 0) & (chunk < chunks)
    tiles = chunked * chunk // count, chunked * (chunk + 1) // count
    taken, steps = _write_pieces(tables, sequences, bundles, is_taken, 0, tiles, chunk, TILE)
    more, rest_steps = _write_span(tables, sequences, bundles, rests, room, taken, chunks, TILE)
    alone = Bundles(tl.zeros_like(places), tl.zeros_like(places) + 1, shared)
    shared_pieces = chunks + rests.pieces
    _, own_steps = _write_span(tables, sequences, alone, owns, room, taken + more, shared_pieces, TILE)
    tl.store(records_ptr + worker * FIELDS + STEPS, steps + rest_steps + own_steps)
    tl.store(resumed_ptr, num_partials)
