"""A user's op and implementation, as `declare_op` and `implementation` return them."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfdb.collect.own.signatures import call_with, parameters_of, taken_by
from perfdb.core.bench import Config, Point
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import Label
from perfdb.core.op import Op
from perfdb.ops.shared.fields import grid
from perfdb.ops.stored import op_from_data

ConfigSpace = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class OwnOp:
    name: str
    sizes: dict[str, list[int]]
    labels: dict[str, list[str]]
    label_types: dict[str, type]  # of those declared as booleans or numbers, which rows hold as text
    inputs: Callable[..., Any]
    reference: Callable[..., Any]
    tolerance: float
    data: dict[str, Any]  # what travels with its rows

    def __repr__(self) -> str:
        return f"<perfdb op {self.name}>"

    def arguments_at(self, point: Point) -> Point:
        """The point, with each label of the type that it was declared with: the text "False" is true."""
        return point | {name: _typed(name, point[name], kind) for name, kind in self.label_types.items()}

    def without_bench(self) -> Op:
        labels = tuple(Label(name, default=values[0]) for name, values in self.labels.items())
        return op_from_data(self.name, self.data, labels)


@dataclass(frozen=True, eq=False)
class OwnImplementation:
    op: OwnOp | str  # or the name of one of perfdb's
    function: Callable[..., Any]
    name: str
    framework: str
    platforms: tuple[str, ...]
    configs: list[Config] | Callable[..., ConfigSpace]
    sources: tuple[Path, ...]

    def __repr__(self) -> str:
        return f"<perfdb implementation {self.name} of {self.op_name}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The function itself. Settings that are not given are the default config's, if it is fixed."""
        default = self.configs[0] if isinstance(self.configs, list) and self.configs else {}
        by_position = list(parameters_of(self.function) or ())[: len(args)]
        unset = {name: value for name, value in default.items() if name not in by_position}
        return self.function(*args, **unset | kwargs)

    @property
    def op_name(self) -> str:
        return self.op if isinstance(self.op, str) else self.op.name

    def configs_at(self, point: Point) -> list[Config]:
        """The default first."""
        if isinstance(self.configs, list):
            return self.configs
        arguments = point if isinstance(self.op, str) else self.op.arguments_at(point)
        return expand_configs(call_with(self.configs, arguments), self.function)


def as_list(given: Any) -> list[Any]:
    """One value stands for a list of it."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def spelt_as_declared(labels: Mapping[str, list[str]], types: Mapping[str, type], point: Point) -> Point:
    """So that 2 and 2.0 make one series."""
    spelt = {}
    for name, kind in types.items():
        value = _typed(name, point[name], kind)
        spelt[name] = next((text for text in labels[name] if _typed(name, text, kind) == value), str(value))
    return point | spelt


def _typed(label: str, text: str, kind: type) -> Any:
    try:
        return {"true": True, "false": False}[text.casefold()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        raise PerfDBError(f"{label} is {shown(text)}, but was declared as {kind.__name__}") from None


def expand_configs(space: Any, function: Callable[..., Any]) -> list[Config]:
    if isinstance(space, Mapping):
        space = grid(**{str(name): as_list(values) for name, values in space.items()})
    configs = as_list(space)
    if not (configs and all(isinstance(config, Mapping) for config in configs)):
        raise PerfDBError(
            "configs must be a dict from each setting to its values, or a list of dicts, and not be empty"
        )
    try:
        plain: list[Config] = json.loads(json.dumps(configs, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise PerfDBError(f"configs may hold only numbers, text, booleans and lists: {error}") from None
    settings = {name: None for config in plain for name in config}
    if unknown := [shown(name) for name in settings if name not in taken_by(function, settings)]:
        takes = listing(parameters_of(function) or ()) or "nothing"
        raise PerfDBError(
            f"configs has {listing(unknown)}, which the function does not take; it takes {takes}"
        )
    return plain
