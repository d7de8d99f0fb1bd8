"""An engine's scheduler settings, and their defaults by version and GPU."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Generic, NamedTuple, Never, Self, TypeVar

from packaging.version import Version
from pydantic import BaseModel, ConfigDict, Field, model_validator

from perfdb.core.devices import Device
from perfdb.core.errors import PerfDBError
from perfdb.core.values import REAL, WHOLE, Count, CountOrZero, Share, Switch
from perfdb.serving.engines.releases import OLDEST, release_of
from perfdb.serving.models.parallelism import Parallelism

ENGINES = ("vllm", "sglang", "trtllm")
USUAL_ENGINE = "vllm"  # whose scheduler stands in when the tables are of another framework, such as torch


MAX_SPECULATIVE_TOKENS = 32
MAX_BLOCK_SIZE = 4096

Unset = TypeVar("Unset")


def _setting(title: str, description: str) -> Any:
    return Field(None, title=title, description=description)


class Settings(BaseModel, Generic[Unset]):
    """Every setting of an engine that a user may give. Limits are those of one attention rank.

    A query has `Settings[None]`, where None leaves a setting to the engine. `EngineSettings` has them all.
    """

    model_config = ConfigDict(frozen=True)

    max_num_batched_tokens: Count | Unset = _setting("Most tokens a step", "The most tokens in a step")
    max_num_seqs: Count | Unset = _setting("Most running requests", "The most running requests")
    block_size: Annotated[int, Field(ge=1, le=MAX_BLOCK_SIZE), WHOLE] | Unset = _setting(
        "Cache block, tokens", "Tokens in a block of the cache"
    )
    memory_fraction: Share | None = _setting(
        "Share of GPU memory", "Of a GPU's memory, for weights, workspace and cache together"
    )
    kv_cache_tokens: Count | None = _setting(
        "Cache size, tokens", "The cache of one attention rank, in place of the computed one"
    )
    prefix_caching: Switch | Unset = _setting("Prefix caching", "Whether prompts reuse cached prefixes")
    overlap_scheduling: Switch | Unset = _setting(
        "Overlapped scheduling", "Whether the host prepares a step while the GPU runs the last"
    )
    chunked_prefill: Switch | Unset = _setting(
        "Chunked prefill", "Whether a prompt may be split to fill a step"
    )
    mixed_chunk: Switch | Unset = _setting(
        "Mixed steps", "Whether SGLang runs prompts and decodes in the same step"
    )
    max_graph_tokens: CountOrZero | Unset = _setting(
        "Largest CUDA graph, tokens", "The largest step under a CUDA graph; 0 for no graphs"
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

    def stated_settings(self) -> dict[str, Any]:
        """Returns the settings that have a value, by name."""
        return {name: value for name in Settings.model_fields if (value := getattr(self, name)) is not None}


class EngineSettings(Settings[Never]):
    """The settings with which a replica runs, and what follows from them in its engine."""

    engine: str  # one of ENGINES
    max_graph_prompt_tokens: int  # a larger step with a prompt is launched kernel by kernel
    graph_padding: tuple[tuple[int, int], ...]

    def changed(self, **values: Any) -> Self:
        return self.model_copy(update=values)

    def padded(self, tokens: int) -> int:
        """The size of the graph that runs them."""
        for up_to, multiple in self.graph_padding:
            if tokens <= up_to:
                return -(-tokens // multiple) * multiple
        return tokens


class Condition(NamedTuple):
    from_version: str = "0"
    from_memory_gib: float = 0
    from_tp_size: int = 1
    sm_versions: list[int] | None = None
    unless_sm_version: int | None = None

    def holds(self, version: Version, device: Device, parallelism: Parallelism) -> bool:
        return (
            version >= Version(self.from_version)
            and (device.memory_gib or 0) >= self.from_memory_gib
            and parallelism.stage_gpus >= self.from_tp_size
            and (self.sm_versions is None or device.sm_version in self.sm_versions)
            and (self.unless_sm_version is None or device.sm_version != self.unless_sm_version)
        )


def default_settings(
    framework: str, version: str | None, device: Device, parallelism: Parallelism
) -> EngineSettings:
    """A version that is not known gets the oldest defaults, which the most releases have."""
    engine = framework if framework in ENGINES else USUAL_ENGINE
    release = release_of(version if framework in ENGINES else None) or OLDEST
    values: dict[str, Any] = {
        "prefix_caching": True,
        "overlap_scheduling": True,
        "ignore_eos": False,
        "speculative_tokens": 0,
        "acceptance_length": 1.0,
    }
    for rule in _rules()[engine]:
        if Condition(**rule.get("when", {})).holds(release, device, parallelism):
            values |= rule
    values.pop("when", None)
    if values.pop("ranks_share_tokens", False):
        tokens = values["max_num_batched_tokens"]
        values["max_num_batched_tokens"] = max(1, tokens // parallelism.attention_dp_size)
    values["graph_padding"] = tuple(map(tuple, values["graph_padding"]))
    return EngineSettings.model_construct(engine=engine, **values)


@cache
def _rules() -> dict[str, list[dict[str, Any]]]:
    return tomllib.loads(files(__package__).joinpath("defaults.toml").read_text(encoding="utf-8"))
