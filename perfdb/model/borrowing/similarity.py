"""The distance between two devices is in proportion to the variance of what one says of the other."""

import math
import re

from perfdb.core.devices import Device
from perfdb.core.op import Op
from perfdb.model.latency.roofline import has_hardware, peak_tflops

MIN_DISTANCE = 0.1  # two hosts with the same GPU differ too
OTHER_SM_VERSION, OTHER_GENERATION = 0.1, 1.0
OTHER_SHARED_MEMORY = 2.0  # kernels then take other tiles; it sets data-centre GPUs apart from the rest
OTHER_MAKER = 12.0  # no kernel is then the same; set by judgement, as the tables are NVIDIA's
OTHER_ARITHMETIC = 4.0  # only one of the two has hardware for the type
PER_LOG_BANDWIDTH, PER_LOG_FLOPS, PER_LOG_LINK = 0.25, 0.5, 1.0
OTHER_SOFTWARE = 0.5  # for each of the version, the kernel and the timing method
NEAR_RELATIVE = 1.0  # a nearer device is of the same generation
# What is not stated cannot tell lenders apart, but may differ from them all.
UNKNOWN_ARCHITECTURE, UNKNOWN_RATE = 2.0, 4.0

_MAKERS = {"nvidia": "nvidia", "amd": "amd|instinct|radeon", "intel": "intel", "metax": "metax"}


def distance(op: Op, arithmetic: str, a: Device, b: Device) -> float:
    """Return the distance by the figures that both devices state."""
    generations = [device.sm_version and device.sm_version // 10 for device in (a, b)]
    return (
        MIN_DISTANCE
        + OTHER_MAKER * _differ(maker_of(a), maker_of(b))
        + OTHER_GENERATION * _differ(*generations)
        + OTHER_SM_VERSION * _differ(a.sm_version, b.sm_version)
        + OTHER_SHARED_MEMORY * _differ(a.shared_memory_bytes, b.shared_memory_bytes)
        + OTHER_ARITHMETIC * (has_hardware(a, arithmetic) != has_hardware(b, arithmetic))
        + PER_LOG_BANDWIDTH * _log_gap(a.bandwidth_gbps, b.bandwidth_gbps)
        + PER_LOG_FLOPS * _log_gap(peak_tflops(a, arithmetic), peak_tflops(b, arithmetic))
        + PER_LOG_LINK * bool(op.peers) * _log_gap(a.link_gbps, b.link_gbps)
    )


def unknown_distance(a: Device, b: Device) -> float:
    """Return the distance that the figures which either device lacks may add."""
    lacks_rate = not all(device.bandwidth_gbps and device.bf16_tflops for device in (a, b))
    return UNKNOWN_ARCHITECTURE * (not (a.sm_version and b.sm_version)) + UNKNOWN_RATE * lacks_rate


def maker_of(device: Device) -> str | None:
    named = (maker for maker, words in _MAKERS.items() if re.search(words, device.name.casefold()))
    return next(named, "nvidia" if device.sm_version else None)


def _differ(a: object, b: object) -> bool:
    return bool(a and b and a != b)


def _log_gap(a: float | None, b: float | None) -> float:
    return abs(math.log(a / b)) if a and b else 0.0
