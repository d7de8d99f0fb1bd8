"""One step of a Qwen sparse attention layer for one sequence. Its config is the route."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from perfdb.core.bench import Config, Point
from perfdb.core.devices import Device
from perfdb.core.fields import Label
from perfdb.core.op import Columns, Op, Work
from perfdb.kernels.qsa.dimensions import (
    BLOCK,
    HEAD_DIM,
    HEADS,
    INDEX_DIM,
    INDEX_HEADS,
    KEPT_BLOCKS,
    KV_HEADS,
    PROJECTED,
    revision,
    routes_for,
)
from perfdb.ops.qsa import rule
from perfdb.ops.shared.batches import scattered
from perfdb.ops.shared.benches import triton_bench
from perfdb.ops.shared.fields import ISL, STEP, grid, powers_of_two

KEPT_TOKENS = KEPT_BLOCKS * BLOCK
KV_BYTES = 2 * KV_HEADS * HEAD_DIM * 2  # per token, in 16 bits


def axes(shape: Columns) -> dict[str, Any]:
    return {"isl": shape["isl"], "kv_len": shape["isl"] + shape["step"]}


def _causal_pairs(shape: Columns) -> Any:
    return shape["isl"] * (shape["step"] + (shape["isl"] + 1) / 2)


def _visible_pairs(shape: Columns) -> Any:
    dense_rows = np.clip(KEPT_TOKENS - shape["step"], 0, shape["isl"])  # these see every key
    return _causal_pairs({**shape, "isl": dense_rows}) + (shape["isl"] - dense_rows) * 1.0 * KEPT_TOKENS


def work(shape: Columns) -> Work:
    """Rows may share all their blocks, so the least that is read is one row's kept tokens."""
    total = shape["isl"] + shape["step"]
    selects = total // BLOCK > KEPT_BLOCKS
    scoring = selects * 2 * INDEX_HEADS * INDEX_DIM * _causal_pairs(shape) / BLOCK
    new = shape["isl"] * 2.0 * (2 * HEADS * HEAD_DIM + PROJECTED + INDEX_DIM + KV_BYTES)
    raw = 2.0 * total * INDEX_DIM
    return Work(
        flops=4 * HEADS * HEAD_DIM * _visible_pairs(shape) + scoring,
        bytes=new + KV_BYTES * np.minimum(total, KEPT_TOKENS) + selects * raw / BLOCK,
        footprint_bytes=new + 1.0 * KV_BYTES * total + raw + raw / BLOCK,
    )


def costs(shape: Columns) -> tuple[Any, ...]:
    """Latency at the default config jumps wherever the published rule changes route."""
    route, total = rule.route(shape["isl"], shape["step"]), shape["isl"] + shape["step"]
    selects, is_masked = route != "update_only", route == "dense_mask"
    return (
        1.0 * selects,
        selects * total,
        is_masked * _causal_pairs(shape),
        is_masked * total,
        1.0 * (route == "row_tokens"),
        (route == "row_tokens") * shape["isl"],
        (route == "prefill_blocks") * shape["isl"],
        (route == "prefill_blocks") * _causal_pairs(shape),
    )


def default_config(point: Point, device: Device) -> Config:
    return {"route": str(rule.route(point["isl"], point["step"]))}


def configs(point: Point, device: Device) -> Iterator[Config]:
    return ({"route": route} for route in routes_for(point["isl"], point["step"]))


def default_sweep() -> Iterator[Point]:
    contexts = [0, 512, 1024, 2048, 3072, 4096, 6144, 8192, 16384, 24576, 32768, 65536, 131072]
    yield from grid(isl=powers_of_two(1, 4096), step=contexts)
    yield from _off_grid(seed=1, count=40)


def _off_grid(seed: int, count: int) -> Iterator[Point]:
    drawn = scattered(seed, [HEADS], isl=(1, 4096), step=(512, 131072))
    return ({"isl": point["isl"], "step": point["step"]} for point in itertools.islice(drawn, count))


def smoke_sweep() -> Iterator[Point]:
    return grid(isl=[1, 4, 32], step=[0, 4096])


OPS = (
    Op(
        name="qsa_attention",
        doc="Qwen sparse attention of isl new rows after step cached tokens: update, selection and attention",
        fields=(
            Label("attn_dtype", "Type of the queries, the caches and the output", default="bfloat16"),
            ISL,
            STEP,
        ),
        axes=axes,
        work=work,
        costs=costs,
        sweeps={
            "default": default_sweep,
            "holdout": lambda: _off_grid(seed=2, count=40),
            "smoke": smoke_sweep,
        },
        bench=triton_bench(
            "perfdb.kernels.qsa",
            ("attention", "update", "indexer", "tokens", "dense", "in_place"),
            revision,
            default_config,
            configs,
            ("q", "k", "v", "projected", "norm_weights", "cache", "cached"),
        ),
        rule=rule.RULE,
    ),
)
