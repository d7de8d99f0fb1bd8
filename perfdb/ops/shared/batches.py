"""Sweeps draw endless random shapes here, and ragged batches of the kinds that servers make."""

import math
import random
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import TypeVar

from perfdb.core.bench import Point

Choice = TypeVar("Choice")
MAX_KV_LEN = 131_072
MAX_NEW_TOKENS = 16_384  # of one sequence in one step


class Draws:
    """Built on `random()` alone, the one method whose stream Python keeps the same."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed).random

    def uniform(self, low: float, high: float) -> float:
        return low + self._random() * (high - low)

    def size(self, low: int, high: int) -> int:
        """Even in log space."""
        return round(low * math.exp(self._random() * math.log(high / low)))

    def choice(self, choices: Sequence[Choice]) -> Choice:
        return choices[int(self._random() * len(choices))]

    def lengths(self, count: int, median: int, most: int) -> list[int]:
        """Log-normal, or uniform, or a few long ones among many short."""
        kind = self.choice(["log-normal", "log-normal", "uniform", "long tail"])
        if kind == "uniform":
            reach = self.uniform(0.1, 1)
            lengths = [median * self.uniform(1 - reach, 1 + reach) for _ in range(count)]
        else:
            sigma = self.uniform(0.3, 1.4) if kind == "log-normal" else self.choice([0, 0.3])
            lengths = [median * math.exp(sigma * self._normal()) for _ in range(count)]
        if kind == "long tail":
            for _ in range(self.choice([1, 1, 3])):
                lengths[self.choice(range(count))] = self.size(min(4 * median, most), most)
        return [min(max(round(length), 1), most) for length in lengths]

    def _normal(self) -> float:
        return NormalDist().inv_cdf(self.uniform(1e-9, 1 - 1e-9))


def scattered(seed: int, heads: Sequence[int], **ranges: tuple[int, int]) -> Iterator[Point]:
    """These shapes show the steps that a grid of powers of two hides."""
    draws = Draws(seed)
    while True:
        sizes = {name: draws.size(*bounds) for name, bounds in ranges.items()}
        yield {"num_heads": draws.choice(heads), **sizes}


def decodes(seed: int, heads: Sequence[Point], most_tokens: int) -> Iterator[Point]:
    """Each has the fields of one of `heads`, and at most so many cached tokens."""
    draws = Draws(seed)
    while True:
        lengths = draws.lengths(draws.size(2, 320), draws.size(128, 16384), MAX_KV_LEN)
        if sum(lengths) <= most_tokens:
            yield draws.choice(heads) | {"seq_lens": lengths}


def shared_decodes(seed: int, heads: Sequence[int], most_tokens: int) -> Iterator[Point]:
    """Groups of two or more share a prefix. In a third of the batches, what follows it differs in length."""
    draws = Draws(seed)
    while True:
        count, prefix_len, own = draws.size(2, 320), draws.size(256, MAX_KV_LEN // 2), draws.size(32, 16384)
        is_ragged = draws.uniform(0, 3) < 1
        remainders = draws.lengths(count, own, MAX_KV_LEN // 2) if is_ragged else [own] * count
        lengths = [prefix_len + remainder for remainder in remainders]
        sizes = {"seq_lens": lengths} if is_ragged else {"batch_size": count, "isl": lengths[0]}
        sharing = {"prefix_len": prefix_len, "num_prefixes": draws.size(1, count // 2)}
        if sum(lengths) <= most_tokens:
            yield {"num_heads": draws.choice(heads)} | sizes | sharing


def prefills(seed: int, heads: Sequence[Point], most_new: int, most_cached: int) -> Iterator[Point]:
    """Whole prompts, chunks over cached prefixes, and mixtures of the two."""
    draws = Draws(seed)
    while True:
        count, cached_share = draws.size(2, 64), draws.choice([0, 0, 0.5, 1])
        new = draws.lengths(count, draws.size(24, 1024 if cached_share else 4096), MAX_NEW_TOKENS)
        prefixes = draws.lengths(count, draws.size(256, 16384), MAX_KV_LEN // 4)
        cached = [length if draws.uniform(0, 1) < cached_share else 0 for length in prefixes]
        if sum(new) <= most_new and sum(cached) <= most_cached:
            yield draws.choice(heads) | {"seq_lens": new, "prefix_lens": cached}
