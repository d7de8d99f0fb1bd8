"""Turning the latent values of an fp8 cache into float16 operands, in registers.

The tensor cores could multiply fp8 itself, but only by queries and weights rounded to fp8, and with a short
accumulator. Shared memory is read and transposed in units of 16 bits, so the values travel in pairs.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from perfdb.kernels.mla import entries
from perfdb.kernels.mla.latent_config import VALUE_WIDTH
from perfdb.kernels.mla.latent_hopper.state import TILE
from perfdb.kernels.mla.shares import Share

BLOCKS = gl.constexpr(VALUE_WIDTH // entries.SCALE_BLOCK)
PAIRS_A_BLOCK = gl.constexpr(entries.SCALE_BLOCK // 2)
# A scale is about this many times smaller than its block's values, and could be too small for float16.
SCALE_GAIN = gl.constexpr(256.0)

# A register of two neighbouring pairs becomes two operands: from its first two bytes, and from the others.
_WIDEN = """{{
    .reg .b32 bytes;
    .reg .b16 first, second;
    {}
    mov.b32 {{first, second}}, bytes;
    cvt.rn.f16x2.e4m3x2 $0, first;
    cvt.rn.f16x2.e4m3x2 $1, second;
}}"""
BY_PAIR = gl.constexpr(_WIDEN.format("mov.b32 bytes, $2;"))  # the even pairs, and the odd ones
BY_VALUE = gl.constexpr(_WIDEN.format("prmt.b32 bytes, $2, 0, 0x3120;"))  # each pair's first, and its second


@gluon.constexpr_function
def product_layout(warps: int, query_rows: int) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout([3, 0], [warps, 1], [16, query_rows, 16])


@gluon.jit
def widen(pairs: gl.tensor, scales: gl.tensor, SPLIT: gl.constexpr) -> tuple[gl.tensor, gl.tensor]:
    """Returns two operands of the pairs' shape, BY_PAIR or BY_VALUE. With no scales they are exact."""
    even, odd = gl.inline_asm_elementwise(SPLIT, "=r,=r,r", [pairs], (gl.float16, gl.float16), True, 2)
    if scales is not None:
        factors, shrink = (scales * SCALE_GAIN).to(gl.float16), gl.full_like(even, 1 / SCALE_GAIN)
        even, odd = even * shrink * factors, odd * shrink * factors
    return even, odd


@gluon.jit
def call_narrowest(
    function: gl.constexpr, share: Share, rows: gl.tensor, arguments: gl.tuple, OWN_ROWS: gl.constexpr
) -> gl.base_value:
    """Calls it with the share, the arguments, and the query rows of a product: OWN_ROWS, or a bundle's TILE.

    Each width is a copy of the code, and long code is slow to fetch from a cold L2: all three in one
    kernel added up to 10 us to a call.

    Branch for a whole piece. Branches for one tile begin alike, and ptxas 12.8 then sets the matrix
    descriptors that they have in common in only one of them.
    """
    if OWN_ROWS == TILE or share.records_ptr is None:  # noqa: SIM114  # this is settled as it compiles
        result = function(share, *arguments, OWN_ROWS)
    elif rows <= OWN_ROWS:
        result = function(share, *arguments, OWN_ROWS)
    else:
        result = function(share, *arguments, TILE)
    return result
