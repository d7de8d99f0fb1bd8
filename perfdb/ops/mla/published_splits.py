"""Others publish split counts for decode, as formulas or as a table.

vLLM 0.35.0's and SGLang 1.0.1's Triton kernels count by a batch's longest sequence. MetaX's table has
entries keyed by batch size (BS) and length (L). vLLM's FlashAttention-3 counts for itself, up to a bound.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from perfdb.core.bench import Config, Point
from perfdb.core.devices import Device, find_device
from perfdb.core.ragged import MAX_KV_LEN
from perfdb.core.results import Recommendation
from perfdb.core.rules import Entry, Rule, TableFormat
from perfdb.kernels.gpu import cdiv
from perfdb.ops.shared.benches import deployed
from perfdb.ops.shared.fields import BATCH_SIZE, ISL, STEP, gpu_of, grid, powers_of_two, split_traits

MAX_SPLITS = 256
# The split counts that tuning tries. They are few, since vLLM compiles a kernel for each.
COUNTS = (*range(1, 9), 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 80, 96, 128, 192, 256)
KEYS_A_STEP, HEADS_A_PROGRAM = 32, 16
SGLANG_EVEN_SHARE = 0.8  # it treats lengths as equal if the shortest is over this share of the longest
FA3_BOUNDS = (32, 0)  # vLLM's under CUDA graphs; and outside them, where 0 leaves it to the kernel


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


def fa3_default(point: Point, device: Device) -> Config:
    return fa3_bounds(point, device)[0]


def fa3_bounds(point: Point, device: Device) -> list[Config]:
    return [{"num_splits": bound} for bound in FA3_BOUNDS]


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
VLLM_FA3 = deployed(
    "vllm-fa3", "fa3_paged", "vllm_fa3_decode", "vllm", default_config=fa3_default, configs=fa3_bounds
)


def nearest_entry(query: Mapping[str, Any], table: Sequence[Entry]) -> Recommendation | None:
    """MetaX's lookup: the nearest batch, then the nearest length; the earliest entry wins a tie."""
    if not table:
        return None
    batch = BATCH_SIZE.parse(query.get("batch_size"))
    length = ISL.parse(query.get("isl")) + STEP.parse(query.get("step", 0))
    entry = min(table, key=lambda e: (abs(e["BS"] - batch), abs(e["L"] - length)))
    warnings = []
    if (entry["BS"], entry["L"]) != (batch, length):
        warnings.append(f"the table's nearest entry is for batch {entry['BS']} and length {entry['L']}")
    config = {name: entry[name] for name in ("num_kv_splits", "num_stages")}
    return Recommendation(config, "table", warnings, details={"entry": dict(entry)})


def shapes(tuned: Sequence[Point]) -> Iterator[tuple[dict[str, Any], Point]]:
    """Batch sizes are half an octave apart, since the best split count follows them most closely."""
    batches = sorted([*powers_of_two(1, 4096), *(3 * size for size in powers_of_two(1, 1024))])
    for shape in grid(batch_size=batches, isl=powers_of_two(2, 131072)):
        yield {"BS": shape["batch_size"], "L": shape["isl"]}, shape


RULE = Rule(
    nearest_entry,
    TableFormat(
        ("BS", "L"),
        ("num_kv_splits", "num_stages"),
        device=find_device("MetaX").name,
        bundled="mla_decode_tuned.json",
        shapes=shapes,
        fixed=(("num_stages", 2),),  # what vLLM and SGLang launch with on NVIDIA GPUs
        column_docs=(("BS", BATCH_SIZE.doc), ("L", "Cached tokens a sequence")),
    ),
)
