"""A piece's query rows, as the warpgroup that scores them finds them."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from perfdb.kernels.mla import shares
from perfdb.kernels.mla.latent_hopper.fetching import prefetch_where
from perfdb.kernels.mla.latent_hopper.state import TILE, first_query_row
from perfdb.kernels.mla.shares import Share

LOAD = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))


class Queries(NamedTuple):
    q: gl.tuple  # as `shares.query_rows` takes it
    lse_ptr: gl.tensor
    qk_scale: gl.tensor
    v_scale: gl.tensor
    num_heads: gl.tensor
    query_len: gl.tensor


@gluon.jit
def live_rows(share: Share, piece: gl.tensor, queries: Queries) -> gl.tensor:
    rows = shares.rows_of(share, piece, queries.num_heads * queries.query_len)
    return gl.minimum(rows - gl.program_id(0) * TILE, TILE)


@gluon.jit
def _query_rows(share: Share, piece: gl.tensor, rows: gl.tensor, queries: Queries) -> gl.tuple:
    first_row = first_query_row()
    return shares.query_rows(share, piece, first_row, rows, queries.q, queries.num_heads, queries.query_len)


@gluon.jit
def row_pointers(share: Share, piece: gl.tensor, queries: Queries, ROWS: gl.constexpr) -> gl.tuple:
    """Returns [ROWS, 1] pointers to the latent columns and to the rotary ones, and which rows exist."""
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, LOAD))[:, None]
    latent, rotary = _query_rows(share, piece, rows, queries)
    return latent, rotary, rows < live_rows(share, piece, queries)


@gluon.jit
def load_columns(rows: gl.tensor, live: gl.tensor, WIDTH: gl.constexpr) -> gl.tensor:
    return gl.load(rows + gl.arange(0, WIDTH, gl.SliceLayout(0, LOAD))[None, :], mask=live, other=0.0)


@gluon.jit
def prefetch_q(share: Share, piece: gl.tensor, queries: Queries) -> None:
    """Two threads take a row's nine cache lines."""
    threads = gl.arange(0, 2 * TILE, gl.BlockedLayout([1], [32], [4], [0]))
    latent, rotary = _query_rows(share, piece, threads // 2, queries)
    live = threads // 2 < live_rows(share, piece, queries)
    for line in gl.static_range(4):
        prefetch_where(latent + threads % 2 * 256 + line * 64, live)
    prefetch_where(rotary, live)


@gluon.jit
def store_lse(
    share: Share, piece: gl.tensor, first_tile: gl.tensor, queries: Queries, peak: gl.tensor, total: gl.tensor
) -> None:
    rows, num_rows = gl.arange(0, TILE, peak.type.layout), queries.num_heads * queries.query_len
    places = shares.lse_places(share, piece, first_tile, first_query_row(), rows, num_rows)
    gl.store(queries.lse_ptr + places, peak + gl.log2(total), mask=rows < live_rows(share, piece, queries))
