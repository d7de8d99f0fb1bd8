"""What the figures share. A figure is Plotly's JSON, so that the server need not build Plotly's objects."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

from perfdb.core.records import SeriesKey

Json = dict[str, Any]

# Okabe and Ito's palette, which holds up under colour blindness.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
INK, MUTED, GRID, ALARM = "#1c2330", "#667085", "#e8ebf0", "#c1121f"


def plain(text: object) -> str:
    """Plotly reads tags, links among them, in any text."""
    return html.escape(str(text), quote=False)


def settings(values: Mapping[Any, Any]) -> str:
    return plain(", ".join(f"{name}={value}" for name, value in values.items()))


def heading(key: SeriesKey) -> str:
    return plain(f"{key.op_name} on {key.device}")


def described(key: SeriesKey) -> str:
    labels = dict.fromkeys(value for _, value in key.labels)
    timing = [] if key.timing == "unknown" else [key.timing]
    return plain(" · ".join([f"{key.framework} {key.version}", key.kernel_source, *labels, *timing]))


def axis(title: str, kind: str = "log", **more: Any) -> Json:
    digits = {"exponentformat": "none", "minorloglabels": "complete"} if kind == "log" else {}
    return (
        {"title": {"text": plain(title)}, "type": kind, "gridcolor": GRID, "automargin": True} | digits | more
    )


def size_axis(title: str, values: Sequence[int]) -> Json:
    """Ticks at powers of two, where sweeps put their points."""
    if min(values) <= 0:
        return axis(title, "linear")
    low, high = min(values).bit_length() - 1, max(values).bit_length()
    ticks = [2**power for power in range(low, high + 1, 1 + (high - low) // 14)]
    return axis(title, tickvals=ticks, ticktext=list(map(short, ticks)))


def short(size: int) -> str:
    for unit, scale in (("G", 2**30), ("M", 2**20), ("K", 2**10)):
        if size and size % scale == 0:
            return f"{size // scale}{unit}"
    return str(size)


def figure(traces: list[Json], title: str, notes: Sequence[str], **layout: Any) -> Json:
    subtitle = {"text": "  |  ".join(filter(None, notes)), "font": {"color": MUTED, "size": 12}}
    common = {
        "template": {"layout": {}},
        "title": {"text": title, "subtitle": subtitle, "x": 0.01, "font": {"size": 17}},
        "font": {"family": "system-ui, sans-serif", "color": INK, "size": 12},
        "margin": {"t": 80, "r": 20, "b": 70, "l": 70},
        "height": 560,
        "legend": {"tracegroupgap": 0},
        "hovermode": "closest",
    }
    return {"data": traces, "layout": common | layout}
