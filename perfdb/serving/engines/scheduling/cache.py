"""A paged cache that keeps freed blocks for later prompts, and evicts the least recently freed.

Blocks are counted, not listed. A run of blocks that requests hold and free together is one `Segment`. A
request frees its last block first, so a segment is evicted from its end, and a count describes what is left.
"""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

from perfdb.serving.engines.scheduling.request import Request


class Cache(Protocol):
    """All that a scheduler and the simulator know of one attention rank's cache. Amounts are in blocks."""

    block_size: int
    capacity: int
    free: int  # that no request holds, although some still have contents
    least_free: int
    reused: int  # the blocks that requests hold, added up request by request, less the distinct ones
    shared: int  # the distinct blocks that several requests hold

    def blocks_for(self, tokens: int) -> int: ...

    def lookup(self, request: Request) -> tuple[int, int]:
        """Returns how many of its first blocks are cached, and how many of those other requests hold."""

    def attach(self, request: Request, blocks: int) -> None:
        """Hold the blocks that `lookup` found, and those of the request's fixed state."""

    def chunk(self, request: Request, start: int, tokens: int) -> int:
        """Returns how many of these tokens of its prompt one step may compute. It may be none."""

    def take(self, blocks: int) -> None:
        """Hold more blocks, and evict the contents of free ones to get them."""

    def share(self, request: Request) -> None:
        """Let other prompts find the whole blocks of its shared start that it has computed."""

    def end_step(self) -> None:
        """Note that a step has run which computed prompts or received them."""

    def release(self, request: Request) -> None: ...

    def evict_all(self) -> None:
        """Drop the contents of every free block."""


@dataclass(slots=True, eq=False)
class Segment:
    key: Hashable  # a span of shared blocks, a request for the blocks after its shared ones, or a saved state
    blocks: int = 0
    users: int = 0


class BlockCache:
    def __init__(self, capacity: int, block_size: int, prefix_caching: bool) -> None:
        self.capacity, self.block_size, self._prefix_caching = capacity, block_size, prefix_caching
        self.free = capacity
        self.idle = 0  # the free blocks that have contents
        self.least_free = capacity
        self.reused = self.shared = 0
        self._segments: dict[Hashable, Segment] = {}
        self._idle: OrderedDict[Segment, None] = OrderedDict()  # in the order of eviction
        self._shared_blocks: dict[Request, int] = {}  # how many of a request's blocks lie in shared segments

    def blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.block_size)

    def lookup(self, request: Request) -> tuple[int, int]:
        found = held = 0
        for span in request.shared:
            if not (segment := self._segments.get(span)):
                return found, held
            found += segment.blocks
            held += segment.blocks if segment.users else 0
            if found < span.end:
                return found, held
        own = self._segments.get(request)
        return found + (own.blocks if own else 0), held

    def attach(self, request: Request, blocks: int) -> None:
        shared = 0
        for span in request.shared:
            if span.start >= blocks:
                break
            self._hold(self._segments[span])
            shared = min(span.end, blocks)
        if shared:
            self.reused += shared
            self._shared_blocks[request] = shared
        if own := self._segments.pop(request, None):
            del self._idle[own]
            self.idle -= own.blocks
        self.take(blocks - shared + request.fixed_blocks)

    def chunk(self, request: Request, start: int, tokens: int) -> int:
        return tokens

    def take(self, blocks: int) -> None:
        self.free -= blocks
        if self.free < self.least_free:
            self.least_free = self.free
        if self.idle > self.free:
            self._evict(self.idle - self.free)

    def evict_all(self) -> None:
        self._evict(self.idle)

    def _evict(self, blocks: int) -> None:
        while blocks > 0:
            oldest = next(iter(self._idle))
            if oldest.blocks > blocks:
                oldest.blocks -= blocks
                self.idle -= blocks
                return
            self.idle -= oldest.blocks
            blocks -= oldest.blocks
            del self._idle[oldest], self._segments[oldest.key]

    def share(self, request: Request) -> None:
        self._share_blocks(request)

    def _share_blocks(self, request: Request) -> None:
        before = self._shared_blocks.get(request, 0)
        after = min(request.computed // self.block_size, request.shared_end)
        if after == before:
            return
        self._shared_blocks[request] = after
        for span in request.shared:
            if span.end <= before or span.start >= after:
                continue
            segment = self._segments.get(span) or self._segments.setdefault(span, Segment(span))
            if span.start >= before:
                self._hold(segment)
            end = min(span.end, after)
            computed, new = end - max(span.start, before), max(0, end - span.start - segment.blocks)
            segment.blocks += new
            self.shared += new if segment.users > 1 else 0
            self.free += computed - new  # another request has computed these meanwhile
            self.reused += computed - new

    def end_step(self) -> None:
        pass

    def release(self, request: Request) -> None:
        if request.shared:
            self._share_blocks(request)  # those of its output, for the next turn
        shared = self._shared_blocks.pop(request, 0)
        self.free += self.blocks_for(request.computed) - shared + request.fixed_blocks
        self.reused -= shared
        if self._prefix_caching and (whole := request.computed // self.block_size - shared):
            own = self._segments[request] = Segment(request, whole)
            self._idle[own] = None
            self.idle += whole
        for span in reversed(request.shared):
            if span.start < shared:
                self._let_go(self._segments[span])

    def _park(self, key: Hashable, blocks: int) -> None:
        """Give free blocks these contents, as the last to be evicted."""
        self._trim(key, 0)
        if blocks > 0:
            segment = self._segments[key] = Segment(key, blocks)
            self._idle[segment] = None
            self.idle += blocks
            self._evict(self.idle - self.free)

    def _trim(self, key: Hashable, blocks: int) -> None:
        """Drop all but the first blocks of a segment, unless a request holds it."""
        segment = self._segments.get(key)
        if segment and not segment.users and segment.blocks > blocks:
            self.idle -= segment.blocks - blocks
            segment.blocks = blocks
            if not blocks:
                del self._idle[segment], self._segments[key]

    def _hold(self, segment: Segment) -> None:
        if segment.blocks and not segment.users:
            del self._idle[segment]
            self.idle -= segment.blocks
            self.free -= segment.blocks
            self.reused -= segment.blocks
        segment.users += 1
        if segment.users == 2:
            self.shared += segment.blocks

    def _let_go(self, segment: Segment) -> None:
        segment.users -= 1
        if segment.users == 1:
            self.shared -= segment.blocks
        elif not segment.users:
            self._idle[segment] = None
            self.idle += segment.blocks
            self.free += segment.blocks
            self.reused += segment.blocks
