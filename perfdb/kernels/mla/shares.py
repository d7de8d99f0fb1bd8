"""A worker's share of a batch as the attention kernels read it, with a plan or without.

A share is a chain of pieces, and a piece is a range of tiles of keys. Without a plan, `schedule` deals
the shares out as the kernel starts, and a piece is named by its sequence. With one, a piece is named by
its record, and its query rows may be those of a bundle: several sequences that have those keys in common.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from perfdb.kernels.mla.latent_config import MAX_BUNDLE
from perfdb.kernels.mla.schedule import prefetch, take_share

# A record is a row of int32 that fills a cache line. Each worker's first has the worker's number.
STEPS = tl.constexpr(0)  # the tiles of the whole share; only in its first record
NEXT = tl.constexpr(1)  # the record that follows
FIRST_TILE = tl.constexpr(2)
END_KEY = tl.constexpr(3)
LENGTH = tl.constexpr(4)  # of the first member, whose row of the page table is read
SIZE = tl.constexpr(5)  # the number of members
MEMBERS = tl.constexpr(6)  # their sequences
SLOTS = tl.constexpr(MEMBERS.value + MAX_BUNDLE)  # each one's row of `Pieces.lse`; odd for a partial output
LAST_MEMBER = tl.constexpr(MAX_BUNDLE - 1)
FIELDS = tl.constexpr(32)

STRIDE_UNIT = tl.constexpr(8)  # of a query's strides, which tells the compiler that its rows are aligned
# The attention kernels' integers. No value of them has a kernel compiled anew.
STRIDES = ("q_token_stride", "q_head_stride", "rotary_token_stride", "rotary_head_stride")
SIZES = ("batch", "table_width", "num_heads", "query_len", *STRIDES)


class Share(NamedTuple):
    lens_ptr: tl.tensor
    records_ptr: tl.tensor  # None without a plan
    first_piece: tl.tensor
    first_tile: tl.tensor
    steps: tl.tensor  # its tiles


@triton.jit
def find_share(
    lens_ptr: tl.tensor,
    records_ptr: tl.tensor,
    resumed_ptr: tl.tensor,
    lanes: tl.tensor,
    batch: tl.tensor,
    TILE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Returns this worker's first piece, first tile and steps. The grid is [row tiles, workers]."""
    worker = tl.program_id(1)
    if records_ptr is None:
        piece, tile, steps = take_share(lens_ptr, resumed_ptr, lanes, batch, worker, tl.num_programs(1), TILE)
    else:
        record_ptr = records_ptr + worker * FIELDS
        piece, tile, steps = worker, tl.load(record_ptr + FIRST_TILE), tl.load(record_ptr + STEPS)
    return piece, tile, steps


@triton.jit
def _field(share: Share, piece: tl.tensor, field: tl.tensor) -> tl.tensor:
    return tl.load(share.records_ptr + piece * FIELDS + field)


@triton.jit
def prefetch_plan(share: Share, resumed_ptr: tl.tensor) -> None:
    """Bring in the share's second record, and what `combine` reads first."""
    if share.records_ptr is not None:
        prefetch(share.records_ptr + _field(share, share.first_piece, NEXT) * FIELDS)
        prefetch(resumed_ptr + 3 * share.first_piece)


@triton.jit
def next_piece(share: Share, piece: tl.tensor) -> tl.tensor:
    return piece + 1 if share.records_ptr is None else _field(share, piece, NEXT)


@triton.jit
def first_tile_of(share: Share, piece: tl.tensor) -> tl.tensor:
    """The piece must not be the share's first."""
    return 0 if share.records_ptr is None else _field(share, piece, FIRST_TILE)


@triton.jit
def end_key_of(share: Share, piece: tl.tensor, exists: tl.tensor = None) -> tl.tensor:
    """The share's last piece may end sooner, when the steps run out."""
    if share.records_ptr is None:
        place = share.lens_ptr + piece
    else:
        place = share.records_ptr + piece * FIELDS + END_KEY
    return tl.load(place) if exists is None else tl.load(place, mask=exists, other=0)


