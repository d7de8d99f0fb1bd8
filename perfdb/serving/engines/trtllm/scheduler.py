"""TensorRT-LLM's scheduler under GUARANTEED_NO_EVICT: it admits only what can finish, so never preempts."""

from perfdb.serving.engines.scheduling.request import Request
from perfdb.serving.engines.scheduling.scheduler import Scheduler


class TrtllmScheduler(Scheduler):
    _promised = 0  # the blocks that the running requests hold at their full length, shared ones each time

    def _has_room(self, request: Request, shared_blocks: int) -> bool:
        still_to_take = self._promised - (self.cache.capacity - self.cache.free + self.cache.reused)
        return self.full_blocks(request) - shared_blocks <= self.cache.free - still_to_take

    def _admit(self, request: Request, tokens: int) -> None:
        self._promised += self.full_blocks(request)
        super()._admit(request, tokens)

    def _release(self, request: Request) -> None:
        self._promised -= self.full_blocks(request)
        super()._release(request)
