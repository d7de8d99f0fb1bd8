"""SGLang's cache: a pool of tokens, and beside it pools of fixed sizes for windows and recurrent states."""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterator

from perfdb.core.errors import PerfDBError
from perfdb.serving.engines.cache import SAFE_SHARE, CacheLayout, State, without_windows
from perfdb.serving.engines.scheduling.cache import Cache
from perfdb.serving.engines.scheduling.checkpoints import Checkpoint, CheckpointCache
from perfdb.serving.engines.scheduling.request import Request
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.models.architectures.blocks.compressed_attention import CompressedAttention
from perfdb.serving.models.replica import GIB

STATE_SHARE = 0.9 / 1.9  # of the room; --mamba-full-memory-ratio is 0.9
CACHED_SLOTS = 2  # for each running request, beside those that it holds: for its prompt's end and its own
STATE_ALIGNMENT = 64  # tokens; the recurrent kernels give the state after every so many
TRACK_INTERVAL = 256  # tokens; a decode with a second slot saves its state after every so many
WINDOW_RATIO, COMPRESSED_WINDOW_RATIO = 0.8, 0.1  # the window pool's tokens, for each of the full pool's
WINDOW_EVICTION_TOKENS = 128  # a request frees what has left its window only every so many tokens
SPLIT_BEFORE_1_0 = ("llama4", "gpt_oss", "deepseek_v4", "gemma4", "mimo", "step3p")  # as model types begin
HOPPER = 90
GB = 10**9


def held_slots(settings: EngineSettings) -> int:
    """Returns the states that a running request holds: its own, and those that it saves states in."""
    if not settings.prefix_caching:
        return 1
    return 3 if settings.overlap_scheduling else 2 if settings.block_size > 1 else 1


