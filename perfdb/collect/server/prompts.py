"""Prompts as token ids, which have exactly their lengths with no tokenizer.

A prompt is a row of pieces: the segments of its prefix, and then a tail of its own. Each piece opens with an
id that no other piece has anywhere, so prompts part exactly where their prefixes do.
"""

import numpy as np

from perfdb.serving.workloads.workload import Ints, Workload

# Tokenizers keep their special tokens below 1,000 or at their end, and the smallest have 32,000 ids.
OPENING_IDS = range(1000, 16_000)
OTHER_IDS = range(16_000, 30_000)
POOL_TOKENS = 2**18  # random ids; the rest of each piece is a stretch of them


class Prompts:
    """They are drawn afresh for each run, so that none finds the last run's in the server's cache."""

    def __init__(self, workload: Workload) -> None:
        self._isl, self._prefixes = workload.isl, workload.prefixes or (None,) * len(workload)
        segments = {segment for prefix in self._prefixes if prefix for segment in prefix.segment_ids}
        # Tails are the pieces that have their requests' numbers, and segments come after them.
        self._pieces = {segment: piece for piece, segment in enumerate(segments, len(workload))}
        random = np.random.default_rng()
        self._pool = random.integers(OTHER_IDS.start, OTHER_IDS.stop, POOL_TOKENS)
        self._starts = random.integers(POOL_TOKENS, size=len(workload) + len(segments))
        self._first_opening = int(random.integers(len(OPENING_IDS)))

    def __getitem__(self, request: int) -> Ints:
        pieces, shared = [], 0
        if prefix := self._prefixes[request]:
            shared = prefix.tokens
            starts = range(0, shared, prefix.segment_tokens)
            for segment, start in zip(prefix.segment_ids, starts, strict=False):
                pieces.append(self._piece(self._pieces[segment], min(prefix.segment_tokens, shared - start)))
        return np.concatenate([*pieces, self._piece(request, self._isl[request] - shared)])

    def _piece(self, piece: int, tokens: int) -> Ints:
        ids: Ints = self._pool.take(self._starts[piece] + np.arange(tokens), mode="wrap")
        ids[:1] = OPENING_IDS[(self._first_opening + piece) % len(OPENING_IDS)]
        return ids
