"""Configs of the decode and sparse kernels: the default for a problem, and those worth trying."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from perfdb.kernels.gpu import Gpu, cdiv

KEY_WIDTH, VALUE_WIDTH = 576, 512
MAX_SPLITS = 512
MAX_WORKERS = 256  # the most pieces of one sequence that `combine` can merge
MAX_BUNDLE = 8  # the most sequences that attend to a shared prefix in one tile of query rows
NARROW_PRODUCTS = (16, 32)  # query rows; the Hopper path has them for an fp8 cache
FASTEST_PAGE_SIZE = 64  # or a multiple of it, which the Hopper path fetches with the copy engine
VLLM_PAGE_MULTIPLE = 16  # as in vLLM's other MLA back ends, whose prefill the plugin uses
FIRST_SM_VERSION, FIRST_SM_VERSION_WITH_FP8 = 80, 89
KEYS_AN_SM_WHEN_LARGE = 128  # with fewer, narrow tiles are worth trying for the programs that they add


def revision() -> str:
    """Raise this whenever the kernels' speed at their default config changes."""
    return "4"


class Problem(NamedTuple):
    batch: int  # sequences, or query tokens if each has its own keys
    rows: int  # heads times query tokens, of one of those
    kv_len: int  # the longest, or a bound on it
    kv_bytes: int  # of one cached value


class LatentConfig(NamedTuple):
    num_kv_splits: int  # workers for each sequence, on average; no more start than the GPU runs at once
    block_h: int = 16  # query rows a program
    block_n: int = 32  # keys a step
    num_warps: int = 4
    num_stages: int = 3
    path: str = "portable"  # or "hopper", whose tile is fixed


HOPPER = LatentConfig(1, 64, 64, 4, 3, "hopper")
WIDE = LatentConfig(1, 64, 64, 8, 2)
NARROW = (LatentConfig(1, 16, 32, 4, 5), LatentConfig(1, 16, 64, 4, 3), LatentConfig(1, 16, 32, 4, 3))


def shared_memory_bytes(tile: LatentConfig, problem: Problem, gpu: Gpu) -> int:
    """An upper bound for the portable kernel. Half of the pipeline's stages go to the page table."""
    buffers = max(1, (tile.num_stages - 1) // 2) + (tile.block_h >= 64 and gpu.sm_version >= 90)
    keys = tile.block_n * (buffers * problem.kv_bytes + 2 * (problem.kv_bytes == 1))
    return KEY_WIDTH * (2 * tile.block_h + keys) + 2 * tile.block_h * tile.block_n + 2048


def launches(config: LatentConfig, gpu: Gpu) -> bool:
    """Whether the path exists there. Triton itself refuses a portable tile that is too large."""
    is_hopper = config[1:] == HOPPER[1:] and gpu.sm_version == 90
    return 1 <= config.num_kv_splits <= MAX_SPLITS and (config.path == "portable" or is_hopper)


def _resident_workers(tile: LatentConfig, problem: Problem, gpu: Gpu) -> int:
    """How many the GPU runs at once. A worker is one program for each tile of query rows."""
    fits_twice = 2 * shared_memory_bytes(tile, problem, gpu) <= gpu.shared_memory_bytes
    programs = gpu.sm_count * (2 if fits_twice and tile.num_warps <= 4 else 1)
    return min(max(1, programs // cdiv(problem.rows, tile.block_h)), MAX_WORKERS)


def grid(config: LatentConfig, problem: Problem, gpu: Gpu) -> tuple[int, int]:
    """Tiles of query rows, and workers."""
    workers = min(problem.batch * config.num_kv_splits, _resident_workers(config, problem, gpu))
    return cdiv(problem.rows, config.block_h), workers


def bundle_size(config: LatentConfig, rows: int) -> int:
    """Returns how many sequences, of so many query rows each, can attend to a shared prefix together."""
    return min(max(1, config.block_h // rows), MAX_BUNDLE)


def own_rows(config: LatentConfig, rows: int, kv_bytes: int) -> int:
    """Returns the query rows of the products in which a sequence, of so many rows, attends alone."""
    narrow = NARROW_PRODUCTS if config.path == "hopper" and kv_bytes == 1 else ()
    return next((width for width in narrow if rows <= width), config.block_h)


def _filling(tile: LatentConfig, problem: Problem, gpu: Gpu) -> LatentConfig:
    """With the fewest splits that fill the GPU, or give each tile of keys a worker."""
    splits = cdiv(_resident_workers(tile, problem, gpu), problem.batch)
    return tile._replace(num_kv_splits=min(splits, cdiv(problem.kv_len, tile.block_n)))


def _tiles(problem: Problem, gpu: Gpu) -> list[LatentConfig]:
    """Those that fit. A wide one, if there is one, is last."""
    fitting = [t for t in (*NARROW, WIDE) if shared_memory_bytes(t, problem, gpu) <= gpu.shared_memory_bytes]
    if launches(HOPPER, gpu):
        return [*(tile for tile in fitting if tile != WIDE), HOPPER]
    return [tile for tile in fitting if tile != WIDE or problem.rows > 32] or [NARROW[-1]]


def candidates(problem: Problem, gpu: Gpu) -> Iterator[LatentConfig]:
    """Each tile, with the splits that fill the GPU, half of it and a quarter."""
    tiles = _tiles(problem, gpu)
    is_large = problem.rows > 32 and problem.batch * problem.kv_len > KEYS_AN_SM_WHEN_LARGE * gpu.sm_count
    for tile in tiles:
        if is_large and tile.block_h < tiles[-1].block_h:
            continue  # it would read the cache several times over
        most = _filling(tile, problem, gpu).num_kv_splits
        for count in sorted({max(1, most // divisor) for divisor in (1, 2, 4)}):
            yield tile._replace(num_kv_splits=count)


@lru_cache(maxsize=4096)
def default_config(problem: Problem, gpu: Gpu) -> LatentConfig:
    """The Hopper path where there is one. Elsewhere the wide tile, if the rows fill over half of it."""
    tiles = _tiles(problem, gpu)
    return _filling(tiles[-1] if tiles[-1] in (HOPPER, WIDE) else tiles[0], problem, gpu)


def checked_config(config: LatentConfig | None, problem: Problem, gpu: Gpu) -> LatentConfig:
    """Returns the given config, or else the default."""
    config = config or default_config(problem, gpu)
    if not isinstance(config, LatentConfig):
        raise TypeError(f"config must be a LatentConfig, as from LatentConfig(**config), not {config!r}")
    if not launches(config, gpu):
        raise NotImplementedError(f"{config} cannot run on this GPU")
    return config
