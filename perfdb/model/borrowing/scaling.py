"""A latency is carried from one device to another by their data sheets.

It has three parts. What the lender's roofline explains scales as the rooflines do. The launch stays as it
is. The rest is the kernel's own inefficiency, which scales with the multiprocessors' number and speed.
"""

from typing import Any, NamedTuple

import numpy as np

from perfdb.core.devices import Device
from perfdb.core.op import Columns, Op
from perfdb.model.arrays import Floats
from perfdb.model.latency.roofline import peak_tflops

COMPUTE_EFFICIENCY = 0.77  # of the peak rate, that good kernels reach
FIXED_FLOORS = 2.0  # up to this many times a series' least latency does not depend on the device's size
MAX_FLOOR_MS = 0.2  # a series whose least latency is greater has no shape that shows its launch
NEARNESS_POWER = 3  # nearness to the roofline is this power of the share that it explains
PCIE_GBPS = Device("").link_gbps


class Scaled(NamedTuple):
    """Each array has an entry a shape."""

    latency_ms: Floats
    regime: Floats  # [shapes, 3]: the shares of compute, of memory and of the series' least latency


class Speedups(NamedTuple):
    """Each is the borrower's figure over the lender's."""

    bandwidth: float
    flops: float
    multiprocessors: float


def scale(
    op: Op,
    columns: Columns,
    arithmetic: str,
    lender: Device,
    borrower: Device,
    latency_ms: Floats,
    floor_ms: float,
) -> Scaled:
    speedups, floor_ms = _speedups(arithmetic, lender, borrower), min(floor_ms, MAX_FLOOR_MS)
    compute_ms, memory_ms = _roofline(op, columns, arithmetic, lender)
    roofline_ms = np.hypot(compute_ms, memory_ms)
    explained = np.minimum(1, latency_ms / np.maximum(roofline_ms, 1e-12))  # under 1 in a warm cache
    compute_ms = explained * compute_ms / speedups.flops
    memory_ms = explained * memory_ms / speedups.bandwidth
    left_ms = latency_ms - explained * roofline_ms
    fixed_ms = np.minimum(left_ms, FIXED_FLOORS * floor_ms)
    if op.peers:
        speedup = _link_gbps(borrower, op.peers(columns)) / _link_gbps(lender, op.peers(columns))
    else:
        speedup = np.sqrt(speedups.flops * speedups.multiprocessors)
    busy_ms = np.hypot(compute_ms, memory_ms)
    # What little a kernel near its roofline loses, it loses in that same resource.
    nearness = (explained * roofline_ms / latency_ms) ** NEARNESS_POWER
    speedup = speedup ** (1 - nearness) * (explained * roofline_ms / np.maximum(busy_ms, 1e-12)) ** nearness
    scaled_ms = busy_ms + fixed_ms + (left_ms - fixed_ms) / speedup
    shares = (each**2 / np.maximum(busy_ms, 1e-12) / scaled_ms for each in (compute_ms, memory_ms))
    return Scaled(scaled_ms, np.column_stack([*shares, np.minimum(1, floor_ms / scaled_ms)]))


def _speedups(arithmetic: str, lender: Device, borrower: Device) -> Speedups:
    """A figure that is not stated is taken to be in step with those that are."""
    bandwidth = _ratio(borrower.bandwidth_gbps, lender.bandwidth_gbps) or 1.0
    count = _ratio(borrower.sm_count, lender.sm_count)
    flops = _ratio(peak_tflops(borrower, arithmetic), peak_tflops(lender, arithmetic))
    if flops is None:
        flops = count if count and borrower.sm_version == lender.sm_version else bandwidth
    return Speedups(bandwidth, flops, count or flops**0.5)


def _ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def _roofline(op: Op, columns: Columns, arithmetic: str, device: Device) -> tuple[Any, Any]:
    """Return the times for FLOPs and for bytes in ms, or 0 for what is not known."""
    if op.work is None or op.peers:
        return 0.0, 0.0
    work, tflops = op.work(columns), peak_tflops(device, arithmetic) or np.inf
    bandwidth_gbps = device.bandwidth_gbps or np.inf
    return work.flops / (COMPUTE_EFFICIENCY * tflops * 1e9), work.bytes / (bandwidth_gbps * 1e6)


def _link_gbps(device: Device, gpus: Any) -> Any:
    """Return the speed of the slowest link among so many GPUs."""
    beyond = np.where(gpus <= device.gpus_per_host, min(device.link_gbps, PCIE_GBPS), device.network_gbps)
    return np.where(gpus <= device.link_domain_gpus, device.link_gbps, beyond)


def lacks_fast_links(op: Op, columns: Columns, device: Device) -> Any:
    """Tell if a collective runs over PCIe or a network, whose speed depends on how servers are built."""
    return op.peers is not None and _link_gbps(device, op.peers(columns)) <= PCIE_GBPS
