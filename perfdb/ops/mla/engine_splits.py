"""vLLM 0.35.0's and SGLang 1.0.1's Triton decode, with the split counts of a batch's longest sequence."""

import math
from collections.abc import Iterator

from perfdb.core.bench import Config, Point
from perfdb.core.devices import Device
from perfdb.core.ragged import MAX_KV_LEN
from perfdb.kernels.gpu import cdiv
from perfdb.ops.shared.benches import deployed
from perfdb.ops.shared.fields import gpu_of, split_traits

MAX_SPLITS = 256
# The split counts that tuning tries. They are few, since vLLM compiles a kernel for each.
COUNTS = (*range(1, 9), 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 80, 96, 128, 192, 256)
KEYS_A_STEP, HEADS_A_PROGRAM = 32, 16
SGLANG_EVEN_SHARE = 0.8  # it treats lengths as equal if the shortest is over this share of the longest


def longest_kv_len(point: Point) -> int:
    return int(point.get(MAX_KV_LEN.name) or point["isl"] + point["step"])


def vllm_default(point: Point, device: Device) -> Config:
    length = longest_kv_len(point)
    return {"num_kv_splits": min(1 << (max(1, length // 512) - 1).bit_length(), 2 * gpu_of(device).sm_count)}


def sglang_default(point: Point, device: Device) -> Config:
    length = longest_kv_len(point)
    cores = int(gpu_of(device).sm_count * max(1, math.log2(length / 64)))
    lengths = point.get("seq_lens") or [length]
    is_uneven = min(lengths) <= SGLANG_EVEN_SHARE * max(lengths)
    to_match_shortest = cdiv(max(lengths), min(lengths)) if is_uneven else 1
    wanted = min(max(cdiv(cores, _programs(point)), to_match_shortest), MAX_SPLITS)
    return {"num_kv_splits": cdiv(length, cdiv(length, wanted))}


def split_counts(point: Point, device: Device) -> Iterator[Config]:
    """Those that leave each split a step of keys."""
    filling = max(8, 16 * gpu_of(device).sm_count // _programs(point))  # more only add partial outputs
    most = min(MAX_SPLITS, cdiv(longest_kv_len(point), KEYS_A_STEP), filling)
    return ({"num_kv_splits": count} for count in COUNTS if count <= most)


def traits(point: Point, config: Config, device: Device) -> tuple[float, ...]:
    splits, length = config["num_kv_splits"], longest_kv_len(point)
    steps = cdiv(cdiv(length, splits), KEYS_A_STEP)
    return split_traits(
        _programs(point) * splits, steps, splits * point["num_heads"] / length, gpu_of(device)
    )


def _programs(point: Point) -> int:
    return int(point["batch_size"] * cdiv(point["num_heads"], HEADS_A_PROGRAM))


VLLM = deployed(
    "vllm", "triton_decode", "vllm_decode", default_config=vllm_default, configs=split_counts, traits=traits
)
SGLANG = deployed(
    "sglang",
    "triton_decode",
    "sglang_decode",
    default_config=sglang_default,
    configs=split_counts,
    traits=traits,
)
