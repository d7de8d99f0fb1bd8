"""One series' latency along one size, with a line for each of some values of another."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from perfdb.core.errors import PerfDBError
from perfdb.core.lengths import Lengths
from perfdb.plot import style
from perfdb.plot.lines import (
    audited,
    grid_of,
    key_to_marks,
    latency_axis,
    measured_points,
    modelled,
    predicted,
)
from perfdb.plot.rows import Rows, load_rows
from perfdb.plot.slices import some_of, where
from perfdb.plot.style import Caption, Json
from perfdb.service.connection import Connection
from perfdb.service.query.frames import stated

LINES = Lengths("lines", "The values of `by` that each get a line", minimum=0)
FEWEST_POINTS = 3  # of a line that the explorer offers; a sweep of random shapes has one at each value


def curve_figure(db: Connection, query: Mapping[str, Any]) -> Json:
    query = stated(query)
    x_named, by_named, listed = (query.pop(name, None) for name in ("x", "by", LINES.name))
    rows = load_rows(db, query)
    x = rows.needed_axis("x", x_named, [by_named] if x_named is None else [])
    by = None if by_named == "none" else rows.axis("by", by_named, [x])
    if by and by_named is None:
        by = _with_several_lines(rows, x, by)
    held = rows.held([x, by])
    shown_rows = where(rows.equal, held)
    near = shown_rows if len(shown_rows) else rows.frame
    values = _line_values(near, by, listed)
    lines = [{by: value} for value in values] if by else [{}]
    traces = []
    for line, color in zip(lines, style.ALL_COLORS, strict=False):
        name, own = style.plain(style.settings(line)) or "model", where(near, line)
        grid = grid_of((own if len(own) else near)[x])
        traces += modelled(predicted(db, rows, x, grid, held | line), x, name, color)
        traces.append(measured_points(where(shown_rows, line), x, name, color))
    spikes, warnings = audited(db, rows, held)
    if not (has_rows := any(len(where(shown_rows, line)) for line in lines)):
        warnings.append("No rows have these sizes, so the lines are only modelled.")
    notes = [style.described(rows.key), rows.held_note(held), rows.ragged_note("rows")]
    offered = _worth_a_line(near[by]) if by else []
    return style.figure(
        traces + key_to_marks(pd.concat([where(spikes, line) for line in lines]), x),
        Caption(style.heading(rows.key), notes, warnings=[*rows.warnings, *warnings]),
        rows.view(held, x=x, by=by or "none", lines=values, line_values=offered, has_rows=has_rows),
        xaxis=style.size_axis(rows.title(x), [size for trace in traces for size in trace["x"]] or [1]),
        yaxis=latency_axis(traces),
    )


def _with_several_lines(rows: Rows, x: str, usual: str) -> str:
    """The size with the most values may follow from the others, as the widths of a model's experts do."""
    others = reversed(rows.usual([x, usual, *rows.given]))
    several = (by for by in (usual, *others) if where(rows.frame, rows.held([x, by]))[by].nunique() > 1)
    return next(several, usual)


def _worth_a_line(column: pd.Series) -> list[int]:
    counts = column.value_counts()
    return sorted(counts[counts >= min(FEWEST_POINTS, counts.max())].index.tolist())


def _line_values(near: pd.DataFrame, by: str | None, listed: object) -> list[int]:
    if listed is None:
        return some_of(near[by], len(style.COLORS)) if by else []
    if by is None:
        raise PerfDBError("lines lists values of the size that `by` names, so give that too")
    if len(values := sorted(set(LINES.parse(listed)))) > len(style.ALL_COLORS):
        raise PerfDBError(f"lines has {len(values)} values; the most is {len(style.ALL_COLORS)}")
    return values
