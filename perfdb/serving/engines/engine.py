"""The description of an engine, which is all that the rest of perfdb knows of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from perfdb.core.errors import PerfDBError
from perfdb.core.plans import Role
from perfdb.core.versions import release_number
from perfdb.serving.engines.cache import CacheLayout
from perfdb.serving.engines.launch import Command, Container, Launch
from perfdb.serving.engines.memory import Footprint
from perfdb.serving.engines.scheduling.scheduler import Scheduler
from perfdb.serving.engines.settings import Asked, EngineSettings, Settings
from perfdb.serving.models.kernel_calls.calls import DeepEpMode
from perfdb.serving.models.kernel_calls.decode_kernels import DecodeKernel
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.replica import Replica
from perfdb.serving.workloads.workload import Workload

DRAFT_ACCEPTANCE = 0.7  # of each draft token, where none is given; published rates are 0.6 to 0.9
LARGEST_GRAPH_TOKENS = 2**16  # thousands of graphs, which no GPU has room for
COMMON_DEFAULTS: dict[str, Any] = {
    "prefix_caching": True,
    "overlap_scheduling": True,
    "chunked_prefill": True,
    "mixed_chunk": True,
    "speculative_tokens": 0,
}


@dataclass(frozen=True)
class Engine:
    name: str  # as a query's `framework` gives it
    title: str
    releases: tuple[str, ...]  # whose source was read; the first applies where nothing names a release
    defaults: Callable[[Replica, Asked], dict[str, Any]]  # those that differ from COMMON_DEFAULTS
    adjusted: Callable[[Replica, EngineSettings], EngineSettings]  # overrides or refuses what it cannot run
    scheduler: type[Scheduler]
    memory: type[Footprint]
    cache: type[CacheLayout]
    can_run: Callable[[Parallelism], bool]  # whether its flags can split a model so
    command: Callable[[Launch], Command]
    container: Container
    fp8_dtype: str = "fp8"  # the format in which it serves a 16-bit checkpoint as fp8
    deepep_modes: Mapping[Role, DeepEpMode] = field(default_factory=dict)  # where that is not `auto`
    mla_decode: Callable[[Replica], DecodeKernel | None] = lambda replica: None  # its own choice, if known
    takes_perfdb_decode: bool = False  # perfdb has a plugin for it

    def settings(
        self,
        replica: Replica,
        version: str | None,
        given: Settings[None],
        workload: Workload,
        role: Role = "both",
    ) -> EngineSettings:
        """Returns the settings with which the engine runs the replica, given these.

        `version` is that of the engine's tables, which may be a label such as a commit.
        """
        stated = given.stated_settings()
        numbered = version if version and release_number(version) else self.releases[0]
        known: dict[str, Any] = {"engine_version": numbered, "role": role} | stated
        values: dict[str, Any] = COMMON_DEFAULTS | {
            "engine": self.name,
            "given": frozenset(stated),
            "max_model_len": replica.architecture.context_length or None,
            "ignore_eos": workload.is_benchmark,
            "acceptance_length": sum(DRAFT_ACCEPTANCE**n for n in range((given.speculative_tokens or 0) + 1)),
        }
        values |= self.defaults(replica, Asked.model_construct(**known)) | known
        values["max_graph_tokens"] = min(values["max_graph_tokens"], LARGEST_GRAPH_TOKENS)
        settings = self.adjusted(replica, _for_prompts(EngineSettings.model_construct(**values), workload))
        if not settings.mixed_chunk and not self.scheduler.SEPARATES_PROMPTS:
            raise PerfDBError(
                f"{self.title} runs prompts and decodes in the same step; leave out mixed_chunk"
            )
        if settings.runs_perfdb_decode and not self.takes_perfdb_decode:
            raise PerfDBError(
                f"{self.title} cannot run perfdb's decode, as vLLM can; leave out attention_backend",
                "unsupported",
            )
        room_gib = self.memory(replica, settings).budget().cache_room_gib
        layout = self.cache(replica, settings, room_gib, settings.max_model_len or 1)
        if settings.has_host_cache:
            layout.check_host_cache()
        return settings.changed(max_num_seqs=max(1, layout.most_running()))


def _for_prompts(settings: EngineSettings, workload: Workload) -> EngineSettings:
    """Without chunks, an engine refuses a prompt over its budget, and one near it waits for decodes."""
    budget, drafts = settings.max_num_batched_tokens, settings.speculative_tokens
    if budget <= drafts:
        raise PerfDBError(
            f"max_num_batched_tokens is {budget}; one decode with its drafts takes {drafts + 1}"
        )
    if settings.chunked_prefill:
        return settings
    longest = int(workload.isl.max(initial=0, where=settings.accepts(workload.isl + workload.osl)))
    if "chunked_prefill" not in settings.given:
        return settings.changed(chunked_prefill=longest + settings.max_num_seqs * (drafts + 1) > budget)
    if longest > budget:
        raise PerfDBError(
            f"a prompt of {longest} tokens exceeds max_num_batched_tokens, which is {budget}; "
            "raise that, or allow chunked_prefill"
        )
    return settings
