"""What a model keeps for a request between steps, and how an engine lays that out in its cache."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from perfdb.core.errors import PerfDBError
from perfdb.serving.engines.scheduling.cache import BlockCache, Cache
from perfdb.serving.engines.scheduling.host_cache import HostCache
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.models.architectures.blocks.block import Block
from perfdb.serving.models.architectures.blocks.block_sparse_attention import BlockSparseAttention
from perfdb.serving.models.architectures.blocks.compressed_attention import CompressedAttention
from perfdb.serving.models.architectures.blocks.indexed_attention import IndexedAttention
from perfdb.serving.models.replica import GIB, Replica
from perfdb.serving.workloads.workload import Workload

BEYOND_ANY_WINDOW = 2**32  # tokens
SPARSE_BLOCK_SIZES: dict[type[Block], int] = {
    CompressedAttention: 256,
    BlockSparseAttention: 128,
    IndexedAttention: 64,
}
SAFE_SHARE = 0.9  # of a computed size, that a command may count on: with less, the engine would not start


class Layers(NamedTuple):
    """Layers that each keep the same on one GPU."""

    number: int
    token_bytes: float  # for every token of a request
    window_bytes: float  # for each of its last `window` tokens
    window: int
    recurrent_bytes: float


class State(NamedTuple):
    """What a GPU of the fullest pipeline stage keeps for a request."""

    layers: tuple[Layers, ...]

    @property
    def token_bytes(self) -> float:
        return sum(each.number * each.token_bytes for each in self.layers)

    @property
    def window_token_bytes(self) -> float:
        """Returns what one token takes in all the windows."""
        return sum(each.number * each.window_bytes for each in self.layers)

    @property
    def widest_token_bytes(self) -> float:
        """Returns the most that one token takes in a single layer."""
        return max(each.token_bytes + each.window_bytes for each in self.layers)

    @property
    def recurrent_bytes(self) -> float:
        return sum(each.number * each.recurrent_bytes for each in self.layers)

    def window_bytes(self, length: int, slack: int) -> float:
        """Returns what a request's windows take, if each holds `slack` tokens more than it reads."""
        return sum(each.number * each.window_bytes * min(length, each.window + slack) for each in self.layers)


def state_of(replica: Replica, drafts: int = 0) -> State:
    """A block's `state_bytes` is a constant, a part that stops growing and a part that never does."""
    kinds: Counter[tuple[float, float, int, float]] = Counter()
    for block, layers, _ in replica.cached_shards:
        empty, first, far, farther = (
            block.state_bytes(replica.parallelism, replica.kv_cache_dtype, length)
            for length in (0, 1, BEYOND_ANY_WINDOW, 2 * BEYOND_ANY_WINDOW)
        )
        token_bytes = (farther - far) / BEYOND_ANY_WINDOW
        window_bytes = round(first - empty - token_bytes, 3)
        window = round((2 * far - farther - empty) / window_bytes) if window_bytes else 0
        if first:
            recurrent_bytes = empty + drafts * block.draft_state_bytes(replica.parallelism)
            kinds[token_bytes, window_bytes, window, recurrent_bytes] += len(layers)
    return State(tuple(Layers(number, *kind) for kind, number in kinds.items()))


def sparse_block_size(replica: Replica) -> int | None:
    """Returns the one size of block that the kernels of the model's sparse attention take, if it has any."""
    return next((size for kind, size in SPARSE_BLOCK_SIZES.items() if replica.architecture.has(kind)), None)


