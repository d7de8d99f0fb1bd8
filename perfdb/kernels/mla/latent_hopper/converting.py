"""For an fp8 cache, a fourth warpgroup fetches the tiles and widens them to the query's type.

The tensor cores could multiply fp8 itself, but only by queries and weights rounded to fp8, and with
a short accumulator. Widening keeps the accuracy of the 16-bit path.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from perfdb.kernels.gluon import barriers
from perfdb.kernels.mla import entries
from perfdb.kernels.mla.latent_hopper.fetching import (
    Cache,
    Place,
    advance,
    copy_rows,
    fetch,
    first_cursor,
    prefetch_fp8_tile,
)
from perfdb.kernels.mla.latent_hopper.state import SWIZZLED, TILE, Buffers, announce, at, wait_for
from perfdb.kernels.mla.shares import Share

# 16 values a thread. Neighbouring lanes take different rows, which the swizzle puts in different banks.
CONVERT = gl.constexpr(gl.BlockedLayout([1, 16], [8, 4], [4, 1], [0, 1]))

SCALE_BLOCK = gl.constexpr(entries.SCALE_BLOCK)
SCALES_BYTE, ROTARY_BYTE = gl.constexpr(entries.SCALES_BYTE), gl.constexpr(entries.ROTARY_BYTE)

# Four e4m3 values to bfloat16. Each byte is sign-extended to 16 bits, and shifted until its exponent
# ends where bfloat16's does. That is its value over BIAS_RATIO, even if it is subnormal. The GPU's own
# conversions go by way of float32, and are slower.
E4M3_AS_BFLOAT16 = gl.constexpr("""{
    .reg .b32 low, high;
    prmt.b32 low, $2, 0, 0x9180;
    prmt.b32 high, $2, 0, 0xb3a2;
    shl.b32 low, low, 4;
    shl.b32 high, high, 4;
    and.b32 $0, low, 0x87f087f0;
    and.b32 $1, high, 0x87f087f0;
}""")
BIAS_RATIO = gl.constexpr(2.0**120)  # of the two types' exponents


class Landing(NamedTuple):
    """Where one fp8 tile arrives, in three parts: each is fetched anew as soon as it is converted."""

    parts: gl.tuple  # from columns 0, 256 and 512
    landed: gl.tuple  # a barrier for each
    scales: gl.tuple  # of `entries`, [TILE, 1] for each block; those of a part arrive with it


@gluon.jit
def _allocate_scales() -> gl.shared_memory_descriptor:
    return gl.allocate_shared_memory(gl.float32, [TILE, 1], gl.SwizzledSharedLayout(1, 1, 1, [0, 1]))


@gluon.jit
def allocate_landing(cache: Cache, ARRIVALS: gl.constexpr) -> Landing:
    first = gl.allocate_shared_memory(gl.float8e4nv, [TILE, 256], gl.NVMMASharedLayout(128, 8))
    second = gl.allocate_shared_memory(gl.float8e4nv, [TILE, 256], gl.NVMMASharedLayout(128, 8))
    HAS_SCALES: gl.constexpr = cache.ptr.dtype.element_ty.is_uint8()
    if HAS_SCALES:
        rotary = gl.allocate_shared_memory(gl.bfloat16, [TILE, 64], SWIZZLED)
    else:
        rotary = gl.allocate_shared_memory(gl.float8e4nv, [TILE, 64], gl.NVMMASharedLayout(64, 8))
    scales = (
        (_allocate_scales(), _allocate_scales(), _allocate_scales(), _allocate_scales()) if HAS_SCALES else ()
    )
    landed = (barriers(1, ARRIVALS), barriers(1, ARRIVALS), barriers(1, ARRIVALS))
    return Landing((first, second, rotary), landed, scales)


@gluon.jit
def _widen(keys: gl.tensor, scales: gl.tensor, DTYPE: gl.constexpr) -> gl.tensor:
    """With no scales it is exact, except that a NaN becomes 480 in bfloat16.

    Two bfloat16 parts of a scale are quicker than float32, and one alone would double the error.
    """
    if DTYPE.is_bf16() and keys.dtype.is_fp8():
        bits = keys.to(gl.int8, bitcast=True)
        small = gl.inline_asm_elementwise(E4M3_AS_BFLOAT16, "=r,=r,r", [bits], gl.bfloat16, True, 4)
        if scales is None:
            widened = small * gl.full_like(small, BIAS_RATIO)
        else:
            high = (scales * BIAS_RATIO).to(gl.bfloat16)
            widened = gl.fma(small, high, small * (scales * BIAS_RATIO - high.to(gl.float32)).to(gl.bfloat16))
    else:
        widened = keys.to(DTYPE) if scales is None else (keys.to(DTYPE) * scales).to(DTYPE)
    return widened


@gluon.jit
def _convert_part(
    landing: Landing, PART: gl.constexpr, step: gl.tensor, target: gl.shared_memory_descriptor
) -> None:
    wait_for(landing.landed[PART], step)
    if len(landing.scales) > 0 and PART < 2:
        for block in gl.static_range(2):  # both at once would spill registers
            keys = landing.parts[PART].slice(block * SCALE_BLOCK, SCALE_BLOCK, dim=1).load(CONVERT)
            scaled = _widen(keys, landing.scales[2 * PART + block].load(CONVERT), target.dtype)
            target.slice(block * SCALE_BLOCK, SCALE_BLOCK, dim=1).store(scaled)
    else:
        target.store(_widen(landing.parts[PART].load(CONVERT), None, target.dtype))


@gluon.jit
def _fetch_part(
    landing: Landing, PART: gl.constexpr, cache: Cache, place: Place, PAGE_SIZE: gl.constexpr
) -> None:
    HAS_SCALES: gl.constexpr = len(landing.scales) > 0
    if HAS_SCALES and PART < 2:
        for block in gl.static_range(2 * PART, 2 * PART + 2):
            copy_rows(cache, place, landing.scales[block], SCALES_BYTE + 4 * block, PAGE_SIZE)
    COLUMN: gl.constexpr = ROTARY_BYTE if HAS_SCALES and PART == 2 else 256 * PART
    fetch(cache, place, landing.parts[PART], landing.landed[PART].index(0), COLUMN, PAGE_SIZE)


@gluon.jit
def convert(share: Share, buffers: Buffers, landing: Landing, cache: Cache, PAGE_SIZE: gl.constexpr) -> None:
    """Scoring starts on a tile's first half while its second is converted."""
    cursor = first_cursor(share, cache, PAGE_SIZE)
    for part in gl.static_range(3):
        _fetch_part(landing, part, cache, cursor.place, PAGE_SIZE)
    if share.steps > 1:
        cursor = advance(cursor, share, cache, PAGE_SIZE)
    for step in range(share.steps):
        has_next, following = step + 1 < share.steps, cursor.place
        if step + 2 < share.steps:
            cursor = advance(cursor, share, cache, PAGE_SIZE)
        if step >= 2:
            wait_for(buffers.stage_free, step - 2)
        latent = at(buffers.latent, step)
        _convert_part(landing, 0, step, latent.slice(0, 256, dim=1))
        announce(buffers.latent_ready, step)
        if has_next:
            _fetch_part(landing, 0, cache, following, PAGE_SIZE)
        _convert_part(landing, 1, step, latent.slice(256, 256, dim=1))
        _convert_part(landing, 2, step, at(buffers.rotary, step))
        announce(buffers.rotary_ready, step)
        if has_next:
            _fetch_part(landing, 1, cache, following, PAGE_SIZE)
            _fetch_part(landing, 2, cache, following, PAGE_SIZE)
        if step + 2 < share.steps:
            prefetch_fp8_tile(cache, cursor.place, PAGE_SIZE)
