"""A second tier of the prefix cache, in host memory. It evicts the least recently used.

Blocks are copied to it as they are computed, so it holds the GPU's blocks too, and is of use only as far as
it is the larger. As on the GPU, blocks are counted in runs, and a run is evicted from its end.
"""

import sys
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from perfdb.serving.engines.scheduling.request import Request


@dataclass(slots=True, eq=False)
class StoredRun:
    blocks: int = 0
    state_at: int = 0  # the position in it after which a state was last saved, in blocks
    written_ms: float = 0  # when its last block reached the host; the host link sets it


class Load(NamedTuple):
    """A copy of a request's blocks back to the GPU, which cannot begin before they were written."""

    request: Request
    blocks: int
    written_ms: float


class HostCache:
    """That of one attention rank. It lists the copies that it needs, and the simulator takes and times them.

    `passing_a_block` is the blocks of sliding windows that are written with each block, and never read again.
    With `state_blocks`, a prompt can resume only where a state of that size was saved.
    """

    def __init__(self, capacity: int, passing_a_block: float = 0, state_blocks: int = 0) -> None:
        self.capacity, self._passing_a_block, self._state_blocks = capacity, passing_a_block, state_blocks
        self.used = 0
        self.loads: list[Load] = []
        self.unwritten: list[StoredRun] = []
        self.unwritten_blocks = 0
        self._runs: OrderedDict[Hashable, StoredRun] = OrderedDict()  # in the order of eviction
        self._junctions: dict[Request, int] = {}  # where a prompt found blocks, but no state
        self._found_written_ms = 0.0

    def lookup(self, request: Request, cached_blocks: int) -> int:
        """Returns how many blocks it holds after the GPU's. All the request's blocks count as used."""
        found = resumable = cached_blocks
        keys, is_unbroken, self._found_written_ms = [], True, 0
        for key, start, end in _path(request):
            if run := self._runs.get(key):
                keys.append(key)
                if is_unbroken and start + run.blocks > found:
                    found = start + run.blocks
                    resumable = run.state_at if resumable < run.state_at <= found else resumable
                    self._found_written_ms = max(self._found_written_ms, run.written_ms)
            is_unbroken = is_unbroken and found >= end
        self._touch(keys)
        if not self._state_blocks:
            return found - cached_blocks
        if found > resumable:
            self._junctions[request] = found
        return resumable - cached_blocks

    def load(self, request: Request, blocks: int) -> None:
        """Copy back the blocks that the last `lookup` found."""
        self.loads.append(Load(request, blocks, self._found_written_ms))

    def store(self, request: Request, blocks: int) -> None:
        """Copy those of the request's first blocks that it lacks."""
        keys, new, junction = [], 0, self._junctions.get(request, 0)
        for key, start, end in _path(request):
            if start >= blocks:
                break
            keys.append(key)
            run, reach = self._runs.get(key) or self._runs.setdefault(key, StoredRun()), min(end, blocks)
            if reach - start > run.blocks:
                new += reach - start - run.blocks
                run.blocks = reach - start
                self.unwritten.append(run)
            if reach == blocks:
                run.state_at = blocks
            elif start < junction <= reach:
                run.state_at = junction
        if 0 < junction <= blocks:
            del self._junctions[request]
        if new and (besides := round(new * self._passing_a_block) + self._state_blocks):
            self._runs[object()] = StoredRun(besides)
            new += besides
        self.used += new
        self.unwritten_blocks += new
        self._touch(keys)
        while self.used > self.capacity:
            self._evict(self.used - self.capacity)

    def _touch(self, keys: list[Hashable]) -> None:
        """A request's first blocks are evicted last, since the others are of no use without them."""
        for key in reversed(keys):
            self._runs.move_to_end(key)

    def _evict(self, most: int) -> None:
        key, oldest = next(iter(self._runs.items()))
        evicted = min(most, oldest.blocks)
        oldest.blocks -= evicted
        self.used -= evicted
        if not oldest.blocks:
            del self._runs[key]


def _path(request: Request) -> list[tuple[Hashable, int, int]]:
    """Returns the key, the start and the end of each run of its blocks. Those of the last are its own."""
    shared_end = request.shared_end
    path: list[tuple[Hashable, int, int]] = [
        (span, span.start, min(span.end, shared_end)) for span in request.shared if span.start < shared_end
    ]
    path.append((request, shared_end, sys.maxsize))
    return path
