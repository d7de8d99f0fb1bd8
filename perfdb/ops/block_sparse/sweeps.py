"""The named sweeps of block-sparse attention."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

from perfdb.core.bench import Point
from perfdb.ops.shared.batches import scattered
from perfdb.ops.shared.fields import grid, powers_of_two, up_to_tokens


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
