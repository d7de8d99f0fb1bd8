"""What the engines' commands share."""

import json
import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from perfdb.serving.cost.calls import PricedKernel
from perfdb.serving.engines.cache import CacheLayout
from perfdb.serving.engines.memory import MemoryBudget
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.models.replica import Replica

LINE_WIDTH = 78  # leaves room for the backslash in a terminal of 80 columns
UNNAMED_DRAFT = "PATH_TO_DRAFT"
# How the model types begin whose config or tokenizer is code in the checkpoint.
REMOTE_CODE_MODELS = ("kimi", "mimo", "step3p", "nemotron-nas")
UNSUPPORTED_DRAFT_LAYERS = ("minimax_m2",)  # its config counts some, but no engine loads them


class Variable(str):
    """Text of ours that the shell is to expand. All other text is quoted."""


NODE_RANK, FIRST_HOST = Variable('"$NODE_RANK"'), Variable('"$FIRST_HOST"')
Flags = Mapping[str, Any]  # True stands alone, None and False are left out, and a mapping is JSON


@dataclass(frozen=True)
class Launch:
    """All that the command of one replica is written from."""

    replica: Replica
    settings: EngineSettings
    memory: MemoryBudget
    cache: CacheLayout  # for requests of up to max_model_len
    model: str  # a Hugging Face id, or a folder
    requantized: str | None  # the weights' type, where that is not the checkpoint's own
    experts_kernel: PricedKernel | None

    def moe_backend(self, backends: Mapping[str, str]) -> str | None:
        """Returns the backend that runs the priced kernel, given backends by a word of their kernels."""
        kernel = self.experts_kernel
        if kernel is None or kernel.is_stand_in:
            return None
        return next((backend for word, backend in backends.items() if word in kernel.name), None)

    @property
    def model_argument(self) -> str:
        """Quotes alone would not keep a folder's name from being read as a flag."""
        return f"./{self.model}" if self.model.startswith("-") else self.model

    @property
    def draft_model(self) -> str | None:
        """Names what proposes the drafts, if there are any and the checkpoint has no layer for that."""
        model = self.replica.architecture
        has_own = model.draft_layers and model.model_type not in UNSUPPORTED_DRAFT_LAYERS
        return UNNAMED_DRAFT if self.settings.speculative_tokens and not has_own else None

    @property
    def hosts(self) -> int:
        return math.ceil(self.replica.parallelism.gpus / self.replica.device.gpus_per_host)

    @property
    def memory_share(self) -> float:
        """Returns the value of the engine's own memory setting."""
        return round(self.memory.flag_value, 3)

    @property
    def extends_context(self) -> bool:
        return 0 < self.replica.architecture.context_length < (self.settings.max_model_len or 0)

    @property
    def needs_remote_code(self) -> bool:
        return self.replica.architecture.model_type.startswith(REMOTE_CODE_MODELS)

    @property
    def block_size(self) -> int | None:
        """None leaves it to the engine, where stating its usual size could rule out the model's kernels."""
        is_limited = any(block.limits_block_size for block, _ in self.replica.architecture.groups)
        return None if is_limited and "block_size" not in self.settings.given else self.settings.block_size

    def notes(self, quantizes: tuple[str, ...] = ()) -> list[str]:
        """`quantizes` are the types that the engine can give 16-bit weights as it loads them."""
        notes = []
        if self.requantized and self.requantized not in quantizes:
            notes.append(f"# Name a checkpoint whose weights are {self.requantized}: this one's are not.")
        if self.draft_model:
            notes.append(
                f"# No draft layer of the checkpoint loads: name an EAGLE-3 head as {self.draft_model}."
            )
        if self.extends_context:
            context = self.replica.architecture.context_length
            notes.append(f"# The context is {context} tokens: first extend it in the config, as with YaRN.")
        if self.needs_remote_code:
            notes.append("# The engine must run Python code that comes with this checkpoint.")
        return notes


def shell(program: list[str], flags: Flags, environment: Mapping[str, object]) -> str:
    """Returns one command, on lines that keep each flag with its value."""
    phrases = [
        flag if value is True else f"{flag} {quoted(value)}"
        for flag, value in flags.items()
        if value is not None and value is not False
    ]
    lines = [*(f"{name}={quoted(value)}" for name, value in environment.items()), shlex.join(program)]
    for phrase in phrases:
        if len(lines[-1]) + len(phrase) < LINE_WIDTH:
            lines[-1] += f" {phrase}"
        else:
            lines.append(f"  {phrase}")
    return " \\\n".join(lines)


def quoted(value: object) -> str:
    if isinstance(value, Variable):
        return value
    return shlex.quote(json.dumps(value) if isinstance(value, Mapping) else str(value))


def above_one(size: int) -> int | None:
    return size if size > 1 else None
