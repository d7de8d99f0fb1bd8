"""The piece that the accumulating warpgroups are adding up, and where its result goes."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from perfdb.kernels.mla import shares
from perfdb.kernels.mla.latent_hopper.state import TILE
from perfdb.kernels.mla.schedule import count_tiles
from perfdb.kernels.mla.shares import Share


class Output(NamedTuple):
    out_ptr: gl.tensor
    partial_ptr: gl.tensor
    num_rows: gl.tensor


class Piece(NamedTuple):
    name: gl.tensor  # as `shares` has it
    is_resumed: gl.tensor
    last_step: gl.tensor


@gluon.jit
def first_piece(share: Share) -> Piece:
    tiles = count_tiles(shares.end_key_of(share, share.first_piece), TILE) - share.first_tile
    return Piece(share.first_piece, share.first_tile > 0, gl.minimum(tiles, share.steps) - 1)


@gluon.jit
def next_piece(piece: Piece, share: Share) -> Piece:
    """After the share's last piece, it means nothing."""
    name = shares.next_piece(share, piece.name)
    end_key = shares.end_key_of(share, name, piece.last_step + 1 < share.steps)
    tiles = count_tiles(end_key, TILE) - shares.first_tile_of(share, name)
    return Piece(name, gl.to_tensor(False), gl.minimum(piece.last_step + tiles, share.steps - 1))


@gluon.jit
def output_rows(
    share: Share, piece: Piece, output: Output, first_row: gl.tensor, rows: gl.tensor
) -> gl.tensor:
    """Returns pointers to where the results of those rows, counted from the program's first, go."""
    out_ptr, partial_ptr, num_rows = output
    return shares.output_rows(
        share, piece.name, piece.is_resumed, first_row, rows, out_ptr, partial_ptr, num_rows
    )


@gluon.jit
def count_rows(share: Share, piece: Piece, output: Output, first_row: gl.tensor) -> gl.tensor:
    """Returns how many query rows the piece has from that one on."""
    return shares.rows_of(share, piece.name, output.num_rows) - first_row
