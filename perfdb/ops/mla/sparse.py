"""DeepSeek sparse attention: each query attends to its own top-k rows of the latent cache."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from perfdb.core.bench import Point
from perfdb.core.fields import Size
from perfdb.core.op import Columns, Op, Work
from perfdb.core.ragged import Ragged, new_pairs
from perfdb.kernels.mla.latent_config import KEY_WIDTH, VALUE_WIDTH, Problem
from perfdb.ops.mla.latent import triton_implementation
from perfdb.ops.shared.batches import decodes, prefills
from perfdb.ops.shared.benches import deployed, plain_implementation, sampled_bench
from perfdb.ops.shared.fields import MLA_FIELDS, element_bytes, grid

TOPK = Size("topk", "Keys that a query lists", default=2048, in_source=False)
BENCH = "perfdb.kernels.mla.sparse_bench"


def axes(shape: Columns) -> dict[str, Any]:
    return {name: shape[name] for name in ("num_heads", "batch_size", "isl", "step", "topk")}


def work(shape: Columns) -> Work:
    batch, length = shape["batch_size"], shape["isl"] + shape["step"]
    pairs = new_pairs(shape["isl"], shape["step"], shape["topk"])
    key_bytes = KEY_WIDTH * element_bytes(shape["kv_cache_dtype"])
    query_bytes = (KEY_WIDTH + VALUE_WIDTH) * shape["num_heads"] * element_bytes(shape["mla_dtype"])
    queries = batch * shape["isl"] * (query_bytes + 4 * shape["topk"])
    return Work(
        flops=2 * (KEY_WIDTH + VALUE_WIDTH) * batch * shape["num_heads"] * pairs,
        bytes=queries + batch * np.minimum(pairs, length) * key_bytes,
        footprint_bytes=queries + batch * length * key_bytes,
    )


def problem(point: Point) -> Problem:
    kv_bytes = int(element_bytes(point["kv_cache_dtype"]))
    return Problem(point["batch_size"] * point["isl"], point["num_heads"], point["topk"], kv_bytes)


def default_sweep() -> Iterator[Point]:
    heads = [16, 32, 64, 128]
    yield from grid(
        num_heads=heads, batch_size=[1, 2, 4, 8, 16, 32, 64, 128, 256], isl=[1], step=[4095, 32767]
    )
    for point in grid(
        num_heads=heads, batch_size=[1], isl=[16, 256, 1024, 4096], step=[4096, 8192, 32768, 131072]
    ):
        yield point | {"step": point["step"] - point["isl"]}
    for batch in islice(decodes(1, list(grid(num_heads=heads)), 2**20), 30):
        yield {"num_heads": batch["num_heads"], "isl": 1, "prefix_lens": batch["seq_lens"]}
    yield from islice(prefills(2, list(grid(num_heads=heads)), 2**12, 2**17), 30)


OPS = (
    Op(
        name="sparse_mla",
        doc="Sparse MLA of isl new tokens after step cached ones; decode is isl 1",
        fields=(*MLA_FIELDS, TOPK),
        ragged=Ragged(is_context=True, key_limit=TOPK.name),
        axes=axes,
        work=work,
        sweeps={
            "default": default_sweep,
            "smoke": lambda: grid(num_heads=[16], batch_size=[1, 2], isl=[1, 8], step=[200], topk=[128]),
        },
        bench=sampled_bench(
            f"{BENCH}:make_inputs",
            f"{BENCH}:reference",
            ("q", "kv_cache", "indices"),
            triton_implementation(BENCH, problem),
            plain_implementation(BENCH),
            deployed("flashmla", "sparse_prefill", "flashmla_sparse"),
            deployed("sglang", "triton_sparse_prefill", "sglang_sparse"),
            deployed("flashmla-decode", "sparse_decode", "flashmla_sparse_decode", "flashmla"),
            deployed("vllm-fa3", "fa3_paged", "vllm_fa3_sparse", "vllm"),
        ),
    ),
)
