"""How an op is measured. These values are sent to the worker process, so they hold no lambdas."""

import operator
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from perfdb.core.devices import Device

Point = dict[str, Any]  # a shape with its labels
Config = dict[str, Any]

CASE = "case"  # the key under which a point carries its Case


class Case(NamedTuple):
    """A point's entry in a file of cases."""

    name: str
    preset: str  # the suite that it belongs to
    spec: Any  # the op's own description of what its fields cannot say


@dataclass(frozen=True)
class Lazy:
    """A function named as "module:function" and imported when called, so that declaring needs no torch."""

    target: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return pkgutil.resolve_name(self.target)(*args, **kwargs)


def no_config(point: Point, device: Device) -> Config:
    return {}


def no_configs(point: Point, device: Device) -> Iterable[Config]:
    return ()


@dataclass(frozen=True)
class Compiler:
    """Builds an implementation for a device that the host need not have."""

    platform: str  # the runtime that it runs in
    run: Callable[[Point, Config, str], dict[str, Any]]  # (point, config, device name) to what it would use


@dataclass(frozen=True)
class Implementation:
    name: str  # as given to --impl
    framework: str
    kernel_source: str
    platforms: tuple[str, ...]  # names of the runtimes that can time it, best first
    version: Callable[[], str]  # raises ImportError if the implementation is not installed
    prepare: Callable[[Any, Config], Callable[[], Any]]  # (inputs, config) to the call that is timed
    default_config: Callable[[Point, Device], Config] = no_config
    configs: Callable[[Point, Device], Iterable[Config]] = no_configs  # to tune: those that launch there
    sources: tuple[str, ...] = ()  # modules whose text is hashed into a run's provenance
    check_platforms: tuple[str, ...] = ()  # further runtimes, such as interpreters, that can only check it
    compiler: Compiler | None = None
    # What a config makes of a shape, such as its waves: positive numbers that the recommender learns from.
    traits: Callable[[Point, Config, Device], tuple[float, ...]] | None = None
    # By version: known steps in its latency at the default config, as a factor for the latency model to
    # take out and put back. It takes sizes as numbers or arrays.
    steps: tuple[tuple[str, Callable[[Device, Mapping[str, Any]], Any]], ...] = ()
    tolerance: Callable[[Point], float] | None = None  # in place of its op's, if it rounds more coarsely
    checked_call: Callable[[Callable[[], Any]], Any] = operator.call  # makes the call whose result is checked
    declaration: Mapping[str, Any] | None = (
        None  # of a user's own code: what its runs carry; see ops/stored.py
    )
    # (point, device, entries of the tuned tables of like devices) to the configs that a search tries first.
    seeds: Callable[[Point, Device, Sequence[Mapping[str, Any]]], Iterable[Config]] | None = None


@dataclass(frozen=True)
class Bench:
    make_inputs: Callable[[Point, str], Any]  # (point, platform) to random inputs
    reference: Callable[[Any], Any]  # inputs to what `error` compares against
    error: Callable[[Any, Any], float]  # (output, reference) to a relative error; NaN fails
    tolerance: float
    implementations: tuple[Implementation, ...]  # the first that can run on a host is its default
    metrics: Callable[[Point, float], dict[str, float]] | None = None  # (point, latency_ms) to named rates
    # The inputs that a user's own implementation may take, by name. docs/own-kernels.md makes them public.
    arguments: tuple[str, ...] = ()
    # For an op that writes to its inputs: those inputs without what an earlier call left in them.
    unwritten: Callable[[Any], Any] | None = None
