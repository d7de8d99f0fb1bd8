"""An engine's scheduler settings, and their defaults by version and GPU."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from packaging.version import Version

from perfdb.core.devices import Device
from perfdb.serving.engines.releases import OLDEST, release_of
from perfdb.serving.models.parallelism import Parallelism

ENGINES = ("vllm", "sglang", "trtllm")
USUAL_ENGINE = "vllm"  # whose scheduler stands in when the tables are of another framework, such as torch


@dataclass(frozen=True)
class EngineSettings:
    """Limits are those of one attention rank."""

    engine: str  # one of ENGINES
    max_num_batched_tokens: int
    max_num_seqs: int
    block_size: int
    chunked_prefill: bool  # a prompt may be split to fill a step; one longer than a whole step always is
    mixed_chunk: bool  # prompts and decodes share steps; only SGLang can keep them apart
    max_graph_tokens: int  # a larger step of decodes is launched kernel by kernel
    max_graph_prompt_tokens: int  # likewise, for a step with a prompt
    graph_padding: tuple[tuple[int, int], ...]
    prefix_caching: bool = True
    overlap_scheduling: bool = True
    ignore_eos: bool = False  # requests ask for their whole output, as benchmarks do; SGLang reserves it
    speculative_tokens: int = 0
    acceptance_length: float = 1.0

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
    values: dict[str, Any] = {}
    for rule in _rules()[engine]:
        if Condition(**rule.get("when", {})).holds(release, device, parallelism):
            values |= rule
    values.pop("when", None)
    if values.pop("ranks_share_tokens", False):
        tokens = values["max_num_batched_tokens"]
        values["max_num_batched_tokens"] = max(1, tokens // parallelism.attention_dp_size)
    values["graph_padding"] = tuple(map(tuple, values["graph_padding"]))
    return EngineSettings(engine, **values)


@cache
def _rules() -> dict[str, list[dict[str, Any]]]:
    return tomllib.loads(files(__package__).joinpath("defaults.toml").read_text(encoding="utf-8"))
