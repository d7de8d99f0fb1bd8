"""What the engines' schedulers have in common: a token budget, a queue in order of arrival, and a cache."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection

from perfdb.core.errors import PerfDBError
from perfdb.core.fields import MAX_SIZE
from perfdb.core.limits import MAX_SCANNED_REQUESTS
from perfdb.serving.engines.scheduling.cache import Cache
from perfdb.serving.engines.scheduling.decoding import Decoding
from perfdb.serving.engines.scheduling.host_cache import HostCache
from perfdb.serving.engines.scheduling.request import Batch, Request
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.models.parallelism import Parallelism


class Scheduler(ABC):
    """It forms the batches of one attention rank. Calls to `schedule` and `complete` alternate."""

    RESERVES_OUTPUTS = True  # it admits a request only with room for what that will generate
    SEPARATES_PROMPTS = False  # it can run prompts and decodes in different steps
    DEALS_IN_TURN = False  # its attention ranks get requests in turn, and not by their load
    LOADS_AHEAD = False  # a request waits for its blocks from the host cache outside the batch

    def __init__(
        self, settings: EngineSettings, cache: Cache, split: Parallelism, host: HostCache | None = None
    ) -> None:
        """Each stage of a pipeline has a microbatch of its own, so a turn has a token budget for each."""
        self._step_tokens = settings.max_num_batched_tokens * split.pp_size
        self.settings = settings
        self.cache, self.host = cache, host
        self.decoding = Decoding(settings.block_size, settings.acceptance_length)
        self.waiting: deque[Request] = deque()
        self.chunked: list[Request] = []  # partly prefilled; several only if the cache cuts chunks short
        self.running = 0
        self.loading = 0  # requests that have left the queue for a load, and are not yet running
        self.scanned = 0  # requests that `_scan` has given, since the simulator last counted them
        self._query_tokens = settings.speculative_tokens + 1
        self._most_running = min(settings.max_num_seqs, self._step_tokens // self._query_tokens)
        self._batch = Batch()
        self._budget = 0
        self._decode_blocks: int | None = None  # taken for this step's decodes, if it has any

    @abstractmethod
    def _has_room(self, request: Request, shared_blocks: int) -> bool:
        """Tells whether to admit it. Running requests already hold `shared_blocks` of its blocks."""

    def schedule(self) -> Batch:
        """Form the next batch, and take its blocks."""
        batch = self._batch = Batch()
        self._budget = self._step_tokens
        self._decode_blocks = None
        self._fill()
        return batch

    @property
    def has_preempted(self) -> bool:
        """Tells whether the last batch preempted a request."""
        return self._batch.has_preempted

    def repeatable_steps(self) -> int:
        """Returns how many times in a row a batch of decodes alone can run, if no request arrives."""
        if self._decode_blocks is None:  # its requests all wait for loads, while other ranks decode
            return MAX_SIZE
        return self.decoding.steps_within(self.cache.free + (self._decode_blocks or 0))

    def complete(self, steps: int = 1) -> tuple[list[Request], list[Request]]:
        """The batch ran `steps` times. Returns the requests that got their first token, and their last."""
        started, finished = [], []
        if self._decode_blocks is not None:
            if steps > 1:
                self.cache.take(self.decoding.blocks_for(steps) - self._decode_blocks)
            finished = self.decoding.advance(steps)
        if self._batch.chunks or self._batch.starting:
            self.cache.end_step()
        for request in self._batch.starting:
            request.generated += 1
            if request.generated == 1:
                started.append(request)
            if request.generated < request.osl:
                self.decoding.add(request)
            else:
                finished.append(request)
        for request in finished:
            self._release(request)
        return started, finished

    def finish_load(self, request: Request) -> None:
        """Note that the request's blocks are on the GPU. Only an engine that loads ahead is told."""
        raise NotImplementedError

    def full_blocks(self, request: Request) -> int:
        """Returns what it holds in its last step. Its last token is never cached, but rejected drafts are."""
        tokens = request.isl + request.osl - 1 + self.settings.speculative_tokens
        return self.cache.blocks_for(tokens) + request.fixed_blocks

    def _fill(self) -> None:
        """Running requests go first, and waiting ones take the rest. A step that preempts admits nobody."""
        if self.decoding.joined_at:
            self._add_decodes()
        if self.chunked:
            self._continue_prompts()
        if (self.waiting or self.loading) and not self._batch.has_preempted:
            self._admit_waiting()

    def _scan(self) -> Collection[Request]:
        """Returns the decoding requests, for a rule that goes through them all, which counts as work."""
        self.scanned += len(self.decoding.joined_at)
        if self.scanned > MAX_SCANNED_REQUESTS:
            raise PerfDBError(
                f"{self.running:,} running requests that contend for the cache are too many to simulate; "
                "lower max_num_seqs",
                "too_large",
            )
        return self.decoding.joined_at

    def _victim(self) -> Request:
        """Returns the decoding request to preempt."""
        return next(reversed(self.decoding.joined_at))

    def _release(self, request: Request) -> None:
        self.cache.release(request)
        self.running -= 1

    def _add_decodes(self) -> None:
        cache, decoding, batch = self.cache, self.decoding, self._batch
        while (blocks := decoding.blocks_for(1)) > cache.free:
            cache.evict_all()  # the requests ahead have taken every free block
            self._preempt(self.chunked.pop() if self.chunked else self._victim())
        if blocks:
            cache.take(blocks)
        self._decode_blocks = blocks
        decodes = len(decoding.joined_at)
        batch.decodes += decodes
        batch.context_tokens += decoding.context_tokens()
        if cache.reused:
            batch.shared_tokens = cache.reused * cache.block_size
            batch.prefix_tokens = cache.shared * cache.block_size
        self._budget -= decodes * self._query_tokens

    def _preempt(self, request: Request) -> None:
        """It goes to the head of the queue, to compute its prompt and its outputs so far again."""
        if request in self.decoding.joined_at:
            self.decoding.remove(request)
        self._release(request)
        request.computed = 0
        request.preemptions += 1
        self.waiting.appendleft(request)
        self._batch.has_preempted = True

    def _continue_prompts(self) -> None:
        """A chunk that finds no room preempts the prompts that were admitted after it, and at last itself."""
        cache, unvisited, self.chunked = self.cache, self.chunked, []
        while unvisited:
            request, start = unvisited[0], unvisited[0].computed
            tokens = cache.chunk(request, start, min(request.isl + request.generated - start, self._budget))
            if cache.blocks_for(start + tokens) - cache.blocks_for(start) > cache.free:
                self._preempt(unvisited.pop())
                continue
            del unvisited[0]
            if not (tokens and self._add_chunk(request, tokens)):
                self.chunked.append(request)

    @property
    def _may_admit(self) -> bool:
        return self._budget >= 1 and self.running < self._most_running

    def _admit_waiting(self) -> None:
        """The first request that cannot be admitted holds up those behind it."""
        while self.waiting and self._may_admit:
            cached_blocks, shared_blocks = self.cache.lookup(self.waiting[0])
            host_blocks = self.host.lookup(self.waiting[0], cached_blocks) if self.host else 0
            if not self._take_first(cached_blocks, shared_blocks, host_blocks):
                return

    def _take_first(self, cached_blocks: int, shared_blocks: int, host_blocks: int) -> bool:
        """Returns whether the first waiting request, which has these hits, has left the queue."""
        request, cached_tokens = self.waiting[0], (cached_blocks + host_blocks) * self.cache.block_size
        if (tokens := self._first_chunk(request, cached_tokens, shared_blocks)) is None:
            return False
        self._attach(self.waiting.popleft(), cached_blocks, host_blocks)
        self._admit(request, tokens)
        return True

    def _first_chunk(self, request: Request, cached_tokens: int, shared_blocks: int) -> int | None:
        """Returns the tokens with which this step can admit the request, or None if it cannot."""
        new_tokens = request.isl + request.generated - cached_tokens
        must_wait = not self.settings.chunked_prefill and not request.is_transferred
        if must_wait and self._budget < new_tokens <= self._step_tokens:
            return None
        if not self._has_room(request, shared_blocks):
            return None
        tokens = min(new_tokens, self._budget)
        return tokens if request.is_transferred else self.cache.chunk(request, cached_tokens, tokens) or None

    def _attach(self, request: Request, cached_blocks: int, host_blocks: int) -> None:
        self.cache.attach(request, cached_blocks)
        if self.host and host_blocks:
            self.cache.take(host_blocks)
            self.host.load(request, host_blocks)
        request.computed = (cached_blocks + host_blocks) * self.cache.block_size
        if request.cached_tokens is None:
            request.cached_tokens = request.computed
            request.host_cached_tokens = host_blocks * self.cache.block_size

    def _admit(self, request: Request, tokens: int) -> None:
        self.running += 1
        if not request.is_transferred:
            if not self._add_chunk(request, tokens):
                self.chunked.append(request)
            return
        # Its cache has arrived. One step over its last token, like any decode, gives the first output.
        request.is_transferred = False
        self._compute(request, request.isl - request.computed)
        self._batch.decodes += 1
        self._batch.context_tokens += request.isl
        self._batch.starting.append(request)
        self._budget -= self._query_tokens

    def _add_chunk(self, request: Request, tokens: int) -> bool:
        """Returns whether the chunk ends its prompt."""
        self._batch.chunks.append((tokens, request.computed))
        self._batch.prompt_tokens += tokens
        self._budget -= tokens
        self._compute(request, tokens)
        if is_last := request.computed == request.isl + request.generated:
            self._batch.starting.append(request)
        return is_last

    def _compute(self, request: Request, tokens: int) -> None:
        """Blocks count as cached once they are scheduled, so the next request in this step can use them."""
        cache = self.cache
        cache.take(cache.blocks_for(request.computed + tokens) - cache.blocks_for(request.computed))
        request.computed += tokens
        if request.shared:
            cache.share(request)
        if self.host:
            self.host.store(request, min(request.computed, request.isl) // cache.block_size)
