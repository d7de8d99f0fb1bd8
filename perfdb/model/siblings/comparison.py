"""A series is held against its siblings: like series that measured some of the same shapes."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from perfdb.core.devices import Device, find_device
from perfdb.core.op import Columns, Op
from perfdb.core.records import Series
from perfdb.model.arrays import Floats
from perfdb.model.latency.coordinates import ExactIndex
from perfdb.model.latency.repeats import DistinctShapes, combine_repeats
from perfdb.model.latency.roofline import IMPLAUSIBLE_SPEEDUP, floor_ms

MAX_SIBLINGS = 10  # each may have to be read
SIMILAR_RATES = 1.5  # the most by which similar GPUs, of one generation, differ in bandwidth and in FLOP/s
LAUNCH_MS = 0.005  # about the least that a kernel takes on any GPU
MAX_IMPLAUSIBLE_SHARE = 0.1  # of a sibling's shapes that beat the roofline; with more, it is not believed

ReadRows = Callable[[Series], tuple[Columns, Floats]]


class Sibling(NamedTuple):
    series: Series
    is_same_device: bool
    is_same_engine: bool
    is_same_kernel: bool  # of the same engine
    is_same_version: bool
    can_accuse: bool  # else it is the same kernel on an unlike GPU, which can only bear rows out

    @property
    def is_repeat(self) -> bool:
        """The very same code on a similar GPU, which ought to give much the same table."""
        return self.is_same_kernel and self.is_same_version and self.can_accuse

    @property
    def engine(self) -> str:
        return self.series.key.match_keys["framework"]

    @property
    def name(self) -> str:
        key = self.series.key
        return f"{key.framework} {key.version}" + ("" if self.is_same_device else f" on {key.device}")


def choose_siblings(op: Op, series: Series, candidates: Iterable[Series]) -> list[Sibling]:
    """The most telling first. `candidates` have the series' op and labels."""
    ours, siblings = series.key.match_keys, []
    device, can_scale = find_device(series.key.device), has_roofline(op, series)
    for other in candidates:
        theirs, other_device = other.key.match_keys, find_device(other.key.device)
        if other.id == series.id or (ours["timing"] == "eager") != (theirs["timing"] == "eager"):
            continue  # an eager timing is meant to include the host's time
        if stage_of(op, other) != stage_of(op, series):
            continue
        is_same_device, is_same_engine = (ours[name] == theirs[name] for name in ("device", "framework"))
        is_same_kernel = is_same_engine and ours["kernel_source"] == theirs["kernel_source"]
        is_scaled = can_scale and bool(device.sm_version and other_device.sm_version)
        can_accuse = is_same_device or (is_scaled and _are_similar(device, other_device))
        if can_accuse or (is_scaled and is_same_kernel):
            is_same_version = ours["version"] == theirs["version"]
            siblings.append(
                Sibling(other, is_same_device, is_same_engine, is_same_kernel, is_same_version, can_accuse)
            )
    return sorted(siblings, key=_priority)[:MAX_SIBLINGS]


def stage_of(op: Op, series: Series) -> str | None:
    return next((stage for stage in op.stages if stage in series.key.match_keys["kernel_source"]), None)


def _priority(sibling: Sibling) -> tuple[int, int]:
    kinds = (
        sibling.is_same_device and not sibling.is_same_engine,
        sibling.is_same_kernel and sibling.can_accuse,
        sibling.is_same_device,
        sibling.can_accuse,
        True,
    )
    return kinds.index(True), -sibling.series.rows


def has_roofline(op: Op, series: Series) -> bool:
    """An op without FLOPs is bound by links or launches, of which the roofline knows nothing."""
    shape = dict(series.key.labels) | {size.name: size.default or max(size.minimum, 1) for size in op.sizes}
    return op.work is not None and bool(op.work(shape).flops > 0)


def _are_similar(a: Device, b: Device) -> bool:
    rates = [(a.bandwidth_gbps, b.bandwidth_gbps), (a.bf16_tflops, b.bf16_tflops)]
    if not (a.sm_version and b.sm_version and a.sm_version // 10 == b.sm_version // 10):
        return False
    return all(x and y and 1 / SIMILAR_RATES <= x / y <= SIMILAR_RATES for x, y in rates)


class Comparison:
    """Arrays have an entry for each distinct shape of the series."""

    def __init__(self, op: Op, series: Series, read_rows: ReadRows) -> None:
        self._op, self._read_rows = op.with_all_axes, read_rows
        self.has_roofline = has_roofline(op, series)
        self.shapes = combine_repeats(self._op, *read_rows(series))
        self.roofline_ms = self._roofline_ms(series, self.shapes)
        self.siblings: dict[Sibling, Floats] = {}  # latencies as on this device; NaN where not measured

    def add(self, sibling: Sibling) -> None:
        theirs = combine_repeats(self._op, *self._read_rows(sibling.series))
        roofline_ms = self._roofline_ms(sibling.series, theirs)
        shared, indices = ExactIndex(theirs.coordinates).find(self.shapes.coordinates)
        is_implausible = theirs.latency_ms * IMPLAUSIBLE_SPEEDUP < roofline_ms
        if len(shared) and is_implausible.mean() <= MAX_IMPLAUSIBLE_SHARE:
            to_this_device = (self.roofline_ms[shared] + LAUNCH_MS) / (roofline_ms[indices] + LAUNCH_MS)
            self.siblings[sibling] = np.full(len(self.roofline_ms), np.nan)
            self.siblings[sibling][shared] = theirs.latency_ms[indices] * to_this_device

    def table(self, siblings: Iterable[Sibling]) -> Floats:
        """[siblings, shapes], with a first row of NaN so that it is never empty."""
        return np.array([np.full(len(self.roofline_ms), np.nan), *(self.siblings[each] for each in siblings)])

    def _roofline_ms(self, series: Series, shapes: DistinctShapes) -> Floats:
        """0 where it is not known."""
        work, device = self._op.work and self._op.work(shapes.columns), find_device(series.key.device)
        return np.full(len(shapes.latency_ms), floor_ms(work, device) if work else 0.0)
