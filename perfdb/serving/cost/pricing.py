"""From calls to their time, by the latency models of their kernels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from perfdb.model.arrays import Floats
from perfdb.model.latency.model import EXTRAPOLATED
from perfdb.serving.cost.calls import Amount, Call, Formula, Table, Tables
from perfdb.serving.cost.costs import NO_SERIES, CostPart, Costs

MOST_SAVED = 0.5  # of a call's time, by leaving out work that was timed in another table
GUESS_MARGIN = 0.5  # of a guessed time; tuned kernels reach from a quarter to most of the roofline


def price(calls: Iterable[tuple[Call | Formula, int]], is_active: Floats, tables: Tables) -> Costs:
    """Each call has rows, and comes with the number of layers that make it. An inactive step is free."""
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
        latency_ms = latency_ms - np.minimum(tables.predict(less, shapes).latency_ms, MOST_SAVED * latency_ms)
    columns = []
    for values in (latency_ms * counts[runs], each.margin_ms * counts[runs], each.source, each.series_id):
        columns.append(np.zeros(counts.shape, values.dtype))
        columns[-1][runs] = values
    for call, latency, margin, source, series_id in zip(group, *columns, strict=True):
        yield CostPart(call.name, table.op_name, latency, margin, source, series_id, call.is_pooled)


def _merged(parts: Iterable[CostPart]) -> tuple[CostPart, ...]:
    """One part for each name and op. Its source and series are those of its dearest member."""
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
