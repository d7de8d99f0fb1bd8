"""The settings of an engine. A new one is a field here, with its default and its flag in each engine."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Generic, Literal, Never, Self, TypeVar

from packaging.version import Version
from pydantic import BaseModel, ConfigDict, Field, model_validator

from perfdb.core.errors import PerfDBError, shown
from perfdb.core.fields import parse_text
from perfdb.core.plans import Role
from perfdb.core.values import CHOICE, REAL, WHOLE, Count, CountOrZero, Positive, Share, Switch, checked
from perfdb.core.versions import release_number
from perfdb.serving.workloads.workload import Workload

MAX_SPECULATIVE_TOKENS = 32
MAX_BLOCK_SIZE = 2**16  # in vLLM a block holds a recurrent state, and so some thousand tokens
MAX_HOST_CACHE_GIB = 10**6

Unset = TypeVar("Unset")


@dataclass(frozen=True)
class Tried:
    """Marks a setting that a plan searches, as it does not change the model's output, with its values."""

    values: tuple[Any, ...]


def _setting(title: str, description: str) -> Any:
    return Field(None, title=title, description=description)


def _release_text(name: str, value: object) -> str:
    if not release_number(text := parse_text(name, value)):
        raise PerfDBError(f"{name} is {shown(value)}; it must be a release's number, such as 0.24.0")
    return text


class Settings(BaseModel, Generic[Unset]):
    """Every setting of an engine that a user may give. Limits are those of one attention rank.

    A query has `Settings[None]`, where None leaves a setting to the engine. `EngineSettings` has them all.
    """

    model_config = ConfigDict(frozen=True)

    engine_version: Annotated[str, checked(_release_text)] | Unset = _setting(
        "Engine release", "The release whose rules, defaults and flags apply; by default version"
    )
    max_model_len: Count | None = _setting(
        "Longest request, tokens",
        "A request with more prompt and output is rejected; by default the model's context",
    )
    max_num_batched_tokens: Annotated[
        Count | Unset, Tried((256, 512, 768, 1024, 1536, 2048, 4096, 8192, 16384))
    ] = _setting("Most tokens a step", "The most tokens in a step")
    max_num_seqs: Annotated[Count | Unset, Tried((8, 16, 32, 64, 128, 256, 512, 1024, 2048))] = _setting(
        "Most running requests", "The most running requests"
    )
    block_size: Annotated[int, Field(ge=1, le=MAX_BLOCK_SIZE), WHOLE] | Unset = _setting(
        "Cache block, tokens", "Tokens in a block of the cache"
    )
    memory_fraction: Share | None = _setting(
        "Share of GPU memory", "Of a GPU's memory, for weights, workspace and cache together"
    )
    kv_cache_tokens: Count | None = _setting(
        "Cache size, tokens", "The cache of one attention rank, in place of the computed one"
    )
    host_cache_gib: Annotated[float, Field(ge=0, le=MAX_HOST_CACHE_GIB), REAL] | None = _setting(
        "Host cache, GiB", "Host memory that keeps evicted blocks, for one replica; none by default"
    )
    host_copy_gbps: Positive | None = _setting(
        "Copies to the host, GB/s",
        "Between one GPU and the host cache, as profile measures; by default from the device's host link",
    )
    prefix_caching: Annotated[Switch | Unset, Tried((True, False))] = _setting(
        "Prefix caching", "Whether prompts reuse cached prefixes"
    )
    overlap_scheduling: Switch | Unset = _setting(
        "Overlapped scheduling", "Whether the host prepares a step while the GPU runs the last"
    )
    chunked_prefill: Switch | Unset = _setting(
        "Chunked prefill", "Whether a prompt may be split to fill a step"
    )
    mixed_chunk: Switch | Unset = _setting(
        "Mixed steps", "Whether SGLang runs prompts and decodes in the same step"
    )
    # Larger graphs take long to capture, and a larger step keeps the GPU busy without one.
    max_graph_tokens: Annotated[CountOrZero | Unset, Tried((512, 1024, 2048, 4096))] = _setting(
        "Largest CUDA graph, tokens", "The largest step under a CUDA graph; 0 for no graphs"
    )
    attention_backend: Annotated[Literal["auto", "perfdb"], CHOICE] | None = _setting(
        "Attention back end",
        "perfdb runs MLA decode in perfdb's kernel, on vLLM; auto leaves it to the engine",
    )
    ignore_eos: Switch | Unset = _setting(
        "Whole outputs",
        "Whether requests ask for their whole output, as benchmarks do; by default, unless they are a trace",
    )
    speculative_tokens: Annotated[int, Field(ge=0, le=MAX_SPECULATIVE_TOKENS), WHOLE] | Unset = _setting(
        "Draft tokens a step", "Draft tokens a step"
    )
    acceptance_length: Annotated[float, Field(ge=1, le=MAX_SPECULATIVE_TOKENS + 1), REAL] | Unset = _setting(
        "Accepted tokens a step", "The mean tokens that a step yields a request, with speculative_tokens"
    )

    @model_validator(mode="after")
    def _check_acceptance(self) -> Self:
        stated = self.stated_settings()
        length, drafts = stated.get("acceptance_length", 1), stated.get("speculative_tokens", 0)
        if length > drafts + 1:
            raise PerfDBError(
                f"acceptance_length is {length:g}, but with {drafts} speculative_tokens "
                f"a step yields at most {drafts + 1}"
            )
        return self

    @property
    def runs_perfdb_decode(self) -> bool:
        return self.attention_backend == "perfdb"

    def stated_settings(self) -> dict[str, Any]:
        """Returns the settings that have a value, by name."""
        return {name: value for name in Settings.model_fields if (value := getattr(self, name)) is not None}


