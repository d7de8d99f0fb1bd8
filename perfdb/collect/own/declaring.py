"""`declare_op` and `implementation`, which check what they are given as the user's file is run."""

import json
import numbers
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfdb.collect.worker.user_code import call_with, check_callable, check_takes, parameters_of, taken_by
from perfdb.core.bench import Config, Point
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import Label, Size, parse_text
from perfdb.core.lengths import LISTS
from perfdb.core.names import OWN_FRAMEWORK, SERIES_FIELDS, match_key
from perfdb.core.op import Op
from perfdb.core.ragged import SPREAD_NAMES
from perfdb.ops import find_op, implementations, ops_filed_as, ops_named
from perfdb.ops.shared.benches import TOLERANCE
from perfdb.ops.shared.fields import grid
from perfdb.ops.stored import op_from_data

ConfigSpace = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]
PLATFORMS = ("cuda", "cpu")
DEVICE = "device"  # the argument of `inputs` that says where to make them
_NAME = re.compile(r"[a-z][a-z0-9_]{0,62}")
# Options, columns and fields that stand beside an op's own fields in commands, queries and results.
RESERVED = frozenset(
    (
        *SERIES_FIELDS,
        *LISTS,
        *SPREAD_NAMES,
        *("op", "impl", "sweep", "preset", "out", "config", "timeout", "shard", "ray", "repeat", "jobs"),
        *("retry_failed", "check_only", "adaptive", "target_error", "budget", "json", "help", "file"),
        *("baseline", "candidate", "threshold", "borrow", "details", "limit", "offset", "format", "case"),
        *("latency", "latency_ms", "low_ms", "high_ms", "source", "error", "status", "is_trial", "run"),
        *("progress", "summary", "reason", "gate", "markdown", "all", "cursor"),
        *("rows", "trials", "unusable", "speedup", "ties", "configs_tried", "verdict", "total_heads"),
    )
)

LabelValue = str | bool | int | float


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


def declare_op(
    name: str,
    *,
    sizes: Mapping[str, int | Iterable[int]],
    inputs: Callable[..., Any],
    reference: Callable[..., Any],
    labels: Mapping[str, LabelValue | Iterable[LabelValue]] | None = None,
    flops: str | None = None,
    bytes: str | None = None,
    tolerance: float = TOLERANCE,
    doc: str = "",
) -> OwnOp:
    """A new op, to hand to `implementation`.

    sizes: each size, with its values in the default sweep.
    inputs: takes by name any of the sizes, the labels and `device`. It returns a tensor, or a tuple or
        dict of arguments.
    reference: takes those inputs, and returns the right result: a tensor, or a tuple or dict of them.
    labels: fields whose rows are never pooled, such as a dtype or a switch, each with its values in the
        default sweep. The first is its default.
    flops, bytes: formulas for the work of one call, such as "2 * m * n * itemsize(dtype)".
    tolerance: the relative error that any row of the result may have.
    """
    _check_name("the op's name", name)
    if ops_named(name) or ops_filed_as(name):
        raise PerfDBError(
            f"perfdb has an op named {name}; choose another name, or use perfdb.implementation({name!r})"
        )
    size_values = _fields("sizes", sizes, lambda size, value: Size(size, minimum=0).parse(value))
    given_labels = _fields("labels", {} if labels is None else labels, lambda label, value: value)
    label_values = _fields("labels", given_labels, parse_text)
    label_types = {label: kind for label, values in given_labels.items() if (kind := _type_of(label, values))}
    if not size_values:
        raise PerfDBError("sizes is empty; give at least one, as in sizes={'n': [1024, 4096]}")
    if both := [size for size in size_values if size in label_values]:
        raise PerfDBError(f"{listing(both)} is both a size and a label")
    check_takes("inputs", inputs, [*size_values, *label_values, DEVICE])
    check_callable("reference", reference)
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < 1):
        raise PerfDBError(f"tolerance is {shown(tolerance)}; it must be a fraction, such as 0.02 for 2%")
    minimums = [[size, min(1, *values)] for size, values in size_values.items()]
    data = {"doc": parse_text("doc", doc) if doc else "", "sizes": minimums, "flops": flops, "bytes": bytes}
    declared = OwnOp(name, size_values, label_values, label_types, inputs, reference, tolerance, data)
    declared.without_bench()  # which checks the formulas
    return declared


