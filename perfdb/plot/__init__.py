"""Plots of a database or a server, as Plotly figures. Fields are those of a query."""

from collections.abc import Mapping
from typing import Any

from plotly.graph_objects import Figure

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.plot.heatmap import configs_figure
from perfdb.plot.lines import comparison_figure, curve_figure
from perfdb.plot.rates import roofline_figure
from perfdb.plot.style import Json
from perfdb.service.connection import Connection

__all__ = ["comparison", "configs", "curve", "roofline"]

Side = Mapping[str, str] | str
KINDS = {
    "curve": curve_figure,
    "roofline": roofline_figure,
    "configs": configs_figure,
    "comparison": comparison_figure,
}


def curve(db: Connection, /, x: str | None = None, by: str | None = None, **fields: Any) -> Figure:
    """Latency along the size `x`: measurements, the model with its 90% band, and spikes.

    There is a line for each of several values of the size `by`; "none" gives one line.
    Other sizes that the fields leave open are held where there are the most rows.
    """
    return Figure(curve_figure(db, fields | {"x": x, "by": by}))


def comparison(
    db: Connection, /, baseline: Side, candidate: Side, x: str | None = None, **fields: Any
) -> Figure:
    """Two series along the size `x`, and the candidate's speed-up. The sides are as `compare` takes them."""
    return Figure(comparison_figure(db, fields | {"x": x, "baseline": baseline, "candidate": candidate}))


def roofline(db: Connection, /, **fields: Any) -> Figure:
    """Each row's TFLOP/s against its FLOPs a byte, under the device's limits."""
    return Figure(roofline_figure(db, fields))


def configs(
    db: Connection, /, x: str | None = None, y: str | None = None, color: str | None = None, **fields: Any
) -> Figure:
    """The recommended config over two sizes, coloured by one of its settings or by "speedup".

    The grid is that of the trials. Two fields that list values make a grid of their own.
    """
    return Figure(configs_figure(db, fields | {"x": x, "y": y, "color": color}))


def figure_json(db: Connection, kind: str, query: Mapping[str, Any]) -> Json:
    """For the command line and the explorer."""
    if kind not in KINDS:
        raise PerfDBError(f"there is no plot {shown(kind)}; there are {listing(KINDS)}", "not_found")
    return KINDS[kind](db, query)
