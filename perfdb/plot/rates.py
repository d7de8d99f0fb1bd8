"""The roofline: what each row achieved, under what the device's data sheet allows."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from perfdb.core.devices import find_device
from perfdb.core.errors import PerfDBError, counted
from perfdb.core.ragged import SPREAD_NAMES, is_ragged
from perfdb.model.latency.roofline import BF16, arithmetic_of, has_hardware, peak_tflops
from perfdb.model.ragged.model import equal_batches
from perfdb.plot import style
from perfdb.plot.rows import Rows, load_rows
from perfdb.plot.slices import where
from perfdb.plot.style import Caption, Json
from perfdb.service.connection import Connection
from perfdb.service.query.frames import stated

MAX_POINTS = 4000  # more make the page slow, and show no more


class Roof(NamedTuple):
    name: str
    tflops: float
    gbps: float

    def tflops_at(self, intensity: Any) -> Any:
        return np.minimum(self.tflops, intensity * self.gbps / 1000)


def roofline_figure(db: Connection, query: Mapping[str, Any]) -> Json:
    rows = load_rows(db, stated(query))
    given = rows.fixed([])
    if (matching := where(pd.concat([rows.equal, rows.ragged]), given)).empty:
        raise PerfDBError(f"no rows have {style.settings(given)}", "not_found")
    roofs = _roofs(rows)
    rates = _rates(rows, matching, roofs[-1] if roofs else None)
    drawn = rates.sample(min(len(rates), MAX_POINTS), random_state=0).sort_index()
    lines = [_line(roof, rates["intensity"], is_limit=roof == roofs[-1]) for roof in roofs]
    sampled = f"{len(drawn):,} of {len(rates):,} rows are drawn" * (len(drawn) < len(rates))
    summary = _summary(rates, roofs[-1]) if roofs else "The device's limits are not known."
    ragged = counted(int(rates["is_ragged"].sum()), "ragged row") + " as diamonds"
    notes = [style.described(rows.key), style.settings(given), sampled, ragged * any(rates["is_ragged"])]
    traces = [*lines, _points(rows, drawn, has_share=bool(roofs))]
    return style.figure(
        traces,
        Caption(style.heading(rows.key), notes, summary, [*rows.warnings, *_above(rates["share"])]),
        rows.view(given),
        xaxis=style.log_axis("FLOPs a byte", (x for trace in traces for x in trace["x"])),
        yaxis=style.log_axis("TFLOP/s", (y for trace in traces for y in trace["y"])),
        legend={"x": 0.99, "y": 0.02, "xanchor": "right"},
        showlegend=True,
    )


def _rates(rows: Rows, frame: pd.DataFrame, roof: Roof | None) -> pd.DataFrame:
    columns = dict(rows.key.labels) | {size.name: frame[size.name].to_numpy(float) for size in rows.op.sizes}
    work = rows.op.work(equal_batches(rows.op, columns)) if rows.op.work else None
    if work is None or not (np.any(work.flops) and np.any(work.bytes)):
        raise PerfDBError(
            f"{rows.op.name} declares no FLOPs or no bytes, so it has no roofline", "unsupported"
        )
    latency, intensity = frame["latency"], work.flops / work.bytes
    tflops = work.flops / latency / 1e9
    share = tflops / roof.tflops_at(intensity) if roof else 0.0
    rates = frame.assign(intensity=intensity, tflops=tflops, gbps=work.bytes / latency / 1e6, share=share)
    return rates.assign(is_ragged=is_ragged(columns))[rates["intensity"] > 0]


def _roofs(rows: Rows) -> list[Roof]:
    """That of 16 bits; and last that of the series' own arithmetic, if the device is faster at it."""
    device, arithmetic = find_device(rows.key.device), arithmetic_of(rows.op, dict(rows.key.labels))
    peaks = {"16-bit": device.bf16_tflops}
    if arithmetic != BF16 and has_hardware(device, arithmetic):
        peaks[arithmetic] = peak_tflops(device, arithmetic)
    bandwidth = device.bandwidth_gbps
    return [Roof(name, peak, bandwidth) for name, peak in peaks.items() if peak and bandwidth]


def _summary(rates: pd.DataFrame, roof: Roof) -> str:
    share, is_memory_bound = rates["share"], roof.tflops_at(rates["intensity"]) < roof.tflops
    return (
        f"The best row reaches {share.max():.0%} of the data sheet's {roof.name} limit, and the median "
        f"{share.median():.0%}. Memory sets the limit for {is_memory_bound.mean():.0%} of the rows."
    )


def _above(share: pd.Series) -> list[str]:
    count = int((share > 1).sum())
    causes = "a warm cache, work that the kernel skips, or a wrong latency"
    return [f"Above the limit: {counted(count, 'row')}. The cause is {causes}."] if count else []


def _points(rows: Rows, drawn: pd.DataFrame, has_share: bool) -> Json:
    log_ms = np.log10(drawn["latency"])
    decades = range(int(np.floor(log_ms.min())), int(log_ms.max()) + 2)
    ticks = [digit * 10.0**power for power in decades for digit in ((1,) if len(decades) > 3 else (1, 2, 5))]
    scale = {"title": {"text": "latency (ms)"}, "thickness": 12, "outlinewidth": 0}
    sizes = drawn.filter([*rows.axes, *SPREAD_NAMES]).rename(columns=rows.title)
    shapes = [rows.op.without_unused(shape) for shape in cast(list[dict[str, int]], sizes.to_dict("records"))]
    return {
        "name": "measured",
        "x": drawn["intensity"].tolist(),
        "y": drawn["tflops"].tolist(),
        "text": [style.plain(style.settings(shape)) for shape in shapes],
        "customdata": drawn[["latency", "gbps", "share"]].to_numpy().tolist(),
        "hovertemplate": "%{text}<br>%{customdata[0]:.4g} ms, %{y:.3g} TFLOP/s, %{customdata[1]:,.0f} GB/s"
        + "<br>%{customdata[2]:.0%} of the limit" * has_share,
        "mode": "markers",
        "showlegend": False,
        "marker": {
            "size": 6,
            "symbol": np.where(drawn["is_ragged"], "diamond", "circle").tolist(),
            "opacity": 0.8,
            "color": log_ms.tolist(),
            "colorscale": [[0, "#5b5bd6"], [0.35, "#2596be"], [0.7, "#3fb56b"], [1, "#e6b800"]],
            "colorbar": scale | {"tickvals": np.log10(ticks).tolist(), "ticktext": [f"{t:g}" for t in ticks]},
        },
    }


def _line(roof: Roof, intensity: pd.Series, is_limit: bool) -> Json:
    ridge = roof.tflops / roof.gbps * 1000
    corners = [float(min(intensity.min(), ridge) / 2), ridge, float(max(intensity.max(), ridge) * 2)]
    return {
        "name": f"{roof.gbps:g} GB/s, {roof.tflops:g} TFLOP/s {roof.name}",
        "x": corners,
        "y": roof.tflops_at(np.array(corners)).tolist(),
        "mode": "lines",
        "line": {"color": style.INK, "width": 2, "dash": "solid" if is_limit else "dash"},
        "hoverinfo": "skip",
    }