def implementation(
    op: OwnOp | str,
    *,
    configs: ConfigSpace | Callable[..., ConfigSpace] | None = None,
    platforms: str | Sequence[str] = PLATFORMS,
    name: str | None = None,
    framework: str = "custom",
    sources: Iterable[str | os.PathLike[str]] = (),
) -> Callable[[Callable[..., Any]], OwnImplementation]:
    """Decorates a function that computes an op, so that `collect` and `tune` can measure it.

    The function takes the op's inputs, and its config as keyword arguments, and returns the result.

    op: what `declare_op` returned, or the name of one of perfdb's ops.
    configs: each setting's values, or a list of whole configs, or a function of sizes and labels that
        returns either. The first config is the default.
    platforms: where it runs, best first: "cuda", "cpu" or both.
    name, framework: the kernel_source and framework of its rows. The name is by default the function's.
    sources: files other than Python modules that it is built from, relative to the file that declares it.
    """
    if not isinstance(op, OwnOp | str):
        raise PerfDBError(
            f"perfdb.implementation takes an op or the name of one, not {type(op).__name__}; "
            "write @perfdb.implementation(op) above the function"
        )
    built_in = find_op(op) if isinstance(op, str) else None
    fields = [f.name for f in built_in.fields] if built_in else []
    if isinstance(op, OwnOp):
        fields = [*op.sizes, *op.labels]
    chosen = tuple(as_list(platforms))
    if not chosen or any(platform not in PLATFORMS for platform in chosen):
        raise PerfDBError(f"platforms is {shown(platforms)}; it must be 'cuda', 'cpu' or a list of both")
    if match_key("framework", parse_text("framework", framework)) == OWN_FRAMEWORK:
        raise PerfDBError(f"the framework {OWN_FRAMEWORK} is that of the kernels that come with it")
    folder = Path(sys._getframe(1).f_globals.get("__file__", "")).parent  # a notebook has no file
    files = tuple((folder / source).absolute() for source in as_list(sources))
    if callable(configs):
        check_takes("configs", configs, fields)

    def decorate(function: Callable[..., Any]) -> OwnImplementation:
        check_callable("an implementation", function)
        impl_name = name or getattr(function, "__name__", "").casefold().lstrip("_")
        _check_name("the implementation's name (which name= sets)", impl_name)
        space = configs if callable(configs) else [] if configs is None else expand_configs(configs, function)
        if not callable(space) and (both := [each for config in space for each in config if each in fields]):
            raise PerfDBError(f"{listing(both)} is both a setting and a field of the op; rename the setting")
        declared = OwnImplementation(
            built_in.name if built_in else op, function, impl_name, framework.strip(), chosen, space, files
        )
        if built_in:
            _check_fits(declared, built_in)
        return declared

    return decorate


def _fields(kind: str, given: object, parse: Callable[[str, Any], Any]) -> dict[str, list[Any]]:
    if not isinstance(given, Mapping):
        raise PerfDBError(f"{kind} is {shown(given)}; it must be a dict from each name to its values")
    fields = {name: [parse(name, value) for value in as_list(values)] for name, values in given.items()}
    for name, values in fields.items():
        _check_name(f"a name in {kind}", name)
        if name in RESERVED:
            raise PerfDBError(f"{kind} has {name}, which perfdb uses for something else; choose another name")
        if not values:
            raise PerfDBError(f"{kind} has no values for {name}")
    return fields


def _type_of(label: str, values: Sequence[object]) -> type | None:
    """None for text."""
    kinds = {str if isinstance(v, str) else bool if isinstance(v, bool) else float for v in values}
    if len(kinds) > 1:
        raise PerfDBError(
            f"labels has {shown(values)} for {label}; give all text, all booleans or all numbers"
        )
    if kinds == {float} and all(isinstance(value, numbers.Integral) for value in values):
        return int
    return None if str in kinds else kinds.pop()


def _check_fits(declared: OwnImplementation, op: Op) -> None:
    """Of an implementation of one of perfdb's ops."""
    if not (op.bench and op.bench.arguments):
        raise PerfDBError(
            f"{op.name} takes no implementations but perfdb's; perfdb.declare_op makes an op of your own",
            "unsupported",
        )
    if implementations(op, {"framework": declared.framework, "kernel_source": declared.name}):
        raise PerfDBError(f"perfdb has {declared.framework}'s {declared.name} already; choose another name")
    if isinstance(declared.configs, list):
        settings = declared.configs[0] if declared.configs else ()
        check_takes(declared.name, declared.function, [*op.bench.arguments, *settings])


def _check_name(what: str, name: object) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise PerfDBError(
            f"{what} is {shown(name)}; it must be a lower-case letter, then letters, digits or underscores"
        )
