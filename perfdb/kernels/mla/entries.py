"""The 656-byte entries of DeepSeek-V3.2's fp8 cache, which vLLM calls `fp8_ds_mla`.

An entry has the 512 latent values in float8_e4m3fn, a float32 scale for each 128 of them, and the 64 rotary
values in bfloat16. A cache of them is a tensor of uint8.
"""

import torch

from perfdb.kernels.mla.latent_config import VALUE_WIDTH

DTYPE_NAME = "fp8_ds_mla"
SCALE_BLOCK = 128  # values a scale
SCALES_BYTE, ROTARY_BYTE, ENTRY_BYTES = 512, 528, 656


def to_entries(keys: torch.Tensor) -> torch.Tensor:
    """Quantises [..., 576]. Each block's largest value becomes the largest of fp8."""
    blocks = keys[..., :VALUE_WIDTH].float().unflatten(-1, (-1, SCALE_BLOCK))
    scales = blocks.abs().amax(-1, keepdim=True) / torch.finfo(torch.float8_e4m3fn).max
    latent = (blocks / scales).to(torch.float8_e4m3fn)
    parts = latent.flatten(-2), scales.flatten(-2), keys[..., VALUE_WIDTH:].bfloat16().contiguous()
    return torch.cat([part.view(torch.uint8) for part in parts], -1)


def widened(cached: torch.Tensor) -> torch.Tensor:
    """Returns rows of any cache as float32 [..., 576]."""
    if cached.dtype != torch.uint8:
        return cached.float()
    latent, scales, rotary = cached.tensor_split([SCALES_BYTE, ROTARY_BYTE], -1)
    blocks = latent.view(torch.float8_e4m3fn).float().unflatten(-1, (-1, SCALE_BLOCK))
    scaled = blocks * scales.view(torch.float32)[..., None]
    return torch.cat([scaled.flatten(-2), rotary.view(torch.bfloat16).float()], -1)
