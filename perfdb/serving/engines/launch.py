"""What the engines' commands share."""

import json
import math
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from perfdb.core.plans import Pool, Role
from perfdb.serving.engines.memory import MemoryBudget
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.models.replica import Replica

LINE_WIDTH = 78  # leaves room for the backslash in a terminal of 80 columns
UNNAMED_DRAFT = "PATH_TO_DRAFT"


class Variable(str):
    """Text of ours that the shell is to expand. All other text is quoted."""


NODE_RANK, FIRST_HOST = Variable('"$NODE_RANK"'), Variable('"$FIRST_HOST"')
Flags = Mapping[str, Any]  # True stands alone, None and False are left out, and a mapping is JSON


@dataclass(frozen=True)
class Launch:
    """One replica of a group."""

    replica: Replica
    settings: EngineSettings
    memory: MemoryBudget
    usual: EngineSettings
    capacity: Callable[[int], int]
    pool: Pool
    model: str  # a Hugging Face id, or a folder
    requantized: str | None  # the weights' type, where that is not the checkpoint's own
    context_length: int  # the checkpoint's; 0 if it states none

    @property
    def role(self) -> Role:
        return self.pool.role

    @property
    def model_argument(self) -> str:
        """Quotes alone would not keep a folder's name from being read as a flag."""
        return f"./{self.model}" if self.model.startswith("-") else self.model

    @property
    def draft_model(self) -> str | None:
        """What proposes the drafts, if there are any and the checkpoint has no layer of its own for that."""
        has_own = self.replica.architecture.draft_layers
        return UNNAMED_DRAFT if self.settings.speculative_tokens and not has_own else None

    @property
    def hosts(self) -> int:
        return math.ceil(self.replica.parallelism.gpus / self.replica.device.gpus_per_host)

    @property
    def memory_share(self) -> float:
        """The value of the engine's own memory setting."""
        return round(self.memory.flag_value, 3)

    @property
    def shortened_context(self) -> int | None:
        """The longest request that the cache holds, if the checkpoint allows longer ones."""
        if not self.context_length or self.capacity(self.context_length):
            return None
        fits, too_long = 1, self.context_length
        while too_long - fits > 1:
            middle = (fits + too_long) // 2
            fits, too_long = (middle, too_long) if self.capacity(middle) else (fits, middle)
        return fits

    @property
    def graph_tokens(self) -> int | None:
        """The largest CUDA graph, if that is not the engine's default. Its flag has had several names."""
        tokens = self.settings.max_graph_tokens
        return None if tokens in (0, self.usual.max_graph_tokens) else tokens

    @property
    def block_size(self) -> int | None:
        """None leaves it to the engine, where stating its usual size would rule out the model's kernels."""
        size, groups = self.settings.block_size, self.replica.architecture.groups
        is_limited = any(block.limits_block_size for block, _ in groups)
        return None if is_limited and size == self.usual.block_size else size

    def notes(self, quantizes: tuple[str, ...] = ()) -> list[str]:
        """`quantizes` are the types that the engine can give 16-bit weights as it loads them."""
        notes = []
        if self.requantized and self.requantized not in quantizes:
            notes.append(f"# Name a checkpoint whose weights are {self.requantized}: this one's are not.")
        if self.draft_model:
            notes.append(f"# The checkpoint has no draft layer: name an EAGLE-3 head as {self.draft_model}.")
        return notes


def shell(program: list[str], flags: Flags) -> str:
    """One command, on lines that keep each flag with its value."""
    phrases = [
        flag if value is True else f"{flag} {quoted(value)}"
        for flag, value in flags.items()
        if value is not None and value is not False
    ]
    lines = [shlex.join(program)]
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
