"""A run: how its latencies are distributed, and they, its queue and its cache over time."""

import numpy as np
import pandas as pd

from perfdb.core.capacity import BenchResult, Simulation
from perfdb.core.plan_words import run_words
from perfdb.plot.style import ALARM, COLORS, Caption, Json, axis, figure

WINDOWS = 60  # of time, over which percentiles are taken
FEWEST_IN_A_WINDOW = 20  # requests
PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
PANELS = ("TTFT, ms", "TPOT, ms", "requests", "cache in use")
GAP = 0.05  # between panels, as a share of the height
LATENCIES = {"ttft": "time to first token", "tpot": "time for each later token", "e2e": "end-to-end time"}
SHARES = np.unique([*np.linspace(0, 1, 201), 0.999])  # at which a distribution is drawn


def distribution_figure(simulation: Simulation, latency: str) -> Json:
    """The share of requests that are within each latency. `latency` is a key of LATENCIES."""
    values = simulation.requests[f"{latency}_ms"].dropna()
    hover = {"hovertemplate": "%{y:.1%} within %{x:.4g} ms<extra></extra>", "showlegend": False}
    trace = _line(latency, values.quantile(SHARES), pd.Series(SHARES), 1, COLORS[0]) | hover
    return figure(
        [trace | {"fill": "tozeroy", "fillcolor": "rgba(0,114,178,0.12)"}],
        Caption(LATENCIES[latency].capitalize()),
        xaxis=axis(f"{LATENCIES[latency]}, ms", rangemode="tozero"),
        yaxis=axis("requests within it", tickformat=".0%", range=[0, 1.02]),
        height=300,
    )


def timeline_figure(run: Simulation | BenchResult) -> Json:
    """A client cannot see the cache, so a measured run has no panel for it. Its prediction is dotted."""
    panels = PANELS if isinstance(run, Simulation) else PANELS[:-1]
    traces = _latency_lines(run.requests)
    if isinstance(run, BenchResult) and run.predicted:
        traces += [
            line
            | {"name": f"{line['name']} predicted", "mode": "lines", "line": line["line"] | {"dash": "dot"}}
            for line in _latency_lines(run.predicted.requests)
        ]
    state = run.timeline
    traces += [
        _line("running", state["time_s"], state["running"], 3, COLORS[4]),
        _line("waiting", state["time_s"], state["waiting"], 3, ALARM),
    ]
    layout: Json = {"xaxis": axis("seconds from the first request", anchor=f"y{len(panels)}")}
    for panel, title in enumerate(panels, 1):
        top = 1 - (panel - 1) * (1 + GAP) / len(panels)
        domain = [max(0, top + GAP - (1 + GAP) / len(panels)), top]
        layout[f"yaxis{panel if panel > 1 else ''}"] = axis(title, domain=domain, rangemode="tozero")
    if isinstance(run, Simulation):
        traces.append(_line("cache", state["time_s"], state["cache_use"], 4, COLORS[3]) | {"fill": "tozeroy"})
        layout["yaxis4"] |= {"tickformat": ".0%", "range": [0, 1]}
        heading = run_words(run)
    else:
        heading = f"{run.model} at {run.url}"
    notes = [
        str(run.deployment.get("framework", "")),
        f"{run.completed:,} requests, with latencies by their time of arrival",
        "the queue only grows" * run.overloaded,
    ]
    return figure(traces, Caption(heading, notes), **layout, height=820, hovermode="x")


def _latency_lines(requests: pd.DataFrame) -> list[Json]:
    arrival_s = requests["arrival_s"] - requests["arrival_s"].min()
    windows = requests.assign(arrival_s=arrival_s).groupby(
        pd.cut(arrival_s, int(np.clip(len(requests) // FEWEST_IN_A_WINDOW, 1, WINDOWS))), observed=True
    )
    return [
        _line(name, windows["arrival_s"].mean(), windows[latency].quantile(share), panel, color)
        | {"mode": "lines+markers", "marker": {"size": 4}, "legendgroup": name, "showlegend": panel == 1}
        for panel, latency in ((1, "ttft_ms"), (2, "tpot_ms"))
        for (name, share), color in zip(PERCENTILES.items(), COLORS, strict=False)
    ]


def _line(name: str, x: pd.Series, y: pd.Series, panel: int, color: str) -> Json:
    values = y.astype(object).where(y.notna(), None).tolist()
    line = {"type": "scatter", "mode": "lines", "name": name, "line": {"color": color, "width": 1.5}}
    return line | {"x": x.tolist(), "y": values, "yaxis": f"y{panel if panel > 1 else ''}"}
