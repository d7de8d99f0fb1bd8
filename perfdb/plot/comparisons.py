"""Two series along one size, and which is the faster."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import geometric_mean
from typing import Any

import pandas as pd

from perfdb.core.errors import PerfDBError, counted, listing
from perfdb.core.names import SERIES_FIELDS
from perfdb.core.records import SeriesKey
from perfdb.core.results import PerfDBWarning
from perfdb.plot import style
from perfdb.plot.lines import (
    audited,
    grid_of,
    key_to_marks,
    latency_axis,
    measured_points,
    modelled,
    predicted,
    strokes_of,
)
from perfdb.plot.rows import Rows, by_raggedness, load_rows, tabulate
from perfdb.plot.slices import where
from perfdb.plot.style import Caption, Json
from perfdb.service.connection import Connection
from perfdb.service.quality.sides import SIDES, side_fields
from perfdb.service.query.frames import stated
from perfdb.service.query.resolve import ABSENT

SAME = 1.02  # two processes on one GPU differ by up to about this ratio
ROOM = 1.1  # that the axis of ratios has beyond them, and on each side of 1
RATIO_HEIGHT = 0.3  # of the figure's
MOST_LINEAR = 5  # the greatest ratio, either way, on a linear axis


def comparison_figure(db: Connection, query: Mapping[str, Any]) -> Json:
    query = stated(query)
    x_named, sides = query.pop("x", None), [side_fields(name, query.pop(name, None)) for name in SIDES]
    first, second = both = _on_the_same_axes(*(load_rows(db, query | side) for side in sides))
    shared, ragged = by_raggedness(_shared_shapes(db, first, second))
    x = replace(first, frame=shared).axis("x", x_named) or first.needed_axis("x", x_named)
    meeting = shared if len(shared) else _on_common_lines(first, second, x)
    held = first.held([x], meeting if len(meeting) else None)
    here = where(shared, held)
    # The two may state one shape in different sizes, as a pattern of blocks and as its count of pairs.
    restated = here.assign(latency=here["latency"] / here["ratio"])
    own = where(second.equal, held)
    measured = [where(first.equal, held), pd.concat([own, restated[~restated[x].isin(own[x])]])]
    grid = grid_of(pd.concat(measured if any(map(len, measured)) else [first.frame, second.frame])[x])
    names = [_name(first.key, second.key), _name(second.key, first.key)]
    lines = [predicted(db, rows, x, grid, held) for rows in both]
    traces = []
    for name, line, points, color in zip(
        map(style.plain, names), lines, measured, style.COLORS, strict=False
    ):
        traces += [*modelled(line, x, name, color), measured_points(points, x, name, color)]
    ratios = _modelled_ratios(lines[0], lines[1], x)
    summary = _summary(names, here["ratio"], ratios["ratio"], shared["ratio"], ragged["ratio"])
    slower, faster = names
    if len(judged := here if len(here) else ratios) and geometric_mean(judged["ratio"]) < 1:
        faster, slower = names  # so that the chart shows the summary's figure, and not its inverse
        ratios, here = (frame.assign(ratio=1 / frame["ratio"]) for frame in (ratios, here))
    spikes, contradictions = zip(*(audited(db, rows, held) for rows in both), strict=True)
    doubts = [*first.warnings, *second.warnings, *contradictions[0], *contradictions[1]]
    doubts += _unlike(first.key, second.key)
    notes = [_in_common(first.key, second.key), first.held_note(held)]
    notes += [f"speed-up is the latency of {slower} over that of {faster}"]
    title = style.heading(first.key) if first.key.device == second.key.device else first.key.op_name
    at_one = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "yref": "y2", "y0": 1, "y1": 1}
    over_ratios = {"xref": "paper", "yref": "paper", "x": 0, "y": RATIO_HEIGHT, "yanchor": "bottom"}
    return style.figure(
        [*traces, *_speedup(ratios, here, x), *key_to_marks(pd.concat(spikes), x)],
        Caption(title, notes, summary, list(dict.fromkeys(doubts))),
        replace(first, frame=pd.concat([first.frame, second.frame])).view(held, meeting, x=x),
        xaxis=style.size_axis(first.title(x), grid) | {"anchor": "y2"},
        yaxis=latency_axis(traces, domain=[RATIO_HEIGHT + 0.09, 1]),
        yaxis2=_ratio_axis([*ratios["ratio"], *here["ratio"]]),
        shapes=[at_one | {"line": {"color": style.ALARM, "width": 1}}],
        annotations=[over_ratios | {"text": style.plain(f"Speed-up of {faster}"), "showarrow": False}],
        legend={"orientation": "h", "y": -0.16, "tracegroupgap": 0},
        height=600,
    )


def _on_the_same_axes(first: Rows, second: Rows) -> list[Rows]:
    """A size is an axis if it matters to the rows of either."""
    if first.key.op_name != second.key.op_name or first.given != second.given:
        raise PerfDBError("baseline and candidate must be of one op, and may hold only series fields")
    if unshared := sorted({size.name for size in first.op.sizes} ^ {size.name for size in second.op.sizes}):
        raise PerfDBError(
            f"baseline and candidate have different sizes, and share no shape: see {listing(unshared)}"
        )
    axes = [size.name for size in first.op.sizes if size.name in {*first.axes, *second.axes}]
    return [replace(rows, axes=axes) for rows in (first, second)]


def _differing(key: SeriesKey, other: SeriesKey) -> list[str]:
    names = key.fields | other.fields
    return [name for name in names if key.match_keys.get(name) != other.match_keys.get(name)]


def _in_common(key: SeriesKey, other: SeriesKey) -> str:
    """The engine and the labels, as far as the two share them."""
    differing = _differing(key, other)
    engine = [] if {"framework", "version"} & {*differing} else [f"{key.framework} {key.version}"]
    labels = style.label_words((name, value) for name, value in key.labels if name not in differing)
    return " · ".join([*engine, *labels])


def _name(key: SeriesKey, other: SeriesKey) -> str:
    """By its device and engine, as far as those set it apart; and else by the fields that do."""
    differing = _differing(key, other)
    engine = [f"{key.framework} {key.version}"] if {"framework", "version"} & {*differing} else []
    device = [key.device] if "device" in differing else []
    others = style.settings({name: key.fields.get(name, ABSENT) for name in differing})
    return " on ".join(engine + device) or others or key.framework


def _unlike(key: SeriesKey, other: SeriesKey) -> Iterator[str]:
    """What makes the comparison unfair, unless it is all that is compared."""
    differing = _differing(key, other)
    if "timing" in differing:
        yield "The two were not timed in the same way."
    if (labels := [name for name in differing if name not in SERIES_FIELDS]) and labels != differing:
        values = (f"{n} ({key.fields.get(n, ABSENT)} and {other.fields.get(n, ABSENT)})" for n in labels)
        yield f"They also differ in {listing(values)}."


def _shared_shapes(db: Connection, first: Rows, second: Rows) -> pd.DataFrame:
    """Those that `compare` finds, with the baseline's latency and its ratio to the candidate's."""
    try:
        with warnings.catch_warnings(action="ignore", category=PerfDBWarning):  # of the shapes not shared
            found = db.compare(baseline=first.filters, candidate=second.filters)
    except PerfDBError as error:
        if error.code != "not_found":
            raise
        return first.frame.head(0).assign(ratio=1.0)
    shapes = tabulate(found.assign(latency=found["baseline_ms"]), first.op, first.key, first.folds)
    return shapes.assign(ratio=found["speedup"])


def _on_common_lines(first: Rows, second: Rows, x: str) -> pd.DataFrame:
    """The rows of either whose other sizes the other series has too."""
    rows, others = pd.concat([first.equal, second.equal]), [name for name in first.axes if name != x]
    if not others:
        return rows
    lines = [series.equal[others].drop_duplicates() for series in (first, second)]
    return rows.merge(lines[0].merge(lines[1]))


def _modelled_ratios(first: pd.DataFrame, second: pd.DataFrame, x: str) -> pd.DataFrame:
    both = first.merge(second, on=x)
    is_beyond = (both[["source_x", "source_y"]] == "extrapolated").any(axis="columns")
    return both[[x]].assign(ratio=both["latency_ms_x"] / both["latency_ms_y"], is_beyond=is_beyond)


def _summary(
    names: list[str], here: pd.Series, by_models: pd.Series, equal: pd.Series, ragged: pd.Series
) -> str:
    if len(here):
        first = f"{_verdict(names, here)}, over the {counted(len(here), 'shape')} here that both measured."
    elif len(by_models):
        first = f"{_verdict(names, by_models)} here. That is only modelled: no shape here has rows of both."
    else:
        first = "The op allows no shape of these sizes."
    sentences = [first]
    if len(everywhere := pd.concat([equal, ragged])) > len(here):
        sentences.append(f"Over all {len(everywhere):,} shared shapes, {_verdict(names, everywhere)}.")
    if len(ragged):
        sentences.append(f"The {len(ragged):,} ragged ones are not drawn; there {_verdict(names, ragged)}.")
    return " ".join(sentences)


def _verdict(names: list[str], ratios: pd.Series) -> str:
    """By the geometric mean, with the range."""
    slower, faster = names
    if geometric_mean(ratios) < 1:
        faster, slower, ratios = slower, faster, 1 / ratios
    mean, span = geometric_mean(ratios), f" ({ratios.min():.2f}x to {ratios.max():.2f}x)" * (len(ratios) > 1)
    return f"{faster} is {'about' if mean < SAME else f'{mean:.2f}x'} as fast as {slower}{span}"


def _ratio_axis(ratios: list[float]) -> Json:
    """It always holds 1. A linear one would press wide ratios against its end.

    The range is stated, since Plotly misplaces a logarithmic axis that is asked to include a value.
    """
    ends = [min([*ratios, 1]) / ROOM, max([*ratios, 1]) * ROOM]
    if max(ends[1], 1 / ends[0]) > MOST_LINEAR:
        axis = style.log_axis("speed-up", ends, range=list(map(math.log10, ends)))
    else:
        axis = style.axis("speed-up", range=ends)
    return axis | {"domain": [0, RATIO_HEIGHT], "ticksuffix": "x"}


def _speedup(ratios: pd.DataFrame, measured: pd.DataFrame, x: str) -> list[Json]:
    line = {"name": "speed-up", "showlegend": False, "hovertemplate": "%{x:d}: %{y:.3g}x, modelled"}
    points: Json = {
        "name": "speed-up, both measured",
        "x": measured[x].tolist(),
        "y": measured["ratio"].tolist(),
        "mode": "markers",
        "marker": {"color": style.INK, "size": 7, "symbol": "diamond"},
        "hovertemplate": "%{x:d}: %{y:.3g}x, measured",
    }
    key: Json = {"name": "speed-up, only modelled", "x": [None], "y": [None], "mode": "lines"}
    strokes = [
        stroke | line for stroke in strokes_of(ratios[x], ratios["ratio"], ratios["is_beyond"], style.INK)
    ]
    return [trace | {"yaxis": "y2"} for trace in (*strokes, points, key | {"line": {"color": style.INK}})]
