"""`Op`: all that perfdb knows of an operation, declared once."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from perfdb.core.bench import CASE, Bench, Case, Point
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import Label, Size, parse_text
from perfdb.core.names import SERIES_FIELDS, standard
from perfdb.core.rules import Rule

# Sizes by name, each a number or an array with an entry a row, with the series' labels as text.
# An op's formulas are plain arithmetic, so that they serve both.
Columns = Mapping[str, Any]

TOTAL_HEADS = Size("total_heads", "Heads over all devices; with tp_size, it may replace num_heads")


class Work(NamedTuple):
    """The least that one call must do, and the device memory that its tensors take."""

    flops: Any
    bytes: Any
    footprint_bytes: Any


class Tiling(NamedTuple):
    """How a typical kernel divides one call."""

    tiles: Any  # that can run at once
    steps: Any  # that a tile takes one after another


@dataclass(frozen=True)
class Constraint:
    holds: Callable[[Columns], Any]
    message: str


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    doc: str
    fields: tuple[Size | Label, ...]  # in the order of the source schema
    aliases: tuple[str, ...] = ()
    filed_as: tuple[str, ...] = ()  # op_name values that source tables share between this op and others
    constraints: tuple[Constraint, ...] = ()
    axes: Callable[[Columns], dict[str, Any]] | None = None  # what latency depends on; by default, every size
    work: Callable[[Columns], Work] | None = None
    sweeps: Mapping[str, Callable[[], Iterable[Point]]] = field(default_factory=dict)
    bench: Bench | None = None
    rule: Rule | None = None
    complete: Callable[[Point], Point] | None = None  # fills in sizes that follow from others, to measure
    read_cases: Callable[[Any], list[Point] | None] | None = None  # a sweep file in the op's own JSON format
    # For the latency model. Costs are further amounts that take time of their own; by default, the axes.
    tiling: Callable[[Columns], Tiling] | None = None
    costs: Callable[[Columns], tuple[Any, ...]] | None = None
    steps: Callable[[Columns], Any] | None = None  # of one series' implementation; `ops.op_in` fills it in

    @cached_property
    def sizes(self) -> tuple[Size, ...]:
        return tuple(f for f in self.fields if isinstance(f, Size))

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        return tuple(f for f in self.fields if isinstance(f, Label))

    @cached_property
    def query_fields(self) -> tuple[str, ...]:
        names = [f.name for f in self.fields]
        takes_total = {"num_heads", "tp_size"} <= set(names)
        return (*SERIES_FIELDS, *names, *([TOTAL_HEADS.name] if takes_total else []))

    @cached_property
    def field_names(self) -> frozenset[str]:
        return frozenset(self.query_fields)

    def coordinates(self, shape: Columns) -> dict[str, Any]:
        """Shapes with equal coordinates are repeats of one measurement."""
        return self.axes(shape) if self.axes else {size.name: shape[size.name] for size in self.sizes}

    def refuse_unknown(self, names: Iterable[str], extra: Collection[str] = ()) -> None:
        known = self.field_names
        if unknown := [shown(name) for name in names if name not in known and name not in extra]:
            takes = listing([*self.query_fields, *extra], 40)
            raise PerfDBError(f"{self.name} has no field {listing(unknown)}; it takes {takes}")

    def parse_shape(self, query: Mapping[str, Any]) -> dict[str, int]:
        """The query's sizes, checked and with defaults filled in."""
        if query.get(TOTAL_HEADS.name) is not None:
            query = {**query, "num_heads": self._heads_per_device(query)}
        shape = {}
        for size in self.sizes:
            value = query.get(size.name)
            if value is not None:
                shape[size.name] = size.parse(value)
            elif size.default is not None:
                shape[size.name] = size.default
            else:
                raise PerfDBError(f"{self.name} needs {size.name}" + (f" ({size.doc})" if size.doc else ""))
        for constraint in self.constraints:
            if not constraint.holds(shape):
                raise PerfDBError(f"{self.name}: {constraint.message}")
        return shape

    def parse_point(self, query: Mapping[str, Any]) -> Point:
        """A shape with the labels to measure it under."""
        point: Point = {
            name: value for name, value in query.items() if name == CASE and isinstance(value, Case)
        }
        self.refuse_unknown(query, point)
        for label in self.labels:
            if (value := query.get(label.name) or label.default) is not None:
                point[label.name] = standard(label.name, parse_text(label.name, value))
        point |= self.parse_shape(query)
        return self.complete(point) if self.complete else point

    def _heads_per_device(self, query: Mapping[str, Any]) -> int:
        if query.get("tp_size") is None:
            raise PerfDBError("total_heads needs tp_size")
        total, tp_size = TOTAL_HEADS.parse(query["total_heads"]), Size("tp_size").parse(query["tp_size"])
        heads, left_over = divmod(total, tp_size)
        if left_over:
            raise PerfDBError(f"total_heads {total} does not divide evenly by tp_size {tp_size}")
        if query.get("num_heads") is not None and Size("num_heads").parse(query["num_heads"]) != heads:
            raise PerfDBError(f"num_heads disagrees with total_heads / tp_size, which is {heads}")
        return heads


def undeclared_op(name: str, labels: Iterable[str], sizes: Iterable[str]) -> Op:
    """An op that is known only by its columns."""
    fields = [Label(label, required=False) for label in labels]
    shape = [Size(size, default=0 if size == "step" else None, minimum=0) for size in sizes]
    return Op(name, "Known only by its columns", (*fields, *shape))
