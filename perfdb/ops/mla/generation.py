"""MLA decode: all heads attend to one shared latent cache (keys 576 wide, values 512)."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from perfdb.core.bench import Bench, Lazy, Point
from perfdb.core.fields import Size
from perfdb.core.op import Columns, Constraint, Op, Tiling, Work, blocks
from perfdb.core.ragged import Ragged
from perfdb.kernels.mla.latent_config import KEY_WIDTH, VALUE_WIDTH, Problem
from perfdb.ops.mla.latent import triton_implementation
from perfdb.ops.mla.published_splits import RULE, SGLANG, VLLM, longest_kv_len
from perfdb.ops.shared.batches import decodes, scattered
from perfdb.ops.shared.benches import TOLERANCE, deployed, plain_implementation
from perfdb.ops.shared.fields import MLA_FIELDS, element_bytes, grid, powers_of_two, up_to_tokens

PAGE_SIZE = Size("page_size", "Tokens a page of the cache", default=64, in_source=False)
QUERY_LEN = Size("query_len", "Query tokens a sequence; they end the KV length", default=1, in_source=False)
BENCH = "perfdb.kernels.mla.decode_bench"
HEADS = (8, 16, 24, 32, 48, 64, 96, 128)
TUNED_HEADS, TUNED_RANGES = (16, 32, 48, 64, 96, 128), {"batch_size": (1, 256), "isl": (512, 32768)}


def kv_len(shape: Columns) -> Any:
    return shape["isl"] + shape["step"]


def axes(shape: Columns) -> dict[str, Any]:
    return {
        "num_heads": shape["num_heads"],
        "batch_size": shape["batch_size"],
        "kv_len": kv_len(shape),
        "page_size": shape["page_size"],
        "query_len": shape["query_len"],
    }


def work(shape: Columns) -> Work:
    rows = shape["batch_size"] * shape["num_heads"] * shape["query_len"]
    cache = KEY_WIDTH * shape["batch_size"] * kv_len(shape) * element_bytes(shape["kv_cache_dtype"])
    moved = cache + (KEY_WIDTH + VALUE_WIDTH) * rows * element_bytes(shape["mla_dtype"])
    return Work(
        flops=2 * (KEY_WIDTH + VALUE_WIDTH) * rows * kv_len(shape), bytes=moved, footprint_bytes=moved
    )


def tiling(shape: Columns) -> Tiling:
    tiles = shape["batch_size"] * blocks(shape["num_heads"] * shape.get("query_len", 1), 64)
    return Tiling(tiles, steps=blocks(shape["isl"] + shape["step"], 64))


def costs(shape: Columns) -> tuple[Any, ...]:
    """Reading each query and writing its output."""
    return (shape["batch_size"] * shape["num_heads"] * shape.get("query_len", 1),)


def problem(point: Point) -> Problem:
    rows, kv_bytes = point["num_heads"] * point["query_len"], int(element_bytes(point["kv_cache_dtype"]))
    return Problem(point["batch_size"], rows, longest_kv_len(point), kv_bytes)


def default_sweep() -> Iterator[Point]:
    lengths = [1, 16, 64, *powers_of_two(128, 131072)]
    yield from up_to_tokens(
        2**23, grid(num_heads=powers_of_two(8, 128), batch_size=powers_of_two(1, 512), isl=lengths)
    )
    yield from up_to_tokens(2**21, scattered(1, HEADS, batch_size=(1, 512), isl=(64, 65536)), 400)
    yield from ragged_sweep()


def ragged_sweep(seed: int = 5, count: int = 400, heads: Sequence[int] = HEADS) -> Iterator[Point]:
    return islice(decodes(seed, list(grid(num_heads=heads)), 2**20), count)


def holdout_sweep() -> Iterator[Point]:
    return up_to_tokens(2**21, scattered(2, HEADS, batch_size=(1, 256), isl=(256, 32768)), 240)


def tuning_sweep() -> Iterator[Point]:
    yield from grid(num_heads=[16, 128], batch_size=[1, 16, 256], isl=[512, 4096, 32768])
    yield from up_to_tokens(2**20, scattered(3, TUNED_HEADS, **TUNED_RANGES), 170)
    yield from ragged_sweep(7, 40, TUNED_HEADS)


def tuning_holdout_sweep() -> Iterator[Point]:
    return up_to_tokens(2**20, scattered(4, TUNED_HEADS, **TUNED_RANGES), 60)


def smoke_sweep() -> Iterator[Point]:
    return grid(num_heads=[16], batch_size=[1, 2, 4], isl=[64, 128, 256, 512])


TRITON = triton_implementation(BENCH, problem)
IMPLEMENTATIONS = (
    TRITON,
    plain_implementation(BENCH),
    VLLM,
    SGLANG,
    deployed("flashmla", "dense_decode", "flashmla_decode"),
    deployed("fa3", "flash_attn_with_kvcache", "fa3_decode"),
)

OPS = (
    Op(
        name="generation_mla",
        doc="MLA decode over a cache of isl + step tokens a sequence",
        aliases=("mla_generation",),
        fields=(*MLA_FIELDS, PAGE_SIZE, QUERY_LEN),
        constraints=(Constraint(lambda s: s["query_len"] <= kv_len(s), "query_len exceeds isl + step"),),
        ragged=Ragged(is_context=False),
        axes=axes,
        work=work,
        tiling=tiling,
        costs=costs,
        sweeps={
            "default": default_sweep,
            "holdout": holdout_sweep,
            "ragged": ragged_sweep,
            "ragged-holdout": lambda: ragged_sweep(6, 200),
            "tuning": tuning_sweep,
            "tuning-holdout": tuning_holdout_sweep,
            "smoke": smoke_sweep,
        },
        bench=Bench(
            arguments=("q", "kv_cache", "page_table", "seq_lens"),
            make_inputs=Lazy(f"{BENCH}:make_inputs"),
            reference=Lazy(f"{BENCH}:reference"),
            error=Lazy("perfdb.kernels.checking:worst_row_error"),
            tolerance=TOLERANCE,
            implementations=IMPLEMENTATIONS,
        ),
        rule=RULE,
    ),
)
