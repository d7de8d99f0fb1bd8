"""A plan's schedule: the traffic of each hour, and the GPUs that it needs."""

import math

from perfdb.core.errors import PerfDBError, counted
from perfdb.core.plan_words import option_words
from perfdb.core.plans import Plan
from perfdb.plot.style import ALARM, COLORS, MUTED, Caption, Json, axis, figure

MOST_TICKS = 8  # which are at whole numbers of GPUs


def schedule_figure(plan: Plan) -> Json:
    if not plan.schedule:
        raise PerfDBError("this plan has no schedule, which takes an answer and a trace of two hours or more")
    hours, best = plan.schedule.hours, plan.options[0]
    traces: list[Json] = [
        {
            "type": "bar",
            "name": name,
            "x": [each.hour + 0.5 for each in some],
            "y": [each.gpus for each in some],
            "customdata": [
                f"hour {each.hour}: {counted(each.gpus, 'GPU')} for {each.requests_per_s:,.1f} requests/s"
                for each in some
            ],
            "hovertemplate": "%{customdata}<extra></extra>",
            "width": 0.9,
            "marker": {"color": color},
        }
        for name, meets_limits, color in (
            ("GPUs needed", True, COLORS[0]),
            ("misses the limits", False, ALARM),
        )
        if (some := [each for each in hours if each.meets_limits == meets_limits])
    ]
    edges = [*(each.hour for each in hours), hours[-1].hour + 1]
    line = {"type": "scatter", "mode": "lines", "hoverinfo": "skip"}
    traces += [
        line
        | {"name": "with no scaling", "x": [edges[0], edges[-1]], "y": [best.gpus] * 2}
        | {"line": {"color": MUTED, "dash": "dash"}},
        line
        | {"name": "traffic", "x": edges, "y": [each.requests_per_s for each in (*hours, hours[-1])]}
        | {"yaxis": "y2", "line": {"color": COLORS[1], "shape": "hv"}},
    ]
    words = option_words(best)
    return figure(
        traces,
        Caption("GPUs by the hour", [words["hardware"], words["replicas"]], plan.schedule.summary),
        xaxis=axis("hours from the first request", anchor="y2"),
        yaxis=axis("GPUs", domain=[0.42, 1], dtick=math.ceil(best.gpus / MOST_TICKS)),
        yaxis2=axis("requests / s", domain=[0, 0.34], rangemode="tozero"),
        barmode="overlay",
        height=480,
    )
