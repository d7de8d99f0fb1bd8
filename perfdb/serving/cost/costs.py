"""The GPU time of a step's calls, by the latency models of their kernels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfdb.model.arrays import Floats
from perfdb.model.latency.model import EXTRAPOLATED
from perfdb.serving.models.kernel_calls.calls import Amount, Call, Formula, Table, Tables

NO_SERIES = -1
MAX_SAVED_SHARE = 0.5  # of a call's time, by leaving out work that was timed in another table
GUESS_MARGIN = 0.5  # of a guessed time; tuned kernels reach from a quarter to most of the roofline


class CostPart(NamedTuple):
    """A part holds all of a step's calls of one kind. Each array has one entry for each step."""

    name: str
    op_name: str | None  # None if a formula gave it
    latency_ms: Floats
    margin_ms: Floats  # half of the 90% interval
    source: NDArray[np.int64]  # a place in PREDICTION_SOURCES; of no meaning for a formula
    series_id: NDArray[np.int64]  # NO_SERIES for a formula
    is_pooled: bool = False  # it works on the tokens of all attention ranks together


@dataclass(frozen=True)
class Costs:
    """Holds the kernel time of `steps` steps, without anything that depends on the engine's host code."""

    steps: int
    parts: tuple[CostPart, ...] = ()
    warnings: tuple[str, ...] = ()

    def __add__(self, other: "Costs") -> "Costs":
        warnings = tuple(dict.fromkeys(self.warnings + other.warnings))
        return Costs(self.steps, self.parts + other.parts, warnings)

    @property
    def gpu_ms(self) -> Floats:
        return sum((part.latency_ms for part in self.parts), np.zeros(self.steps))

    @property
    def margin_ms(self) -> Floats:
        """A table's error repeats in every layer, but those of different calls are independent."""
        return np.sqrt(sum((part.margin_ms**2 for part in self.parts), np.zeros(self.steps)))

    @property
    def borrowed_margin_ms(self) -> Floats:
        """A device that is slower than its lenders suggest tends to be so in every kernel."""
        return sum((part.margin_ms for part in self.parts), np.zeros(self.steps))

    @property
    def extrapolated_ms(self) -> Floats:
        """It is the time priced beyond the device's measured shapes, which includes all that is borrowed."""
        beyond = (part.latency_ms * (part.source >= EXTRAPOLATED) for part in self.parts)
        return sum(beyond, np.zeros(self.steps))

    @property
    def extrapolated_share(self) -> Floats:
        gpu_ms = self.gpu_ms
        return np.divide(self.extrapolated_ms, gpu_ms, out=np.zeros(self.steps), where=gpu_ms > 0)


def price(calls: Iterable[tuple[Call | Formula, int]], is_active: Floats, tables: Tables) -> Costs:
    """Prices calls that each come with the number of layers that make them. An inactive step is free."""
    by_table: defaultdict[tuple[Table, Table | None], list[Call]] = defaultdict(list)
    formulas, warnings = [], []
    for call, layers in calls:
        if isinstance(call, Formula):
            formulas.append(_formula_part(call, call.latency_ms * layers * is_active))
            warnings.append(call.warning)
        elif (count := call.repeats * layers * is_active).any():
            by_table[call.table, call.less].append(call._replace(repeats=count))
    parts = [part for group in by_table.values() for part in _table_parts(group, len(is_active), tables)]
    for table, _ in by_table:
        warnings += [table.warning, *tables.warnings(table)]
    found = _merged(part for part in parts + formulas if part.latency_ms.any())
    return Costs(len(is_active), found, tuple(dict.fromkeys(filter(None, warnings))))


def _formula_part(formula: Formula, latency_ms: Floats) -> CostPart:
    is_guess = bool(formula.warning)
    source = np.full(len(latency_ms), EXTRAPOLATED * is_guess)
    margin_ms = GUESS_MARGIN * is_guess * latency_ms
    series_id = np.full_like(source, NO_SERIES)
    return CostPart(formula.name, None, latency_ms, margin_ms, source, series_id, formula.is_pooled)


def _table_parts(group: list[Call], steps: int, tables: Tables) -> Iterator[CostPart]:
    """Asks the group's table once."""

    def stacked(values: list[Amount]) -> Floats:
        block = np.empty((len(group), steps))
        for row, value in zip(block, values, strict=True):
            row[:] = value
        return block

    table, less = group[0].table, group[0].less
    counts = stacked([call.repeats for call in group])
    runs = counts > 0
    shapes = {name: stacked([call.shape[name] for call in group])[runs] for name in group[0].shape}
    each = tables.predict(table, shapes)
    latency_ms = each.latency_ms
    if less and tables.has(less):
        latency_ms = latency_ms - np.minimum(
            tables.predict(less, shapes).latency_ms, MAX_SAVED_SHARE * latency_ms
        )
    columns = []
    for values in (latency_ms * counts[runs], each.margin_ms * counts[runs], each.source, each.series_id):
        columns.append(np.zeros(counts.shape, values.dtype))
        columns[-1][runs] = values
    for call, latency, margin, source, series_id in zip(group, *columns, strict=True):
        yield CostPart(call.name, table.op_name, latency, margin, source, series_id, call.is_pooled)


def _merged(parts: Iterable[CostPart]) -> tuple[CostPart, ...]:
    """Leaves one part for each name and op, with the source and series of its longest member."""
    found: dict[tuple[str, str | None], CostPart] = {}
    for part in parts:
        if other := found.get((part.name, part.op_name)):
            is_dearer = part.latency_ms > other.latency_ms
            part = part._replace(
                latency_ms=part.latency_ms + other.latency_ms,
                margin_ms=part.margin_ms + other.margin_ms,
                source=np.where(is_dearer, part.source, other.source),
                series_id=np.where(is_dearer, part.series_id, other.series_id),
            )
        found[part.name, part.op_name] = part
    return tuple(found.values())
