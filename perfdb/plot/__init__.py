"""Plots of a database or a server, as Plotly figures. Fields are those of a query."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from plotly.graph_objects import Figure

from perfdb.core.capacity import BenchResult, Simulation
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.plans import Plan
from perfdb.core.provenance import NOTICES
from perfdb.core.results import PerfDBWarning
from perfdb.plot.caches import cache_figure
from perfdb.plot.comparisons import comparison_figure
from perfdb.plot.curves import curve_figure
from perfdb.plot.grids import configs_figure
from perfdb.plot.rates import roofline_figure
from perfdb.plot.reports import report_html
from perfdb.plot.schedules import schedule_figure
from perfdb.plot.simulations import timeline_figure
from perfdb.plot.style import Json
from perfdb.service.connection import Connection

__all__ = ["cache", "comparison", "configs", "curve", "report", "roofline", "schedule", "timeline"]

Side = Mapping[str, str] | str
KINDS = {
    "curve": curve_figure,
    "roofline": roofline_figure,
    "configs": configs_figure,
    "comparison": comparison_figure,
}


def curve(
    db: Connection,
    /,
    x: str | None = None,
    by: str | None = None,
    *,
    lines: Sequence[int] | None = None,
    **fields: Any,
) -> Figure:
    """Latency along one size: the measurements, the model with its 90% band, and spikes.

        curve(db, x="isl", by="batch_size", op_name="context_mla", device="L40S", num_heads=16)

    x: the size along the axis; by default the one with the most values.
    by: the size that has a line for each of several values; "none" gives one line.
    lines: those values, up to 10; by default up to 6 of the measured ones.
    fields: as `db.predict` takes them: op_name, device, framework, version, labels and sizes.
        Sizes that they leave open are held where there are the most rows.
    """
    return Figure(figure_json(db, "curve", fields | {"x": x, "by": by, "lines": lines}))


def comparison(
    db: Connection, /, baseline: Side, candidate: Side, x: str | None = None, **fields: Any
) -> Figure:
    """Two series along one size, and the speed-up of the faster: the other's latency over its own.

    baseline, candidate: the series fields that set each apart, as a mapping or as in "device=H200".
    x: the size along the axis; by default the one with the most values.
    fields: as `db.predict` takes them: op_name, device, framework, version, labels and sizes.
        They hold for both series.
    """
    return Figure(
        figure_json(db, "comparison", fields | {"x": x, "baseline": baseline, "candidate": candidate})
    )


def roofline(db: Connection, /, **fields: Any) -> Figure:
    """Each row's TFLOP/s against its FLOPs a byte, under the device's limits, and its share of them.

    fields: as `db.predict` takes them: op_name, device, framework, version, labels and sizes.
        They pick one series, and a size keeps only the rows that have it.
    """
    return Figure(figure_json(db, "roofline", fields))


def configs(
    db: Connection, /, x: str | None = None, y: str | None = None, color: str | None = None, **fields: Any
) -> Figure:
    """A heat map of the recommended config over two sizes.

        configs(db, op_name="generation_mla", device="MetaX", batch_size=[1, 8, 64], isl=[512, 4096])

    x, y: the two sizes. Their values are those that were tuned, unless two fields list others.
        For `moe`, no `y` gives one tuned layer, with a row for each setting.
    color: one of the config's settings, or "speedup".
    fields: as `db.recommend` takes them: op_name, device, framework, labels and sizes.
    """
    return Figure(figure_json(db, "configs", fields | {"x": x, "y": y, "color": color}))


def timeline(simulation: Simulation | BenchResult, /) -> Figure:
    """A result of `simulate` or `bench` over time: percentiles of TTFT and TPOT, the queue and the cache."""
    return Figure(timeline_figure(simulation))


def schedule(plan: Plan, /) -> Figure:
    """A result of `plan` for a trace of several hours: each hour's traffic, and the GPUs that it needs."""
    return Figure(schedule_figure(plan))


def report(plan: Plan, /) -> str:
    """A result of `plan` as one self-contained page of HTML, for whoever signs the order."""
    return report_html(plan)


def cache(db: Connection, /, x: str | None = None, **fields: Any) -> Figure:
    """A load's hit rate in each tier and its TTFT, against the size of the cache.

        cache(db, model="Qwen3-8B", device="H100", framework="vllm", requests=log, host_cache_gib=[0, 256])

    x: "host_cache_gib" or "kv_cache_tokens"; by default the one that is a list, or else the first.
    fields: as `db.simulate` takes them. Unless `x`'s field lists its sizes, they double over a useful range.
    """
    return Figure(cache_figure(db.simulate, fields | {"x": x}))


def figure_json(db: Connection, kind: str, query: Mapping[str, Any]) -> Json:
    """Returns the figure as Plotly's JSON, which is all that the command line and the explorer need."""
    if kind not in KINDS:
        raise PerfDBError(f"there is no plot {shown(kind)}; there are {listing(KINDS)}", "not_found")
    with warnings.catch_warnings():
        for notice in NOTICES:  # the caption gives it once, where each line's predictions would warn of it
            warnings.filterwarnings("ignore", f".*{re.escape(notice)}", PerfDBWarning)
        return KINDS[kind](db, query)
