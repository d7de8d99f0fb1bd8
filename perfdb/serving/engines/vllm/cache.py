"""vLLM's cache: one pool of equal blocks, which groups of like layers take for tokens, windows and states."""

import math
from collections.abc import Iterator

from perfdb.ops.sparse_layers.compressed import INDEXED_RATIO
from perfdb.serving.engines.cache import SAFE_SHARE, CacheLayout, Layers, State
from perfdb.serving.engines.scheduling.cache import BlockCache, Cache
from perfdb.serving.engines.scheduling.checkpoints import Checkpoint, CheckpointCache
from perfdb.serving.engines.scheduling.host_cache import HostCache
from perfdb.serving.engines.scheduling.request import Request
from perfdb.serving.engines.vllm.memory import has_second_runner
from perfdb.serving.models.architectures.blocks.compressed_attention import CompressedAttention
from perfdb.serving.models.architectures.blocks.latent_attention import LatentAttention

NEARLY_AS_MANY = 1.5  # kinds of layer whose numbers differ by less are padded to the larger
POOLING_BYTES = 8  # a value and its gate, in float32
LARGEST_WINDOW_BLOCK = 64  # tokens; DeepSeek-V4's windows have smaller blocks than its other layers
SUBMIT_MS = 0.0006  # of the host, for each copy in a batch; vLLM's pull request 48434 measures it on an H100
SMALLEST_DMA_LOAD_BYTES = 28 * 1024  # one Triton kernel loads smaller pages


def recurrent_block_size(state: State, multiple: int) -> int:
    """Returns the tokens of a block, which must have room for a recurrent layer's state."""
    recurrent_bytes = max(each.recurrent_bytes for each in state.layers)
    tokens = recurrent_bytes / state.widest_token_bytes if state.widest_token_bytes else 1
    return multiple * math.ceil(tokens / multiple)


