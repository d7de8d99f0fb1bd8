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


class Descriptor(TensorDescriptor):  # type: ignore[misc]
    """Of a contiguous tensor. Triton's checks outlast a launch, and only the address could fail them."""

    def __post_init__(self) -> None:
        require(self.base.data_ptr() % 16 == 0, "every tensor must start at a multiple of 16 bytes")


@gluon.jit
def hide_from(scores: gl.tensor, first_hidden: gl.tensor) -> gl.tensor:
    """Set each row of a matrix product to -inf from a column on."""
    columns = gl.arange(0, scores.shape[1], gl.SliceLayout(0, scores.type.layout))[None, :]
    # Bits 1 and 2 of a column come from the lane. Without them it is a constant, which takes no register.
    return gl.where((columns & ~6) < first_hidden[:, None] - (columns & 6), scores, -float("inf"))


@gluon.jit
def barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr) -> gl.shared_memory_descriptor:
    made = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for place in gl.static_range(COUNT):
        mbarrier.init(made.index(place), ARRIVALS)
    return made
