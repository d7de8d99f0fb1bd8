"""Configs over two sizes, as a heat map."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.results import Recommendation
from perfdb.plot import style
from perfdb.plot.style import Caption, Json

Cells = list[list[Recommendation | None]]  # a list for each value of y

SPEEDUP, SETTING = "speedup", "setting"
UNTUNED = "default"  # the source of a config that rests on no trial and no table
SHADES = [[0, "#f1f7fd"], [0.5, "#a9d1ee"], [1, "#4a9bd5"]]  # all light enough for dark text


@dataclass(frozen=True)
class Grid:
    x: str
    y: str | None  # with none, the one line of cells is drawn once for each setting
    values: dict[str, list[int]]
    fields: dict[str, Any]
    title: str
    notes: list[str]
    view: Json


def heatmap_figure(grid: Grid, cells: Cells, named_color: Any) -> Json:
    found = [cell for line in cells for cell in line if cell]
    color, choices = _color(found, named_color)
    if grid.y:
        shown_of_lines, ys = [color] * len(cells), list(map(style.short, grid.values[grid.y]))
        z = _levels(cells, color)
    else:
        shown_of_lines, ys, cells = choices, list(map(style.plain, choices)), cells * len(choices)
        z = [_shares(_levels(cells[:1], name)[0]) for name in choices]
    texts = [
        [_texts(cell, name, with_gain=bool(grid.y)) if cell else [] for cell in line]
        for line, name in zip(cells, shown_of_lines, strict=True)
    ]
    pairs = [list(zip(*lines, strict=True)) for lines in zip(cells, texts, strict=True)]
    heat = {
        "type": "heatmap",
        "x": list(map(style.short, grid.values[grid.x])),
        "y": ys,
        "z": z,
        "text": [[_label(cell, text) if cell else "" for cell, text in line] for line in pairs],
        "hovertext": [[_hover(cell) if cell else "" for cell in line] for line in cells],
        "texttemplate": "%{text}",
        "textfont": {"color": style.INK},
        "hoverinfo": "text",
        "colorscale": SHADES,
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
    }
    guessed = "only bold cells were tuned at that very shape" * any(_is_guess(cell) for cell in found)
    title = ": ".join(filter(None, [f"{_kind(found)} {color if grid.y else 'configs'}", grid.title]))
    described = [[cell and _described(cell, text) for cell, text in line] for line in pairs]
    return style.figure(
        [heat],
        Caption(title, [*grid.notes, guessed], _summary(found) if found else ""),
        grid.view | {"cells": described} | ({"color": color, "colors": choices} if grid.y else {}),
        xaxis=style.axis(grid.x, "category", showgrid=False, ticks=""),
        yaxis=style.axis(grid.y or SETTING, "category", showgrid=False, ticks=""),
    )


def _levels(cells: Cells, name: str) -> list[list[float | None]]:
    """The speed-ups as they are, and a setting's values by their ranks."""
    values = [[_value(cell, name) if cell else None for cell in line] for line in cells]
    ranks = sorted({v for line in values for v in line if v is not None}, key=lambda v: (type(v) is str, v))
    return [[v if v is None or name == SPEEDUP else ranks.index(v) for v in line] for line in values]


def _shares(levels: list[float | None]) -> list[float | None]:
    """From 0 to 1, so that unlike settings can have one scale of shades."""
    known = [level for level in levels if level is not None] or [0]
    least, span = min(known), max(known) - min(known)
    return [None if level is None else (level - least) / (span or 1) for level in levels]


def _kind(cells: Sequence[Recommendation]) -> str:
    """Only what trials chose is called the best."""
    sources = {cell.source for cell in cells}
    if UNTUNED in sources:
        return "Default" if len(sources) == 1 else "Tuned and default"
    return "Published" if sources == {"table"} else "Best"


def _summary(cells: Sequence[Recommendation]) -> str:
    if all(cell.source == UNTUNED for cell in cells):
        return "Nothing was tuned at or near these shapes, so these are the kernel's defaults."
    gains = [cell.speedup for cell in cells if cell.speedup]
    if not gains:
        return "No timings go with these configs, so their gain is not known."
    series = next((cell.series for cell in cells if cell.series), None)
    kernel = f"{series['framework']}'s {series['kernel_source']} kernel" if series else "the kernel"
    return (
        f"The gain is over the default config of {kernel} at the same shape: "
        f"{geometric_mean(gains):.2f}x as a geometric mean, and at most {max(gains):.2f}x."
    )


def _color(cells: Sequence[Recommendation], named: Any) -> tuple[str, list[str]]:
    """By default, the setting that varies the most."""
    names = list(dict.fromkeys(name for cell in cells for name in cell.config))
    choices = names + [SPEEDUP] * (any(cell.speedup for cell in cells) or not names)
    if named is not None and named not in choices:
        raise PerfDBError(f"color is {shown(named)}; it must be one of {listing(choices)}")
    return named or max(
        names, key=lambda n: len({_value(cell, n) for cell in cells}), default=SPEEDUP
    ), choices


def _value(cell: Recommendation, name: str) -> Any:
    value = cell.speedup if name == SPEEDUP else cell.config.get(name)
    return value if value is None or isinstance(value, int | float) else str(value)


def _is_guess(cell: Recommendation) -> bool:
    return cell.source not in ("measured", "table")


def _texts(cell: Recommendation, name: str, with_gain: bool) -> list[str]:
    """A cell's one or two lines."""
    gain = "untuned" if cell.source == UNTUNED else f"{cell.speedup:.2f}x" if cell.speedup else ""
    value = "" if name == SPEEDUP else str(cell.config.get(name, ""))
    return list(filter(None, [value, gain if with_gain or name == SPEEDUP else ""])) or [cell.source]


def _label(cell: Recommendation, texts: list[str]) -> str:
    first, *rest = map(style.plain, texts)
    return "<br>".join([first if _is_guess(cell) else f"<b>{first}</b>", *rest])


def _details(cell: Recommendation) -> list[str]:
    source = cell.source + (f", {cell.latency_ms:.4g} ms" if cell.latency_ms else "")
    return [*(f"{name}={value}" for name, value in cell.config.items()), source, *cell.warnings]


def _hover(cell: Recommendation) -> str:
    return "<br>".join(map(style.plain, _details(cell)))


def _described(cell: Recommendation, texts: list[str]) -> Json:
    """For the explorer, which sets the cells as a table that stays readable on a phone."""
    return {
        "config": cell.config,
        "texts": texts,
        "is_guess": _is_guess(cell),
        "lines": _details(cell),
    }