class CacheLayout(ABC):
    """One attention rank's cache, for requests of up to `longest` tokens.

    It is counted in blocks of what still grows at that length. A request holds blocks for its tokens, and
    `fixed_blocks` more for windows and recurrent state.
    """

    def __init__(self, replica: Replica, settings: EngineSettings, room_gib: float, longest: int) -> None:
        self.replica, self.settings, self.room_bytes = replica, settings, max(0, room_gib) * GIB
        self.state = self._kept(state_of(replica, settings.speculative_tokens))
        self.is_uniform = not (self.state.window_token_bytes or self.state.recurrent_bytes)
        whole_bytes = self._request_bytes(longest)
        self._token_bytes = whole_bytes - self._request_bytes(longest - 1) or whole_bytes / longest or 1
        self.block_bytes = settings.block_size * self._token_bytes
        self.pool_bytes = max(0, self._pool_bytes())
        self.blocks = int(round(self.pool_bytes / self.block_bytes, 6))

    @abstractmethod
    def _request_bytes(self, length: int) -> float:
        """Returns what a decoding request of this length takes of the pool of blocks."""

    @abstractmethod
    def _pool_bytes(self) -> float:
        """Returns the size of that pool: that of `kv_cache_tokens`, or the room less `reserved_bytes`."""

    @property
    @abstractmethod
    def tokens(self) -> int:
        """Returns the cache's size as the engine's log gives it."""

    @property
    def reserved_bytes(self) -> float:
        """Returns what the engine sets aside for all requests beside the pool of blocks."""
        return 0

    def most_running(self) -> int:
        """Returns `max_num_seqs`, lowered to what the engine starts with and can use."""
        return self.settings.max_num_seqs

    def prefill_blocks(self, length: int) -> int:
        """Returns the blocks that a prompt needs only while it is computed."""
        return 0

    def new_cache(self) -> Cache:
        return BlockCache(self.blocks, self.settings.block_size, self.settings.prefix_caching)

    @property
    def host_bytes(self) -> float:
        """Returns one GPU's share of the host cache."""
        return (self.settings.host_cache_gib or 0) * GIB / self.replica.parallelism.gpus

    def new_host_cache(self) -> HostCache:
        state_blocks = math.ceil(self.state.recurrent_bytes / self.block_bytes)
        return HostCache(int(self.host_bytes / self.block_bytes), state_blocks=state_blocks)

    def submit_ms(self) -> tuple[float, float]:
        """Returns the host's time to submit a block's load from the host cache, and its write to it."""
        return 0, 0

    def check_host_cache(self) -> None:
        """Refuses a host cache that the engine would not start with, or that cannot be simulated."""
        if not self.settings.prefix_caching:
            raise PerfDBError(
                "host_cache_gib extends the prefix cache, which is off; turn prefix_caching on", "unsupported"
            )

    def warnings(self, engine: str, workload: Workload) -> Iterator[str]:
        """Tells where the cache gives fewer hits than a user would take for granted."""
        settings = self.settings
        if workload.shares_tokens and not settings.prefix_caching and "prefix_caching" not in settings.given:
            model = "a model with recurrent layers"
            yield f"{engine} caches no prefixes of {model} by default; see prefix_caching"
        if settings.has_host_cache and self.host_bytes <= self.pool_bytes:
            own_gib = (settings.host_cache_gib or 0) * self.pool_bytes / self.host_bytes
            yield f"the host cache holds the GPUs' blocks too, so up to {own_gib:.1f} GiB adds few hits"

    def _kept(self, state: State) -> State:
        """Returns the state as the engine stores it, with any padding."""
        return state

    @property
    def size_gib(self) -> float:
        return (self.blocks * self.block_bytes + self.reserved_bytes) / GIB

    def fixed_blocks(self, length: int) -> int:
        if self.is_uniform:
            return 0
        return max(0, round((self._request_bytes(length) - length * self._token_bytes) / self.block_bytes))

    def capacity(self, length: int) -> int:
        """Returns how many requests of this length the blocks hold."""
        blocks = -(-length // self.settings.block_size) + self.fixed_blocks(length)
        return max(0, self.blocks - self.prefill_blocks(length)) // blocks

    def needed_gib(self, length: int) -> float:
        """Returns the room in which one request of this length could run."""
        blocks = (
            -(-length // self.settings.block_size) + self.fixed_blocks(length) + self.prefill_blocks(length)
        )
        return (blocks * self.block_bytes + self.reserved_bytes) / GIB

    def longest_request(self, most: int) -> int:
        """Returns the longest request of up to `most` tokens that surely fits."""

        def overflows(length: int) -> bool:
            blocks = (
                length / self.settings.block_size + self.fixed_blocks(length) + self.prefill_blocks(length)
            )
            return blocks > self.blocks * (1 if self.settings.kv_cache_tokens else SAFE_SHARE)

        return bisect_left(range(1, most + 1), True, key=overflows)


def without_windows(state: State) -> State:
    """Returns the state of an engine that keeps every token of a layer with a window."""
    return State(
        tuple(
            each._replace(token_bytes=each.token_bytes + each.window_bytes, window_bytes=0, window=0)
            for each in state.layers
        )
    )
