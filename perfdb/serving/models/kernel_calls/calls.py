"""The kernels that a GPU runs in a step, and the tables that time them."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from perfdb.model.arrays import Floats

Amount = float | Floats  # the same in every step, or an entry a step
Shape = dict[str, Amount]
Labels = tuple[tuple[str, str], ...]
Phase = Literal["prefill", "decode"]  # a step that has any prompt tokens is a prefill step
# With `auto`, a prefill step takes DeepEP's kernels for throughput and a decode step those for latency.
DeepEpMode = Literal["auto", "high_throughput", "low_latency"]
# Whose rows will do. `release` is the engine's release that the other tables come from, and `engine` is any
# of its releases. With `any_engine`, another's rows stand in, with a warning, if the engine has none.
Owner = Literal["release", "engine", "any_engine", "library"]


class Table(NamedTuple):
    """A table describes the rows that a call is priced from."""

    op_name: str
    labels: Labels = ()
    preferred: Labels = ()  # these choose among series, but none is needed
    dimensions: tuple[tuple[str, int], ...] = ()  # sizes that the model fixes; the nearest series answers
    kernel: str = ""  # a word that the kernel's name must have
    not_kernel: str = ""  # one that it must lack
    owner: Owner = "engine"
    is_difference: bool = False  # of two timings; if most are not positive, the rest are noise
    baseline: Labels = ()  # the rows count as missing if they are far slower than those with these labels
    warning: str = ""  # why the table is only a stand-in
    framework: str = ""  # of a library, if only that one's rows will do
    stands_for: str = ""  # the title of the kernel that the engine runs, if these rows only stand in for it

    def takes_kernel(self, kernel_source: str) -> bool:
        name = kernel_source.casefold()
        return self.kernel in name and not (self.not_kernel and self.not_kernel in name)


class Call(NamedTuple):
    """A call is one kernel at one shape, which a table prices."""

    name: str
    table: Table
    shape: Mapping[str, Amount]
    repeats: Amount = 1  # in one layer
    less: Table | None = None  # work that the table timed, and that a server does not do
    is_pooled: bool = False  # it works on the tokens of all attention ranks together


class Formula(NamedTuple):
    """A formula gives time that no table does. With a `warning` it is a guess, and counts as extrapolated."""

    name: str
    latency_ms: Amount
    warning: str = ""
    is_pooled: bool = False


class Prompts(NamedTuple):
    """A step has `number` equal chunks of `new` tokens, each after `cached` ones."""

    number: Floats
    new: Floats
    cached: Floats

    @property
    def tokens(self) -> Floats:
        return self.number * self.new

    @property
    def length(self) -> Floats:
        return self.new + self.cached


class Decodes(NamedTuple):
    """A step has `number` sequences of `length` tokens, of which the last `queries` are new."""

    number: Floats
    length: Floats
    queries: int
    prefix_len: Amount = 0  # their first tokens, which each has in common with its group
    num_prefixes: Amount = 1

    @property
    def tokens(self) -> Floats:
        return self.number * self.queries


class Timings(NamedTuple):
    """Each array has one entry for each shape."""

    latency_ms: Floats
    margin_ms: Floats  # half of the 90% interval
    source: NDArray[np.int64]  # a place in PREDICTION_SOURCES
    series_id: NDArray[np.int64]


class Tables(Protocol):
    """Gives the kernels' latencies for one device and engine."""

    def has(self, table: Table) -> bool: ...

    def has_dimensions(self, table: Table) -> bool:
        """Says whether some rows have the very dimensions asked for."""

    def largest(self, table: Table, size: str) -> int:
        """Returns the greatest measured value of a size, or 0 if there are no rows."""

    def require(self, tables: Sequence[Table]) -> None:
        """Raises a refusal that names all the tables that are missing, if any is."""

    def predict(self, table: Table, shapes: Mapping[str, Floats]) -> Timings: ...

    def flops(self, table: Table, shapes: Mapping[str, Amount]) -> Floats:
        """Returns the shapes' FLOPs by the op's own formula."""

    def warnings(self, table: Table) -> Sequence[str]:
        """Says how the rows that answer differ from those asked for."""


@runtime_checkable
class MeasuredTables(Tables, Protocol):
    """These are of real kernels, which a launch command may have to name."""

    def kernel_names(self, table: Table) -> list[str]:
        """Returns the `kernel_source` of each series that answers."""


class PricedKernel(NamedTuple):
    """It names the rows that price the routed experts."""

    name: str  # their `kernel_source`; empty if the engine picks among several by the shape
    is_stand_in: bool  # they are of another type than the experts' weights
