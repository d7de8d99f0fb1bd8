"""vLLM's scheduler: it reserves nothing for outputs, and preempts the last admitted when the cache fills."""

from perfdb.serving.engines.scheduling.request import Request
from perfdb.serving.engines.scheduling.scheduler import Scheduler


class VllmScheduler(Scheduler):
    RESERVES_OUTPUTS = False

    def _has_room(self, request: Request, shared_blocks: int) -> bool:
        """All its tokens so far must fit, although it takes blocks for one chunk at a time."""
        blocks = self.cache.blocks_for(request.isl + request.generated) + request.fixed_blocks
        return blocks + request.prefill_blocks - shared_blocks <= self.cache.free
