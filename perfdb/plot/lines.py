"""The marks of latency along one size: measurements, the model with its band, and spikes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfdb.core.errors import counted
from perfdb.core.fields import MAX_SIZE
from perfdb.plot import style
from perfdb.plot.rows import Rows, by_raggedness, tabulate
from perfdb.plot.slices import where
from perfdb.plot.style import Json
from perfdb.service.connection import Connection

STEPS = 80
REACH = 2  # the line runs on to this multiple of the largest size measured


def grid_of(measured: pd.Series) -> list[int]:
    steps = np.geomspace(max(measured.min(), 1), min(max(measured.max(), 1) * REACH, MAX_SIZE), STEPS)
    return sorted({*measured.tolist(), *steps.round().astype(int).tolist()})


def predicted(db: Connection, rows: Rows, x: str, grid: list[int], held: Mapping[str, int]) -> pd.DataFrame:
    """Without the shapes that the op does not allow."""
    answers = db.predict_frame(pd.DataFrame({x: grid}).assign(**rows.filters, **held))
    return answers[answers["error"].isna()]


def audited(db: Connection, rows: Rows, held: Mapping[str, int]) -> tuple[pd.DataFrame, list[str]]:
    """The spikes among the rows that are held so, and a warning if other tables contradict any of those."""
    suspects = db.audit(progress=None, **rows.filters)
    spikes, contradicted = (
        where(by_raggedness(tabulate(suspects[is_meant], rows.op, rows.key, rows.folds))[0], held)
        for is_meant in (suspects["reason"].astype(str).str.contains(word) for word in ("spike", "siblings"))
    )
    warning = (
        f"Other engines and GPUs contradict {counted(len(contradicted), 'row')} of "
        f"{rows.key.framework} on {rows.key.device} here; `perfdb audit` lists them."
    )
    return spikes, [warning] if len(contradicted) else []


def latency_axis(traces: Sequence[Json], **more: Any) -> Json:
    return style.log_axis("latency (ms)", (y for trace in traces for y in trace["y"]), **more)


def modelled(line: pd.DataFrame, x: str, name: str, color: str) -> list[Json]:
    band = {
        "x": [*line[x], *line[x][::-1]],
        "y": [*line["high_ms"], *line["low_ms"][::-1]],
        "mode": "none",
        "fill": "toself",
        "fillcolor": _faint(color),
        "hoverinfo": "skip",
        "showlegend": False,
    }
    hover = {
        "customdata": line[["low_ms", "high_ms", "source"]].to_numpy().tolist(),
        "hovertemplate": "%{x:d}: %{y:.4g} ms, %{customdata[2]}<br>"
        "90%: %{customdata[0]:.4g} to %{customdata[1]:.4g}",
    }
    strokes = strokes_of(line[x], line["latency_ms"], line["source"] == "extrapolated", color)
    return [{"name": name, "legendgroup": name} | t for t in (band, *(stroke | hover for stroke in strokes))]


def strokes_of(x: pd.Series, y: pd.Series, is_beyond: pd.Series, color: str) -> list[Json]:
    """A solid line within the data, and a dotted one, which joins it, beyond."""
    joined = is_beyond | is_beyond.shift(1, fill_value=False) | is_beyond.shift(-1, fill_value=False)
    return [
        {
            "x": x.tolist(),
            "y": [value if keep else None for value, keep in zip(y.tolist(), kept, strict=True)],
            "mode": "lines",
            "line": {"color": color, "width": 2, "dash": dash},
            "showlegend": dash == "solid",
        }
        for dash, kept in (("solid", ~is_beyond), ("dot", joined))
    ]


def measured_points(points: pd.DataFrame, x: str, name: str, color: str) -> Json:
    marker = {"color": color, "size": 7, "line": {"color": style.GRID, "width": 1}}
    return _markers(points, x, name, marker) | {"legendgroup": name, "showlegend": False}


def _markers(points: pd.DataFrame, x: str, name: str, marker: Json) -> Json:
    return {
        "name": name,
        "x": points[x].tolist(),
        "y": points["latency"].tolist(),
        "mode": "markers",
        "marker": marker,
        "hovertemplate": "%{x:d}: measured %{y:.4g} ms",
    }


def key_to_marks(spikes: pd.DataFrame, x: str) -> list[Json]:
    """The rings round spikes, and the legend's entries for the kinds of mark."""
    kinds: list[Json] = [
        {"name": "measured", "mode": "markers", "marker": {"color": style.MUTED, "size": 7}},
        {"name": "extrapolated", "mode": "lines", "line": {"color": style.MUTED, "dash": "dot"}},
        {"name": "90% interval", "mode": "lines", "line": {"color": _faint(style.MUTED), "width": 10}},
    ]
    ring = {"symbol": "circle-open", "size": 15, "color": style.ALARM, "line": {"width": 2}}
    rings = [_markers(spikes, x, "spike", ring)] if len(spikes) else []
    return [{"x": [None], "y": [None]} | kind for kind in kinds] + rings


def _faint(color: str) -> str:
    return f"rgba({','.join(map(str, bytes.fromhex(color[1:])))},0.16)"
