"""Finding tiles of keys in the cache, and copying them to shared memory.

Where a tile lies within one page, the copy engine (TMA) fetches it. Otherwise each thread copies its
part of a few rows.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier

from perfdb.kernels.gluon import copy_async, tma_load
from perfdb.kernels.mla import entries
from perfdb.kernels.mla.latent_hopper.state import TILE, Buffers, at, padding_of
from perfdb.kernels.mla.shares import Share, end_key_of, first_tile_of, next_piece, table_row_of

# 16 bytes a thread, for the eight warps that copy.
COPY = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [8, 1], [1, 0]))
ENTRY_BYTES, SCALES_BYTE = gl.constexpr(entries.ENTRY_BYTES), gl.constexpr(entries.SCALES_BYTE)
ROTARY_BYTE = gl.constexpr(entries.ROTARY_BYTE)


class Cache(NamedTuple):
    ptr: gl.tensor
    table_ptr: gl.tensor
    table_width: gl.tensor
    descriptors: gl.tuple  # for TMA, of latent columns and of the rotary ones; or empty


class Place(NamedTuple):
    """Where a tile lies. It is looked up at least a step before it is fetched."""

    pages: gl.tensor  # for TMA one page, and otherwise a page for each row
    first_key: gl.tensor  # counted within the page for TMA, and otherwise within the sequence


class Cursor(NamedTuple):
    """The tile to fetch next, which may be pieces ahead of the one in use."""

    piece: gl.tensor
    table_row: gl.tensor
    tile: gl.tensor
    end_key: gl.tensor
    place: Place


@gluon.jit
def prefetch_where(pointers: gl.tensor, mask: gl.tensor) -> None:
    """Start bringing some cache lines into L2."""
    asm: gl.constexpr = "{ .reg .pred p; setp.ne.s32 p, $2, 0; @p prefetch.global.L2 [$1]; } // $0"
    gl.inline_asm_elementwise(asm, "=r,l,r", [pointers, mask.to(gl.int32)], gl.int32, False, 1)


@gluon.jit
def _locate(
    cache: Cache, table_row: gl.tensor, tile: gl.tensor, end_key: gl.tensor, PAGE_SIZE: gl.constexpr
) -> Place:
    pages_ptr = cache.table_ptr + table_row.to(gl.int64) * cache.table_width
    if len(cache.descriptors) > 0:
        first_key = tile * TILE % PAGE_SIZE - padding_of(tile, end_key)
        pages = gl.load(pages_ptr + tile * TILE // PAGE_SIZE, mask=end_key > 0, other=0)
    else:
        first_key = tile * TILE - padding_of(tile, end_key)
        keys = first_key + gl.arange(0, TILE, gl.SliceLayout(1, COPY))
        pages = gl.load(pages_ptr + keys // PAGE_SIZE, mask=keys >= 0, other=0)
    return Place(pages, first_key)


@gluon.jit
def first_cursor(share: Share, cache: Cache, PAGE_SIZE: gl.constexpr) -> Cursor:
    piece, tile = share.first_piece, share.first_tile
    row, end_key = table_row_of(share, piece), end_key_of(share, piece)
    return Cursor(piece, row, tile, end_key, _locate(cache, row, tile, end_key, PAGE_SIZE))


@gluon.jit
def advance(cursor: Cursor, share: Share, cache: Cache, PAGE_SIZE: gl.constexpr) -> Cursor:
    piece, row, tile, end_key = cursor.piece, cursor.table_row, cursor.tile + 1, cursor.end_key
    if tile * TILE >= end_key:
        piece = next_piece(share, piece)
        row, tile, end_key = table_row_of(share, piece), first_tile_of(share, piece), end_key_of(share, piece)
    return Cursor(piece, row, tile, end_key, _locate(cache, row, tile, end_key, PAGE_SIZE))


@gluon.jit
def _slots(cache: Cache, place: Place, PAGE_SIZE: gl.constexpr) -> tuple[gl.tensor, gl.tensor]:
    """Returns each row's slot in the cache, and whether it has a key. This is not for TMA."""
    keys = place.first_key + gl.arange(0, TILE, gl.SliceLayout(1, COPY))
    return place.pages * PAGE_SIZE + (keys.to(gl.uint32) % PAGE_SIZE).to(gl.int32), keys >= 0


