"""`Op`: all that perfdb knows of an operation, declared once."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from perfdb.core.bench import CASE, Bench, Case, Point
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import Label, Size, parse_text
from perfdb.core.lengths import LISTS, SEQ_LENS, Lengths
from perfdb.core.names import SERIES_FIELDS, standard
from perfdb.core.ragged import (
    SPREAD,
    SPREAD_NAMES,
    SPREAD_RULE,
    Ragged,
    Sequences,
    is_ragged,
)
from perfdb.core.rules import Rule
from perfdb.core.sharing import UNSHARED, Sharing, shared_tokens, sharing_axes

# Sizes by name, each a number or an array with an entry a row, with the series' labels as text.
# An op's formulas are plain arithmetic, so that they serve both.
Columns = Mapping[str, Any]
# Takes whether a rule holds, for one shape or for each of many, and a function that words the refusal.
Require = Callable[[Any, Callable[[], str]], object]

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


def blocks(size: Any, block: float) -> Any:
    """Count the blocks that hold `size`: never under one, but without the steps of rounding up."""
    return (1 + (size / block) ** 4) ** 0.25


@dataclass(frozen=True)
class Constraint:
    holds: Callable[[Columns], Any]
    message: str


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    doc: str
    fields: tuple[Size | Label, ...]  # in the order of the source schema
    aliases: tuple[str, ...] = ()  # other names for it in queries
    filed_as: tuple[str, ...] = ()  # op_name values that source tables share between this op and others
    shares_name: bool = False  # rows of this name with other columns are of an op that nobody declared
    latency_columns_us: tuple[str, ...] = ()  # their sum is the latency of source rows that state none
    # Words in the kernel_source of kernels that do another stage of its work, and so are no rivals.
    stages: tuple[str, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    axes: Callable[[Columns], dict[str, Any]] | None = None  # what latency depends on; by default, every size
    work: Callable[[Columns], Work] | None = None
    sweeps: Mapping[str, Callable[[], Iterable[Point]]] = field(default_factory=dict)  # named lists of shapes
    bench: Bench | None = None  # how it is measured
    rule: Rule | None = None  # a published table or formula for its config
    complete: Callable[[Point], Point] | None = None  # fills in or tidies a point that is to be measured
    read_cases: Callable[[Any], list[Point] | None] | None = None  # a sweep file in the op's own JSON format
    # For the latency model. Costs are further amounts that take time of their own; by default, the axes.
    tiling: Callable[[Columns], Tiling] | None = None
    costs: Callable[[Columns], tuple[Any, ...]] | None = None
    steps: Callable[[Columns], Any] | None = None  # of one series' implementation; `ops.op_in` fills it in
    peers: Callable[[Columns], Any] | None = None  # the GPUs that take part, if links bound it and not memory
    ragged: Ragged | None = None  # it then takes lists of lengths, and gains the sizes of their spread
    sharing: Sharing | None = None  # its sequences may begin with the same pages

    def __post_init__(self) -> None:
        if self.ragged and SPREAD[0] not in self.fields:
            possible = Constraint(self.ragged.is_possible, SPREAD_RULE)
            object.__setattr__(self, "fields", (*self.fields, *SPREAD))
            object.__setattr__(self, "constraints", (*self.constraints, possible))

    @cached_property
    def sizes(self) -> tuple[Size, ...]:
        return tuple(f for f in self.fields if isinstance(f, Size))

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        return tuple(f for f in self.fields if isinstance(f, Label))

    @cached_property
    def query_sizes(self) -> tuple[Size, ...]:
        """Its own sizes, and those that may replace one."""
        takes_total = {"num_heads", "tp_size"} <= {size.name for size in self.sizes}
        return (*self.sizes, TOTAL_HEADS) if takes_total else self.sizes

    @cached_property
    def lists(self) -> tuple[Lengths, ...]:
        return self.ragged.lists if self.ragged else ()

    @cached_property
    def stand_ins(self) -> dict[str, tuple[str, ...]]:
        """The fields that a query may give in place of sizes, each with those sizes."""
        lists = {each.name: self.ragged.replaces[each.name] for each in self.lists if self.ragged}
        return lists | ({TOTAL_HEADS.name: ("num_heads",)} if TOTAL_HEADS in self.query_sizes else {})

    @cached_property
    def query_fields(self) -> tuple[str, ...]:
        own = (*self.fields, *self.query_sizes, *self.lists)
        return tuple(dict.fromkeys([*SERIES_FIELDS, *(f.name for f in own)]))

    @cached_property
    def field_names(self) -> frozenset[str]:
        return frozenset(self.query_fields)

    def coordinates(self, shape: Columns) -> dict[str, Any]:
        """Shapes with equal coordinates are repeats of one measurement, but for spread and sharing."""
        if self.axes:
            return self.axes(shape)
        return {size.name: shape[size.name] for size in self.sizes if size.name not in SPREAD_NAMES}

    @cached_property
    def with_all_axes(self) -> "Op":
        """The op whose coordinates also tell ragged batches apart, and those that share prefixes."""

        def axes(shape: Columns) -> dict[str, Any]:
            spread = {name: shape.get(name, 0) for name in SPREAD_NAMES}
            return self.coordinates(shape) | spread | (sharing_axes(shape) if self.sharing else {})

        return replace(self, axes=axes) if self.ragged else self

    def is_shared(self, shape: Columns) -> Any:
        """Tell whether sequences share pages, in one shape or in each of many."""
        return self.sharing is not None and shared_tokens(shape) > 0

    @cached_property
    def unused_sizes(self) -> dict[str, Any]:
        """The sizes of spread and of sharing, as a batch has them that has neither."""
        return dict.fromkeys(SPREAD_NAMES, 0) | (UNSHARED if self.sharing else {})

    def without_unused(self, shape: Mapping[str, int]) -> dict[str, int]:
        return {name: size for name, size in shape.items() if size != self.unused_sizes.get(name)}

    def refuse_unknown(self, names: Iterable[str], extra: Collection[str] = ()) -> None:
        known = self.field_names
        if unknown := [shown(name) for name in names if name not in known and name not in extra]:
            takes = listing([*self.query_fields, *extra], 40)
            raise PerfDBError(f"{self.name} has no field {listing(unknown)}; it takes {takes}")

    def parse_shape(self, query: Mapping[str, Any]) -> dict[str, int]:
        """The query's sizes, checked and with defaults filled in."""
        return self._parse_sizes(query)[0]

    def without_lists(self, query: Mapping[str, Any]) -> dict[str, Any]:
        """The query, with any lists of lengths replaced by the sizes that describe them."""
        others = {name: value for name, value in query.items() if name not in LISTS}
        return others if len(others) == len(query) else others | self._stated_sizes(query)[0]

    def shape_of(self, sizes: Columns, require: Require) -> dict[str, Any]:
        """The whole shape, from the sizes that one query or many state. Each rule goes to `require`."""
        if TOTAL_HEADS.name in sizes:
            sizes = {**sizes, "num_heads": self._heads_per_device(sizes, require)}
        shape = {size.name: sizes.get(size.name, size.default) for size in self.sizes}
        for size in self.sizes:
            if shape[size.name] is None:
                doc = f" ({size.doc})" if size.doc else ""
                or_list = f", or {SEQ_LENS.name}" * (size.name in self.stand_ins.get(SEQ_LENS.name, ()))
                raise PerfDBError(f"{self.name} needs {size.name}{doc}{or_list}")
        for constraint in self.constraints:
            require(constraint.holds(shape), partial("{}: {}".format, self.name, constraint.message))
        return shape

    def parse_point(self, query: Mapping[str, Any]) -> Point:
        """A shape with the labels to measure it under."""
        point: Point = {
            name: value for name, value in query.items() if name == CASE and isinstance(value, Case)
        }
        self.refuse_unknown(query, point)
        for label in self.labels:
            given = query.get(label.name)  # False and 0 are values
            if (value := label.default if given is None or given == "" else given) is not None:
                point[label.name] = standard(label.name, parse_text(label.name, value))
        shape, batch = self._parse_sizes(query)
        point |= shape
        if self.ragged and batch and is_ragged(shape):
            point |= self.ragged.listed(batch)
        return self.complete(point) if self.complete else point

    def _parse_sizes(self, query: Mapping[str, Any]) -> tuple[dict[str, int], Sequences | None]:
        sizes, batch = self._stated_sizes(query)
        if self.ragged and batch:  # what the op asks of a sequence, it asks of the shortest
            shortest = self.ragged.shortest(batch) | dict.fromkeys(SPREAD_NAMES, 0)
            self.shape_of(sizes | shortest, _refuse_unless)
        return self.shape_of(sizes, _refuse_unless), batch

    def _stated_sizes(self, query: Mapping[str, Any]) -> tuple[dict[str, int], Sequences | None]:
        """Those that the query states, by name or through its lists of lengths; and those lists."""
        sizes = {s.name: s.parse(query[s.name]) for s in self.query_sizes if query.get(s.name) is not None}
        if self.ragged is None or (batch := self.ragged.sequences(query, sizes)) is None:
            return sizes, None
        described = self.ragged.sizes(batch, {size.name: size.default for size in self.sizes} | sizes)
        for size in (size for size in self.sizes if size.name in described):
            value = described[size.name]
            if value > size.maximum:
                raise PerfDBError(
                    f"the lists of lengths make {size.name} {value}; the most is {size.maximum}", "too_large"
                )
            if sizes.setdefault(size.name, value) != value:
                raise PerfDBError(
                    f"{size.name} is {sizes[size.name]}, where the lists of lengths make it {value}; "
                    "give one or the other"
                )
        return sizes, batch

    def _heads_per_device(self, sizes: Columns, require: Require) -> Any:
        if "tp_size" not in sizes:
            raise PerfDBError("total_heads needs tp_size")
        total, tp_size = sizes[TOTAL_HEADS.name], sizes["tp_size"]
        require(tp_size > 0, lambda: "total_heads needs a tp_size of 1 or more")
        heads, left_over = divmod(total, tp_size)
        require(left_over == 0, lambda: f"total_heads {total} does not divide evenly by tp_size {tp_size}")
        require(
            sizes.get("num_heads", heads) == heads,
            lambda: f"num_heads disagrees with total_heads / tp_size, which is {heads}",
        )
        num_heads = next(size for size in self.sizes if size.name == "num_heads")
        require(num_heads.allows(heads), lambda: f"num_heads is {heads}; the most is {num_heads.maximum}")
        return heads


def _refuse_unless(holds: bool, message: Callable[[], str]) -> None:
    if not holds:
        raise PerfDBError(message())


def undeclared_op(name: str, labels: Iterable[str], sizes: Iterable[str]) -> Op:
    """An op that is known only by its columns."""
    fields = [Label(label, required=False) for label in labels]
    shape = [Size(size, default=0 if size == "step" else None, minimum=0) for size in sizes]
    return Op(name, "Known only by its columns", (*fields, *shape))
