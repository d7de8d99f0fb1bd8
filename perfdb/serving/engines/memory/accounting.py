"""Each engine's way to size its cache. docs/checkpoints.md has the rules in words."""

from dataclasses import dataclass
from typing import Protocol

from packaging.version import Version

from perfdb.serving.engines.memory.footprint import CONTEXT_GIB, Footprint
from perfdb.serving.engines.releases import OLDEST, release_of

MIB_A_GIB = 1024
PLAIN_BYTES_A_LOGIT = 6  # in 16 and in 32 bits
PROFILED_BYTES_A_LOGIT = 14  # to size its cache, vLLM also draws top-k and top-p for every sequence
LARGEST_GRAPH = 512  # sequences


class Accounting(Protocol):
    def workspace_gib(self, held: Footprint) -> float: ...

    def default_cache_gib(self, held: Footprint) -> float: ...

    def flag_value(self, held: Footprint, cache_gib: float) -> float:
        """The value of the engine's own memory setting that gives this cache."""


@dataclass(frozen=True)
class Vllm:
    """--gpu-memory-utilization is the share for weights, workspace and cache, and from 0.21 for graphs."""

    utilization: float
    counts_graphs: bool

    def workspace_gib(self, held: Footprint) -> float:
        return held.activations_gib(held.sequences, PROFILED_BYTES_A_LOGIT) + held.libraries_gib

    def default_cache_gib(self, held: Footprint) -> float:
        return self._most_gib(held) - self._counted_gib(held)

    def flag_value(self, held: Footprint, cache_gib: float) -> float:
        return min(1, (self._counted_gib(held) + cache_gib) / held.memory_gib)

    def _most_gib(self, held: Footprint) -> float:
        return min(self.utilization * held.memory_gib, held.memory_gib - CONTEXT_GIB)

    def _counted_gib(self, held: Footprint) -> float:
        return held.weights_gib + self.workspace_gib(held) + (held.graphs_gib if self.counts_graphs else 0)


def _serving_workspace_gib(held: Footprint) -> float:
    sampled = min(held.sequences, LARGEST_GRAPH)
    return held.activations_gib(sampled, PLAIN_BYTES_A_LOGIT) + held.libraries_gib + held.graphs_gib


class Sglang:
    """--mem-fraction-static is the share for weights and cache, of what is free before loading.

    Its default leaves a reserve, which SGLang 1.0.1 works out from these constants.
    """

    FIXED_MIB = 512
    MIB_A_GPU = 128
    MIB_A_TOKEN, FEWEST_TOKENS = 1.5, 2048
    MIB_A_GRAPHED_SEQUENCE = 2
    MIB_A_PADDED_SEQUENCE, MIB_A_PADDED_SEQUENCE_IF_LARGEST = 3, 4.5  # for each rank, under attention DP
    LARGE_GPU_GIB, LARGE_GPU_RESERVE_GIB = 60, 10
    LARGEST_GPU_GIB = 160

    def workspace_gib(self, held: Footprint) -> float:
        return _serving_workspace_gib(held)

    def default_cache_gib(self, held: Footprint) -> float:
        return (1 - self._reserve_gib(held) / held.memory_gib) * self._free_gib(held) - held.weights_gib

    def flag_value(self, held: Footprint, cache_gib: float) -> float:
        return (held.weights_gib + cache_gib) / self._free_gib(held) if cache_gib > 0 else 1

    def _free_gib(self, held: Footprint) -> float:
        return held.memory_gib - CONTEXT_GIB - held.libraries_gib

    def _reserve_gib(self, held: Footprint) -> float:
        split, graphed = held.replica.parallelism, self._largest_graph(held)
        ranks = held.replica.joined_gpus // split.tp_size
        mib = self.MIB_A_TOKEN * max(held.tokens * ranks, self.FEWEST_TOKENS)
        mib += self.FIXED_MIB + self.MIB_A_GPU * split.gpus + self.MIB_A_GRAPHED_SEQUENCE * graphed
        if ranks > 1:
            is_largest = graphed == LARGEST_GRAPH
            padded_mib = self.MIB_A_PADDED_SEQUENCE_IF_LARGEST if is_largest else self.MIB_A_PADDED_SEQUENCE
            mib += padded_mib * graphed * ranks
        return max(mib / MIB_A_GIB, self.LARGE_GPU_RESERVE_GIB if held.memory_gib > self.LARGE_GPU_GIB else 0)

    def _largest_graph(self, held: Footprint) -> int:
        is_wide = held.replica.parallelism.stage_gpus >= 4
        if held.memory_gib < self.LARGE_GPU_GIB:
            return 160 if is_wide else 128
        return LARGEST_GRAPH if is_wide or held.memory_gib >= self.LARGEST_GPU_GIB else 256


class Trtllm:
    """free_gpu_memory_fraction is the cache's share of what is free once a full step has run."""

    FREE_FRACTION = 0.9

    def workspace_gib(self, held: Footprint) -> float:
        return _serving_workspace_gib(held)

    def default_cache_gib(self, held: Footprint) -> float:
        return self.FREE_FRACTION * self._free_gib(held)

    def flag_value(self, held: Footprint, cache_gib: float) -> float:
        return cache_gib / self._free_gib(held) if cache_gib > 0 else self.FREE_FRACTION

    def _free_gib(self, held: Footprint) -> float:
        return held.memory_gib - CONTEXT_GIB - held.weights_gib - self.workspace_gib(held)


# Each holds from the first release that is known to have it.
VLLM_RELEASES = {
    OLDEST: Vllm(0.9, counts_graphs=False),
    Version("0.21"): Vllm(0.92, counts_graphs=True),
    Version("0.35"): Vllm(1.0, counts_graphs=True),
}
_OTHERS: dict[str, Accounting] = {"sglang": Sglang(), "trtllm": Trtllm()}


def accounting_of(framework: str, version: str | None) -> Accounting:
    """An engine that perfdb does not know is taken to count as vLLM does."""
    if framework in _OTHERS:
        return _OTHERS[framework]
    release = release_of(version if framework == "vllm" else None) or OLDEST
    return VLLM_RELEASES[max(first for first in VLLM_RELEASES if first <= release)]
