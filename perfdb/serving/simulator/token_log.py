"""When each attention rank delivered tokens, from which the gaps between a request's tokens follow."""

import struct
from collections.abc import Iterable

import numpy as np

from perfdb.model.arrays import Floats
from perfdb.serving.engines.scheduling.request import Batch, Request
from perfdb.serving.workloads.gaps import Gaps

COLUMNS = 6  # the numbers that `add` keeps
ENTRY = struct.Struct(f"{COLUMNS}d")
ROUNDING_MS = 1e-3  # times that were added up in another order differ by less


class TokenLog:
    """It has one entry for each run of like steps, so it does not grow with the tokens."""

    def __init__(self) -> None:
        self.requests: list[int] = []  # the index of each that the rank was given
        self._entries = bytearray()
        self._decoded_ms = 0.0
        self._preempted_ms: dict[Request, float] = {}  # when each had its last token
        self._resumed: list[int] = []
        self._resumed_gaps_ms: list[float] = []

    def add(self, batch: Batch, steps: int, first_ms: float, second_last_ms: float, last_ms: float) -> None:
        """The times are those at which the tokens of the run's first and last two steps left the engine."""
        decodes, joined = batch.decodes, 0
        for request in batch.starting:
            joined += request.generated < request.osl
            if request.preemptions and request in self._preempted_ms:
                self._resumed.append(request.index)
                self._resumed_gaps_ms.append(last_ms - self._preempted_ms.pop(request))
        if batch.starting and not batch.chunks:  # their caches were transferred, and these are first tokens
            decodes -= len(batch.starting)
        if decodes:
            self._decoded_ms = last_ms
        self._entries += ENTRY.pack(decodes, joined, steps, first_ms, second_last_ms, last_ms)

    def note_preempted(self, waiting: Iterable[Request]) -> None:
        """Preempted requests are at the head of the queue."""
        for request in waiting:
            if not request.preemptions:
                return
            if request.generated:
                self._preempted_ms.setdefault(request, self._decoded_ms)

    def gaps(self) -> Gaps:
        """A request's first gap begins with the step that ended its prefill."""
        decodes, joined, _, first_ms, _, last_ms = self._columns()
        decoding = np.flatnonzero(decodes)
        following = np.searchsorted(decoding, np.arange(len(decodes)), "right")
        joins = (joined > 0) & (following < len(decoding))
        newcomers = np.bincount(following[joins], joined[joins], len(decoding))
        gaps_ms, steps, _, _ = self._of_decodes()
        counts = steps * decodes[decoding]
        counts[0] = np.maximum(0, decodes[decoding] - newcomers)
        first_gaps_ms = first_ms[decoding[following[joins]]] - last_ms[joins]
        return Gaps(
            np.concatenate([gaps_ms.ravel(), first_gaps_ms, self._resumed_gaps_ms]),
            np.concatenate([counts.ravel(), joined[joins], np.ones(len(self._resumed_gaps_ms))]),
        )

    def count_long_gaps(self, limit_ms: float, began_ms: Floats, ended_ms: Floats, counts: Floats) -> None:
        """Adds each of its requests' gaps over the limit, given every request's first and last token."""
        gaps_ms, steps, first_ms, last_ms = self._of_decodes()
        is_long = gaps_ms > limit_ms
        total = np.append(0, np.cumsum((steps * is_long).sum(axis=0)))
        own = np.array(self.requests, int)
        first, end = (np.searchsorted(last_ms, ms[own] + ROUNDING_MS) for ms in (began_ms, ended_ms))
        own, first, end = own[end > first], first[end > first], end[end > first]
        counts[own] += total[end] - total[first] - is_long[0, first]
        counts[own] += first_ms[first] - began_ms[own] > limit_ms
        np.add.at(counts, np.array(self._resumed, int), np.array(self._resumed_gaps_ms) > limit_ms)

    def _of_decodes(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Returns the first, middle and last gaps of each run of decodes, their steps, and its two ends."""
        columns = self._columns()
        _, _, steps, first_ms, second_last_ms, last_ms = columns[:, columns[0] > 0]
        middle = np.maximum(0, steps - 2)
        gaps_ms = [
            first_ms - np.append(first_ms[:1], last_ms[:-1]),
            (second_last_ms - first_ms) / np.maximum(1, middle),
            last_ms - second_last_ms,
        ]
        return np.array(gaps_ms), np.array([np.ones_like(steps), middle, steps > 1]), first_ms, last_ms

    def _columns(self) -> Floats:
        return np.frombuffer(self._entries).reshape(-1, COLUMNS).T
