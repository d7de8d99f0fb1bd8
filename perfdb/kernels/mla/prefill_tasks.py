"""Dividing a prefill batch into tasks, on the device, so that every SM ends at about the same time.

A task is one block of queries of one head, with a range of its keys. The longest tasks come first,
and an SM that falls idle takes the next. Chunks over cached prefixes make a few long tasks, with no
short ones to fill the gaps; those are split by keys, and `prefill_merge` joins their pieces.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from perfdb.kernels.gpu import Gpu, cdiv
from perfdb.kernels.launching import Buffer, Launcher, allocate_buffers

# A task is a row of int32 with these fields.
HEAD = tl.constexpr(0)
QUERY_ROW = tl.constexpr(1)  # its first row of q
QUERIES = tl.constexpr(2)
KEY_ROW = tl.constexpr(3)  # its first row of k and v
KEYS = tl.constexpr(4)
DIAGONAL = tl.constexpr(5)  # the last key that its first query sees, counted from KEY_ROW
SLOT = tl.constexpr(6)  # where a piece leaves its partial output; -1 for a whole block
PIECES = tl.constexpr(7)  # into which its block is split
FIELDS = tl.constexpr(8)

# The places in `Tasks.counts`.
TASK_COUNT = tl.constexpr(0)
TASKS_TAKEN = tl.constexpr(1)  # beyond each program's first
SPLIT_COUNT = tl.constexpr(2)

TILE = tl.constexpr(128)  # keys; work is counted, and pieces are cut, in these
TASK_TILES = tl.constexpr(1)  # starting and ending a task takes about as long as this many
MIN_PIECE_TILES = tl.constexpr(8)  # shorter pieces would spend more on starting than they save
SPLITTING_TILES = tl.constexpr(8)  # what the extra pieces and their merge cost an SM
PIECES_A_SHARE = tl.constexpr(16)  # no piece needs to be shorter than this part of an SM's share
SLOTS_AN_SM = 8  # the piece sizes in `_split_blocks` allow at most 2 * (1 + ln PIECES_A_SHARE)
# Sequences of up to this many keys keep their order. The rows that a tile reads past the end of one
# are the start of the next, which then finds them in L2.
SHORT_KEYS = tl.constexpr(512)
# A chunk of up to this many blocks over a prefix waits for memory. Its blocks are of equal size and follow
# one another, so that they keep pace and read each tile from DRAM once. A half-empty one would run ahead.
SHORT_CHUNK_BLOCKS = tl.constexpr(3)
MIN_CACHED_TOKENS = 4096  # in a batch; with fewer, splitting cannot repay its two launches
CHUNK = tl.constexpr(512)  # sequences or blocks that a planning program handles at once


class Tasks(NamedTuple):
    table: Buffer  # [more than the tasks, FIELDS]
    counts: Buffer
    limit: int  # there are no more tasks than this
    slots: int  # 0 if no block can be split, and then the rest are empty
    split_blocks: Buffer  # [slots / 2, FIELDS]; a block's pieces have consecutive slots from its SLOT
    partial: Buffer  # [slots, block_m, 128], each piece normalised by itself
    lse: Buffer  # [slots, block_m], base 2


@triton.jit
def _store_tasks(table_ptr: tl.tensor, places: tl.tensor, fields: tl.tuple, live: tl.tensor) -> None:
    for field in tl.static_range(FIELDS):
        tl.store(table_ptr + places * FIELDS + field, fields[field], mask=live)


@triton.jit
def _lengths(starts_ptr: tl.tensor, sequences: tl.tensor, batch: tl.tensor) -> tl.tensor:
    live = sequences < batch
    return tl.load(starts_ptr + sequences + 1, live, other=0) - tl.load(starts_ptr + sequences, live, other=0)


@triton.jit(do_not_specialize=["batch", "num_heads", "sm_count"])
def _list_blocks(
    q_starts_ptr: tl.tensor,
    k_starts_ptr: tl.tensor,
    tables: tl.tuple,  # each gets the same list
    counts_ptr: tl.tensor,
    batch: tl.tensor,
    num_heads: tl.tensor,
    sm_count: tl.tensor,
    BLOCK_M: tl.constexpr,
    EARLY: tl.constexpr,  # the next kernel may start while this one runs
) -> None:
    """List one sequence's blocks, after those of every sequence with more keys."""
    if EARLY:
        tl.extra.cuda.gdc_launch_dependents()
    sequence = tl.program_id(0)
    q_start, k_start = tl.load(q_starts_ptr + sequence), tl.load(k_starts_ptr + sequence)
    q_len, k_len = _lengths(q_starts_ptr, sequence, batch), _lengths(k_starts_ptr, sequence, batch)
    blocks_before, blocks_in_all = 0, 0  # of one head
    for start in range(0, batch, CHUNK):
        others = start + tl.arange(0, CHUNK)
        their_blocks = tl.cdiv(_lengths(q_starts_ptr, others, batch), BLOCK_M)
        theirs, own = (
            tl.maximum(_lengths(k_starts_ptr, others, batch), SHORT_KEYS),
            tl.maximum(k_len, SHORT_KEYS),
        )
        is_before = (theirs > own) | ((theirs == own) & (others < sequence))
        blocks_before += tl.sum(tl.where(is_before, their_blocks, 0))
        blocks_in_all += tl.sum(their_blocks)
    if sequence + tl.program_id(1) == 0:
        tl.store(counts_ptr + TASK_COUNT, blocks_in_all * num_heads)
        tl.store(counts_ptr + TASKS_TAKEN, 0)
        tl.store(counts_ptr + SPLIT_COUNT, 0)

    blocks = tl.cdiv(q_len, BLOCK_M)
    is_short_chunk = (blocks <= SHORT_CHUNK_BLOCKS) & (k_len - q_len > SHORT_KEYS)
    block_queries = tl.where(is_short_chunk, tl.cdiv(q_len, tl.maximum(blocks, 1)), BLOCK_M)
    # Heads are taken in sections with about a key tile an SM. The short blocks of so many even out their
    # long ones, and their keys and values (11 MB on an H100) stay in L2.
    section_heads = tl.where(is_short_chunk, 1, tl.cdiv(sm_count * TILE, tl.maximum(k_len, 1)))
    last_place = (blocks_before + blocks) * num_heads - 1
    for start in range(tl.program_id(1) * CHUNK, blocks * num_heads, tl.num_programs(1) * CHUNK):
        # Counting from the end makes the last section a full one, and ends it with its shortest blocks.
        from_end = start + tl.arange(0, CHUNK)
        first_head = from_end // blocks // section_heads * section_heads
        heads = tl.maximum(1, tl.minimum(section_heads, num_heads - first_head))
        in_section = from_end - first_head * blocks
        first_query = in_section // heads * block_queries
        queries = tl.minimum(q_len - first_query, block_queries)
        diagonal = k_len - q_len + first_query
        head = first_head + in_section % heads
        fields = (head, q_start + first_query, queries, k_start, diagonal + queries, diagonal, -1, 1)
        for table in tl.static_range(len(tables)):
            _store_tasks(tables[table], last_place - from_end, fields, from_end < blocks * num_heads)


