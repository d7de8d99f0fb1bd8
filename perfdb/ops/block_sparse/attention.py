"""Block-sparse causal attention with a cache append: ONNX Runtime's com.microsoft.SparseAttention."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from perfdb.core.bench import CASE, Config, Point
from perfdb.core.devices import Device
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import Label, Size
from perfdb.core.op import Columns, Constraint, Op, Work
from perfdb.kernels.block_sparse import config
from perfdb.kernels.block_sparse.case_spec import Metric
from perfdb.kernels.block_sparse.layout import BLOCK_SIZES
from perfdb.ops.block_sparse.cases import read_cases
from perfdb.ops.block_sparse.pairs import kv_len, num_queries, qk_pairs
from perfdb.ops.shared.batches import scattered
from perfdb.ops.shared.benches import triton_bench
from perfdb.ops.shared.fields import (
    BATCH_SIZE,
    ISL,
    NUM_HEADS,
    STEP,
    element_bytes,
    gpu_of,
    grid,
    powers_of_two,
    up_to_tokens,
)

MAX_LAYOUTS = 256
MAX_PAIRS = 2**53

FIELDS = (
    Label("attn_dtype", "Type of the queries, the caches and the output", default="bfloat16"),
    BATCH_SIZE,
    ISL,
    STEP,
    NUM_HEADS,
    Size("num_key_value_heads", "KV heads on this device"),
    Size("head_dim", "Width of a head"),
    Size("block_size", "Tokens in a block of the layout", default=64),
    Size("num_layouts", "Head h uses layout h mod this", default=4, maximum=MAX_LAYOUTS),
    Size("local_blocks", "Latest blocks that a query sees; 0 for a layout of another pattern", 8, minimum=0),
    Size("vertical_stride", "It also sees one earlier block in this many; 0 is none", 4, minimum=0),
    Size(
        "qk_pairs",
        "Visible (sequence, head, query, key) tuples; 0 counts them from local_blocks and vertical_stride",
        default=0,
        minimum=0,
        maximum=MAX_PAIRS,
    ),
    Size("rotary_dim", "Features of a head that the op rotates", default=0, minimum=0),
)


def default_sweep() -> Iterator[Point]:
    """Prompts, chunks and decode with Phi-3-small's heads, whole and split, on layouts up to dense."""
    prompts = grid(batch_size=[1, 4], isl=[128, 512, 1024, 2048, 8192, 32768], step=[0])
    chunks = grid(batch_size=[1, 4], isl=[8, 128, 1024], step=[4096, 32768])
    decode = grid(batch_size=[1, 4, 16, 64], isl=[1], step=[n - 1 for n in (512, 2048, 8192, 32768)])
    shapes = [s for s in (*prompts, *chunks, *decode) if s["batch_size"] * s["isl"] <= 2**15]
    usual = {"num_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    changes: list[Point] = [
        {},
        {"local_blocks": 4, "vertical_stride": 16},
        {"local_blocks": 1, "vertical_stride": 1},
        {"local_blocks": 16, "vertical_stride": 8, "num_layouts": 8},
        {"num_layouts": 1},
        {"num_heads": 8, "num_key_value_heads": 2},
        {"head_dim": 64},
        {"rotary_dim": 128},
    ]
    yield from (shape | usual | change for change in changes for shape in shapes)
    yield from _off_grid(seed=1, count=90)


