"""The description of a deployment: what is simulated, and what a plan's command launches."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from perfdb.core.plans import Mode
from perfdb.serving.cost.correction import Correction
from perfdb.serving.cost.overheads import Accuracy, Overheads, usual_accuracy
from perfdb.serving.cost.step_model import StepModel
from perfdb.serving.engines.disaggregated import DISAGGREGATED_ACCURACY
from perfdb.serving.engines.engine import Engine
from perfdb.serving.engines.memory import MemoryBudget
from perfdb.serving.engines.registry import engine_of
from perfdb.serving.engines.scheduling.cache import BlockCache
from perfdb.serving.engines.scheduling.scheduler import Scheduler
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.engines.validated import is_validated
from perfdb.serving.models.replica import GIB, Replica

Router = Literal["round_robin", "least_loaded", "cache_aware"]

SLOPE_TOKENS = 4096  # a state's growth is measured over this many tokens, as some layers add to it in lumps


class CacheLayout(NamedTuple):
    """One attention rank's cache, in blocks of the state that grows with every token."""

    blocks: int
    block_bytes: float
    has_fixed_state: bool  # sliding windows or recurrent layers take blocks of this cache too


class MeasuredAccuracy(NamedTuple):
    """On a calibration's runs. It says nothing of the other mode."""

    mode: Mode
    accuracy: Accuracy


@dataclass(frozen=True)
class ReplicaGroup:
    """`count` identical replicas."""

    replica: Replica
    settings: EngineSettings
    memory: MemoryBudget
    step_model: StepModel
    count: int = 1
    kv_cache_tokens: int | None = None  # in place of what `memory` leaves room for
    borrowed: str = ""  # which of its tables are other devices', in words
    simulated_ranks: int | None = None  # if only so many of a replica's attention ranks stand for all

    @property
    def engine(self) -> Engine:
        return engine_of(self.settings.engine)

    def scheduler(self, cache_blocks: int) -> Scheduler:
        """Each stage of a pipeline has a microbatch of its own, so a turn has a token budget for each."""
        budget = self.settings.max_num_batched_tokens * self.replica.parallelism.pp_size
        cache = BlockCache(cache_blocks, self.settings.block_size, self.settings.prefix_caching)
        return self.engine.scheduler(self.settings.changed(max_num_batched_tokens=budget), cache)

    @property
    def gpus(self) -> int:
        return self.count * self.replica.parallelism.gpus

    @property
    def holds_weights(self) -> bool:
        """A stated cache sets aside the engine's share of the memory, but not the memory's size."""
        if self.kv_cache_tokens:
            return self.memory.weights_gib < (self.replica.device.memory_gib or 0)
        return self.memory.cache_room_gib > 0

    @property
    def overflow_gib(self) -> float:
        """By how much a stated cache, with the weights and the workspace, exceeds a GPU's whole memory."""
        if not self.kv_cache_tokens:
            return 0
        cache_gib = self.replica.state_bytes(self.kv_cache_tokens) / GIB
        held_gib = self.memory.weights_gib + self.memory.workspace_gib + cache_gib
        return max(0, held_gib - (self.replica.device.memory_gib or 0))

    def cache_layout(self, longest: int) -> CacheLayout:
        """For requests of up to `longest` tokens. If no state still grows by then, blocks are of the mean."""
        state_bytes, block_size = self.replica.state_bytes, self.settings.block_size
        growth = (state_bytes(longest + SLOPE_TOKENS) - state_bytes(longest)) / SLOPE_TOKENS
        mean = state_bytes(longest) / longest
        block_bytes = block_size * (min(growth, mean) or mean)
        if self.kv_cache_tokens:
            return CacheLayout(self.kv_cache_tokens // block_size, block_bytes, False)
        blocks = int(max(0, self.memory.cache_room_gib) * GIB / block_bytes)
        return CacheLayout(blocks, block_bytes, not math.isclose(growth, mean))

    def fixed_blocks(self, layout: CacheLayout, length: int) -> int:
        """The state of a request that ends at this length, besides its blocks of tokens."""
        if not layout.has_fixed_state:
            return 0
        blocks = self.replica.state_bytes(length) / layout.block_bytes
        return max(0, round(blocks - length / self.settings.block_size))

    def capacity(self, length: int) -> int:
        """How many requests of this length the cache of one attention rank holds."""
        if not self.holds_weights:
            return 0
        layout = self.cache_layout(length)
        return layout.blocks // (-(-length // self.settings.block_size) + self.fixed_blocks(layout, length))


@dataclass(frozen=True)
class Deployment:
    """With a `prefill` group, the `main` one only decodes."""

    model: str
    framework: str
    version: str | None
    main: ReplicaGroup
    prefill: ReplicaGroup | None
    router: Router
    calibration: str | None = None  # the name of the one that corrected the step models
    measured: MeasuredAccuracy | None = None  # if its runs were of these very kernels
    warnings: tuple[str, ...] = ()

    @property
    def overheads(self) -> Overheads:
        return self.main.step_model.overheads

    def corrected(self, correction: Correction) -> "Deployment":
        def changed(group: ReplicaGroup) -> ReplicaGroup:
            return replace(group, step_model=group.step_model.corrected(correction))

        return replace(self, main=changed(self.main), prefill=self.prefill and changed(self.prefill))

    @property
    def groups(self) -> tuple[ReplicaGroup, ...]:
        """In the order that a request passes them."""
        return (self.prefill, self.main) if self.prefill else (self.main,)

    @property
    def gpus(self) -> int:
        return sum(group.gpus for group in self.groups)

    @property
    def mode(self) -> Mode:
        return "disaggregated" if self.prefill else "aggregated"

    @property
    def is_calibrated(self) -> bool:
        return self.measured is not None and self.measured.mode == self.mode

    @property
    def accuracy(self) -> Accuracy:
        if self.measured and self.is_calibrated:
            return self.measured.accuracy
        return DISAGGREGATED_ACCURACY if self.prefill else usual_accuracy()

    @property
    def is_borrowed(self) -> bool:
        return any(group.borrowed for group in self.groups)

    @property
    def validated(self) -> bool:
        return not self.is_borrowed and all(
            is_validated(group.replica.device, self.framework, self.mode, group.replica.parallelism)
            for group in self.groups
        )
