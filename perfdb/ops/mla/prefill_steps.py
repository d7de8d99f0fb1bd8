"""The steps in the Hopper prefill kernel's latency, which come from whole blocks and whole waves.

A smooth surface misses them by some 10%, and a grid of powers of two never shows them.
"""

from typing import Any, NamedTuple

import numpy as np

from perfdb.core.devices import Device
from perfdb.core.op import Columns, blocks
from perfdb.kernels.mla.prefill_config import HOPPER

TOKEN_BYTES = 2 * (192 + 128)  # of one head's key and value; likewise its query and output
BLOCK = 128  # queries, and keys, of revision 1
# Its costs in microseconds, fitted to its sweep on an H100. Only their ratios matter.
LAUNCH_US, TILE_US, BLOCK_US, MEMORY_US_A_MB = 6.0, 2.0, 2.7, 0.33
IDLE_GAIN = 0.27  # of the time that idle SMs leave, the share that the busy ones gain
OVERLAP = 2.7  # the power of the soft maximum of computing and reading


class Costs(NamedTuple):
    """A task is a block of one head's queries, and takes its keys a tile at a time."""

    launch_us: float
    tile_us: float
    task_us: float
    us_a_mb: float
    idle_gain: float  # of the time that idle SMs leave, the share that the busy ones gain
    split_us: float  # the most that idle SMs cost where tasks over a prefix can be split
    overlap: float  # the power of the soft maximum of computing and reading


# From `python -m benchmarks.fit_prefill_steps`, on revision 2 and an H100. Only their ratios matter, and
# revision 3 is predicted no better with its own.
FITTED = Costs(
    launch_us=10.8, tile_us=1.87, task_us=1.25, us_a_mb=0.31, idle_gain=0.4, split_us=33, overlap=2.06
)


def steps(device: Device, shape: Columns) -> Any:
    """The time of the kernel's schedule, over that of the same schedule without rounding."""
    if device.sm_version != 90 or not device.sm_count:
        return 1.0
    return schedule_us(FITTED, device.sm_count, shape) / _smooth_us(FITTED, device.sm_count, shape)


def schedule_us(costs: Costs, sm_count: int, shape: Columns) -> Any:
    """Tasks go longest first to whichever SM is idle."""
    count = np.ceil(shape["isl"] / HOPPER.block_m)
    first_tiles = np.ceil((shape["step"] + np.minimum(shape["isl"], HOPPER.block_m)) / HOPPER.block_n)
    tasks = shape["batch_size"] * shape["num_heads"] * count
    return _total_us(costs, shape, count, first_tiles, tasks / sm_count, np.ceil(tasks / sm_count))


def _smooth_us(costs: Costs, sm_count: int, shape: Columns) -> Any:
    count = blocks(shape["isl"], HOPPER.block_m)
    tasks = shape["batch_size"] * shape["num_heads"] * count
    return _total_us(
        costs, shape, count, 1 + shape["step"] / HOPPER.block_n, tasks / sm_count, blocks(tasks, sm_count)
    )


def _total_us(costs: Costs, shape: Columns, count: Any, first_tiles: Any, filled: Any, waves: Any) -> Any:
    """A sequence has `count` blocks, each a tile longer than the last. They fill `filled` of `waves`."""
    shortest = first_tiles * costs.tile_us + costs.task_us
    longest = shortest + (count - 1) * costs.tile_us
    even = filled * (shortest + longest) / 2
    idle = (1 - costs.idle_gain) * np.maximum(np.maximum(longest, waves * shortest) - even, 0)
    computing = even + np.where(shape["step"] > 0, np.minimum(idle, costs.split_us), idle)
    tokens = shape["batch_size"] * (2 * shape["isl"] + shape["step"])
    reading = tokens * shape["num_heads"] * TOKEN_BYTES / 1e6 * costs.us_a_mb
    return costs.launch_us + (computing**costs.overlap + reading**costs.overlap) ** (1 / costs.overlap)


def revision_1_steps(device: Device, shape: Columns) -> Any:
    """Users' databases may hold rows of revision 1, which gave each program a pair of query blocks."""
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
