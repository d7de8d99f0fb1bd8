"""The decode kernel's configs: the default for a problem, and those worth trying."""

from collections.abc import Iterator
from typing import NamedTuple

from perfdb.kernels.gpu import Gpu, cdiv

KEY_WIDTH, VALUE_WIDTH = 576, 512


def revision() -> str:
    """Raise this whenever the kernel's speed at its default config changes."""
    return "1"


class Problem(NamedTuple):
    batch: int
    rows: int  # heads times query tokens, of one sequence
    kv_len: int  # the longest
    page_size: int
    kv_bytes: int  # of one cached value


class DecodeConfig(NamedTuple):
    num_kv_splits: int  # programs that share one sequence's keys
    block_h: int  # query rows a program
    block_n: int  # keys a step
    num_warps: int
    num_stages: int


def shared_memory_bytes(config: DecodeConfig) -> int:
    buffers = max(1, config.num_stages - 1)
    return 2 * KEY_WIDTH * (config.block_h + buffers * config.block_n) + 4 * config.block_h * config.block_n


def _with_splits(problem: Problem, gpu: Gpu, tile: DecodeConfig, per_sm: float) -> DecodeConfig:
    programs = problem.batch * cdiv(problem.rows, tile.block_h)
    steps = cdiv(problem.kv_len, tile.block_n)
    wanted = max(1, min(int(per_sm * gpu.sm_count / programs), steps))
    return tile._replace(num_kv_splits=cdiv(steps, cdiv(steps, wanted)))


def _tiles(problem: Problem, gpu: Gpu) -> list[DecodeConfig]:
    """Those that fit, best first."""
    tiles = [DecodeConfig(1, 16, 64, 4, 3), DecodeConfig(1, 16, 32, 4, 3), DecodeConfig(1, 16, 32, 4, 2)]
    if problem.rows > 16:
        tiles.insert(0, DecodeConfig(1, 32, 64, 8, 3))
    if problem.rows > 32:
        tiles.insert(0, DecodeConfig(1, 64, 64, 8, 2))
    return [tile for tile in tiles if shared_memory_bytes(tile) <= gpu.shared_memory_bytes]


def default_config(problem: Problem, gpu: Gpu) -> DecodeConfig:
    return _with_splits(problem, gpu, _tiles(problem, gpu)[0], per_sm=1)


def candidates(problem: Problem, gpu: Gpu) -> Iterator[DecodeConfig]:
    tiles = _tiles(problem, gpu)
    yield from dict.fromkeys(_with_splits(problem, gpu, t, per_sm) for t in tiles for per_sm in (0.5, 1, 2))
