"""Prompts that have exactly their lengths and their shared prefixes.

A prompt is a row of pieces: the segments of its prefix, and then a tail of its own. Half of the vocabulary
only opens pieces, each with the next of its tokens, so prompts part exactly where their prefixes do.
A session's later turn then has its start replaced by the conversation so far.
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
        self._repeated = workload.repeated_tokens
        segments = {segment for prefix in self._prefixes if prefix for segment in prefix.segment_ids}
        # Tails are the pieces that have their requests' numbers, and segments come after them.
        self._pieces = {segment: piece for piece, segment in enumerate(segments, len(workload))}
        self.vocabulary, self._half = vocabulary, len(vocabulary.tokens) // 2
        random = np.random.default_rng()
        self._pool = 2 * random.integers(self._half, size=POOL_TOKENS) + 1
        self._starts = random.integers(POOL_TOKENS, size=len(workload) + len(segments))
        self._first_opening = int(random.integers(self._half))

    def tokens(self, request: int, conversation: NDArray[Any] | None = None) -> NDArray[Any]:
        """Returns its ids or words. `conversation` is the turn before: its prompt, and its output if known.

        What the server adds counts as the prompt's start. If that leaves no text, the prompt is ids.
        """
        isl, pieces, ends = int(self._isl[request]), [], []
        if prefix := self._prefixes[request]:
            starts = range(0, prefix.tokens, prefix.segment_tokens)[: len(prefix.segment_ids)]
            pieces = [self._pieces[segment] for segment in prefix.segment_ids[: len(starts)]]
            ends = [*starts[1:], prefix.tokens]
        vocabulary = self.vocabulary if isl > self.vocabulary.added_tokens else IDS
        places = self._places(np.array([*pieces, request]), np.array([*ends, isl]) - vocabulary.added_tokens)
        tokens = vocabulary.tokens.take(places, mode="wrap")
        if conversation is not None and vocabulary is self.vocabulary:
            kept = conversation[: max(0, self._repeated[request] - vocabulary.added_tokens)]
            tokens[: len(kept)] = kept
        return tokens

    def _places(self, pieces: Ints, ends: Ints) -> Ints:
        """Returns places in the vocabulary: for each piece an even one, and then odd ones."""
        lengths = np.diff(np.maximum(ends, 0), prepend=0)
        pieces, lengths = pieces[lengths > 0], lengths[lengths > 0]
        starts = np.cumsum(lengths) - lengths
        in_pool = np.repeat(self._starts[pieces] - starts, lengths) + np.arange(lengths.sum())
        places: Ints = self._pool.take(in_pool, mode="wrap")
        places[starts] = 2 * ((self._first_opening + pieces) % self._half)
        return places


def as_prompt(tokens: NDArray[Any]) -> NDArray[Any] | str:
    """Returns them as a request holds them: words as a text, and ids as they are."""
    return "".join(tokens.tolist()) if tokens.dtype == object else tokens
