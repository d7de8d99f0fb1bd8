"""Prompts that have exactly their lengths and their shared prefixes.

A prompt is a row of pieces: the segments of its prefix, and then a tail of its own. Half of the vocabulary
only opens pieces, each with the next of its tokens, so prompts part exactly where their prefixes do.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfdb.collect.server.vocabulary import IDS, Vocabulary
from perfdb.serving.workloads.workload import Ints, Workload

POOL_TOKENS = 2**17  # random ones; the rest of each piece is a stretch of them


class Prompts:
    """They are drawn afresh for each run, so that none finds the last run's in the server's cache."""

    def __init__(self, workload: Workload, vocabulary: Vocabulary = IDS) -> None:
        self._isl, self._prefixes = workload.isl, workload.prefixes or (None,) * len(workload)
        segments = {segment for prefix in self._prefixes if prefix for segment in prefix.segment_ids}
        # Tails are the pieces that have their requests' numbers, and segments come after them.
        self._pieces = {segment: piece for piece, segment in enumerate(segments, len(workload))}
        self._vocabulary, self._half = vocabulary, len(vocabulary.tokens) // 2
        random = np.random.default_rng()
        self._pool = 2 * random.integers(self._half, size=POOL_TOKENS) + 1
        self._starts = random.integers(POOL_TOKENS, size=len(workload) + len(segments))
        self._first_opening = int(random.integers(self._half))

    def __getitem__(self, request: int) -> NDArray[Any] | str:
        """What the server adds counts as the prompt's start. If that leaves no text, the prompt is ids."""
        isl, lengths = int(self._isl[request]), []
        if prefix := self._prefixes[request]:
            starts = range(0, prefix.tokens, prefix.segment_tokens)
            for segment, start in zip(prefix.segment_ids, starts, strict=False):
                lengths.append((self._pieces[segment], min(prefix.segment_tokens, prefix.tokens - start)))
        lengths.append((request, isl - (prefix.tokens if prefix else 0)))
        vocabulary = self._vocabulary if isl > self._vocabulary.added_tokens else IDS
        pieces, to_drop = [], vocabulary.added_tokens
        for piece, length in lengths:
            pieces.append(self._piece(piece, max(0, length - to_drop)))
            to_drop = max(0, to_drop - length)
        tokens = vocabulary.tokens.take(np.concatenate(pieces), mode="wrap")
        return "".join(tokens.tolist()) if vocabulary.is_text else tokens

    def _piece(self, piece: int, length: int) -> Ints:
        """Returns places in the vocabulary: an even one, and then odd ones."""
        places: Ints = self._pool.take(self._starts[piece] + np.arange(length), mode="wrap")
        places[:1] = 2 * ((self._first_opening + piece) % self._half)
        return places