class SglangLayout(CacheLayout):
    """A request fills the pool of tokens and that of windows. It is charged its larger share of the two."""

    def _kept(self, state: State) -> State:
        """Only some models get a pool for their windows. The others keep every token in every layer."""
        model_type = self.replica.architecture.model_type
        if self.settings.is_since("1.0"):
            is_split = not (model_type.startswith("gemma3") and self.replica.device.sm_version == HOPPER)
        else:
            is_split = model_type.startswith(SPLIT_BEFORE_1_0)
        return state if is_split and state.token_bytes else without_windows(state)

    @property
    def sizes_windows_by_requests(self) -> bool:
        """With no prefix cache, a stated limit on running requests sets the window pool's size."""
        return not self.settings.prefix_caching and "max_num_seqs" in self.settings.given

    @property
    def _window_ratio(self) -> float:
        is_compressed = self.replica.architecture.has(CompressedAttention)
        return COMPRESSED_WINDOW_RATIO if is_compressed else WINDOW_RATIO

    @property
    def _cell_bytes(self) -> float:
        """Returns what both pools take for one token of the full pool."""
        ratio = 0 if self.sizes_windows_by_requests else self._window_ratio
        return self.state.token_bytes + ratio * self.state.window_token_bytes

    def _window_bytes(self, length: int) -> float:
        return self.state.window_bytes(length, WINDOW_EVICTION_TOKENS + self.settings.block_size)

    def _request_bytes(self, length: int) -> float:
        if self.sizes_windows_by_requests or not self.state.window_token_bytes:
            return length * self._cell_bytes
        window_tokens = self._window_bytes(length) / self.state.window_token_bytes
        return max(length, window_tokens / self._window_ratio) * self._cell_bytes

    def _pool_bytes(self) -> float:
        stated = self.settings.kv_cache_tokens
        if self.state.recurrent_bytes and not self.most_running():
            return 0
        return stated * self._cell_bytes if stated else self.room_bytes - self.reserved_bytes

    @property
    def tokens(self) -> int:
        return round(self.blocks * self.block_bytes / (self._cell_bytes or 1))

    @property
    def _slots_a_request(self) -> int:
        return held_slots(self.settings) + CACHED_SLOTS * self.settings.prefix_caching

    @property
    def _draft_slots(self) -> int:
        """Verifying drafts keeps a request's state after each of them."""
        drafts = self.settings.speculative_tokens
        return drafts + 1 if drafts else 0

    @property
    def _shared_slots(self) -> int:
        """Returns the states that their share of the room holds, less those for drafts."""
        slot_bytes = self.state.recurrent_bytes * (1 + self._draft_slots / self._slots_a_request)
        return int(STATE_SHARE * self.room_bytes / slot_bytes) if slot_bytes else 0

    @property
    def reserved_bytes(self) -> float:
        settings, state, running = self.settings, self.state, self.settings.max_num_seqs
        slots = self._shared_slots if settings.prefix_caching else running
        held = (slots + running * self._draft_slots) * state.recurrent_bytes
        if self.sizes_windows_by_requests:
            chunks = (1 + settings.overlap_scheduling) * settings.max_num_batched_tokens
            held += running * self._window_bytes(2**31) + chunks * state.window_token_bytes
        return held

    def most_running(self) -> int:
        sequences, state = self.settings.max_num_seqs, self.state
        if self.sizes_windows_by_requests and self.reserved_bytes <= SAFE_SHARE * self.room_bytes:
            return sequences
        if state.recurrent_bytes:
            return min(sequences, self._shared_slots // self._slots_a_request)
        if self.sizes_windows_by_requests and state.window_token_bytes:
            return min(sequences, int(self.room_bytes / 2 / self._window_bytes(2**31)))
        return sequences

    @property
    def host_bytes(self) -> float:
        """--hicache-size is in whole GB for each GPU. A cache of several pools is sized by a ratio."""
        return int(round(super().host_bytes / GB, 6)) * GB if self.is_uniform else super().host_bytes

    def check_host_cache(self) -> None:
        """Before 1.0, SGLang does not start unless the host's pool is the larger. A size of 0 means twice."""
        super().check_host_cache()
        must_exceed = 0 if self.settings.is_since("1.0") else self.size_gib * GIB
        if self.host_bytes <= must_exceed:
            least_gib = math.ceil((must_exceed // GB + 1) * GB * self.replica.parallelism.gpus / GIB)
            rule = "larger than the GPUs' own" if must_exceed else "of at least 1 GB a GPU"
            raise PerfDBError(
                f"host_cache_gib is {self.settings.host_cache_gib:g}, but SGLang "
                f"{self.settings.engine_version} needs a host cache {rule}; give {least_gib} or more",
                "unsupported",
            )

    def new_cache(self) -> Cache:
        if self.state.recurrent_bytes and self.settings.prefix_caching:
            return StatePoolCache(self.blocks, self.settings, self._shared_slots)
        return super().new_cache()


class StatePoolCache(CheckpointCache):
    """States are saved where a chunk ends, in the slots that running requests leave free.

    Only a request that holds a second slot can save one within a chunk, such as that of a junction.
    """

    def __init__(self, capacity: int, settings: EngineSettings, slots: int) -> None:
        super().__init__(capacity, settings.block_size)
        self._free_slots, self._held_slots = slots, held_slots(settings)
        self._saved: OrderedDict[Hashable, None] = OrderedDict()  # in the order of eviction

    def attach(self, request: Request, blocks: int) -> None:
        self._free_slots -= self._held_slots
        super().attach(request, blocks)

    def release(self, request: Request) -> None:
        """Unless a next turn shares them, its last states take slots although no prompt resumes there."""
        self._free_slots += self._held_slots
        super().release(request)
        for _ in range(CACHED_SLOTS * (request.shared_end * self.block_size < request.isl)):
            self._keep(object())

    def _last_decoded_position(self, request: Request) -> int:
        interval = 1 if self._held_slots == 1 else TRACK_INTERVAL
        return request.computed // interval * interval // self.block_size

    def _saved_positions(self, request: Request, junction: int) -> Iterator[int]:
        if self._held_slots == 1:
            yield request.computed // self.block_size
            return
        for tokens in (junction * self.block_size, request.computed):
            if tokens <= request.computed:
                yield tokens // STATE_ALIGNMENT * STATE_ALIGNMENT // self.block_size

    def _keep(self, checkpoint: Hashable) -> None:
        self._saved[checkpoint] = None
        self._saved.move_to_end(checkpoint)
        while len(self._saved) > max(0, self._free_slots):
            self._saved.popitem(last=False)

    def _holds(self, checkpoint: Checkpoint) -> bool:
        return checkpoint in self._saved
