"""What the figures share. A figure is Plotly's JSON, so that the server need not build Plotly's objects."""

import html
import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from perfdb.core.records import SeriesKey

Json = dict[str, Any]

# Okabe and Ito's palette, which holds up under colour blindness, and four more for lines that are asked for.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
ALL_COLORS = (*COLORS, "#8b6fd6", "#999933", "#a8705c", "#7f8c9b")
INK, MUTED, GRID, ALARM = "#1c2330", "#667085", "#e8ebf0", "#c1121f"
SUBTITLE_LINE_PX = 16
SUBTITLE_WIDTH = 130  # characters; Plotly wraps no text
# Of a log axis, in decades: below the first, ticks at 1, 2 and 5 are too few, and above the second too many.
NARROW_SPAN, WIDE_SPAN = 1.0, 4.0
UNTELLING = re.compile(r"true|false|[-\d.]+", re.IGNORECASE)


@dataclass(frozen=True)
class Caption:
    """A figure's words, as plain text. The explorer sets them above the chart, where they can wrap."""

    title: str
    notes: Sequence[str] = ()  # what is drawn
    summary: str = ""  # what it shows, in a sentence or two
    warnings: Sequence[str] = ()


def plain(text: object) -> str:
    """Plotly reads tags, links among them, in any text."""
    return html.escape(str(text), quote=False)


def settings(values: Mapping[Any, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def heading(key: SeriesKey) -> str:
    return f"{key.op_name} on {key.device}"


def described(key: SeriesKey) -> str:
    timing = [] if key.timing == "unknown" else [key.timing]
    return " · ".join(
        [f"{key.framework} {key.version}", key.kernel_source, *label_words(key.labels), *timing]
    )


def label_words(labels: Iterable[tuple[str, str]]) -> list[str]:
    """The values, each once. A number or a truth value says nothing without its name."""
    words = (f"{name}={value}" if UNTELLING.fullmatch(value) else value for name, value in labels)
    return list(dict.fromkeys(words))


def axis(title: str, kind: str = "linear", **more: Any) -> Json:
    lines = {"gridcolor": GRID, "zerolinecolor": GRID}
    return {"title": {"text": plain(title)}, "type": kind, "automargin": True} | lines | more


def log_axis(title: str, values: Iterable[float | None], **more: Any) -> Json:
    """With numbers on it, however little or much the values span."""
    positive = [value for value in values if value]
    span = math.log10(max(positive) / min(positive)) if positive else 0
    ticks = {} if span < NARROW_SPAN else {"dtick": "D2" if span < WIDE_SPAN else 1}
    return axis(title, "log", exponentformat="none", minorloglabels="complete", **ticks, **more)


def size_axis(title: str, values: Sequence[int]) -> Json:
    """Ticks at powers of two, where sweeps put their points."""
    if min(values) <= 0:
        return axis(title)
    low, high = min(values).bit_length() - 1, max(values).bit_length()
    ticks = [2**power for power in range(low, high + 1, 1 + (high - low) // 14)]
    if sum(min(values) <= tick <= max(values) for tick in ticks) < 2:
        return log_axis(title, values)
    return axis(title, "log", tickvals=ticks, ticktext=list(map(short, ticks)), exponentformat="none")


def short(size: int) -> str:
    for unit, scale in (("G", 2**30), ("M", 2**20), ("K", 2**10)):
        if size and size % scale == 0:
            return f"{size // scale}{unit}"
    return str(size)


def figure(traces: list[Json], caption: Caption, meta: Json | None = None, **layout: Any) -> Json:
    lines = ["  |  ".join(filter(None, caption.notes)), caption.summary, *caption.warnings]
    subtitle = [plain(part) for line in lines for part in textwrap.wrap(line, SUBTITLE_WIDTH)]
    common = {
        "template": {"layout": {}},
        "title": {
            "text": plain(caption.title),
            "subtitle": {"text": "<br>".join(subtitle), "font": {"color": MUTED, "size": 12}},
            "font": {"size": 17},
            **{"x": 0.01, "y": 0.97, "yanchor": "top"},
        },
        "font": {"family": "system-ui, sans-serif", "color": INK, "size": 12},
        "margin": {"t": 64 + SUBTITLE_LINE_PX * len(subtitle), "r": 20, "b": 70, "l": 70},
        "height": 560,
        "plot_bgcolor": "white",
        "legend": {"tracegroupgap": 0},
        "hovermode": "closest",
        "meta": (meta or {}) | {"caption": asdict(caption)},
    }
    return {"data": traces, "layout": common | layout}
