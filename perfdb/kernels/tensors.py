"""Small torch helpers that launchers and input makers share."""

from functools import cache
from typing import Any

import torch

from perfdb.kernels.gpu import Gpu

DTYPES = {
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "float32": torch.float32,
    "fp8": torch.float8_e4m3fn,
}
INTERPRETER = Gpu(sm_version=80, sm_count=8, shared_memory_bytes=166_912)  # it runs the portable kernels
LOG2_E = 1.4426950408889634  # kernels fold this into the softmax scale, and use exp2


def torch_dtype(name: str) -> torch.dtype:
    if name not in DTYPES:
        raise NotImplementedError(f"dtype {name!r} is not one of {', '.join(DTYPES)}")
    return DTYPES[name]


def wide_dtype(name: str) -> torch.dtype:
    """For an implementation that takes 16 bits or more."""
    if torch_dtype(name).itemsize < 2:
        raise NotImplementedError(f"this implementation has no {name} form")
    return torch_dtype(name)


@cache
def gpu_at(device: torch.device) -> Gpu:
    if device.type != "cuda":
        from triton import knobs  # the plain implementations need no Triton

        if not knobs.runtime.interpret:
            raise ValueError(f"the tensors are on {device}; move them to a GPU, or set TRITON_INTERPRET=1")
        return INTERPRETER
    found: Any = torch.cuda.get_device_properties(device)
    return Gpu(
        found.major * 10 + found.minor, found.multi_processor_count, found.shared_memory_per_block_optin
    )


def enter_cuda_context(device: torch.device) -> None:
    """Triton needs one to describe a tensor to the copy engine. A thread has none before it uses the GPU."""
    if device.type == "cuda":
        torch.cuda.set_device(torch.cuda.current_device())


def random_tensor(*shape: int, dtype: torch.dtype, device: str) -> torch.Tensor:
    """Normal values. Zeros would hide indexing faults, and run faster than real data does."""
    drawn_as = dtype if dtype.itemsize > 1 else torch.bfloat16
    return torch.randn(shape, dtype=drawn_as, device=device).to(dtype)


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)
