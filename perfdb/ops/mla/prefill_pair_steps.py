"""The steps of revision 1 of the Hopper prefill kernel, whose rows users' databases may hold.

It gave each program a pair of query blocks, in whole waves.
"""

from typing import Any

import numpy as np

from perfdb.core.devices import Device
from perfdb.core.op import Columns
from perfdb.ops.shared.counting import blocks

BLOCK = 128  # queries, and keys
# Microseconds, fitted to its sweep on an H100. Only their ratios matter.
LAUNCH_US, TILE_US, BLOCK_US, MEMORY_US_A_MB = 6.0, 2.0, 2.7, 0.33
IDLE_GAIN = 0.27  # of the time that idle SMs leave, the share that the busy ones gain
OVERLAP = 2.7  # the power of the soft maximum of computing and reading


def steps(device: Device, shape: Columns) -> Any:
    """The time of the kernel's schedule, over that of the same schedule without rounding."""
    if device.sm_version != 90 or not device.sm_count:
        return 1.0
    heads, prefix = shape["batch_size"] * shape["num_heads"], shape["step"] / BLOCK
    reading = heads * (2 * shape["isl"] + shape["step"]) * 640e-6 * MEMORY_US_A_MB

    def total_us(computing: Any) -> Any:
        return LAUNCH_US + (computing**OVERLAP + reading**OVERLAP) ** (1 / OVERLAP)

    def pair_us(count: Any) -> Any:
        """Of two query blocks from opposite ends of a sequence of `count`."""
        return (count + 1 + 2 * prefix) * TILE_US + 2 * BLOCK_US

    count = np.ceil(shape["isl"] / BLOCK)
    pairs = np.ceil(count / 2)
    filled = heads * pairs / device.sm_count
    waves = np.ceil(filled)
    # An odd count leaves a half pair, which programs share out unless the same ones always get it.
    halves = (waves - 1) * (count % 2) * (device.sm_count % pairs != 0) / pairs
    paired = pair_us(count) * (waves - IDLE_GAIN * (waves - filled + halves)) / (1 + (count == 1))
    idle = 1 - np.minimum(heads * count / device.sm_count, 1)
    alone = ((count + prefix) * TILE_US + BLOCK_US) * (1 - IDLE_GAIN * idle)
    even = blocks(shape["isl"], BLOCK)
    smooth = blocks(heads * even / 2, device.sm_count) * pair_us(even)
    return total_us(np.where(heads * count > device.sm_count, paired, alone)) / total_us(smooth)
