"""The state of the queues and the caches over time, in a bounded number of samples."""

from collections.abc import Sequence
from typing import NamedTuple

from perfdb.serving.engines.scheduling.scheduler import Scheduler

MOST_SAMPLES = 512  # enough for a plot; at this many, every other one is dropped
FIRST_INTERVAL_MS = 16.0


class Sample(NamedTuple):
    time_ms: float
    running: int
    waiting: int
    cache_use: float  # the share of all blocks that running requests hold


class Timeline:
    """Samples are evenly spaced from time 0, so their mean is a mean over time."""

    def __init__(self, ranks: Sequence[Scheduler]) -> None:
        self.samples: list[Sample] = []
        self.next_ms = 0.0
        self._ranks, self._interval_ms = ranks, FIRST_INTERVAL_MS
        self._blocks = max(1, sum(rank.cache.capacity for rank in ranks))

    def sample_until(self, now_ms: float) -> None:
        """The ranks have been in their present state since the last call."""
        running = sum([rank.running for rank in self._ranks])
        waiting = sum([len(rank.waiting) + rank.loading for rank in self._ranks])
        cache_use = 1 - sum([rank.cache.free for rank in self._ranks]) / self._blocks
        while now_ms >= MOST_SAMPLES * self._interval_ms:
            del self.samples[1::2]
            self._interval_ms *= 2
        while (time_ms := len(self.samples) * self._interval_ms) <= now_ms:
            self.samples.append(Sample(time_ms, running, waiting, cache_use))
        self.next_ms = time_ms
