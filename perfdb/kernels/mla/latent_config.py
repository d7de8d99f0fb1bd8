"""Configs of the decode and sparse kernels: the default for a problem, and those worth trying."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from perfdb.kernels.gpu import Gpu, cdiv

KEY_WIDTH, VALUE_WIDTH = 576, 512
MAX_SPLITS = 512


def revision() -> str:
    """Raise this whenever the kernels' speed at their default config changes."""
    return "2"


class Problem(NamedTuple):
    batch: int  # sequences, or query tokens if each has its own keys
    rows: int  # heads times query tokens, of one of those
    kv_len: int  # the longest
    kv_bytes: int  # of one cached value
    gather: bool


class LatentConfig(NamedTuple):
    num_kv_splits: int  # programs that share one sequence's keys
    block_h: int  # query rows a program
    block_n: int  # keys a step
    num_warps: int
    num_stages: int
    path: str = "portable"  # or "hopper", whose tile is fixed


HOPPER = LatentConfig(1, 64, 64, 4, 3, "hopper")
WIDE = LatentConfig(1, 64, 64, 8, 2)
NARROW = (LatentConfig(1, 16, 32, 4, 5), LatentConfig(1, 16, 64, 4, 3), LatentConfig(1, 16, 32, 4, 3))
WAVES_TRIED = (0.25, 0.5, 0.75, 1, 2, 3, 4, 6)  # programs an SM

# Microseconds, fitted to the tuning sweep on an H100. Only their ratios matter to the choice.
LAUNCH_US, COMBINE_US = 5.9, 4.7
NARROW_US, HOPPER_US, WIDE_US = (0.7, 2.9), (3.5, 1.85), (2.7, 4.2)  # to start, and for 64 keys
CACHE_US_A_MB, PARTIAL_US_A_MB = 0.366, 0.7
SHARED_SM_SLOWDOWN = 1.67  # of a step, when two narrow programs share an SM


def shared_memory_bytes(tile: LatentConfig, problem: Problem, gpu: Gpu) -> int:
    """An upper bound for the portable kernel. Half of the pipeline's stages go to the page table."""
    buffers = max(1, (tile.num_stages - 1) // 2) + (tile.block_h >= 64 and gpu.sm_version >= 90)
    keys = tile.block_n * (buffers * problem.kv_bytes + 2 * (problem.kv_bytes == 1))
    return KEY_WIDTH * (2 * tile.block_h + keys) + 2 * tile.block_h * tile.block_n + 2048


def launches(config: LatentConfig, problem: Problem, gpu: Gpu) -> bool:
    """Whether the path exists there. Triton itself refuses a portable tile that is too large."""
    is_hopper = config[1:] == HOPPER[1:] and gpu.sm_version == 90 and problem.kv_bytes == 2
    return 1 <= config.num_kv_splits <= MAX_SPLITS and (config.path == "portable" or is_hopper)


def programs_and_steps(config: LatentConfig, problem: Problem) -> tuple[int, int]:
    programs = problem.batch * cdiv(problem.rows, config.block_h) * config.num_kv_splits
    return programs, cdiv(cdiv(problem.kv_len, config.block_n), config.num_kv_splits)


def estimate_us(config: LatentConfig, problem: Problem, gpu: Gpu) -> float:
    """Programs run in waves, each bound by its steps or by memory; splits then pay to be combined."""
    programs, steps = programs_and_steps(config, problem)
    row_tiles, is_narrow = cdiv(problem.rows, config.block_h), config.block_h < 64
    start_us, step_us = NARROW_US if is_narrow else HOPPER_US if config.path == "hopper" else WIDE_US
    is_prefill = problem.gather and problem.batch > 2 * gpu.sm_count  # whose queries share keys in L2
    keys = problem.kv_len / config.num_kv_splits * KEY_WIDTH * problem.kv_bytes / (1 + is_prefill)
    megabytes = (keys + 2 * (KEY_WIDTH + VALUE_WIDTH) * problem.rows) / row_tiles / 1e6

    def wave_us(count: int) -> float:
        stepping = steps * config.block_n / 64 * step_us * (SHARED_SM_SLOWDOWN if count > gpu.sm_count else 1)
        reading = count * megabytes * CACHE_US_A_MB
        return float(start_us + (stepping**6 + reading**6) ** (1 / 6)) if count else 0  # a soft maximum

    at_once = gpu.sm_count * (2 if is_narrow and gpu.shared_memory_bytes > 200_000 else 1)
    total = LAUNCH_US + programs // at_once * wave_us(at_once) + wave_us(programs % at_once)
    if config.num_kv_splits > 1:
        total += COMBINE_US + PARTIAL_US_A_MB * programs * problem.rows / row_tiles * 2 * VALUE_WIDTH / 1e6
    return total


def _tiles(problem: Problem, gpu: Gpu) -> list[LatentConfig]:
    """Those that fit. A wide one, if there is one, is last."""
    fitting = [t for t in (*NARROW, WIDE) if shared_memory_bytes(t, problem, gpu) <= gpu.shared_memory_bytes]
    if launches(HOPPER, problem, gpu):
        return [*(tile for tile in fitting if tile != WIDE), HOPPER]
    return [tile for tile in fitting if tile != WIDE or problem.rows > 32] or [NARROW[-1]]


def candidates(problem: Problem, gpu: Gpu) -> Iterator[LatentConfig]:
    """Each tile, with the split counts that just fill a number of waves."""
    tiles = _tiles(problem, gpu)
    for tile in tiles:
        programs, steps = programs_and_steps(tile, problem)
        is_large = problem.rows > 32 and programs * steps > 64 * gpu.sm_count
        if is_large and tile.block_h < tiles[-1].block_h:
            continue  # it would read the cache several times over
        wanted = {int(waves * gpu.sm_count / programs) for waves in WAVES_TRIED}
        wanted = {1} | {count for count in wanted if count * programs <= gpu.sm_count or count * 4 <= steps}
        counts = {cdiv(steps, cdiv(steps, min(max(1, count), MAX_SPLITS))) for count in wanted}
        yield from (tile._replace(num_kv_splits=count) for count in sorted(counts))


@lru_cache(maxsize=4096)
def default_config(problem: Problem, gpu: Gpu) -> LatentConfig:
    """The cheapest by `estimate_us`, of the first narrow tile and the wide one."""
    tiles = _tiles(problem, gpu)
    usual = (tiles[0][1:], *(tile[1:] for tile in tiles if tile.block_h == 64))
    choices = (config for config in candidates(problem, gpu) if config[1:] in usual)
    return min(choices, key=lambda config: estimate_us(config, problem, gpu))
