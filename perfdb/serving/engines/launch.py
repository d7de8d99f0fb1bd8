"""What the engines' commands share."""

import json
import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from perfdb.serving.engines.cache import CacheLayout
from perfdb.serving.engines.memory import MemoryBudget
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.models.kernel_calls.calls import PricedKernel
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


@dataclass(frozen=True)
class Command:
    """How one replica starts. A shell's command and a container's arguments are both written from it."""

    program: list[str]
    flags: Flags
    environment: Mapping[str, object]
    notes: Sequence[str]  # comments that hold wherever it runs
    shell_notes: Sequence[str] = ()  # and on the hosts and ports, which a cluster sees to itself
    host_flags: Flags = field(default_factory=dict)  # that join the hosts of a replica
    worker_flags: Flags = field(default_factory=dict)  # on all its hosts but the first
    launcher: Sequence[str] = ()  # starts the program on each host, where flags cannot join them
    files: Mapping[str, str] = field(default_factory=dict)  # that flags name, with their text
    plugin: str = ""  # a package that it needs, and that the engine's published images lack

    def shell_lines(self) -> list[str]:
        writes = [f"printf '%s\\n' {shlex.quote(text)} > {name}" for name, text in self.files.items()]
        line = shell([*self.launcher, *self.program], {**self.flags, **self.host_flags}, self.environment)
        return [*self.notes, *self.shell_notes, *writes, line]


@dataclass(frozen=True)
class Container:
    """How an engine is shipped for a cluster, by its makers and by NVIDIA Dynamo."""

    image: str  # with {} for the release
    port: int  # on which it listens by default
    dynamo_image: str
    dynamo_releases: Mapping[str, str]  # Dynamo's, by the release of the engine that each has; oldest first
    dynamo_flags: Callable[[Launch, Command], Flags]  # those of Dynamo's worker, given the engine's own
    needs_entrypoint: bool = False  # the image's own, which sets the paths of its libraries
    takes_unknown_fields: bool = True  # in a request


def shell(program: list[str], flags: Flags, environment: Mapping[str, object]) -> str:
    """Returns one command, on lines that keep each flag with its value."""
    phrases = [" ".join(map(quoted, words)) for words in flag_words(flags)]
    lines = [*(f"{name}={quoted(value)}" for name, value in environment.items()), shlex.join(program)]
    for phrase in phrases:
        if len(lines[-1]) + len(phrase) < LINE_WIDTH:
            lines[-1] += f" {phrase}"
        else:
            lines.append(f"  {phrase}")
    return " \\\n".join(lines)


def flag_words(flags: Flags) -> list[list[str]]:
    """Returns each flag that is set, with its value, as the program receives them."""
    return [
        [flag] if value is True else [flag, text_of(value)]
        for flag, value in flags.items()
        if value is not None and value is not False
    ]


def text_of(value: object) -> str:
    if isinstance(value, Variable):
        return value
    return json.dumps(value) if isinstance(value, Mapping) else str(value)


def quoted(value: object) -> str:
    return value if isinstance(value, Variable) else shlex.quote(text_of(value))


def above_one(size: int) -> int | None:
    return size if size > 1 else None
