"""Data-sheet figures and usual names of the accelerators that perfdb knows."""

import re
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class Device:
    """A device model. Rates are dense peaks; a figure that is not known is None."""

    name: str
    aliases: tuple[str, ...] = ()
    bandwidth_gbps: float | None = None
    bf16_tflops: float | None = None
    fp8_tflops: float | None = None
    memory_gib: float | None = None
    sm_version: int | None = None
    sm_count: int | None = None
    shared_memory_bytes: int | None = None  # the most that one block may ask for


DEVICES = (
    Device("NVIDIA A100-SXM4-80GB", ("a100_sxm", "A100"), 2039, 312, None, 80, 80, 108, 166_912),
    Device("NVIDIA L40S", (), 864, 362, 733, 45, 89, 142, 101_376),
    Device("NVIDIA H100 80GB HBM3", ("h100_sxm", "H100"), 3350, 989, 1978, 80, 90, 132, 232_448),
    Device("NVIDIA H200", ("h200_sxm",), 4800, 989, 1978, 141, 90, 132, 232_448),
    Device("NVIDIA B200", ("b200_sxm",), 7700, 2250, 4500, 180, 100, 148, 232_448),
    Device("NVIDIA B300 SXM6 AC", ("b300_sxm", "B300"), 7750, 2250, 4500, 268, 103, 148, 232_448),
    Device("NVIDIA GB200", ("gb200_sxm",), 8000, 2500, 5000, 185, 100, 152, 232_448),
    Device("NVIDIA GB300", (), 8000, 2500, 5000, 277, 103, 152, 232_448),
    Device(
        "NVIDIA RTX PRO 6000 Blackwell Server Edition",
        ("rtx_pro_6000_server", "RTX PRO 6000"),
        *(1792, 468, 936, 95, 120, 188, 101_376),
    ),
    Device("Intel(R) Arc(TM) Pro B60 Graphics", ("B60", "Intel(R) Graphics [0xe211]"), 456, 98, 98, 24),
    Device("TPU v4", (), 1200, 275, None, 32),
    Device("TPU v5e", ("TPU v5 lite", "v5e"), 819, 197, None, 14.9),
    Device("TPU v5p", ("TPU v5", "v5p"), 2765, 459, None, 95),
    Device("TPU v6e", ("TPU v6 lite", "v6e"), 1638, 918, None, 32),
    # A jax device is one of a v7 chip's two cores, so these are half of the chip's figures.
    Device("TPU v7", ("TPU7x", "v7"), 3690, 1153, None, 96),
    Device("MetaX, model unknown", ("MetaX",)),
)


def bare_name(name: str) -> str:
    """A device name without case, punctuation or the word NVIDIA."""
    return re.sub(r"^nvidia|[\W_]", "", name.strip().casefold()) or name


_BY_NAME = {bare_name(name): device for device in DEVICES for name in (device.name, *device.aliases)}


@lru_cache(maxsize=1024)
def find_device(name: str) -> Device:
    """The device of that name or alias; one that perfdb does not know has no figures."""
    return _BY_NAME.get(bare_name(name)) or Device(name)
