"""SGLang's scheduler: prompts go first in steps of their own, and part of each output is reserved."""

from perfdb.serving.engines.scheduling.request import Request
from perfdb.serving.engines.scheduling.scheduler import Scheduler

# The defaults of SGLang's environment variables of like names.
FIRST_RESERVE, LEAST_RESERVE = 0.7, 0.098  # of the running requests' remaining outputs
RESERVE_DECAY_STEPS = 600
RETRACT_DECODE_STEPS = 20  # after a retraction, the reserve is the progress so far and this many tokens
MOST_RESERVED_TOKENS = 4096  # for one request


class SglangScheduler(Scheduler):
    SEPARATES_PROMPTS = True

    _reserve = FIRST_RESERVE
    _is_full = False  # a request found no room, and none is tried again until one leaves
    _promised = 0  # blocks for the outputs of the requests that this step starts

    def complete(self, steps: int = 1) -> tuple[list[Request], list[Request]]:
        if self._batch.has_preempted and (running := self.decoding.joined_at):
            progress = sum(self.decoding.generated(request) + RETRACT_DECODE_STEPS for request in running)
            self._reserve = min(1, progress / sum(request.osl for request in running))
        elif self._batch.decodes:
            decay = steps * (FIRST_RESERVE - LEAST_RESERVE) / RESERVE_DECAY_STEPS
            self._reserve = max(LEAST_RESERVE, self._reserve - decay)
        started, finished = super().complete(steps)
        if not self.running and not self.waiting:
            self._reserve = FIRST_RESERVE
        return started, finished

    def _fill(self) -> None:
        self._promised = 0
        if self.settings.mixed_chunk:
            super()._fill()
            return
        # Transferred requests join a step of decodes, which must have its blocks before they take theirs.
        if not self.chunked and self.waiting and self.waiting[0].is_transferred:
            super()._fill()
            return
        if self.chunked:
            self._continue_prompt(self.chunked)
        if self.waiting:
            self._admit_waiting()
        if self.decoding.joined_at and not self._batch.chunks:
            self._add_decodes()

    def _has_room(self, request: Request, shared_blocks: int) -> bool:
        if self._is_full:
            return False
        cache = self.cache
        tokens = request.isl + request.generated + self._reserved_tokens(request, request.generated)
        blocks = min(cache.blocks_for(tokens) + request.fixed_blocks, self.full_blocks(request))
        spare_tokens = (cache.free - self._promised - blocks + shared_blocks) * cache.block_size
        share = 1 if self.settings.ignore_eos else self._reserve
        if share * self.decoding.remaining_tokens() > spare_tokens:  # only then can the cap matter
            running, generated = self.decoding.joined_at, self.decoding.generated
            reserved = sum(self._reserved_tokens(each, generated(each)) for each in running)
            self._is_full = share * reserved > spare_tokens
        return not self._is_full

    def _admit(self, request: Request) -> None:
        self._promised += self._reserved_tokens(request, request.generated) // self.cache.block_size
        super()._admit(request)

    def _release(self, request: Request) -> None:
        self._is_full = False
        super()._release(request)

    def _victim(self) -> Request:
        """The one with the fewest outputs, and of those the one with the longest prompt."""
        return min(self.decoding.joined_at, key=lambda each: (self.decoding.generated(each), -each.isl))

    @staticmethod
    def _reserved_tokens(request: Request, generated: int) -> int:
        return min(request.osl - generated, MOST_RESERVED_TOKENS)
