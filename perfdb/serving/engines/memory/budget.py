"""The memory of one GPU of a replica."""

from dataclasses import dataclass

from perfdb.serving.engines.memory.accounting import accounting_of
from perfdb.serving.engines.memory.footprint import CONTEXT_GIB, Footprint
from perfdb.serving.models.replica import Replica


@dataclass(frozen=True)
class MemoryBudget:
    weights_gib: float
    workspace_gib: float  # activations, CUDA graphs, and the buffers of libraries and collectives
    usable_gib: float  # for weights, workspace and cache together
    memory_fraction: float  # the same, as a share of the GPU's memory
    flag_value: float  # of the engine's own memory setting, each of which is a share of something else

    @property
    def cache_room_gib(self) -> float:
        """Negative if the weights and workspace alone do not fit."""
        return self.usable_gib - self.weights_gib - self.workspace_gib


def memory_of(
    replica: Replica,
    framework: str,
    version: str | None,
    memory_fraction: float | None,
    max_num_batched_tokens: int,
    max_num_seqs: int,
) -> MemoryBudget:
    """The two limits are those of one attention rank."""
    accounting = accounting_of(framework, version)
    held = Footprint(replica, max_num_batched_tokens, max_num_seqs)
    workspace_gib = accounting.workspace_gib(held)
    fixed_gib = held.weights_gib + workspace_gib
    if memory_fraction:
        usable_gib = memory_fraction * held.memory_gib
    else:
        usable_gib = fixed_gib + accounting.default_cache_gib(held)
    usable_gib = max(0, min(usable_gib, held.memory_gib - CONTEXT_GIB))
    flag_value = accounting.flag_value(held, usable_gib - fixed_gib)
    return MemoryBudget(held.weights_gib, workspace_gib, usable_gib, usable_gib / held.memory_gib, flag_value)
