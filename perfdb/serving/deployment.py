"""The description of a deployment: what is simulated, and what a plan's command launches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from perfdb.core.capacity import Prior
from perfdb.core.fields import MAX_SIZE
from perfdb.core.plans import Mode
from perfdb.serving.cost.correction import Correction
from perfdb.serving.cost.overheads import Accuracy, Overheads
from perfdb.serving.cost.roofline import RooflineTables
from perfdb.serving.cost.step_model import StepModel
from perfdb.serving.engines.cache import CacheLayout
from perfdb.serving.engines.engine import Engine
from perfdb.serving.engines.memory import MemoryBudget
from perfdb.serving.engines.registry import engine_of
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.models.replica import Replica

Router = Literal["round_robin", "least_loaded", "cache_aware", "session_affinity"]


class Measured(NamedTuple):
    """What a calibration's runs showed of these very kernels. It says nothing of the other mode."""

    mode: Mode
    accuracy: Accuracy
    sizes: Mapping[str, Sequence[int]]  # the least and the greatest that they had, by the name of a curve
    launches_alike: bool  # the same steps ran under CUDA graphs


@dataclass(frozen=True)
class ReplicaGroup:
    """`count` identical replicas."""

    replica: Replica
    settings: EngineSettings
    memory: MemoryBudget
    step_model: StepModel
    count: int = 1
    borrowed: str = ""  # which of its tables are other devices', in words
    simulated_ranks: int | None = None  # if only so many of a replica's attention ranks stand for all

    @property
    def engine(self) -> Engine:
        return engine_of(self.settings.engine)

    @property
    def gpus(self) -> int:
        return self.count * self.replica.parallelism.gpus

    @property
    def holds_weights(self) -> bool:
        """A stated cache sets aside the engine's share of the memory, but not the memory's size."""
        if self.settings.kv_cache_tokens:
            return self.memory.weights_gib < (self.replica.device.memory_gib or 0)
        return self.memory.cache_room_gib > 0

    @property
    def overflow_gib(self) -> float:
        """Returns by how much a stated cache, the weights and the workspace exceed a GPU's whole memory."""
        if not self.settings.kv_cache_tokens:
            return 0
        held_gib = self.memory.weights_gib + self.memory.workspace_gib + self.cache.size_gib
        return max(0, held_gib - (self.replica.device.memory_gib or 0))

    @cached_property
    def cache(self) -> CacheLayout:
        """Returns the cache of one attention rank, laid out for the longest request that the engine takes."""
        return self.cache_layout(self.settings.max_model_len or MAX_SIZE)

    def cache_layout(self, longest: int) -> CacheLayout:
        return self.engine.cache(self.replica, self.settings, self.memory.cache_room_gib, longest)

    def capacity(self, length: int) -> int:
        """Returns how many requests of this length the cache of one attention rank holds."""
        return self.cache_layout(length).capacity(length) if self.holds_weights else 0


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
    measured: Measured | None = None
    warnings: tuple[str, ...] = ()

    @property
    def overheads(self) -> Overheads:
        return self.main.step_model.overheads

    def corrected(self, correction: Correction) -> "Deployment":
        def changed(group: ReplicaGroup) -> ReplicaGroup:
            return replace(group, step_model=group.step_model.corrected(correction))

        return replace(self, main=changed(self.main), prefill=self.prefill and changed(self.prefill))

    def without_tokenizing(self) -> "Deployment":
        correction = self.main.step_model.correction
        return self.corrected(correction._replace(overheads=self.overheads._replace(tokenize_us=0)))

    def with_counts(self, counts: Sequence[int]) -> "Deployment":
        """Returns the deployment with so many replicas in each of its groups."""
        prefill = self.prefill and replace(self.prefill, count=counts[0])
        return replace(self, prefill=prefill, main=replace(self.main, count=counts[-1]))

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(group.count for group in self.groups)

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
    def prior(self) -> Prior:
        if isinstance(self.main.step_model.tables, RooflineTables):
            return "roofline"
        return "borrowed" if self.is_borrowed else "tables"

    @property
    def is_borrowed(self) -> bool:
        return any(group.borrowed for group in self.groups)
