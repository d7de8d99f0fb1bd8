"""Ragged batches, whose sequences differ in length.

The shape of one has the mean lengths as `isl` and `step`, and four more sizes that describe their spread.
With equal lengths those four are 0.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from perfdb.core.errors import PerfDBError
from perfdb.core.fields import Size
from perfdb.core.lengths import PREFIX_LENS, SEQ_LENS, Lengths


def _spread_size(name: str, doc: str) -> Size:
    return Size(name, f"Of a ragged batch: {doc}; 0 for equal lengths", default=0, minimum=0, in_source=False)


MAX_KV_LEN = _spread_size("max_kv_len", "the tokens of its longest sequence, cached and new")
KV_LEN_STD = _spread_size("kv_len_std", "the standard deviation of its sequences' tokens")
MEAN_KEYS = _spread_size("mean_keys", "the keys that a query token sees, on average")
TILE = 128  # queries and keys; the usual block of an attention kernel, which pads each sequence to whole ones
SCORE_TILES = _spread_size(
    "score_tiles", f"the tiles of {TILE} queries by {TILE} keys that a head's scores take"
)
SPREAD = (MAX_KV_LEN, KV_LEN_STD, MEAN_KEYS, SCORE_TILES)
SPREAD_NAMES = tuple(size.name for size in SPREAD)
SPREAD_RULE = f"{', '.join(SPREAD_NAMES)} describe no batch of these sizes; seq_lens fills them in"

STRETCH_ROUNDS = 4  # one is exact, unless a window or a lone sequence bounds the stretch


def pairs_within(tokens: Any, most_keys: Any) -> Any:
    """Count the query-key pairs of causal attention among a sequence's first `tokens`."""
    seen = np.minimum(tokens, most_keys)
    return seen * (seen + 1) / 2 + (tokens - seen) * seen


def new_pairs(new: Any, cached: Any, most_keys: Any = np.inf) -> Any:
    return pairs_within(cached + new, most_keys) - pairs_within(cached, most_keys)


def is_ragged(shape: Mapping[str, Any]) -> Any:
    """Of one shape, or of each of many; and of any op's."""
    return shape.get(MAX_KV_LEN.name, 0) > 0


class Sequences(NamedTuple):
    """A batch, with an entry a sequence. In a generation op, `isl` is the KV length and `step` is 0."""

    isl: list[int]
    step: list[int]


