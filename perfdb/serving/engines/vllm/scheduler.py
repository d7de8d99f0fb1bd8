"""vLLM's scheduler: it reserves nothing for outputs, and preempts the last admitted when the cache fills."""

from collections import deque

from perfdb.serving.engines.scheduling.cache import Cache
from perfdb.serving.engines.scheduling.host_cache import HostCache
from perfdb.serving.engines.scheduling.request import Request, Span
from perfdb.serving.engines.scheduling.scheduler import Scheduler
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.models.parallelism import Parallelism


class VllmScheduler(Scheduler):
    """A request with a hit in the host cache takes its blocks, and steps aside until they are loaded."""

    RESERVES_OUTPUTS = False
    LOADS_AHEAD = True

    def __init__(
        self, settings: EngineSettings, cache: Cache, split: Parallelism, host: HostCache | None = None
    ) -> None:
        super().__init__(settings, cache, split, host)
        self._loaded: deque[Request] = deque()
        self._loading_spans: set[Span] = set()
        self._deferred: list[Request] = []  # another request is loading some of their blocks
        self._reserved = 0  # for the rest of the prompts that are loading or loaded

    def finish_load(self, request: Request) -> None:
        self._loaded.append(request)
        if request.shared:
            self.cache.share(request)
            self._loading_spans.difference_update(request.shared)
            self.loading -= len(self._deferred)
            while self._deferred:
                self.waiting.appendleft(self._deferred.pop())

    def _has_room(self, request: Request, shared_blocks: int) -> bool:
        """All its tokens so far must fit, although it takes blocks for one chunk at a time."""
        blocks = self.cache.blocks_for(request.isl + request.generated) + request.fixed_blocks
        return blocks + request.prefill_blocks - shared_blocks <= self.cache.free

    def _admit_waiting(self) -> None:
        """Those whose blocks are loaded go first."""
        while self._loaded and self._may_admit:
            request = self._loaded[0]
            held_blocks = request.computed // self.cache.block_size + request.fixed_blocks
            if (tokens := self._first_chunk(request, request.computed, held_blocks)) is None:
                return
            self._loaded.popleft()
            self.loading -= 1
            self._reserved -= self._blocks_to_come(request)
            self._admit(request, tokens)
        super()._admit_waiting()

    def _take_first(self, cached_blocks: int, shared_blocks: int, host_blocks: int) -> bool:
        """A load cannot be preempted, so it must leave room for every prompt that has begun."""
        if not host_blocks:
            return super()._take_first(cached_blocks, shared_blocks, host_blocks)
        request, end = self.waiting[0], cached_blocks + host_blocks
        spans = [span for span in request.shared if span.end > cached_blocks and span.start < end]
        if not self._loading_spans.isdisjoint(spans):
            self._deferred.append(self.waiting.popleft())
            self.loading += 1
            return True
        spare = self.cache.free - self._reserved - sum(map(self._blocks_to_come, self.chunked))
        if end - shared_blocks + request.fixed_blocks > spare or not self._has_room(request, shared_blocks):
            return False
        self._attach(self.waiting.popleft(), cached_blocks, host_blocks)
        self._loading_spans.update(spans)
        self._reserved += self._blocks_to_come(request)
        self.loading += 1
        return True

    def _blocks_to_come(self, request: Request) -> int:
        blocks_for = self.cache.blocks_for
        whole = blocks_for(request.isl + request.generated) + request.prefill_blocks
        return whole - blocks_for(request.computed)
