"""How TensorRT-LLM sizes its cache."""

from perfdb.serving.engines.memory import CONTEXT_GIB, Footprint

FREE_FRACTION = 0.9


class TrtllmMemory(Footprint):
    """free_gpu_memory_fraction is the cache's share of what is free once a full step has run."""

    def default_cache_gib(self) -> float:
        return FREE_FRACTION * self._free_gib()

    def flag_value(self, cache_gib: float) -> float:
        return cache_gib / self._free_gib() if cache_gib > 0 else FREE_FRACTION

    def _free_gib(self) -> float:
        return self.memory_gib - CONTEXT_GIB - self.weights_gib - self.workspace_gib()