@dataclass(frozen=True)
class Ragged:
    """How an op with batch_size, isl and step takes a ragged batch."""

    # The sizes that each list stands in for.
    replaces: ClassVar[Mapping[str, tuple[str, ...]]] = {
        SEQ_LENS.name: ("batch_size", "isl"),
        PREFIX_LENS.name: ("batch_size", "step"),
    }
    is_context: bool  # a sequence has isl queries after its prefix; else one query, at its end
    key_limit: str | None = None  # the size that bounds the keys a query sees, unless it is 0

    @property
    def lists(self) -> tuple[Lengths, ...]:
        return (SEQ_LENS, PREFIX_LENS) if self.is_context else (SEQ_LENS,)

    def sequences(self, query: Mapping[str, Any], sizes: Mapping[str, int]) -> Sequences | None:
        """None if the query lists no lengths. `sizes` are those that it states."""
        given = {f.name: f.parse(query[f.name]) for f in self.lists if query.get(f.name) is not None}
        if not given:
            return None
        if SEQ_LENS.name not in given and "isl" not in sizes:
            raise PerfDBError("prefix_lens needs seq_lens, or isl")
        if not self.is_context and sizes.get("step"):
            raise PerfDBError("seq_lens holds whole KV lengths, so step does not go with it")
        count = len(next(iter(given.values())))
        isl = given.get(SEQ_LENS.name) or [sizes["isl"]] * count
        step = given.get(PREFIX_LENS.name) or [sizes.get("step", 0)] * count
        if len(isl) != len(step):
            raise PerfDBError(f"seq_lens lists {len(isl)} sequences, and prefix_lens {len(step)}")
        return Sequences(isl, step)

    def sizes(self, batch: Sequences, others: Mapping[str, Any]) -> dict[str, int]:
        """The sizes that describe a batch. `others` are the op's other sizes."""
        count = len(batch.isl)
        means = {
            "batch_size": count,
            "isl": round(sum(batch.isl) / count),
            "step": round(sum(batch.step) / count),
        }
        if len(set(zip(*batch, strict=True))) == 1:
            return means | dict.fromkeys(SPREAD_NAMES, 0)
        return means | self.spread(batch, others)

    def spread(self, batch: Sequences, others: Mapping[str, Any]) -> dict[str, int]:
        isl, step = np.array(batch, np.float64)
        keys = np.average(self._mean_keys(isl, step, others), weights=isl if self.is_context else None)
        spread = (np.max(isl + step), np.std(isl + step), keys, np.sum(self._score_tiles(isl, step, others)))
        return {name: round(float(value)) for name, value in zip(SPREAD_NAMES, spread, strict=True)}

    def listed(self, batch: Sequences) -> dict[str, list[int]]:
        """The lists that a point to measure holds."""
        return {SEQ_LENS.name: batch.isl} | ({PREFIX_LENS.name: batch.step} if any(batch.step) else {})

    def shortest(self, batch: Sequences) -> dict[str, int]:
        """The sizes of the shortest sequence, as far as an op has rules for them."""
        isl, step = min(zip(*batch, strict=True), key=sum)
        return {"isl": isl, "step": step}

    def is_possible(self, shape: Mapping[str, Any]) -> Any:
        """Whether some batch has the shape's spread."""
        longest, deviation, keys, tiles = (shape[name] for name in SPREAD_NAMES)
        batch, mean = self.count(shape), self.length(shape)  # rounding may have moved the mean by 1
        fits_mean = (batch > 1) & (mean - 1 <= longest) & (longest <= batch * (mean + 1))
        fits_longest = (deviation <= longest) & (keys > 0) & (keys <= longest) & (tiles >= batch)
        return (longest + deviation + keys + tiles == 0) | (fits_mean & fits_longest)

    def length(self, shape: Mapping[str, Any]) -> Any:
        """The mean of the sequences' tokens, cached and new."""
        return shape["isl"] + shape["step"]

    def count(self, shape: Mapping[str, Any]) -> Any:
        """The number of sequences."""
        return shape["batch_size"]

    def equal_batch(self, shape: Mapping[str, Any]) -> dict[str, Any]:
        """The batch of equal lengths that does a ragged one's work; its sizes need not be whole.

        Lengths are stretched until a query sees as many keys. In a context op the batch shrinks to match, so
        that the new tokens and the cached ones stay as many too.
        """
        batch, isl, step = shape["batch_size"], shape["isl"], shape["step"]
        for _ in range(STRETCH_ROUNDS):
            stretch = np.where(is_ragged(shape), shape[MEAN_KEYS.name] / self._mean_keys(isl, step, shape), 1)
            isl, step = np.maximum(isl * stretch, 1), step * stretch
            if self.is_context:
                tokens = shape["batch_size"] * shape["isl"]
                isl = np.minimum(isl, tokens)
                batch = tokens / isl
        return {**shape, "batch_size": batch, "isl": isl, "step": step, **dict.fromkeys(SPREAD_NAMES, 0)}

    def padding(self, shape: Mapping[str, Any], equal: Mapping[str, Any]) -> Any:
        """A ragged batch's tiles, over a smooth count of its equal batch's."""
        return np.where(is_ragged(shape), shape[SCORE_TILES.name] / self.smooth_tiles(equal), 1)

    def smooth_tiles(self, equal: Mapping[str, Any]) -> Any:
        return equal["batch_size"] * self._smooth_tiles(equal["isl"], equal["step"], equal)

    def _smooth_tiles(self, isl: Any, step: Any, others: Mapping[str, Any]) -> Any:
        blocks = 1 + isl / TILE if self.is_context else 1
        return blocks * (1 + self._mean_keys(isl, step, others) / TILE)

    def _mean_keys(self, isl: Any, step: Any, others: Mapping[str, Any]) -> Any:
        """The keys that a query of one sequence sees, on average."""
        limit = self._limit(others)
        return new_pairs(isl, step, limit) / isl if self.is_context else np.minimum(isl + step, limit)

    def _score_tiles(self, isl: Any, step: Any, others: Mapping[str, Any]) -> Any:
        """Of one sequence. Each block of its queries sees a tile of keys more than the one before."""
        blocks = np.ceil(isl / TILE) if self.is_context else 1
        before_last = (blocks - 1) * (np.ceil(step / TILE) + blocks / 2)
        return np.minimum(
            before_last + np.ceil((isl + step) / TILE), blocks * np.ceil(self._limit(others) / TILE)
        )

    def _limit(self, others: Mapping[str, Any]) -> Any:
        limit = others[self.key_limit] if self.key_limit else 0
        return np.where(limit > 0, limit, math.inf)
