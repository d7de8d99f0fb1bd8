"""Inputs, plain forms and timed calls of the norm, rotary and activation kernels.

Each call returns all the tensors that it writes.
"""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.nn.functional import rms_norm, silu

from perfdb.kernels.checking import largest, worst_row_error
from perfdb.kernels.gpu import cdiv
from perfdb.kernels.tensors import random_tensor, wide_dtype

Outputs = tuple[torch.Tensor, ...]
PAGE_SIZE = 16  # vLLM's default


class Norm(NamedTuple):
    x: torch.Tensor  # [tokens, width]
    residual: torch.Tensor
    weight: torch.Tensor  # [width]

    def plain(self) -> Outputs:
        summed = self.x + self.residual
        return rms_norm(summed, self.weight.shape, self.weight, eps=1e-5), summed

    def fused(self, kernels: ModuleType) -> Outputs:
        return tuple(kernels.add_rms_norm(*self))


class Rotary(NamedTuple):
    qkv: torch.Tensor  # [tokens, heads + 2 * KV heads, width]
    cos_sin: torch.Tensor  # [positions, width]
    positions: torch.Tensor
    slots: torch.Tensor
    k_cache: torch.Tensor  # [pages, page size, KV heads, width]
    v_cache: torch.Tensor

    def plain(self) -> Outputs:
        kv_heads = self.k_cache.shape[2]
        first, second = self.qkv[:, :-kv_heads].chunk(2, dim=-1)
        cos, sin = self.cos_sin[self.positions, None].chunk(2, dim=-1)
        turned = torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
        self.k_cache.flatten(0, 1)[self.slots] = turned[:, -kv_heads:]
        self.v_cache.flatten(0, 1)[self.slots] = self.qkv[:, -kv_heads:]
        return turned[:, :-kv_heads], self.k_cache, self.v_cache

    def fused(self, kernels: ModuleType) -> Outputs:
        return kernels.rotary_cache_write(*self), self.k_cache, self.v_cache


class Activation(NamedTuple):
    gate_up: torch.Tensor  # [tokens, 2 * width]

    def plain(self) -> Outputs:
        gate, up = self.gate_up.chunk(2, dim=-1)
        return (silu(gate) * up,)

    def fused(self, kernels: ModuleType) -> Outputs:
        return (kernels.silu_and_mul(*self),)


Inputs = Norm | Rotary | Activation


def _random(point: Mapping[str, Any], device: str, *shape: int) -> torch.Tensor:
    return random_tensor(*shape, dtype=wide_dtype(point["activation_dtype"]), device=device)


def norm_inputs(point: Mapping[str, Any], device: str) -> Norm:
    x, residual = _random(point, device, 2, point["num_tokens"], point["hidden_size"])
    return Norm(x, residual, _random(point, device, point["hidden_size"]))


def rotary_inputs(point: Mapping[str, Any], device: str) -> Rotary:
    """One prompt's tokens, which go to shuffled slots of the cache."""
    tokens, kv_heads, width = point["num_tokens"], point["num_key_value_heads"], point["head_dim"]
    pages = cdiv(tokens, PAGE_SIZE)
    k_cache, v_cache = _random(point, device, 2, pages, PAGE_SIZE, kv_heads, width)
    return Rotary(
        qkv=_random(point, device, tokens, point["num_heads"] + 2 * kv_heads, width),
        cos_sin=_random(point, device, tokens, width),
        positions=torch.arange(tokens, device=device),
        slots=torch.randperm(pages * PAGE_SIZE, device=device)[:tokens],
        k_cache=k_cache,
        v_cache=v_cache,
    )


def activation_inputs(point: Mapping[str, Any], device: str) -> Activation:
    return Activation(_random(point, device, point["num_tokens"], 2 * point["inter_size"]))


def reference(inputs: Inputs) -> Outputs:
    """On copies in float32, so that the cache is left for the kernel to write."""
    copies = (t.to(torch.float32, copy=True) if t.is_floating_point() else t for t in inputs)
    return type(inputs)(*copies).plain()


def error(outputs: Outputs | torch.Tensor, expected: Outputs) -> float:
    outputs = (outputs,) if isinstance(outputs, torch.Tensor) else outputs
    return largest(*(worst_row_error(*pair) for pair in zip(outputs, expected, strict=True)))


def prepare_plain(inputs: Inputs, config: Mapping[str, Any]) -> Callable[[], Outputs]:
    return inputs.plain


def prepare_fused(inputs: Inputs, config: Mapping[str, Any]) -> Callable[[], Outputs]:
    from perfdb.kernels.elementwise import fused  # the plain path needs no Triton

    return lambda: inputs.fused(fused)
