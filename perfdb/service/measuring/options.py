"""The options of `collect` and `tune`, which are the same as flags and as keyword arguments."""

import math
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from perfdb.collect.collector import Setup
from perfdb.collect.own.finding import Measurable, op_to_measure
from perfdb.collect.worker.handle import DEFAULT_TIMEOUT_S
from perfdb.core.bench import Config
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import Size, parse_text
from perfdb.core.lengths import LISTS
from perfdb.service.measuring.running import Request
from perfdb.service.measuring.sweeps import Sweep, choose_points

MAX_TIMEOUT_S = 1e6  # a pipe cannot be waited on for much longer
NUMBERS = ("timeout", "budget", "target_error")


@dataclass(frozen=True)
class Options:
    op_fields: Mapping[str, Any]
    sweep: Sweep = None
    preset: str | None = None
    impl: str | None = None
    version: str | None = None
    timing: str | None = None
    timeout: float = DEFAULT_TIMEOUT_S
    shard: str | None = None
    ray: str | None = None
    repeat: bool = False
    retry_failed: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """What is no option is one of the op's fields."""
        stated = {name: value for name, value in given.items() if value is not None}
        names = [each.name for each in fields(cls)[1:] if each.name in stated]
        options = {name: _parsed(name, stated.pop(name), getattr(cls, name)) for name in names}
        return cls(stated, **options)

    def request(self, target: Measurable, check_only: bool = False) -> Request:
        op = op_to_measure(target, self.impl)
        values = {name: _values(name, value) for name, value in self.op_fields.items()}
        points = choose_points(op, self.sweep, values, self.preset, self.shard)
        provenance = {"sweep": Path(self.sweep).name if isinstance(self.sweep, str) else ""}
        setup = Setup(op, self.impl, self.timing, self.timeout, provenance, check_only, self.version)
        return Request(setup, points, self.ray, self.repeat, self.retry_failed)


@dataclass(frozen=True)
class CollectOptions(Options):
    config: Sequence[Config] = ()
    check_only: bool = False
    adaptive: bool = False
    target_error: float | None = None
    budget: float | None = None
    borrow: bool = False

    def __post_init__(self) -> None:
        self._refuse_beside("check_only", "timing", "adaptive")
        self._refuse_beside("adaptive", "config", "shard", "ray", "repeat", "retry_failed")
        target_error, budget = self.target_error, self.budget
        if not self.adaptive and (target_error, budget) != (None, None):
            raise PerfDBError("--target-error and --budget go with --adaptive")
        if self.borrow and not self.adaptive:
            raise PerfDBError("--borrow goes with --adaptive")
        if target_error is not None and not 0 < target_error < 1:
            raise PerfDBError(
                f"--target-error is {target_error:g}; it must be a fraction, such as 0.05 for 5%"
            )
        if budget is not None and not budget > 0:
            raise PerfDBError(f"--budget is {budget:g}; it must be a positive number of seconds")

    def _refuse_beside(self, option: str, *others: str) -> None:
        if getattr(self, option) and (given := [_flag(name) for name in others if getattr(self, name)]):
            raise PerfDBError(f"{_flag(option)} does not go with {listing(given)}")


@dataclass(frozen=True)
class TuneOptions(Options):
    budget: float | None = None
    jobs: int | None = None

    def __post_init__(self) -> None:
        if self.budget is not None and not self.budget >= 0:
            raise PerfDBError(f"--budget is {self.budget:g}; it must be a number of seconds")


def _parsed(option: str, value: Any, default: object) -> Any:
    if option == "sweep":
        return os.fspath(value) if isinstance(value, str | os.PathLike) else _mappings(option, value)
    if option == "config":
        return _mappings(option, value)
    if option == "shard":
        return str(value)  # take_shard says what it must be
    if option == "jobs":
        return Size(option).parse(value)
    if option in NUMBERS:
        if not isinstance(value, numbers.Real):
            raise PerfDBError(f"{option} is {shown(value)}; it must be a number")
        if option == "timeout" and not float(value) > 0:
            raise PerfDBError(f"timeout is {shown(value)}; it must be a positive number of seconds")
        return min(float(value), MAX_TIMEOUT_S if option == "timeout" else math.inf)
    if isinstance(default, bool):
        if not isinstance(value, bool | np.bool_):
            raise PerfDBError(f"{option} is {shown(value)}; it must be True or False")
        return bool(value)
    return parse_text(option, value)


def _mappings(option: str, given: Any) -> list[dict[str, Any]]:
    if isinstance(given, pd.DataFrame):
        return [dict(row.dropna()) for _, row in given.astype(object).iterrows()]
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, Mapping) else [given]
    if not all(isinstance(each, Mapping) for each in listed):
        raise PerfDBError(f"{option} is {shown(given)}; it must be a mapping, or a list or frame of them")
    return [dict(each) for each in listed]


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _values(field: str, given: Any) -> list[Any]:
    """Each in turn. A list of lengths is one value."""
    if isinstance(given, str):
        return [given] if field in LISTS else given.split(",")
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        return [given]
    if not (values := list(given)):
        raise PerfDBError(f"{field} has no values")
    return [values] if field in LISTS and np.isscalar(values[0]) else values
