"""What the warpgroups of one program have in common: layouts, their share of the work, and buffers."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier

from perfdb.kernels.gluon import barriers, pinned, sync_partition

TILE = gl.constexpr(64)  # query rows a program, and keys a step
STAGES = gl.constexpr(3)  # the tiles of latent keys in shared memory
COPYING_THREADS = gl.constexpr(256)
SWIZZLED = gl.constexpr(gl.NVMMASharedLayout(128, 16))
SCORES = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
IN_EVERY_WARP = gl.constexpr(gl.SliceLayout(0, gl.BlockedLayout([1, 2], [1, 32], [8, 1], [1, 0])))
FLAT = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))


class Buffers(NamedTuple):
    """Rings in shared memory, which steps use in turn."""

    latent: gl.shared_memory_descriptor  # of [TILE, 512] latent keys, which are also the values
    rotary: gl.shared_memory_descriptor  # of [TILE, 64] rotary keys
    scales: gl.tuple  # for `entries`, a ring of [TILE, 2 blocks] for each half of the latent columns
    weights: gl.shared_memory_descriptor  # of [TILE rows, TILE keys]; they overwrite rotary keys of 16 bits
    decay: gl.shared_memory_descriptor  # of [TILE] factors on what each row has accumulated
    norm: gl.shared_memory_descriptor  # of [TILE] factors on a piece's output, at its last step
    # Barriers, in the order in which a step passes them. One that a kernel does not use is ().
    latent_ready: gl.shared_memory_descriptor  # from an fp8 cache, the whole tile
    rotary_ready: gl.shared_memory_descriptor
    scores_issued: gl.shared_memory_descriptor
    weights_ready: gl.shared_memory_descriptor


@gluon.jit
def allocate_buffers(DTYPE: gl.constexpr, BY_TMA: gl.constexpr) -> Buffers:
    KEY_ARRIVALS: gl.constexpr = 1 if BY_TMA else COPYING_THREADS
    latent = gl.allocate_shared_memory(DTYPE, [STAGES, TILE, 512], SWIZZLED)
    rotary = gl.allocate_shared_memory(DTYPE, [2, TILE, 64], SWIZZLED)
    return Buffers(
        latent=latent,
        rotary=rotary,
        scales=(),
        weights=rotary,
        decay=gl.allocate_shared_memory(gl.float32, [2, TILE], FLAT),
        norm=gl.allocate_shared_memory(gl.float32, [STAGES, TILE], FLAT),
        latent_ready=barriers(STAGES, KEY_ARRIVALS),
        rotary_ready=barriers(2, KEY_ARRIVALS),
        scores_issued=barriers(2, 1) if BY_TMA else (),
        weights_ready=barriers(2, 1),
    )


@gluon.jit
def _allocate_scales() -> gl.shared_memory_descriptor:
    return gl.allocate_shared_memory(gl.float32, [STAGES, TILE, 2], gl.SwizzledSharedLayout(1, 1, 1, [0, 1]))


@gluon.jit
def allocate_fp8_buffers(HAS_SCALES: gl.constexpr, BY_TMA: gl.constexpr) -> Buffers:
    """Keys stay as the cache has them. The latent ones are [TILE, 256] pairs."""
    KEY_ARRIVALS: gl.constexpr = 1 if BY_TMA else COPYING_THREADS
    # A slice of half the keys must not cut through the swizzle.
    weights = gl.allocate_shared_memory(gl.float16, [STAGES, TILE, TILE], gl.NVMMASharedLayout(64, 16))
    if HAS_SCALES:
        rotary = weights
    else:
        rotary = gl.allocate_shared_memory(gl.float8e4nv, [STAGES, TILE, 64], gl.NVMMASharedLayout(64, 8))
    return Buffers(
        latent=gl.allocate_shared_memory(gl.int16, [STAGES, TILE, 256], SWIZZLED),
        rotary=rotary,
        scales=(_allocate_scales(), _allocate_scales()) if HAS_SCALES else (),
        weights=weights,
        decay=gl.allocate_shared_memory(gl.float32, [STAGES, TILE], FLAT),
        norm=gl.allocate_shared_memory(gl.float32, [STAGES, TILE], FLAT),
        latent_ready=barriers(STAGES, 2 * KEY_ARRIVALS),  # for the latent columns, and for the rotary ones
        rotary_ready=(),
        scores_issued=barriers(2, 1),
        weights_ready=barriers(STAGES, 1),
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
def has_decayed(decay: gl.shared_memory_descriptor) -> gl.tensor:
    return gl.max((decay.load(IN_EVERY_WARP) != 1).to(gl.int32), 0) > 0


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
