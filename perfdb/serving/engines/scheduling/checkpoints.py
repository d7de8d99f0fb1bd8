"""A cache in which a prompt can resume only where the state of an earlier one was saved.

A recurrent layer's state cannot be cut back to a shorter prefix, so cached blocks alone are no hit. A prompt
that finds more blocks than it can resume from has found a junction, where it saves the state for later ones.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable

from perfdb.serving.engines.scheduling.cache import BlockCache
from perfdb.serving.engines.scheduling.request import Request, Span

Checkpoint = tuple[Span, int]  # the state after so many blocks, the last of which lies in this span


class CheckpointCache(BlockCache, ABC):
    def __init__(self, capacity: int, block_size: int) -> None:
        super().__init__(capacity, block_size, prefix_caching=True)
        self._positions: defaultdict[Span, set[int]] = defaultdict(set)  # some have since been evicted
        self._junctions: dict[Request, int] = {}

    @abstractmethod
    def _saved_positions(self, request: Request, junction: int) -> Iterable[int]:
        """Returns where the engine has saved the request's state by the end of this chunk, in blocks."""

    @abstractmethod
    def _last_decoded_position(self, request: Request) -> int:
        """Returns where a decode last saved its state for the next turn. One in the prompt means none."""

    @abstractmethod
    def _keep(self, checkpoint: Checkpoint) -> None:
        """Store it, as the last to be evicted."""

    @abstractmethod
    def _holds(self, checkpoint: Checkpoint) -> bool: ...

    def lookup(self, request: Request) -> tuple[int, int]:
        found, held = super().lookup(request)
        self._junctions[request] = found = min(found, request.shared_end)
        for span in reversed(request.shared):
            if span.start < found and (positions := self._positions.get(span)):
                positions -= {each for each in positions if not self._holds((span, each))}
                if hit := max((each for each in positions if each <= found), default=0):
                    return hit, min(hit, held)
        return 0, 0

    def attach(self, request: Request, blocks: int) -> None:
        """The free blocks beyond the hit are dropped, since the request computes them again."""
        for span in request.shared:
            if span.end > blocks:
                self._trim(span, max(0, blocks - span.start))
        super().attach(request, blocks)
        self._save(request, blocks)

    def share(self, request: Request) -> None:
        super().share(request)
        for position in self._saved_positions(request, self._junctions[request]):
            self._save(request, position)

    def release(self, request: Request) -> None:
        del self._junctions[request]
        super().release(request)
        if (position := self._last_decoded_position(request)) > request.isl // self.block_size:
            self._save(request, position)

    def _save(self, request: Request, position: int) -> None:
        for span in request.shared:
            if span.start < position <= min(span.end, request.shared_end):
                self._positions[span].add(position)
                self._keep((span, position))
