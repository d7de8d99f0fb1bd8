"""SGLang's scheduler: prompts go first in steps of their own, and part of each output is reserved."""

from perfdb.serving.engines.scheduling.cache import Cache
from perfdb.serving.engines.scheduling.host_cache import HostCache
from perfdb.serving.engines.scheduling.request import Request
from perfdb.serving.engines.scheduling.scheduler import Scheduler
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.models.parallelism import Parallelism

# The defaults of SGLang's environment variables of like names.
FIRST_RESERVE = 0.7  # of the running requests' remaining outputs
LEAST_RESERVE_SHARE = 0.14  # of that
DATA_PARALLEL_RESERVE_SHARE = 0.3  # of both, under attention DP
RESERVE_DECAY_STEPS = 600
RETRACT_DECODE_STEPS = 20  # after a retraction, the reserve is the progress so far and this many tokens
MOST_RESERVED_TOKENS = 4096  # for one request


class SglangScheduler(Scheduler):
    SEPARATES_PROMPTS = True
    DEALS_IN_TURN = True

    _is_full = False  # a request found no room, and none is tried again until one leaves
    _has_long_outputs = False  # a request has had more than is ever reserved for one
    _promised = 0  # blocks for the outputs of the requests that this step starts

    def __init__(
        self, settings: EngineSettings, cache: Cache, split: Parallelism, host: HostCache | None = None
    ) -> None:
        super().__init__(settings, cache, split, host)
        if not settings.mixed_chunk:  # the budget is then that of prompts alone
            self._query_tokens, self._most_running = 0, settings.max_num_seqs
        share = DATA_PARALLEL_RESERVE_SHARE if split.attention_dp_size > 1 else 1
        self._reserve = self._first_reserve = share * FIRST_RESERVE
        self._least_reserve = LEAST_RESERVE_SHARE * self._first_reserve
        self._reserves_all = settings.ignore_eos and (settings.is_since("1.0") or not settings.prefix_caching)

    def complete(self, steps: int = 1) -> tuple[list[Request], list[Request]]:
        if self._batch.has_preempted and (running := self._scan()):
            progress = sum(self.decoding.generated(request) + RETRACT_DECODE_STEPS for request in running)
            self._reserve = min(1, progress / sum(request.osl for request in running))
        elif self._batch.decodes:
            decay = steps * (self._first_reserve - self._least_reserve) / RESERVE_DECAY_STEPS
            self._reserve = max(self._least_reserve, self._reserve - decay)
        started, finished = super().complete(steps)
        if not self.running and not self.waiting:
            self._reserve = self._first_reserve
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
            self._continue_prompts()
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
        share = 1 if self._reserves_all else self._reserve
        reserved = self.decoding.remaining_tokens()
        if self._has_long_outputs and share * reserved > spare_tokens:  # only then can the cap matter
            generated = self.decoding.generated
            reserved = sum(self._reserved_tokens(each, generated(each)) for each in self._scan())
        self._is_full = share * reserved > spare_tokens
        return not self._is_full

    def _admit(self, request: Request, tokens: int) -> None:
        self._promised += self._reserved_tokens(request, request.generated) // self.cache.block_size
        self._has_long_outputs |= request.osl > MOST_RESERVED_TOKENS
        super()._admit(request, tokens)

    def _release(self, request: Request) -> None:
        """A finished request's output is written to the host cache too."""
        self._is_full = False
        if self.host and request.generated >= request.osl:
            self.host.store(request, request.computed // self.cache.block_size)
        super()._release(request)

    def _victim(self) -> Request:
        """Returns the one with the fewest outputs, and of those the one with the longest prompt."""
        return min(self._scan(), key=lambda each: (self.decoding.generated(each), -each.isl))

    @staticmethod
    def _reserved_tokens(request: Request, generated: int) -> int:
        return min(request.osl - generated, MOST_RESERVED_TOKENS)
