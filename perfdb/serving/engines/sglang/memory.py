"""How SGLang sizes its cache."""

from functools import cached_property

from perfdb.serving.engines.memory import CONTEXT_GIB, Footprint
from perfdb.serving.models.replica import GIB, Replica

MIB_A_GIB = 1024
LOADED_SCALE_BYTES = 4

# SGLang works out the reserve that its default leaves from these.
FIXED_MIB = 512
MIB_A_GPU = 128
MIB_A_TOKEN, FEWEST_TOKENS = 1.5, 2048
MIB_A_GRAPHED_SEQUENCE = 2
MIB_A_PADDED_SEQUENCE, MIB_A_PADDED_SEQUENCE_IF_LARGE = 3, 4.5  # for each rank, under attention DP
LARGE_GPU_GIB, LARGE_GPU_RESERVE_GIB = 60, 10
LARGE_GRAPH = 300  # requests


def mxfp4_backend(replica: Replica) -> str | None:
    """Returns the backend that must be named for the MXFP4 experts of an FP8 checkpoint, as DeepSeek-V4's."""
    if not replica.architecture.experts or replica.uses_all_to_all:
        return None
    if "mxfp4" not in replica.main_dtype("experts") or replica.main_dtype("dense") != "fp8_block":
        return None
    return "flashinfer_mxfp4" if replica.device.sm_version in (100, 103) else "marlin"


class SglangMemory(Footprint):
    """--mem-fraction-static is the share for weights and cache, of what is free before loading."""

    @property
    def low_latency_tokens(self) -> int:
        return self.settings.max_decode_tokens

    @cached_property
    def weights_gib(self) -> float:
        """Before 1.0, the float32 scales that MXFP4 experts are loaded with stay beside Marlin's own."""
        if self.settings.is_since("1.0") or mxfp4_backend(self.replica) != "marlin":
            return super().weights_gib
        scales = sum(
            weight.matrices * weight.n * weight.k / stored.scale_block
            for weight, stored in self.replica.weights()
            if weight.role == "experts" and "mxfp4" in stored.dtype
        )
        return super().weights_gib + LOADED_SCALE_BYTES * scales / GIB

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
