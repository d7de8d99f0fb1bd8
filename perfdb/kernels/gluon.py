"""What the Gluon kernels share."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from perfdb.kernels.tensors import require

if hasattr(gl, "barrier"):  # Triton renamed these after 3.6
    sync_partition, copy_async, tma_load = gl.barrier, async_copy.async_load, tma.async_load
else:
    sync_partition = gl.thread_barrier
    copy_async, tma_load = async_copy.async_copy_global_to_shared, tma.async_copy_global_to_shared

# Weights are relative to a past peak until a score passes it by this much, in log2. They then stay
# under 256, which float16 holds, and most steps need not rescale the accumulator.
PEAK_SLACK = gl.constexpr(8.0)


class Descriptor(TensorDescriptor):  # type: ignore[misc]
    """Of a contiguous tensor. Triton's checks outlast a launch, and only the address could fail them."""

    def __post_init__(self) -> None:
        require(self.base.data_ptr() % 16 == 0, "every tensor must start at a multiple of 16 bytes")


@gluon.jit
def pinned(values: gl.tensor) -> gl.tensor:
    """Returns a copy of 32-bit values that the compiler neither moves nor sees through."""
    return gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [values], values.dtype, False, 1)


@gluon.jit
def hide_from(scores: gl.tensor, first_hidden: gl.tensor) -> gl.tensor:
    """Set each row of a matrix product to -inf from a column on."""
    columns = gl.arange(0, scores.shape[1], gl.SliceLayout(0, scores.type.layout))[None, :]
    # Bits 1 and 2 of a column come from the lane. Without them it is a constant, which takes no register.
    return gl.where((columns & ~6) < first_hidden[:, None] - (columns & 6), scores, -float("inf"))


@gluon.jit
def sum_in_lanes(weights: gl.tensor) -> gl.tensor:
    """[rows, 4]: each row's sum over the columns that one lane holds. Adding up across lanes can wait."""
    return gl.sum(gl.sum(weights.reshape([weights.shape[0], weights.shape[1] // 8, 4, 2]), 3), 1)


@gluon.jit
def weigh(scores: gl.tensor, peak: gl.tensor, totals: gl.tensor, scale: gl.tensor) -> gl.tuple:
    """A step of online softmax, in base 2.

    Returns the weights, the new peak and totals, and the factor on earlier sums, which is mostly 1.
    """
    tile_peak = gl.max(scores, 1) * scale
    new_peak = gl.where(tile_peak > peak + PEAK_SLACK, tile_peak, peak)
    weights = gl.exp2(scores * scale - new_peak[:, None])
    decay = gl.exp2(peak - new_peak)
    same_decay = gl.convert_layout(decay, gl.SliceLayout(1, totals.type.layout), assert_trivial=True)
    return weights, new_peak, totals * same_decay[:, None] + sum_in_lanes(weights), decay


@gluon.jit
def barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr) -> gl.shared_memory_descriptor:
    """Make none that go unused. Triton gives their memory to other buffers, which they can then corrupt."""
    made = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for place in gl.static_range(COUNT):
        mbarrier.init(made.index(place), ARRIVALS)
    return made
