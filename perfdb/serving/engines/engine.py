"""The description of an engine, which is all that the rest of perfdb knows of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from perfdb.core.errors import PerfDBError
from perfdb.core.versions import release_number
from perfdb.serving.engines.launch import Launch
from perfdb.serving.engines.memory import Footprint
from perfdb.serving.engines.scheduling.scheduler import Scheduler
from perfdb.serving.engines.settings import EngineSettings, Settings
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.replica import Replica
from perfdb.serving.workloads.workload import Workload

DRAFT_ACCEPTANCE = 0.7  # of each draft token, where none is given; published rates are 0.6 to 0.9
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
    releases: tuple[str, ...]  # whose source was read; the first applies where nothing names a release
    defaults: Callable[[Replica, str], dict[str, Any]]  # those that differ from COMMON_DEFAULTS
    scheduler: type[Scheduler]
    memory: type[Footprint]
    can_run: Callable[[Parallelism], bool]  # whether its flags can split a model so
    command: Callable[[Launch], list[str]]
    fp8_dtype: str = "fp8"  # the format in which it serves a 16-bit checkpoint as fp8

    def settings(
        self, replica: Replica, version: str | None, given: Settings[None], workload: Workload
    ) -> EngineSettings:
        """Returns the given settings, with this release's defaults for the others.

        `version` is that of the engine's tables, which may be a label such as a commit.
        """
        stated = given.stated_settings()
        numbered = version if version and release_number(version) else self.releases[0]
        release = stated.setdefault("engine_version", numbered)
        values = COMMON_DEFAULTS | self.defaults(replica, release)
        values["ignore_eos"] = workload.is_benchmark
        if stated.get("max_graph_tokens", values["max_graph_tokens"]) != values["max_graph_tokens"]:
            values["max_graph_prompt_tokens"] = values["max_graph_prompt_tokens"] and given.max_graph_tokens
        values["acceptance_length"] = sum(
            DRAFT_ACCEPTANCE**accepted for accepted in range((given.speculative_tokens or 0) + 1)
        )
        settings = EngineSettings.model_construct(**values | stated, engine=self.name)

        # Without chunks, an engine refuses a prompt over its budget, and one near it waits for decodes.
        longest_prompt = int(workload.isl.max())
        decode_tokens = settings.max_num_seqs * (settings.speculative_tokens + 1)
        if given.chunked_prefill is None and longest_prompt + decode_tokens > settings.max_num_batched_tokens:
            settings = settings.changed(chunked_prefill=True)
        self._check(settings, longest_prompt)
        return settings

    def _check(self, settings: EngineSettings, longest_prompt: int) -> None:
        budget, drafts = settings.max_num_batched_tokens, settings.speculative_tokens
        if budget <= drafts:
            raise PerfDBError(
                f"max_num_batched_tokens is {budget}; one decode with its drafts takes {drafts + 1}"
            )
        if not settings.mixed_chunk and not self.scheduler.SEPARATES_PROMPTS:
            raise PerfDBError("only SGLang keeps prompts and decodes apart; leave out mixed_chunk")
        if not settings.chunked_prefill and longest_prompt > budget:
            raise PerfDBError(
                f"a prompt of {longest_prompt} tokens exceeds max_num_batched_tokens, which is {budget}; "
                "raise that, or allow chunked_prefill"
            )