def _off_grid(seed: int, count: int) -> Iterator[Point]:
    """Prompts, chunks and decode in turn, each on a layout of its own."""
    sizes = {"batch_size": (1, 16), "isl": (64, 16384), "step": (512, 32768)}
    drawn = scattered(seed, [8, 32], **sizes, local_blocks=(2, 24), vertical_stride=(2, 16))
    kinds: list[Point] = [{"step": 0}, {}, {"isl": 1}]
    for point, kind in zip(up_to_tokens(2**15, drawn, count), itertools.cycle(kinds)):
        yield point | kind | {"num_key_value_heads": point["num_heads"] // 4, "head_dim": 128}


def smoke_sweep() -> Iterator[Point]:
    heads = {"num_heads": [4], "num_key_value_heads": [2], "head_dim": [64]}
    return grid(**heads, batch_size=[1, 2], isl=[1, 64], step=powers_of_two(256, 1024))


SWEEPS: dict[str, Callable[[], Iterator[Point]]] = {
    "default": default_sweep,
    "holdout": partial(_off_grid, seed=2, count=60),
    "smoke": smoke_sweep,
}


def axes(shape: Columns) -> dict[str, Any]:
    """The model knows a layout by the keys that a query sees on average, whatever its pattern."""
    names = ("batch_size", "isl", "num_heads", "num_key_value_heads", "head_dim", "block_size", "num_layouts")
    return {name: shape[name] for name in names} | {
        "kv_len": kv_len(shape),
        "keys_a_query": qk_pairs(shape) / num_queries(shape),
        "rotary": 1 + shape["rotary_dim"] / shape["head_dim"],
    }


def _keys_read(shape: Columns, pairs: Any) -> Any:
    """The distinct keys of one KV head. Its layouts share their local blocks, and differ in the others.

    A layout of another pattern is known only by `qk_pairs`, so the least is taken: its heads share all keys.
    """
    seen = pairs / num_queries(shape)
    local = np.minimum(seen, shape["local_blocks"] * shape["block_size"])
    layouts = np.minimum(shape["num_heads"] / shape["num_key_value_heads"], shape["num_layouts"])
    distinct_layouts = np.clip(shape["vertical_stride"], 1, layouts)
    return np.minimum(kv_len(shape), local + distinct_layouts * (seen - local) + shape["isl"] - 1)


def work(shape: Columns) -> Work:
    pairs, row_bytes = qk_pairs(shape), shape["head_dim"] * element_bytes(shape["attn_dtype"])
    kv_bytes_per_token = 2 * shape["batch_size"] * shape["num_key_value_heads"] * row_bytes
    new = 2 * num_queries(shape) * row_bytes + kv_bytes_per_token * shape["isl"]
    return Work(
        4.0 * pairs * shape["head_dim"],
        new + kv_bytes_per_token * _keys_read(shape, pairs),
        new + kv_bytes_per_token * kv_len(shape),
    )


def _pairs_are_possible(shape: Columns) -> Any:
    dense = num_queries(shape) * (shape["step"] + (shape["isl"] + 1) / 2)
    return shape["qk_pairs"] <= dense


def complete(point: Point) -> Point:
    if CASE not in point:
        if (pairs := int(qk_pairs(point))) > MAX_PAIRS:
            raise PerfDBError(f"this shape has over {MAX_PAIRS} visible pairs", "too_large")
        return point | {"qk_pairs": pairs}
    if changed := [name for name, size in point[CASE].spec.shape.items() if point[name] != size]:
        raise PerfDBError(f"{listing(changed)} cannot be set: the case {shown(point[CASE].name)} fixes it")
    return point


def metrics(point: Point, latency_ms: float) -> dict[str, float]:
    """The rates that the point's case defines, or else the GFLOP/s of its visible pairs."""
    defined = point[CASE].spec.metrics if CASE in point else {}
    usual = {"gflops": Metric([4, point["qk_pairs"], point["head_dim"]])}
    dtype_bytes = element_bytes(point["attn_dtype"])
    return {
        name: round(math.prod(metric.factors) * dtype_bytes**metric.dtype_power / latency_ms / 1e6, 3)
        for name, metric in (defined or usual).items()
    }


def problem(point: Point) -> config.Problem:
    heads = (point["num_heads"], point["num_key_value_heads"], point["head_dim"])
    layout = (point["block_size"], point["num_layouts"])
    itemsize = max(2, int(element_bytes(point["attn_dtype"])))
    return config.Problem(point["batch_size"], point["isl"], kv_len(point), *heads, *layout, itemsize)


def default_config(point: Point, device: Device) -> Config:
    return config.default_config(problem(point), gpu_of(device))._asdict()


def configs(point: Point, device: Device) -> Iterator[Config]:
    return (found._asdict() for found in config.candidates(problem(point), gpu_of(device)))


BENCH = triton_bench(
    "perfdb.kernels.block_sparse",
    ("attention", "kernel", "hopper", "append", "config"),
    config.revision,
    default_config,
    configs,
    ("query", "key", "value", "k_cache", "v_cache", "layout", "lengths", "total_length", "rotary", "scale"),
)

OPS = (
    Op(
        name="block_sparse_attention",
        doc="Block-sparse attention of isl new tokens after step cached ones, with the cache append",
        fields=FIELDS,
        constraints=(
            Constraint(
                lambda s: s["num_heads"] % s["num_key_value_heads"] == 0,
                "num_key_value_heads must divide num_heads",
            ),
            Constraint(lambda s: s["num_heads"] % s["num_layouts"] == 0, "num_layouts must divide num_heads"),
            Constraint(
                lambda s: np.isin(s["block_size"], BLOCK_SIZES), "block_size must be 16, 32, 64 or 128"
            ),
            Constraint(lambda s: s["head_dim"] % 8 == 0, "head_dim must be a multiple of 8"),
            Constraint(
                lambda s: (s["rotary_dim"] % 2 == 0) & (s["rotary_dim"] <= s["head_dim"]),
                "rotary_dim must be even, and at most head_dim",
            ),
            Constraint(lambda s: s["local_blocks"] + s["qk_pairs"] > 0, "with local_blocks 0, give qk_pairs"),
            Constraint(_pairs_are_possible, "qk_pairs exceeds the pairs of dense causal attention"),
        ),
        axes=axes,
        work=work,
        sweeps=SWEEPS,
        bench=replace(BENCH, metrics=metrics),
        complete=complete,
        read_cases=read_cases,
    ),
)