@gluon.jit
def copy_rows(
    cache: Cache,
    place: Place,
    target: gl.shared_memory_descriptor,
    COLUMN: gl.constexpr,
    PAGE_SIZE: gl.constexpr,
) -> None:
    """Start the threads' own copies. COLUMN counts the cache's elements, which the target's need not be."""
    ROW: gl.constexpr = ENTRY_BYTES if cache.ptr.dtype.element_ty.is_uint8() else 576
    FIRST: gl.constexpr = (
        COLUMN * cache.ptr.dtype.element_ty.primitive_bitwidth // target.dtype.primitive_bitwidth
    )
    LANES_COVER: gl.constexpr = 64  # columns. The rest of a column is a constant, and takes no register.
    slots, is_key = _slots(cache, place, PAGE_SIZE)
    columns = gl.arange(0, target.shape[1], gl.SliceLayout(0, COPY))[None, :]
    rows = (cache.ptr + slots.to(gl.int64) * ROW).to(gl.pointer_type(target.dtype))
    sources = rows[:, None] + columns % LANES_COVER + (FIRST + columns // LANES_COVER * LANES_COVER)
    copy_async(target, sources, is_key[:, None])


@gluon.jit
def fetch(
    cache: Cache,
    place: Place,
    target: gl.shared_memory_descriptor,  # [TILE, some columns]
    landed: gl.shared_memory_descriptor,  # its barrier
    COLUMN: gl.constexpr,  # the first of them
    PAGE_SIZE: gl.constexpr,
) -> None:
    """Start the copy. Rows before key 0 become zeros."""
    WIDTH: gl.constexpr = target.shape[1]
    if len(cache.descriptors) > 0:
        mbarrier.expect(landed, TILE * WIDTH * target.dtype.primitive_bitwidth // 8)
        corner = [place.pages, place.first_key, COLUMN]
        tma_load(cache.descriptors[COLUMN // 512], corner, landed, target.reshape([1, TILE, WIDTH]))
    else:
        copy_rows(cache, place, target, COLUMN, PAGE_SIZE)
        async_copy.mbarrier_arrive(landed, increment_count=False)


@gluon.jit
def fetch_fp8_tile(
    buffers: Buffers, step: gl.tensor, cache: Cache, place: Place, PAGE_SIZE: gl.constexpr
) -> None:
    landed = at(buffers.latent_ready, step)
    ROTARY: gl.constexpr = ROTARY_BYTE if len(buffers.scales) > 0 else 512
    for half in gl.static_range(len(buffers.scales)):  # two float32 each
        copy_rows(cache, place, at(buffers.scales[half], step), SCALES_BYTE + 8 * half, PAGE_SIZE)
    fetch(cache, place, at(buffers.latent, step), landed, 0, PAGE_SIZE)
    fetch(cache, place, at(buffers.rotary, step), landed, ROTARY, PAGE_SIZE)


@gluon.jit
def prefetch_rotary(cache: Cache, place: Place, PAGE_SIZE: gl.constexpr) -> None:
    """Rotary keys get their buffer only just before they are needed, so they should be in L2 by then."""
    if len(cache.descriptors) > 0:
        threads = gl.arange(0, 256, gl.BlockedLayout([1], [32], [8], [0]))
        keys = place.first_key + threads
        slots, is_key = place.pages.to(gl.int64) * PAGE_SIZE + keys, (keys >= 0) & (threads < TILE)
    else:
        slots, is_key = _slots(cache, place, PAGE_SIZE)
    prefetch_where(cache.ptr + slots.to(gl.int64) * 576 + 512, is_key)
