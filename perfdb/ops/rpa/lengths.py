"""Lists of lengths for ragged paged attention, whose one call holds both decodes and prefills."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from perfdb.core.errors import PerfDBError
from perfdb.core.lengths import PREFIX_LENS, SEQ_LENS
from perfdb.core.ragged import MAX_KV_LEN, MEAN_KEYS, SPREAD_NAMES, Ragged, Sequences, is_ragged
from perfdb.kernels.rpa.workload import Workload

BISECTIONS = 16  # of the logarithm of a count of tokens, which they find to 0.03%
FEWEST = 0.01  # tokens; a short prompt does less work than one token at the end of a long sequence


@dataclass(frozen=True)
class MixedBatches(Ragged):
    """Each sequence has its new tokens as `isl` and its cached ones as `step`. One new token is a decode.

    A ragged batch's `kv_len` is the mean length of its decodes or, if it has none, of its prefills.
    """

    replaces: ClassVar = dict.fromkeys(
        (SEQ_LENS.name, PREFIX_LENS.name), ("max_num_tokens", "num_decodes", "kv_len", "pages_per_seq")
    )

    def sequences(self, query: Mapping[str, Any], sizes: Mapping[str, int]) -> Sequences | None:
        """Without `prefix_lens`, the first `num_decodes` lengths are of decodes, and by default all are."""
        has_prefixes = query.get(PREFIX_LENS.name) is not None
        if has_prefixes and query.get(SEQ_LENS.name) is None:
            raise PerfDBError("prefix_lens needs seq_lens")
        if (batch := super().sequences(query, {})) is None or has_prefixes:
            return batch
        decodes = sizes.get("num_decodes", len(batch.isl))
        new = [1 if place < decodes else length for place, length in enumerate(batch.isl)]
        return Sequences(new, [length - tokens for length, tokens in zip(batch.isl, new, strict=True)])

    def sizes(self, batch: Sequences, others: Mapping[str, Any]) -> dict[str, int]:
        lengths = [(new, new + cached) for new, cached in zip(*batch, strict=True)]
        decodes = [kv_len for new, kv_len in lengths if new == 1]
        averaged = decodes or [kv_len for _, kv_len in lengths]
        sizes = {
            "max_num_tokens": sum(batch.isl),
            "num_decodes": len(decodes),
            "kv_len": round(sum(averaged) / len(averaged)),
        }
        longest = max(kv_len for _, kv_len in lengths)
        if others["pages_per_seq"] is None and others["page_size"]:
            sizes["pages_per_seq"] = math.ceil(longest / others["page_size"])
        workload = Workload(len(decodes), *divmod(sum(batch.isl) - len(decodes), longest), longest)
        is_equal = sorted(lengths) == sorted(workload.lengths())
        return sizes | (dict.fromkeys(SPREAD_NAMES, 0) if is_equal else self.spread(batch, others))

    def listed(self, batch: Sequences) -> dict[str, list[int]]:
        """The kernel takes its decodes first."""
        new, cached = zip(*sorted(zip(*batch, strict=True), key=lambda each: each[0] > 1), strict=True)
        return {SEQ_LENS.name: list(new), PREFIX_LENS.name: list(cached)}

    def shortest(self, batch: Sequences) -> dict[str, int]:
        return {}

    def is_possible(self, shape: Mapping[str, Any]) -> Any:
        longest, deviation, keys, tiles = (shape[name] for name in SPREAD_NAMES)
        fits = (shape["kv_len"] > 0) & (shape["kv_len"] <= longest) & (deviation <= longest)
        return (longest + deviation + keys + tiles == 0) | (
            fits & (keys > 0) & (keys <= longest) & (tiles > 0)
        )

    def equal_batch(self, shape: Mapping[str, Any]) -> dict[str, Any]:
        """Decodes and prefills each see as many keys as they did, since a decode's costs far more time.

        The longer kind sets the length, and the other kind has fewer tokens to make up for it.
        """
        given, window = Workload.of(shape), shape["sliding_window"]
        new, mean_keys = shape["max_num_tokens"] - given.decodes, shape[MEAN_KEYS.name]
        # With no prefills the decodes' keys are known exactly, whatever the window.
        decode_keys = np.where(new > 0, given.window(window), mean_keys)
        length = (given.decodes > 0) * np.where(decode_keys < self._limit(shape), decode_keys, given.kv_len)
        if np.any(new):
            pairs = mean_keys * shape["max_num_tokens"] - given.decodes * decode_keys
            longest = shape[MAX_KV_LEN.name] + new  # several chunks become one, which ends later
            of_prefills = (new > 0) * _solve(lambda each: _pairs(new, each, window), pairs, longest)
            fewer = _solve(
                lambda each: _pairs(each, np.maximum(length, 1), window), pairs, np.maximum(new, 1)
            )
            new, length = (
                np.where(of_prefills < length, np.minimum(new, fewer), new),
                np.maximum(of_prefills, length),
            )
        decodes = given.decodes * decode_keys / np.clip(length, 1, self._limit(shape))
        equal = {"max_num_tokens": new + decodes, "num_decodes": decodes, "kv_len": length}
        changed = {name: np.where(is_ragged(shape), equal[name], shape[name]) for name in equal}
        return {**shape, **changed, **dict.fromkeys(SPREAD_NAMES, 0)}

    def length(self, shape: Mapping[str, Any]) -> Any:
        return Workload.of(shape).kv_len

    def count(self, shape: Mapping[str, Any]) -> Any:
        return Workload.of(shape).sequences

    def smooth_tiles(self, equal: Mapping[str, Any]) -> Any:
        decodes, prompts, chunk, length = Workload.of(equal)
        sequences = ((decodes, 1), (prompts, length), (chunk > 0, np.maximum(chunk, 1)))
        return sum(count * self._smooth_tiles(new, length - new, equal) for count, new in sequences)


def _pairs(new: Any, length: Any, window: Any) -> Any:
    """The pairs of a query and a key that so many tokens of prefill make, in sequences of that length."""
    return Workload(0, new // length, new % length, length).pairs(window)


def _solve(rising: Callable[[Any], Any], target: Any, most: Any) -> Any:
    """The least value from FEWEST to `most` at which a rising function reaches the target, for each shape."""
    high = np.maximum(most, 1.0)
    low = np.full_like(high, FEWEST)
    for _ in range(BISECTIONS):
        middle = np.sqrt(low * high)
        is_short = rising(middle) < target
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    return high
