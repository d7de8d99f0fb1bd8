"""How vLLM sizes its cache."""

from perfdb.serving.engines.memory import CONTEXT_GIB, Footprint

PROFILED_BYTES_A_LOGIT = 14  # to size its cache, vLLM also draws top-k and top-p for every sequence


class VllmMemory(Footprint):
    """--gpu-memory-utilization is the share for weights, workspace and cache, and from 0.21 for graphs."""

    def workspace_gib(self) -> float:
        return self.activations_gib(self.settings.max_num_seqs, PROFILED_BYTES_A_LOGIT) + self.libraries_gib

    def default_cache_gib(self) -> float:
        since = self.settings.is_since
        utilization = 1.0 if since("0.35") else 0.92 if since("0.21") else 0.9
        return min(utilization * self.memory_gib, self.memory_gib - CONTEXT_GIB) - self._counted_gib()

    def flag_value(self, cache_gib: float) -> float:
        return min(1, (self._counted_gib() + cache_gib) / self.memory_gib)

    def _counted_gib(self) -> float:
        graphs_gib = self.graphs_gib if self.settings.is_since("0.21") else 0
        return self.weights_gib + self.workspace_gib() + graphs_gib