@triton.jit
def _field(table_ptr: tl.tensor, places: tl.tensor, FIELD: tl.constexpr, count: tl.tensor) -> tl.tensor:
    return tl.load(table_ptr + places * FIELDS + FIELD, mask=places < count, other=0)


@triton.jit
def _work(keys: tl.tensor) -> tl.tensor:
    return tl.where(keys > 0, tl.cdiv(keys, TILE) + TASK_TILES, 0).to(tl.float32)


@triton.jit(do_not_specialize=["sm_count"])
def _split_blocks(
    table_ptr: tl.tensor,
    blocks_ptr: tl.tensor,
    split_blocks_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    sm_count: tl.tensor,
    EARLY: tl.constexpr,
) -> None:
    """Rewrite the table with the blocks split, so that none exceeds an SM's share of the work then left.

    That is guided self-scheduling (Polychronopoulos and Kuck, 1987). One program does it all.
    """
    if EARLY:
        tl.extra.cuda.gdc_launch_dependents()
        tl.extra.cuda.gdc_wait()
    count = tl.load(counts_ptr + TASK_COUNT)
    work_left, unsplit_time = 0.0, 0.0
    for start in range(0, count, CHUNK):
        places = start + tl.arange(0, CHUNK)
        work = _work(_field(blocks_ptr, places, KEYS, count))
        work_left += tl.sum(work)
        # Of the blocks up to this one, which are no shorter, some SM gets one in every round.
        unsplit_time = tl.maximum(unsplit_time, tl.max(work * (places // sm_count + 1)))
    share = work_left / sm_count
    if unsplit_time <= share + SPLITTING_TILES:
        return
    shortest = tl.maximum(share / PIECES_A_SHARE, MIN_PIECE_TILES)

    tasks_before, slots_before, splits_before = 0, 0, 0
    for start in range(0, count, CHUNK):
        places = start + tl.arange(0, CHUNK)
        head, keys = _field(blocks_ptr, places, HEAD, count), _field(blocks_ptr, places, KEYS, count)
        q_row, queries = (
            _field(blocks_ptr, places, QUERY_ROW, count),
            _field(blocks_ptr, places, QUERIES, count),
        )
        k_row, diagonal = _field(blocks_ptr, places, KEY_ROW, count), keys - queries
        work, tiles = _work(keys), tl.cdiv(keys, TILE)
        longest = tl.maximum((work_left - tl.cumsum(work, 0) + work) / sm_count, shortest)
        pieces = tl.ceil(tiles / longest).to(tl.int32)  # none past the last block
        is_split = (pieces > 1).to(tl.int32)
        first_task = tasks_before + tl.cumsum(pieces, 0) - pieces
        first_slot = slots_before + tl.cumsum(pieces * is_split, 0) - pieces
        block = (head, q_row, queries, k_row, keys, diagonal, first_slot, pieces)
        _store_tasks(split_blocks_ptr, splits_before + tl.cumsum(is_split, 0) - 1, block, pieces > 1)
        for piece in range(tl.max(pieces)):
            first = tiles * piece // tl.maximum(pieces, 1) * TILE
            end = tl.minimum(tiles * (piece + 1) // tl.maximum(pieces, 1) * TILE, keys)
            slot = tl.where(pieces > 1, first_slot + piece, -1)
            fields = (head, q_row, queries, k_row + first, end - first, diagonal - first, slot, pieces)
            _store_tasks(table_ptr, first_task + piece, fields, piece < pieces)
        work_left -= tl.sum(work)
        tasks_before += tl.sum(pieces)
        slots_before += tl.sum(pieces * is_split)
        splits_before += tl.sum(is_split)
    tl.store(counts_ptr + TASK_COUNT, tasks_before)
    tl.store(counts_ptr + SPLIT_COUNT, splits_before)


def plan_tasks(
    launcher: Launcher,
    q: torch.Tensor,
    k: torch.Tensor,
    q_starts: torch.Tensor,
    k_starts: torch.Tensor,
    max_seqlen_q: int,
    block_m: int,
    gpu: Gpu,
) -> Tasks:
    """The lengths are read on the device alone, so a captured graph stays balanced when they change."""
    (new_tokens, heads, _), batch = q.shape, q_starts.shape[0] - 1
    sm_count, early = gpu.sm_count, gpu.sm_version >= 90
    # Without cached prefixes, every long block has short ones beside it.
    slots = SLOTS_AN_SM * sm_count if k.shape[0] - new_tokens >= MIN_CACHED_TOKENS else 0
    limit = heads * (new_tokens // block_m + batch) + slots
    # A program learns that no task is left by reading past the last one.
    table_length = (limit + sm_count) * FIELDS.value
    table, counts, blocks, split_blocks, partial, lse = allocate_buffers(
        q_starts.device,
        (table_length, torch.int32),
        (3, torch.int32),
        (table_length if slots else 0, torch.int32),
        (slots // 2 * FIELDS.value, torch.int32),
        (slots * block_m * 128, q.dtype),
        (slots * block_m, torch.float32),
    )
    tables = (table, blocks) if slots else (table,)  # splitting reads the second

    chunks = max(1, cdiv(heads * cdiv(min(max_seqlen_q, new_tokens), block_m), CHUNK.value))
    launcher.launch(
        _list_blocks,
        (batch, chunks, 1),
        (q_starts, k_starts, tables, counts, batch, heads, sm_count),
        variant=len(tables),
        BLOCK_M=block_m,
        EARLY=early,
    )
    if slots:
        arguments = (table, blocks, split_blocks, counts, sm_count)
        launcher.launch(_split_blocks, (1, 1, 1), arguments, EARLY=early, num_warps=16, launch_pdl=early)
    return Tasks(table, counts, limit, slots, split_blocks, partial, lse)
