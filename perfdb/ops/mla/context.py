"""MLA prefill: causal attention over up-projected keys (192 wide) and values (128 wide)."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from perfdb.core.bench import Config, Implementation, Lazy, Point
from perfdb.core.devices import Device
from perfdb.core.op import Columns, Op, Tiling, Work, blocks
from perfdb.core.ragged import Ragged
from perfdb.kernels.mla import prefill_config
from perfdb.ops.mla import prefill_steps
from perfdb.ops.shared.batches import prefills, scattered
from perfdb.ops.shared.benches import ATTENTION_ARGUMENTS, ATTENTION_REFERENCE, SDPA, deployed, sampled_bench
from perfdb.ops.shared.fields import MLA_FIELDS, element_bytes, gpu_of, grid, powers_of_two, up_to_tokens

HEADS = (8, 16, 24, 32, 48, 64, 96, 128)
MOST_CACHED = 2**17  # tokens of a sweep's batch; at 128 heads their keys and values take 10 GiB
KERNEL = "perfdb.kernels.mla.prefill"
KERNEL_PARTS = ("config", "tasks", "hopper", "hopper_copy", "portable", "merge")
WIDTH = 192 + 128  # a key and a value; likewise a query and an output


def axes(shape: Columns) -> dict[str, Any]:
    return {name: shape[name] for name in ("num_heads", "batch_size", "isl", "step")}


def work(shape: Columns) -> Work:
    heads = shape["batch_size"] * shape["num_heads"]
    new, cached = shape["isl"], shape["step"]
    pairs = new * cached + new * (new + 1) / 2
    moved = WIDTH * heads * (2 * new + cached) * element_bytes(shape["mla_dtype"])
    return Work(flops=2 * WIDTH * heads * pairs, bytes=moved, footprint_bytes=moved)


def tiling(shape: Columns) -> Tiling:
    tiles = shape["batch_size"] * shape["num_heads"] * blocks(shape["isl"], 128)
    return Tiling(tiles, steps=blocks(shape["isl"] + shape["step"], 128))


def costs(shape: Columns) -> tuple[Any, ...]:
    """Writing the cache, and setting up each sequence and each head."""
    batch = shape["batch_size"]
    return batch * shape["isl"], batch, batch * shape["num_heads"]


def configs(point: Point, device: Device) -> list[Config]:
    return [config._asdict() for config in prefill_config.candidates(gpu_of(device))]


def default_config(point: Point, device: Device) -> Config:
    return configs(point, device)[0]


def default_sweep() -> Iterator[Point]:
    lengths = [1, 16, 64, *powers_of_two(128, 32768)]
    yield from up_to_tokens(
        2**15, grid(num_heads=powers_of_two(8, 128), batch_size=powers_of_two(1, 64), isl=lengths)
    )
    yield from up_to_tokens(2**15, scattered(1, HEADS, batch_size=(1, 64), isl=(32, 32768)), 300)
    yield from grid(num_heads=[16, 128], batch_size=[1, 8], isl=[16, 256, 2048], step=[1024, 8192])
    chunks = scattered(5, HEADS, batch_size=(1, 256), isl=(4, 4096), step=(64, 32768))
    cached = (point for point in chunks if point["batch_size"] * point["step"] <= MOST_CACHED)
    yield from up_to_tokens(2**14, cached, 160)
    yield from ragged_sweep()


def ragged_sweep(seed: int = 6, count: int = 450) -> Iterator[Point]:
    return islice(prefills(seed, list(grid(num_heads=HEADS)), 2**15, MOST_CACHED), count)


def holdout_sweep() -> Iterator[Point]:
    return up_to_tokens(2**15, scattered(2, HEADS, batch_size=(1, 32), isl=(128, 16384)), 240)


def smoke_sweep() -> Iterator[Point]:
    return grid(num_heads=[4], batch_size=[1, 2], isl=[16, 64, 200])


TRITON = Implementation(
    name="triton",
    framework="perfdb",
    kernel_source="triton",
    platforms=("cuda",),
    version=prefill_config.revision,
    prepare=Lazy(f"{KERNEL}_bench:prepare_triton"),
    default_config=default_config,
    configs=configs,
    steps=(("1", prefill_steps.revision_1_steps), ("2", prefill_steps.steps), ("3", prefill_steps.steps)),
    sources=(KERNEL, *(f"{KERNEL}_{part}" for part in KERNEL_PARTS)),
)
FA3 = deployed("fa3", "flash_attn_func", "fa3")
VLLM_FA3 = deployed("vllm-fa3", "fa3_varlen", "vllm_fa3_prefill", "vllm")

OPS = (
    Op(
        name="context_mla",
        doc="MLA prefill of isl new tokens after step cached ones",
        aliases=("mla_context",),
        fields=MLA_FIELDS,
        ragged=Ragged(is_context=True),
        axes=axes,
        work=work,
        tiling=tiling,
        costs=costs,
        sweeps={
            "default": default_sweep,
            "holdout": holdout_sweep,
            "ragged": ragged_sweep,
            "ragged-holdout": lambda: ragged_sweep(7, 200),
            "smoke": smoke_sweep,
        },
        bench=sampled_bench(
            f"{KERNEL}_bench:make_inputs",
            ATTENTION_REFERENCE,
            ATTENTION_ARGUMENTS,
            TRITON,
            SDPA,
            FA3,
            VLLM_FA3,
        ),
    ),
)
