"""Matching a weight's module path against the names, wildcards and regexes of a quantisation config."""

import fnmatch
import math
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import regex

from perfdb.core.errors import PerfDBError, shown

REGEX_PREFIX = "re:"
MAX_PATTERN_LENGTH = 2048
MAX_PATTERNS_LENGTH = 2**16  # of one list's wildcards and regexes; those in NVIDIA's wheel have under 10,000
MAX_REPEATS = 10_000  # `x{n}` is unrolled when it is compiled, which no timeout covers
MATCHING_SECONDS = 3.0  # for one checkpoint; the 89 in NVIDIA's wheel take a tenth of a second at most

# Exporters wrap the same decoder in different modules.
_ROOTS = ("model.language_model.", "language_model.model.", "model.", "backbone.")
_ROOT = re.compile(r"^(?:(?:model|language_model|backbone|transformer)\.)+")
# A config may name a fused matrix or one of its parts, and all the experts or a matrix of one.
_OTHER_ENDINGS = {
    "q_proj": ("qkv_proj",),
    "qkv_proj": ("q_proj",),
    "gate_proj": ("gate_up_proj",),
    "up_proj": ("gate_up_proj",),
    "gate_up_proj": ("gate_proj",),
    "experts": ("experts.0.up_proj", "experts.0.w1", "experts.gate_up_proj"),
}


def _spellings(path: str) -> list[str]:
    parent, dot, last = path.rpartition(".")
    return [path, *(parent + dot + ending for ending in _OTHER_ENDINGS.get(last, ()))]


class MatchingClock:
    """Bounds the CPU time that a checkpoint's lists take together, since a client may have written them."""

    def __init__(self) -> None:
        self._left_s = MATCHING_SECONDS

    def includes(self, modules: "Modules", path: str) -> bool:
        deadline = time.thread_time() + self._left_s
        try:
            return any(modules.include(each, deadline) for each in _spellings(path))
        except TimeoutError:
            raise PerfDBError(
                "the quantisation config's lists of modules take too long to match; simplify its regexes",
                "too_large",
            ) from None
        finally:
            self._left_s = deadline - time.thread_time()


def _seconds_until(deadline: float) -> float:
    if (left_s := deadline - time.thread_time()) <= 0:
        raise TimeoutError
    return left_s


@dataclass(frozen=True)
class Modules:
    """In this set of modules, a name or a wildcard also covers all that lies inside what it matches."""

    names: frozenset[str] = frozenset()
    wildcards: tuple[str, ...] = ()
    regexes: tuple[str, ...] = ()

    @classmethod
    def of(cls, entries: Iterable[str]) -> Self:
        names, wildcards, regexes = set(), [], []
        for entry in entries:
            if entry.startswith(REGEX_PREFIX):
                regexes.append(entry.removeprefix(REGEX_PREFIX))
            elif "*" in entry or "?" in entry or "[" in entry:
                wildcards.append(_ROOT.sub("", entry))
            else:
                names.add(_ROOT.sub("", entry).removesuffix(".weight").strip("."))
        lengths = [len(pattern) for pattern in (*wildcards, *regexes)]
        if sum(lengths) > MAX_PATTERNS_LENGTH or max(lengths, default=0) > MAX_PATTERN_LENGTH:
            raise PerfDBError(
                f"a quantisation config's wildcards and regexes may have {MAX_PATTERN_LENGTH} characters "
                f"each, and {MAX_PATTERNS_LENGTH} in one list",
                "too_large",
            )
        return cls(frozenset(names), tuple(wildcards), tuple(regexes))

    def include(self, path: str, deadline: float) -> bool:
        """Raises TimeoutError once this thread's CPU time has passed `deadline`."""
        _seconds_until(deadline)
        inner = _ROOT.sub("", path)
        parts = inner.split(".")
        ends = range(1, len(parts) + 1)
        if self.names and any(
            ".".join(parts[start:end]) in self.names for end in ends for start in range(end)
        ):
            return True
        if self.wildcards:
            enclosing = (path, *(".".join(parts[:end]) for end in ends))
            if any(map(self._wildcard.match, enclosing)):
                return True
        return any(
            pattern.match(spelled, timeout=_seconds_until(deadline))
            for pattern, roots in self._regexes_with_roots
            for spelled in (path, *(root + inner for root in roots))
        )

    @cached_property
    def _wildcard(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self.wildcards)))

    @cached_property
    def _regexes_with_roots(self) -> list[tuple[regex.Pattern[str], list[str]]]:
        """A regex that mentions a root was written for paths that begin with it."""
        return [
            (_compiled(source), [root for root in _ROOTS if root in source.replace("\\", "")][:1])
            for source in self.regexes
        ]


def _compiled(source: str) -> regex.Pattern[str]:
    counts = (int(count) for count in re.findall(r"\{\D*(\d+)", re.sub(r"\s", "", source)))
    if math.prod(max(count, 1) for count in counts) > MAX_REPEATS:
        raise PerfDBError(f"the quantisation config's regex {shown(source)} repeats too much", "too_large")
    try:
        re.compile(source)  # its syntax has no recursion, which could take all memory within the timeout
        return regex.compile(source, cache_pattern=False)
    except (re.error, regex.error, RecursionError, OverflowError, ValueError) as error:
        raise PerfDBError(f"the quantisation config's regex {shown(source)} is not valid: {error}") from None
