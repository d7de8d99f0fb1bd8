"""The messages between the collector and its worker."""

from dataclasses import dataclass, field
from typing import Any

from perfdb.core.bench import Config, Point
from perfdb.core.devices import Device
from perfdb.core.errors import PerfDBError


class NoPlatformError(PerfDBError):
    """The host has none of an implementation's platforms."""


class FatalError(PerfDBError):
    """A job's failure, after which the worker must be replaced."""


class WrongResultError(Exception):
    """A result that is wrong in a way that no relative error describes."""


@dataclass(frozen=True)
class Host:
    """What a worker found when it started."""

    platform: str
    device: Device
    timings: tuple[str, ...]
    version: str  # of the implementation
    provenance: dict[str, Any]


@dataclass(frozen=True)
class Job:
    point: Point
    config: Config
    timing: str | None  # None checks the result and times nothing
    target: str | None = None  # compile for this device, and run nothing


@dataclass(frozen=True)
class Outcome:
    status: str
    latency_ms: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    fatal: bool = False  # the worker must be replaced