@triton.jit
def length_of(share: Share, piece: tl.tensor) -> tl.tensor:
    return tl.load(share.lens_ptr + piece) if share.records_ptr is None else _field(share, piece, LENGTH)


@triton.jit
def table_row_of(share: Share, piece: tl.tensor) -> tl.tensor:
    return piece if share.records_ptr is None else _field(share, piece, MEMBERS)


@triton.jit
def rows_of(share: Share, piece: tl.tensor, num_rows: tl.tensor) -> tl.tensor:
    """Returns how many query rows the piece has. Each member has `num_rows` of them."""
    return num_rows if share.records_ptr is None else num_rows * _field(share, piece, SIZE)


@triton.jit
def _divide(rows: tl.tensor, divisor: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Returns quotients and remainders. Up to a million rows float32 is exact, and far shorter."""
    quotients = ((rows + 0.5) * (1.0 / divisor)).to(tl.int32)
    return quotients, rows - quotients * divisor


@triton.jit
def _of_members(share: Share, piece: tl.tensor, members: tl.tensor, FIELD: tl.constexpr) -> tl.tensor:
    """The result means nothing for members that the piece lacks."""
    return _field(share, piece, tl.minimum(members, LAST_MEMBER) + FIELD)


@triton.jit
def query_rows(
    share: Share,
    piece: tl.tensor,
    first_row: tl.tensor,
    rows: tl.tensor,  # counted from that one, here and below
    q: tl.tuple,
    num_heads: tl.tensor,
    query_len: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Returns pointers to the rows' latent columns, and to their rotary ones.

    With a plan, `q` is pointers to the latent and the rotary part, and then each one's strides of tokens and
    of heads. Without one, the first points to [batch, query_len * heads, 576], and the rest are None.
    """
    num_rows = num_heads * query_len
    if share.records_ptr is None:
        latent = q[0] + (piece.to(tl.int64) * num_rows + first_row) * 576 + rows * 576
        rotary = latent + 512
    else:
        members, own_rows = _divide(first_row + rows, num_rows)
        own_tokens, heads = _divide(own_rows, num_heads)
        tokens = (_of_members(share, piece, members, MEMBERS) * query_len + own_tokens).to(tl.int64)
        heads = heads.to(tl.int64)
        latent = q[0] + (tokens * q[2] + heads * q[3]) * STRIDE_UNIT
        rotary = q[1] + (tokens * q[4] + heads * q[5]) * STRIDE_UNIT
    return latent, rotary


@triton.jit
def output_rows(
    share: Share,
    piece: tl.tensor,
    is_resumed: tl.tensor,
    first_row: tl.tensor,
    rows: tl.tensor,
    out_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    num_rows: tl.tensor,
) -> tl.tensor:
    """Returns pointers to where the rows' results go."""
    if share.records_ptr is None:
        if is_resumed:
            target_ptr = partial_ptr + (tl.program_id(1).to(tl.int64) * num_rows + first_row) * 512
        else:
            target_ptr = out_ptr + (piece.to(tl.int64) * num_rows + first_row) * 512
        targets = target_ptr + rows * 512
    else:
        members, own_rows = _divide(first_row + rows, num_rows)
        slots = _of_members(share, piece, members, SLOTS)
        is_partial = (slots & 1) == 1
        owners = tl.where(is_partial, slots >> 1, _of_members(share, piece, members, MEMBERS))
        offsets = (owners.to(tl.int64) * num_rows + own_rows) * 512
        targets = tl.where(is_partial, partial_ptr, out_ptr) + offsets
    return targets


@triton.jit
def lse_places(
    share: Share,
    piece: tl.tensor,
    first_tile: tl.tensor,
    first_row: tl.tensor,
    rows: tl.tensor,
    num_rows: tl.tensor,
) -> tl.tensor:
    """Returns the rows' places in `Pieces.lse`."""
    if share.records_ptr is None:
        places = (2 * tl.program_id(1) + tl.minimum(first_tile, 1)) * num_rows + first_row + rows
    else:
        members, own_rows = _divide(first_row + rows, num_rows)
        places = _of_members(share, piece, members, SLOTS) * num_rows + own_rows
    return places
