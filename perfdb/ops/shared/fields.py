"""Fields and helpers that several ops share."""

import itertools
import math
from collections.abc import Iterable, Iterator
from importlib import metadata
from typing import Any

from perfdb.core.bench import Point
from perfdb.core.devices import Device
from perfdb.core.errors import PerfDBError, shown
from perfdb.core.fields import Label, Size
from perfdb.kernels.gpu import Gpu

MLA_DTYPE = Label("mla_dtype", "Type of the queries and the output", default="bfloat16")
KV_CACHE_DTYPE = Label("kv_cache_dtype", "Type of the cached keys and values", default="bfloat16")
NUM_HEADS = Size("num_heads", "Query heads on this device")
NUM_KV_HEADS = Size("num_key_value_heads", "KV heads on this device")
HEAD_DIM = Size("head_dim", "Width of a head")
BATCH_SIZE = Size("batch_size", "Sequences in the call")
ISL = Size("isl", "Input tokens a sequence")
TP_SIZE = Size("tp_size", "Tensor-parallel size; a label that does not change latency", default=1)
STEP = Size(
    "step", "Tokens a sequence beyond isl: the cached prefix, or those generated", default=0, minimum=0
)
MLA_FIELDS = (MLA_DTYPE, KV_CACHE_DTYPE, NUM_HEADS, BATCH_SIZE, ISL, TP_SIZE, STEP)


def element_bytes(dtype: str) -> float:
    if "fp4" in dtype or "int4" in dtype:
        return 0.5
    if "fp8" in dtype or "int8" in dtype:
        return 1
    return 4 if dtype == "float32" else 2


def grid(**choices: Iterable[Any]) -> Iterator[Point]:
    """Every combination, the last field varying fastest."""
    for values in itertools.product(*choices.values()):
        yield dict(zip(choices, values, strict=True))


def up_to_tokens(most: int, points: Iterable[Point], count: int | None = None) -> Iterator[Point]:
    """The first `count` of the points whose batch holds at most so many tokens."""
    return itertools.islice((point for point in points if point["batch_size"] * point["isl"] <= most), count)


def powers_of_two(first: int, last: int) -> list[int]:
    return [1 << n for n in range(first.bit_length() - 1, last.bit_length())]


def torch_version() -> str:
    return metadata.version("torch").partition("+")[0]


def gpu_of(device: Device) -> Gpu:
    if not (device.sm_version and device.sm_count and device.shared_memory_bytes):
        raise PerfDBError(f"{shown(device.name)} is not an NVIDIA GPU that perfdb knows", "not_found")
    return Gpu(device.sm_version, device.sm_count, device.shared_memory_bytes)


def split_traits(programs: int, steps: int, split_share: float, gpu: Gpu) -> tuple[float, ...]:
    """Of a split-KV launch. `split_share` is the partial outputs' bytes over the cache's."""
    waves = programs / gpu.sm_count
    fills = (waves / resident / math.ceil(waves / resident) for resident in (1, 2, 3, 4))
    return (waves, steps, waves * steps, split_share, *fills)
