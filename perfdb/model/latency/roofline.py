"""A device's data sheet gives a peak rate for each type, and so the least time that some work can take."""

from collections.abc import Mapping
from typing import Any

from perfdb.core.devices import Device
from perfdb.core.op import Op, Work

# Warm caches, low-precision arithmetic and skipped work can beat the 16-bit roofline, but not by this much.
IMPLAUSIBLE_SPEEDUP = 8.0
BF16 = "bf16"


def floor_ms(work: Work, device: Device) -> Any:
    """The least time for the work, or 0 on a device with no figures."""
    compute = work.flops / (device.bf16_tflops * 1e9) if device.bf16_tflops else 0.0
    memory = work.bytes / (device.bandwidth_gbps * 1e6) if device.bandwidth_gbps else 0.0
    return (compute + memory + abs(compute - memory)) / 2  # the greater, for numbers or arrays


def beats_roofline(latency_ms: Any, work: Work, device: Device) -> Any:
    return latency_ms * IMPLAUSIBLE_SPEEDUP < floor_ms(work, device)


def arithmetic_of(op: Op, labels: Mapping[str, str]) -> str:
    """Return bf16, fp8 or fp4: the type that is multiplied. What is only cached or sent does not count."""
    types = [
        _multiplied_in(value)
        for name, value in labels.items()
        if name.endswith(("dtype", "_type")) and "cache" not in name and not op.peers
    ]
    return min(types, key=("fp4", "fp8", BF16).index, default=BF16)


def _multiplied_in(dtype: str) -> str:
    """Narrow weights are widened to the activations' type, which a label such as w4a16 states."""
    if "a16" in dtype:
        return BF16
    return "fp8" if "fp8" in dtype or dtype.startswith("float8") else "fp4" if "fp4" in dtype else BF16


def has_hardware(device: Device, arithmetic: str) -> bool:
    """A narrow type that is no faster than 16 bits is emulated."""
    return arithmetic == BF16 or (getattr(device, f"{arithmetic}_tflops") or 0) > (device.bf16_tflops or 0)


def peak_tflops(device: Device, arithmetic: str) -> float | None:
    rate: float | None = getattr(device, f"{arithmetic if has_hardware(device, arithmetic) else BF16}_tflops")
    return rate
