"""The ways in which a matrix of weights is stored."""

from dataclasses import dataclass, replace

from perfdb.core.devices import Device
from perfdb.core.names import DEFAULT_DTYPE
from perfdb.ops.shared.fields import element_bytes

WHOLE = 0  # as a side of a block: one scale spans the matrix in that direction
USUAL_GROUP = 128  # of integer weights that share a scale, in AWQ and GPTQ alike


@dataclass(frozen=True)
class WeightFormat:
    """`dtype` is the label that the tables give the kernel for such weights."""

    dtype: str
    bits: int
    block: tuple[int, int] = (WHOLE, WHOLE)  # the outputs and inputs that share a scale
    scale_bits: int = 0  # of a block's scale, with its zero point if it has one
    static_scales: bool = False  # the activations' scales are stored, and need not be found
    weight_only: bool = False  # the kernel widens the weights, and multiplies in 16 bits

    def bytes(self, n: int, k: int) -> float:
        """Returns the size of a matrix with n outputs and k inputs, with its scales."""
        rows, columns = (
            -(-size // side) if side else 1 for size, side in zip((n, k), self.block, strict=True)
        )
        return (n * k * self.bits + rows * columns * self.scale_bits) / 8

    @property
    def scale_block(self) -> int:
        """GPUs can share a matrix only in multiples of this many inputs."""
        return self.block[1] or 1

    def table_dtypes(self, device: Device) -> tuple[str, ...]:
        """Returns the labels of the kernels that engines run on these weights, the likeliest first."""
        if self.dtype == MXFP4.dtype and device.fp4_tflops:
            return (MXFP4_FP8.dtype, self.dtype)
        return () if self.weight_only and self.dtype in (FP8.dtype, FP8_BLOCK.dtype) else (self.dtype,)

    def stand_in_dtypes(self, device: Device) -> tuple[str, ...]:
        """Returns the labels of the most similar kernels, for formats that tables seldom hold.

        A GPU without arithmetic for a float type widens it, as every GPU does with weight-only formats.
        """
        rate = device.fp4_tflops if self.bits == 4 else device.fp8_tflops
        is_widened = "fp" in self.dtype and device.bf16_tflops and not rate
        if self.weight_only or is_widened:
            alike = (INT4.dtype, MXFP4.dtype) if self.bits <= 4 else (INT8.dtype,)
            return tuple(dtype for dtype in (*alike, DEFAULT_DTYPE) if dtype != self.dtype)
        return _NEAREST_KERNELS.get(self.dtype, ())


def integers(bits: int, group_size: int = USUAL_GROUP, zero_points: bool = False) -> WeightFormat:
    """Returns weight-only integers with a 16-bit scale a group. A group size under 1 means one an output."""
    block = (1, max(group_size, WHOLE))
    return WeightFormat(f"int{bits}_wo", bits, block, 16 + bits * zero_points, weight_only=True)


UNQUANTIZED = WeightFormat(DEFAULT_DTYPE, 16)
FP8 = WeightFormat("fp8", 8, scale_bits=32)
FP8_STATIC = replace(FP8, static_scales=True)
FP8_PER_CHANNEL = replace(FP8, block=(1, WHOLE))
FP8_BLOCK = WeightFormat("fp8_block", 8, (128, 128), 32)
MXFP8 = WeightFormat("mxfp8", 8, (1, 32), 8)
NVFP4 = WeightFormat("nvfp4", 4, (1, 16), 8)
NVFP4_WEIGHT_ONLY = replace(NVFP4, dtype="w4a16_nvfp4", weight_only=True)
MXFP4 = WeightFormat("w4a16_mxfp4", 4, (1, 32), 8, weight_only=True)
MXFP4_FP8 = replace(MXFP4, dtype="w4a8_mxfp4_mxfp8", weight_only=False)
INT4, INT8 = integers(4), integers(8, WHOLE)
INT4_FP8 = replace(INT4, dtype="w4afp8", weight_only=False)
INT8_INT8 = WeightFormat("sq", 8, (1, WHOLE), 32)  # the tables' name, after SmoothQuant

_NEAREST_KERNELS = {
    MXFP8.dtype: (FP8_BLOCK.dtype,),
    MXFP4_FP8.dtype: (MXFP4.dtype, FP8.dtype),
    INT4_FP8.dtype: (INT4.dtype, FP8.dtype),
    INT8_INT8.dtype: (FP8.dtype,),
}
_LABELLED = (
    FP8,
    FP8_BLOCK,
    MXFP8,
    NVFP4,
    NVFP4_WEIGHT_ONLY,
    MXFP4,
    MXFP4_FP8,
    INT4,
    INT8,
    INT4_FP8,
    INT8_INT8,
)
_BY_NAME = {each.dtype: each for each in _LABELLED} | {
    "fp8_static": FP8_STATIC,
    "mxfp4": MXFP4,
    "w4a16": INT4,
    "w8a16": INT8,
}


def named_format(dtype: str) -> WeightFormat:
    """Returns the usual format of a label. A user's own label has the width that its name suggests."""
    if dtype in _BY_NAME:
        return _BY_NAME[dtype]
    bits = 4 if dtype.startswith("w4") else 8 if dtype.startswith("w8") else int(8 * element_bytes(dtype))
    return WeightFormat(dtype, bits)
