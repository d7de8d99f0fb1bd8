"""MLA decode: all heads attend to one shared latent cache (keys 576 wide, values 512)."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from perfdb.core.bench import Bench, Lazy, Point
from perfdb.core.fields import Size
from perfdb.core.op import Columns, Constraint, Op, Tiling, Work, blocks
from perfdb.core.ragged import Ragged
from perfdb.core.sharing import SHARING, Sharing, repeated_tokens, shared_tokens, sharing_groups
from perfdb.kernels.mla.latent_config import KEY_WIDTH, MAX_BUNDLE, VALUE_WIDTH, Problem
from perfdb.ops.mla.latent import triton_implementation
from perfdb.ops.mla.published_splits import RULE, SGLANG, VLLM, VLLM_FA3, longest_kv_len
from perfdb.ops.shared.batches import decodes, scattered, shared_decodes
from perfdb.ops.shared.benches import TOLERANCE, deployed, plain_implementation
from perfdb.ops.shared.fields import MLA_FIELDS, element_bytes, grid, powers_of_two, up_to_tokens

PAGE_SIZE = Size("page_size", "Tokens a page of the cache", default=64, in_source=False)
QUERY_LEN = Size("query_len", "Query tokens a sequence; they end the KV length", default=1, in_source=False)
BENCH = "perfdb.kernels.mla.decode_bench"
HEADS = (8, 16, 24, 32, 48, 64, 96, 128)
TUNED_HEADS, TUNED_RANGES = (16, 32, 48, 64, 96, 128), {"batch_size": (1, 256), "isl": (512, 32768)}
SHARED_HEADS = (8, 16, 16, 16, 24, 32, 32, 48, 64, 128)  # most often those at which requests share a tile
TILE = 64  # query rows, and keys
L2_BYTES_A_STEP = 39_000  # an H100's SM gets so much from DRAM in the 1.8 us of a step whose keys are in L2
FP8_PRODUCT_TOLERANCE = 0.25  # of a row's relative error, where queries and weights keep three bits too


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
    """Shared pages are held once, and need be read only once."""
    whole = unshared_work(shape)
    moved = whole.bytes - KEY_WIDTH * element_bytes(shape["kv_cache_dtype"]) * repeated_tokens(shape)
    return Work(whole.flops, moved, footprint_bytes=moved)


def unshared_work(shape: Columns) -> Work:
    rows = shape["batch_size"] * shape["num_heads"] * shape["query_len"]
    cache = KEY_WIDTH * shape["batch_size"] * kv_len(shape) * element_bytes(shape["kv_cache_dtype"])
    moved = cache + (KEY_WIDTH + VALUE_WIDTH) * rows * element_bytes(shape["mla_dtype"])
    return Work(
        flops=2 * (KEY_WIDTH + VALUE_WIDTH) * rows * kv_len(shape), bytes=moved, footprint_bytes=moved
    )


def tiling(shape: Columns) -> Tiling:
    tiles = shape["batch_size"] * blocks(shape["num_heads"] * shape.get("query_len", 1), TILE)
    return Tiling(tiles, steps=blocks(shape["isl"] + shape["step"], TILE))


def costs(shape: Columns) -> tuple[Any, ...]:
    """Reading each query and writing its output."""
    return (shape["batch_size"] * shape["num_heads"] * shape.get("query_len", 1),)


def sharing_costs(shape: Columns) -> tuple[Any, ...]:
    """Count steps of a tile, and the steps that reading the distinct keys from DRAM would last.

    A kernel attends to a prefix once for each request, or once for each bundle of requests that fill a tile.
    """
    (groups, members), rows = sharing_groups(shape), shape["num_heads"] * shape["query_len"]
    most = np.clip(TILE // rows, 1, MAX_BUNDLE)
    size, larger = np.divmod(members, groups)  # so many groups have one request more
    bundles = larger * np.ceil((size + 1) / most) + (groups - larger) * np.ceil(size / most)
    prefix, row_tiles = shared_tokens(shape), np.ceil(rows / TILE)
    own = shape["batch_size"] * kv_len(shape) - members * prefix
    reading = KEY_WIDTH * element_bytes(shape["kv_cache_dtype"]) / L2_BYTES_A_STEP
    own_steps, own_reading = row_tiles * own / TILE, reading * own
    bundle_steps, prefix_reading = row_tiles * bundles * prefix / TILE, reading * groups * prefix
    return (
        *(own_steps, own_reading, bundle_steps, prefix_reading, row_tiles * members * prefix / TILE),
        np.maximum(bundle_steps, prefix_reading),
        np.maximum(own_steps + bundle_steps, own_reading + prefix_reading),
        *costs(shape),
    )


def problem(point: Point) -> Problem:
    rows, kv_bytes = point["num_heads"] * point["query_len"], int(element_bytes(point["kv_cache_dtype"]))
    return Problem(point["batch_size"], rows, longest_kv_len(point), kv_bytes)


def flashmla_tolerance(point: Point) -> float:
    return FP8_PRODUCT_TOLERANCE if point["kv_cache_dtype"] == "fp8" else TOLERANCE


def default_sweep() -> Iterator[Point]:
    lengths = [1, 16, 64, *powers_of_two(128, 131072)]
    yield from up_to_tokens(
        2**23, grid(num_heads=powers_of_two(8, 128), batch_size=powers_of_two(1, 512), isl=lengths)
    )
    yield from up_to_tokens(2**21, scattered(1, HEADS, batch_size=(1, 512), isl=(64, 65536)), 400)
    yield from ragged_sweep()


def ragged_sweep(seed: int = 5, count: int = 400, heads: Sequence[int] = HEADS) -> Iterator[Point]:
    return islice(decodes(seed, list(grid(num_heads=heads)), 2**20), count)


def shared_sweep() -> Iterator[Point]:
    """It has shapes that share nothing too, so that a series of this sweep alone shows what sharing saves."""
    yield from up_to_tokens(2**23, scattered(8, SHARED_HEADS, batch_size=(1, 320), isl=(256, 65536)), 80)
    yield from islice(shared_decodes(9, SHARED_HEADS, 2**23), 560)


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
    deployed("flashmla", "dense_decode", "flashmla_decode", tolerance=flashmla_tolerance),
    deployed("fa3", "flash_attn_with_kvcache", "fa3_decode"),
    VLLM_FA3,
)

OPS = (
    Op(
        name="generation_mla",
        doc="MLA decode over a cache of isl + step tokens a sequence",
        aliases=("mla_generation",),
        fields=(*MLA_FIELDS, PAGE_SIZE, QUERY_LEN, *SHARING),
        constraints=(
            Constraint(lambda s: s["query_len"] <= kv_len(s), "query_len exceeds isl + step"),
            Constraint(
                lambda s: s["prefix_len"] + s["query_len"] <= kv_len(s),
                "prefix_len is part of every sequence, and ends before its queries, so it may be at most "
                "isl + step, or the shortest of seq_lens, less query_len",
            ),
            Constraint(lambda s: s["num_prefixes"] <= s["batch_size"], "num_prefixes exceeds batch_size"),
        ),
        ragged=Ragged(is_context=False),
        sharing=Sharing(sharing_costs),
        axes=axes,
        work=work,
        tiling=tiling,
        costs=costs,
        sweeps={
            "default": default_sweep,
            "holdout": holdout_sweep,
            "ragged": ragged_sweep,
            "ragged-holdout": lambda: ragged_sweep(6, 200),
            "shared": shared_sweep,
            "shared-holdout": lambda: islice(shared_decodes(11, SHARED_HEADS, 2**23), 150),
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
