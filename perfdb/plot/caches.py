"""What a larger cache gives a load: its hit rates and its TTFT, by the size of one tier."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from perfdb.core.capacity import Simulation
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.plan_words import run_words
from perfdb.core.plans import rounded
from perfdb.core.values import REAL, Listed, parser_of
from perfdb.plot import style
from perfdb.plot.style import COLORS, MUTED, Caption, Json

HOST, GPU = "host_cache_gib", "kv_cache_tokens"
AXES = {HOST: "host cache of a replica, GiB", GPU: "GPU cache of an attention rank, tokens"}
DOUBLINGS = 6  # of the sizes that are drawn by default
LEAST_GAIN = 0.002  # of the hit rate; the default sizes end with the first that gains less
ENOUGH = 0.01  # a size is enough if its hit rate is within this of the highest
LEAST_OVER_GPU = 1.1  # a host cache holds the GPUs' blocks too

Simulate = Callable[..., Simulation]
_parse_sizes = parser_of(Listed[Annotated[float, Field(ge=0, le=2**31), REAL]])


class Point(NamedTuple):
    """What is drawn of one run, whose frames are too large to keep."""

    size: float
    gpu_hit_rate: float
    host_hit_rate: float
    best_hit_rate: float
    ttft_ms: dict[str, float]
    overloaded: bool

    @property
    def hit_rate(self) -> float:
        return self.gpu_hit_rate + self.host_hit_rate


def cache_figure(simulate: Simulate, query: Mapping[str, Any]) -> Json:
    """`query` is one of `simulate`, with the sizes to draw as a list, and perhaps `x` to name their field."""
    fields = {name: value for name, value in query.items() if value is not None}
    listed = [name for name in AXES if name in fields and len(_parse_sizes(name, fields[name])) > 1]
    x = str(fields.pop("x", listed[0] if listed else HOST)).replace("-", "_")
    if x not in AXES:
        raise PerfDBError(f"x is {shown(x)}; a cache's size is {listing(AXES, separator=' or ')}")
    if others := [name for name in listed if name != x]:
        raise PerfDBError(f"the plot is along {x}, so give one value of {others[0]}")
    runs: Iterator[tuple[float, Simulation]]
    if x in listed:
        runs = ((size, simulate(**fields | {x: size})) for size in sorted(set(_parse_sizes(x, fields[x]))))
    else:
        runs = _host_sizes(simulate, fields) if x == HOST else _gpu_sizes(simulate, fields)
    points, warnings = [], {}
    for size, run in runs:
        points.append(_point(size, run))
        warnings = dict.fromkeys(run.warnings)  # those of the largest
    heading = run_words(run)
    notes = [str(run.deployment["framework"]), f"{len(run.requests):,} requests"]
    notes += [f"the GPUs of a replica cache {rounded(run.gpu_cache_gib)} GiB"] * (x == HOST)
    return _figure(x, points, Caption(heading, notes, _summary(x, points), list(warnings)))


def _host_sizes(simulate: Simulate, fields: Mapping[str, Any]) -> Iterator[tuple[float, Simulation]]:
    """Yields no host cache, the size that is given, and doublings from that of the GPUs' own."""
    yield 0, (run := simulate(**{**fields, HOST: 0}))
    first = math.ceil(math.log2(max(2, LEAST_OVER_GPU * run.gpu_cache_gib)))
    given = _parse_sizes(HOST, fields.get(HOST, 0))[0]
    for size in sorted({2.0**power for power in range(first, first + DOUBLINGS)} | {given} - {0}):
        before, run = run.cache_hit_rate, simulate(**{**fields, HOST: size})
        yield size, run
        is_flat = run.host_cache_hit_rate > LEAST_GAIN > run.cache_hit_rate - before
        if size >= given and (is_flat or (run.best_cache_hit_rate or 0) - before < LEAST_GAIN):
            return


def _gpu_sizes(simulate: Simulate, fields: Mapping[str, Any]) -> Iterator[tuple[float, Simulation]]:
    """Yields halvings of the GPU's cache, as far as they hold the longest request."""
    whole = simulate(**fields)
    longest = (whole.requests["isl"] + whole.requests["osl"])[~whole.requests["rejected"]].max()
    for tokens in (whole.kv_cache_tokens >> halvings for halvings in range(DOUBLINGS - 1, 0, -1)):
        if tokens > longest:
            yield tokens, simulate(**{**fields, GPU: tokens})
    yield whole.kv_cache_tokens, whole


def _point(size: float, run: Simulation) -> Point:
    if run.best_cache_hit_rate is None:
        raise PerfDBError("the engine caches no prefixes here, so there are no hits; turn prefix_caching on")
    ttft_ms = {"p50": run.ttft.p50_ms, "p90": run.ttft.p90_ms, "p99": run.ttft.p99_ms}
    return Point(
        size,
        run.gpu_cache_hit_rate,
        run.host_cache_hit_rate,
        run.best_cache_hit_rate,
        ttft_ms,
        run.overloaded,
    )


def _summary(x: str, points: Sequence[Point]) -> str:
    first, highest = points[0], max(point.hit_rate for point in points)
    enough = next(point for point in points if point.hit_rate >= highest - ENOUGH)
    best = f"An endless cache would hit {points[-1].best_hit_rate:.0%} of prompt tokens."
    if enough is first:
        return f"No larger size gains a point on a hit rate of {first.hit_rate:.0%}. {best}"
    size = f"{enough.size:,g} GiB of host cache" if x == HOST else f"{enough.size:,.0f} tokens of cache"
    return (
        f"{size} take the hit rate from {first.hit_rate:.0%} to {enough.hit_rate:.0%}, and the median TTFT "
        f"from {rounded(first.ttft_ms['p50'])} to {rounded(enough.ttft_ms['p50'])} ms. {best}"
    )


def _figure(x: str, points: Sequence[Point], caption: Caption) -> Json:
    """The sizes are evenly spaced, since they double and the first may be 0."""
    labels = [f"{point.size:,.10g}" + " (overloaded)" * point.overloaded for point in points]
    shares = {"x": labels, "hovertemplate": "%{y:.1%}"}
    traces = [
        shares | {"type": "bar", "name": name, "y": values, "marker": {"color": color}}
        for name, values, color in (
            ("on the GPU", [point.gpu_hit_rate for point in points], COLORS[4]),
            ("from the host", [point.host_hit_rate for point in points], COLORS[3]),
        )
        if any(values)
    ]
    best = [point.best_hit_rate for point in points]
    dashed = {"mode": "lines", "line": {"color": MUTED, "dash": "dash"}}
    traces.append(shares | dashed | {"name": "an endless cache", "y": best})
    traces += [
        {"name": f"{name} TTFT", "x": labels, "y": [point.ttft_ms[name] for point in points], "yaxis": "y2"}
        | {"mode": "lines+markers", "line": {"color": color}, "hovertemplate": "%{y:,.4r} ms"}
        for name, color in zip(points[0].ttft_ms, COLORS, strict=False)
    ]
    all_ms = [each for point in points for each in point.ttft_ms.values()]
    return style.figure(
        traces,
        caption,
        {"x": x, "sizes": [point.size for point in points]},
        xaxis=style.axis(AXES[x], "category", anchor="y2"),
        yaxis=style.axis("prompt tokens that hit", tickformat=".0%", range=[0, 1], domain=[0.53, 1]),
        yaxis2=style.log_axis("TTFT, ms", all_ms, domain=[0, 0.47]),
        barmode="stack",
        bargap=0.5,
        hovermode="x unified",
        height=680,
    )
