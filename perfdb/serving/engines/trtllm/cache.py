"""TensorRT-LLM's cache: a pool of blocks, and a recurrent state for each request of its largest batch."""

from perfdb.core.errors import PerfDBError
from perfdb.serving.engines.cache import SAFE_SHARE, CacheLayout, State, without_windows

STATE_SHARE = 0.5  # of the room, for states, where the batch's limit would leave too little for tokens


class TrtllmLayout(CacheLayout):
    def _kept(self, state: State) -> State:
        """Its usual manager keeps every token. Layers of unlike widths get one that frees their windows."""
        widths = {each.token_bytes + each.window_bytes for each in state.layers} - {0}
        return state if len(widths) > 1 else without_windows(state)

    def _request_bytes(self, length: int) -> float:
        return length * self.state.token_bytes + self.state.window_bytes(length, self.settings.block_size)

    @property
    def _bytes_a_token(self) -> float:
        return self.state.token_bytes + self.state.window_token_bytes or 1

    def _pool_bytes(self) -> float:
        stated = self.settings.kv_cache_tokens
        return stated * self._bytes_a_token if stated else self.room_bytes - self.reserved_bytes

    @property
    def tokens(self) -> int:
        return round(self.blocks * self.block_bytes / self._bytes_a_token)

    @property
    def reserved_bytes(self) -> float:
        return (
            self.settings.max_num_seqs * (1 + self.settings.speculative_tokens) * self.state.recurrent_bytes
        )

    def check_host_cache(self) -> None:
        raise PerfDBError(
            "perfdb simulates a host cache for vLLM and SGLang, but not TensorRT-LLM's; "
            "leave out host_cache_gib, or name one of those as the framework",
            "unsupported",
        )

    def most_running(self) -> int:
        share = SAFE_SHARE if "max_num_seqs" in self.settings.given else STATE_SHARE
        if self.reserved_bytes <= share * self.room_bytes:
            return self.settings.max_num_seqs
        return int(self.settings.max_num_seqs * STATE_SHARE * self.room_bytes / self.reserved_bytes)
