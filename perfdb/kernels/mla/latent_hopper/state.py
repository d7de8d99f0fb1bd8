"""What the warpgroups of one program have in common: layouts, their share of the work, and buffers."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier

from perfdb.kernels.gluon import barriers, pinned, sync_partition

TILE = gl.constexpr(64)  # query rows a program, and keys a step
SWIZZLED = gl.constexpr(gl.NVMMASharedLayout(128, 16))
FLAT = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))


class Buffers(NamedTuple):
    """Rings in shared memory, which steps use in turn."""

    latent: gl.shared_memory_descriptor  # [stages, TILE, 512]: latent keys, which are also the values
    rotary: gl.shared_memory_descriptor  # [2, TILE, 64]: rotary keys, and then the weights
    decay: gl.shared_memory_descriptor  # [2, TILE]: the factor on what each row has accumulated
    norm: gl.shared_memory_descriptor  # [3, TILE]: at a piece's last step, the factor on its output
    # Barriers, in the order in which a step passes them.
    latent_ready: gl.shared_memory_descriptor  # from fp8, only the first 256 columns
    rotary_ready: gl.shared_memory_descriptor  # from fp8, the other 256 too
    scores_issued: gl.shared_memory_descriptor  # only for a 16-bit cache by TMA, and otherwise ()
    weights_ready: gl.shared_memory_descriptor
    stage_free: gl.shared_memory_descriptor  # only for fp8


@gluon.jit
def allocate_buffers(DTYPE: gl.constexpr, IS_FP8: gl.constexpr, BY_TMA: gl.constexpr) -> Buffers:
    STAGES: gl.constexpr = 2 if IS_FP8 else 3
    KEY_ARRIVALS: gl.constexpr = 1 if IS_FP8 or BY_TMA else 256  # every copying thread
    return Buffers(
        gl.allocate_shared_memory(DTYPE, [STAGES, TILE, 512], SWIZZLED),
        gl.allocate_shared_memory(DTYPE, [2, TILE, 64], SWIZZLED),
        gl.allocate_shared_memory(gl.float32, [2, TILE], FLAT),
        gl.allocate_shared_memory(gl.float32, [3, TILE], FLAT),
        barriers(STAGES, KEY_ARRIVALS),
        barriers(2, KEY_ARRIVALS),
        barriers(2, 1) if BY_TMA and not IS_FP8 else (),
        barriers(2, 1),
        barriers(2, 1) if IS_FP8 else (),
    )


@gluon.jit
def at(ring: gl.shared_memory_descriptor, step: gl.tensor) -> gl.shared_memory_descriptor:
    """Unsigned division is the cheaper. Unless its result is pinned, every address repeats part of it."""
    return ring.index(pinned(step.to(gl.uint32) % ring.shape[0]).to(gl.int32))


@gluon.jit
def wait_for(ring: gl.shared_memory_descriptor, step: gl.tensor) -> None:
    mbarrier.wait(at(ring, step), (step.to(gl.uint32) // ring.shape[0] & 1).to(gl.int32))


@gluon.jit
def announce(ring: gl.shared_memory_descriptor, step: gl.tensor) -> None:
    """Hand what this partition has stored to the tensor cores of the others."""
    fence_async_shared()
    sync_partition()
    mbarrier.arrive(at(ring, step))


@gluon.jit
def first_query_row() -> gl.tensor:
    """Pinned, or what follows from it would be worked out once for all pieces, and spill registers."""
    return pinned(gl.program_id(0) * TILE)


@gluon.jit
def padding_of(tile: gl.tensor, length: gl.tensor) -> gl.tensor:
    """A sequence's last tile is shifted to end with its last key, so it starts with this many spare rows.

    The slots after that key may hold NaN, which no weight of zero would cancel. Those before a tile
    are earlier keys, or lie before the page, where the copy engine fills in zeros.
    """
    return gl.maximum((tile + 1) * TILE - length, 0)