class VllmLayout(CacheLayout):
    _group_size = 1  # the layers that one block of the pool serves

    def _kept(self, state: State) -> State:
        """Each kind of layer is padded to whole groups of one size, and a state to a whole block."""
        is_packed = any(each.token_bytes and each.window_bytes for each in state.layers)  # as DeepSeek-V4 is
        if is_packed:
            return State((*state.layers, *self._compressors()))
        if not (state.window_token_bytes or state.recurrent_bytes):
            return state
        fewest, most = (pick(each.number for each in state.layers) for pick in (min, max))
        size = self._group_size = most if most < NEARLY_AS_MANY * fewest else fewest
        page_bytes = self.settings.block_size * state.widest_token_bytes
        return State(
            tuple(
                each._replace(
                    number=-(-each.number // size) * size,
                    recurrent_bytes=each.recurrent_bytes and max(each.recurrent_bytes, page_bytes),
                )
                for each in state.layers
            )
        )

    def _compressors(self) -> Iterator[Layers]:
        """Compressed attention keeps the tokens that it has yet to pool, and vLLM caches them as windows."""
        for block, layers, _ in self.replica.cached_shards:
            if isinstance(block, CompressedAttention) and block.ratio:
                is_indexed = block.ratio == INDEXED_RATIO
                spans = 2 if is_indexed else 1  # an indexed layer pools spans that overlap
                width = block.widths.head_dim + (block.widths.indexer.head_dim if is_indexed else 0)
                yield Layers(len(layers), 0, spans * width * POOLING_BYTES, spans * block.ratio, 0)

    def _request_bytes(self, length: int) -> float:
        """A recurrent layer has a state for each draft too."""
        state, settings = self.state, self.settings
        windows = state.window_bytes(length, min(settings.block_size, LARGEST_WINDOW_BLOCK))
        states = state.recurrent_bytes * (1 + settings.speculative_tokens)
        return length * state.token_bytes + windows + states

    def _prefill_bytes(self, length: int) -> float:
        """A window holds the chunks of the steps in flight, and a saved state lies beside the new one."""
        state, settings = self.state, self.settings
        in_flight = settings.max_num_batched_tokens
        if settings.is_since("0.36"):
            in_flight *= self.replica.parallelism.pp_size + settings.overlap_scheduling
        chunks = state.window_bytes(length, in_flight) - state.window_bytes(length, 0)
        return chunks + state.recurrent_bytes * settings.prefix_caching

    def _peak_bytes_a_token(self) -> float:
        """vLLM states its cache in the tokens of requests that have the greatest length."""
        length = self.settings.max_model_len or self.settings.max_num_batched_tokens
        return (self._request_bytes(length) + self._prefill_bytes(length)) / length

    def _pool_bytes(self) -> float:
        stated = self.settings.kv_cache_tokens
        return stated * self._peak_bytes_a_token() if stated else self.room_bytes

    @property
    def tokens(self) -> int:
        return round(self.blocks * self.block_bytes / self._peak_bytes_a_token())

    def prefill_blocks(self, length: int) -> int:
        return 0 if self.is_uniform else round(self._prefill_bytes(length) / self.block_bytes)

    def most_running(self) -> int:
        """With recurrent layers, vLLM does not start with more sequences than its pool has blocks."""
        sequences = self.settings.max_num_seqs
        pool_block_bytes = self._group_size * max(each.recurrent_bytes for each in self.state.layers)
        if sequences * pool_block_bytes <= SAFE_SHARE * self.pool_bytes:
            return sequences
        return min(sequences, self.capacity(1))

    @property
    def host_bytes(self) -> float:
        """From 0.36, the GPUs of a host keep one copy of latent attention's cache, which each has whole."""
        replica, split = self.replica, self.replica.parallelism
        is_whole = self.is_uniform and replica.architecture.has(LatentAttention) and split.pp_size == 1
        if is_whole and self.settings.is_since("0.36"):
            return super().host_bytes * min(split.tp_size, replica.device.gpus_per_host)
        return super().host_bytes

    @property
    def saved_blocks(self) -> int:
        """Returns the size of a state from which a prompt can resume, or 0 if it can resume at any block."""
        state, settings = self.state, self.settings
        if self.is_uniform or not (state.recurrent_bytes or settings.is_since("0.36")):
            return 0
        saved_bytes = state.recurrent_bytes + state.window_bytes(settings.max_num_batched_tokens, 0)
        return max(1, round(saved_bytes / self.block_bytes))

    @property
    def passing_a_block(self) -> float:
        """Returns the blocks that leave the windows, and stay cached, for each block of a request."""
        if self.is_uniform or self.saved_blocks:
            return 0
        all_bytes = (self.state.token_bytes + self.state.window_token_bytes) * self.settings.block_size
        return all_bytes / self.block_bytes - 1

    def new_cache(self) -> Cache:
        if self.is_uniform or not self.settings.prefix_caching:
            return super().new_cache()
        return VllmCheckpointCache(self) if self.saved_blocks else WindowCache(self)

    def new_host_cache(self) -> HostCache:
        return HostCache(int(self.host_bytes / self.block_bytes), self.passing_a_block, self.saved_blocks)

    def submit_ms(self) -> tuple[float, float]:
        """Each layer's page is a copy of its own, but the first model runner keeps a block in one piece."""
        is_one_piece = self.is_uniform and not has_second_runner(self.replica, self.settings)
        page_bytes = self.settings.block_size * self.state.widest_token_bytes
        copies = 1 if is_one_piece or not page_bytes else self.block_bytes / page_bytes
        is_by_kernel = self.block_bytes / copies < SMALLEST_DMA_LOAD_BYTES
        return 0 if is_by_kernel else copies * SUBMIT_MS, copies * SUBMIT_MS


class WindowCache(BlockCache):
    """Blocks that leave a window stay cached, so they push other prompts' blocks out the sooner."""

    def __init__(self, layout: VllmLayout) -> None:
        super().__init__(layout.blocks, layout.settings.block_size, prefix_caching=True)
        self._passing_a_block = layout.passing_a_block

    def release(self, request: Request) -> None:
        new_blocks = (request.computed - (request.cached_tokens or 0)) / self.block_size
        super().release(request)
        self._park(object(), round(new_blocks * self._passing_a_block))


class VllmCheckpointCache(CheckpointCache):
    """States, and from 0.36 windows, are saved at a junction and at a prompt's last whole block.

    A state exists only at the end of a step, so a prompt's chunks must end at those places. Before 0.36
    the state of every such end is kept. Since then a last chunk saves the last block's state on its way.
    """

    def __init__(self, layout: VllmLayout) -> None:
        settings, state = layout.settings, layout.state
        super().__init__(layout.blocks, settings.block_size)
        self._checkpoint_blocks = layout.saved_blocks
        self._unwritten: set[Checkpoint] = set()  # those that the step being formed will save
        self._ends_chunks = bool(state.recurrent_bytes)
        self._is_recent = settings.is_since("0.36")
        self._budget = settings.max_num_batched_tokens
        self._draft_blocks = int(settings.speculative_tokens > 0)  # a draft layer needs the last block again

    def chunk(self, request: Request, start: int, tokens: int) -> int:
        if not self._ends_chunks:
            return tokens
        if not request.computed and self._is_unwritten(request, start // self.block_size):
            return 0
        end, size = start + tokens, self.block_size
        is_last = end == request.isl + request.generated
        if not is_last and (size <= self._budget or end // size > start // size):
            end = max(start, end // size * size)
        last = 0 if is_last and self._is_recent else self._last_position(request)
        junction = self._junctions[request] if self._is_recent or not request.computed else 0
        stops = (size * junction, size * last)
        return min([end, *(stop for stop in stops if stop > start)]) - start

    def end_step(self) -> None:
        self._unwritten.clear()

    def release(self, request: Request) -> None:
        """The states beyond its shared start take room too, although no other prompt can resume from them."""
        unwritten = set(self._unwritten)
        super().release(request)
        self._unwritten = unwritten  # the state that a decode leaves was written by an earlier step
        size, shared = self.block_size, request.shared_end
        own_blocks = max(0, request.isl // size - shared)
        states = min(1, own_blocks)
        if not self._is_recent:
            chunk_ends = math.ceil(own_blocks / max(1, self._budget // size))
            in_output = request.computed // size - request.isl // size - (shared > request.isl // size)
            states = chunk_ends + max(0, in_output)
        self._park(object(), states * self._checkpoint_blocks)

    def _is_unwritten(self, request: Request, position: int) -> bool:
        return bool(self._unwritten) and any((span, position) in self._unwritten for span in request.shared)

    def _last_position(self, request: Request) -> int:
        tokens = request.isl + request.generated - (1 if self._is_recent else 0)
        return tokens // self.block_size - self._draft_blocks

    def _saved_positions(self, request: Request, junction: int) -> Iterator[int]:
        computed, rest = divmod(request.computed, self.block_size)
        if self._is_recent:
            yield from (each for each in (junction, self._last_position(request)) if each <= computed)
        elif not rest:
            yield computed

    def _last_decoded_position(self, request: Request) -> int:
        return 0 if self._is_recent else request.computed // self.block_size

    def _keep(self, checkpoint: Checkpoint) -> None:
        if not self._holds(checkpoint):
            self._unwritten.add(checkpoint)
        self._park(checkpoint, self._checkpoint_blocks)

    def _holds(self, checkpoint: Checkpoint) -> bool:
        segment = self._segments.get(checkpoint)
        return segment is not None and segment.blocks == self._checkpoint_blocks
