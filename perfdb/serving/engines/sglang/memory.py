"""How SGLang sizes its cache."""

from perfdb.serving.engines.memory import CONTEXT_GIB, Footprint

MIB_A_GIB = 1024

# SGLang works out the reserve that its default leaves from these.
FIXED_MIB = 512
MIB_A_GPU = 128
MIB_A_TOKEN, FEWEST_TOKENS = 1.5, 2048
MIB_A_GRAPHED_SEQUENCE = 2
MIB_A_PADDED_SEQUENCE, MIB_A_PADDED_SEQUENCE_IF_LARGE = 3, 4.5  # for each rank, under attention DP
LARGE_GPU_GIB, LARGE_GPU_RESERVE_GIB = 60, 10
LARGE_GRAPH = 300  # requests


class SglangMemory(Footprint):
    """--mem-fraction-static is the share for weights and cache, of what is free before loading."""

    @property
    def low_latency_tokens(self) -> int:
        return self.settings.max_decode_tokens

    def default_cache_gib(self) -> float:
        return (1 - self._reserve_gib() / self.memory_gib) * self._free_gib() - self.weights_gib

    def flag_value(self, cache_gib: float) -> float:
        return (self.weights_gib + cache_gib) / self._free_gib() if cache_gib > 0 else 1

    def _free_gib(self) -> float:
        return self.memory_gib - CONTEXT_GIB - self.libraries_gib

    def _reserve_gib(self) -> float:
        split, graphed = self.replica.parallelism, self.settings.max_graph_requests
        ranks = self.replica.joined_gpus // split.tp_size
        mib = MIB_A_TOKEN * max(self.tokens * ranks, FEWEST_TOKENS)
        mib += FIXED_MIB + MIB_A_GPU * split.gpus + MIB_A_GRAPHED_SEQUENCE * graphed
        if ranks > 1:
            padded_mib = MIB_A_PADDED_SEQUENCE_IF_LARGE if graphed > LARGE_GRAPH else MIB_A_PADDED_SEQUENCE
            mib += padded_mib * graphed * ranks
        return max(mib / MIB_A_GIB, LARGE_GPU_RESERVE_GIB if self.memory_gib > LARGE_GPU_GIB else 0)
