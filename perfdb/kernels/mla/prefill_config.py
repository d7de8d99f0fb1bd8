"""Configs of the prefill kernels."""

from typing import NamedTuple

from perfdb.kernels.gpu import Gpu


def revision() -> str:
    """Raise this whenever the kernels' speed at their default config changes."""
    return "3"


class PrefillConfig(NamedTuple):
    block_m: int  # queries a block
    block_n: int  # keys a step
    num_warps: int
    num_stages: int
    path: str = "portable"  # or "hopper", whose tile is fixed


HOPPER = PrefillConfig(128, 128, 4, 2, "hopper")
PORTABLE = (PrefillConfig(128, 64, 8, 3), PrefillConfig(64, 64, 4, 2), PrefillConfig(64, 32, 4, 2))


def shared_memory_bytes(config: PrefillConfig, gpu: Gpu) -> int:
    """Of the portable kernel. From Hopper on, the tensor cores read a stage in place: one more buffer."""
    buffers = max(1, config.num_stages - (gpu.sm_version < 90))
    return 2 * (192 * config.block_m + 320 * buffers * config.block_n + config.block_m * config.block_n)


def launches(config: PrefillConfig, gpu: Gpu) -> bool:
    if config.path != "portable":
        return config == HOPPER and gpu.sm_version == 90
    return shared_memory_bytes(config, gpu) <= gpu.shared_memory_bytes


def candidates(gpu: Gpu) -> list[PrefillConfig]:
    """The default is the first."""
    return [config for config in (HOPPER, *PORTABLE) if launches(config, gpu)]