TRIED_VALUES = {
    name: mark.values
    for name, field in Settings[None].model_fields.items()
    for mark in field.metadata
    if isinstance(mark, Tried)
}


class Asked(Settings[None]):
    """What an engine's defaults may depend on, besides the replica."""

    engine_version: str
    role: Role

    def is_since(self, release: str) -> bool:
        return _is_since(self.engine_version, release)


class EngineSettings(Settings[Never]):
    """The settings with which a replica runs, and what follows from them in its engine."""

    engine: str
    role: Role
    given: frozenset[str]  # the names of those that the query stated
    max_graph_prompt_tokens: int  # a larger step with a prompt is launched kernel by kernel
    graph_padding: tuple[tuple[int, int], ...]  # up to so many tokens, pad to a multiple of this

    def changed(self, **values: Any) -> Self:
        return self.model_copy(update=values)

    def is_since(self, release: str) -> bool:
        return _is_since(self.engine_version, release)

    @property
    def has_host_cache(self) -> bool:
        """A pool that only decodes is sent its prompts' blocks, so it has none."""
        return bool(self.host_cache_gib) and self.role != "decode"

    @property
    def max_decode_tokens(self) -> int:
        """Returns the tokens of the largest step of decodes, padded."""
        return self.padded(self.max_num_seqs) * (1 + self.speculative_tokens)

    @property
    def max_graph_requests(self) -> int:
        """Returns the decodes in the largest graph that a step can use."""
        return min(self.max_graph_tokens, self.max_decode_tokens) // (1 + self.speculative_tokens)

    def reuses(self, workload: Workload) -> bool:
        """Tells whether any of its prompts can hit the cache."""
        return self.prefix_caching and workload.shares_tokens

    def accepts(self, lengths: Any) -> Any:
        """Tells whether a request is within `max_model_len`, for one length or for an array of them."""
        return lengths <= (self.max_model_len or math.inf)

    def padded(self, tokens: int) -> int:
        """Returns the size of the graph that runs so many tokens."""
        for up_to, multiple in self.graph_padding:
            if tokens <= up_to:
                return -(-tokens // multiple) * multiple
        return tokens

    def graph_sizes(self, most: int) -> list[int]:
        """Returns the sizes that graphs of up to so many tokens have."""
        sizes = [0]
        for up_to, multiple in self.graph_padding:
            sizes += range((sizes[-1] // multiple + 1) * multiple, min(most, up_to) + 1, multiple)
        return sizes[1:]


@lru_cache
def _is_since(version: str, release: str) -> bool:
    """A candidate such as 1.3.0rc20 counts as its release."""
    return Version(Version(version).base_version) >= Version(release)
