"""Causal attention with grouped KV heads: prefill (context) and decode (generation)."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from perfdb.core.bench import Point
from perfdb.core.fields import Label, Size
from perfdb.core.op import Columns, Op, Work
from perfdb.ops.common import BATCH_SIZE, ISL, KV_CACHE_DTYPE, NUM_HEADS, STEP, element_bytes, grid
from perfdb.ops.torch_benches import SDPA, dense_bench

FIELDS = (
    BATCH_SIZE,
    ISL,
    NUM_HEADS,
    Size("num_key_value_heads", "KV heads on this device"),
    Size("head_dim", "Width of a head"),
    Size("window_size", "Keys that a query sees; 0 is all", default=0, minimum=0),
    Size("beam_width", "Beams a sequence", default=1),
    Label("attn_dtype", "Type of the products", default="bfloat16"),
    KV_CACHE_DTYPE,
    STEP,
)
HEADS = [(8, 1), (16, 2), (16, 4), (32, 8), (64, 8)]  # common models, whole and split over devices


def _windowed(shape: Columns, keys: Any) -> Any:
    return np.minimum(keys, shape["window_size"] + (shape["window_size"] == 0) * keys)


def _work(shape: Columns, new: Any, pairs: Any, keys_read: Any) -> Work:
    per_head = shape["batch_size"] * shape["head_dim"]
    cache = 2 * per_head * shape["num_key_value_heads"] * keys_read * element_bytes(shape["kv_cache_dtype"])
    moved = cache + 2 * 2 * per_head * shape["num_heads"] * new
    return Work(flops=4 * per_head * shape["num_heads"] * pairs, bytes=moved, footprint_bytes=moved)


def context_work(shape: Columns) -> Work:
    def pairs_before(tokens: Any) -> Any:
        seen = _windowed(shape, tokens)
        return seen * (seen + 1) / 2 + (tokens - seen) * seen

    new, cached = shape["isl"], shape["step"]
    return _work(
        shape, new, pairs_before(cached + new) - pairs_before(cached), new + _windowed(shape, cached)
    )


def generation_work(shape: Columns) -> Work:
    seen = _windowed(shape, shape["isl"] + shape["step"])
    return _work(shape, 1, seen, seen)


def generation_axes(shape: Columns) -> dict[str, Any]:
    others = {f.name: shape[f.name] for f in FIELDS if isinstance(f, Size) and f not in (ISL, STEP)}
    return others | {"kv_len": shape["isl"] + shape["step"]}


def _sweep(batches: list[int], lengths: list[int], most_tokens: int) -> Iterator[Point]:
    for heads, kv_heads in HEADS:
        for point in grid(batch_size=batches, isl=lengths):
            if point["batch_size"] * point["isl"] <= most_tokens:
                yield point | {"num_heads": heads, "num_key_value_heads": kv_heads, "head_dim": 128}


def smoke_sweep() -> Iterator[Point]:
    return grid(batch_size=[1, 2], isl=[16, 64], num_heads=[4], num_key_value_heads=[2], head_dim=[64])


OPS = (
    Op(
        name="context_attention",
        doc="Prefill of isl new tokens after step cached ones",
        fields=FIELDS,
        work=context_work,
        sweeps={
            "default": lambda: _sweep([1, 4, 16], [64, 256, 1024, 2048, 4096, 8192, 16384], 2**15),
            "smoke": smoke_sweep,
        },
        bench=dense_bench("context_inputs", "attention_reference", SDPA),
    ),
    Op(
        name="generation_attention",
        doc="Decode over a cache of isl + step tokens a sequence",
        fields=FIELDS,
        axes=generation_axes,
        work=generation_work,
        sweeps={
            "default": lambda: _sweep([1, 4, 16, 32, 64, 128, 256], [64, 512, 2048, 8192, 32768], 2**20),
            "smoke": smoke_sweep,
        },
        bench=dense_bench("generation_inputs", "attention_reference", SDPA),
    ),
)
