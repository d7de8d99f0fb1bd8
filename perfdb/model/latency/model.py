"""A series' latency model as it answers queries: the backbone, times a correction read from a lattice."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from perfdb.core.op import Columns, Op
from perfdb.model.arrays import Floats, Mask
from perfdb.model.latency.backbone import Amounts, Backbone, PowerLaws, amounts_of
from perfdb.model.latency.coordinates import ExactIndex, NearestIndex, coordinates_of, log_coordinates_of
from perfdb.model.latency.lattice import Bumps, Lattice
from perfdb.model.latency.repeats import DISAGREEMENT
from perfdb.model.latency.roughness import ON_GRID, Roughness

METHOD = "latency-11"  # raise it when fitting or `Fit` changes, so that stored models are fitted again
MEASURED, INTERPOLATED, EXTRAPOLATED, BORROWED = range(4)  # indices into PREDICTION_SOURCES


class Estimates(NamedTuple):
    """Each has an entry a shape."""

    latency_ms: Floats
    low_ms: Floats
    high_ms: Floats
    source: NDArray[np.int64]
    spike_ms: Floats  # the measurement of this very shape, where it was judged a spike; else 0
    repeat_ratio: Floats  # the slowest measurement of this very shape over the fastest; else 0


@dataclass(frozen=True)
class Measurements:
    """An entry for each distinct shape of a series."""

    coordinates: Floats
    latency_ms: Floats  # the median of its repeats
    repeat_ratio: Floats  # the slowest of them over the fastest
    is_spike: Mask


@dataclass(frozen=True)
class Domain:
    """The shapes that count as interpolated."""

    lowest: Floats  # coordinates
    highest: Floats
    max_flops: float
    max_bytes: float

    def excludes(self, coordinates: Floats, amounts: Amounts) -> Mask:
        is_outside = ((coordinates < self.lowest) | (coordinates > self.highest)).any(axis=1)
        return np.asarray(is_outside | ((amounts.flops > self.max_flops) | (amounts.bytes > self.max_bytes)))


@dataclass(frozen=True)
class Skew:
    """How far above the estimate an interval's middle lies, as it does where noise only ever adds time."""

    share: float  # of the half-width
    max_half_width: float  # a wider interval is wide for lack of data, which has no direction

    def shift(self, half_widths: Floats) -> Floats:
        return np.asarray(self.share * np.minimum(half_widths, self.max_half_width))


@dataclass(frozen=True)
class Fit:
    """All that is stored of a model."""

    measurements: Measurements
    domain: Domain
    backbone: Backbone
    power_laws: PowerLaws
    lattice: Lattice
    bumps: Bumps
    skew: Skew
    roughness: Roughness
    drift: float  # the half-width added an octave beyond the lattice; its square grows with the distance


class LatencyModel:
    """Its methods take `count` shapes as an op's formulas do: each size is an array, or one number."""

    def __init__(self, op: Op, fit: Fit) -> None:
        self.op, self._fit = op, fit
        self._exact = ExactIndex(fit.measurements.coordinates)
        self._shares_with: WeakKeyDictionary[LatencyModel, bool] = WeakKeyDictionary()

    def predict(self, columns: Columns, count: int) -> Estimates:
        fit, coordinates = self._fit, coordinates_of(self.op, columns, count)
        amounts = amounts_of(self.op, columns, coordinates, fit.power_laws)
        residual, half_width = fit.lattice.at(coordinates)
        latency_ms = fit.backbone.latency_ms(amounts) * np.exp(residual + fit.bumps.at(coordinates))
        if self.op.steps:
            latency_ms *= self.op.steps(columns)

        shift, is_beyond = fit.skew.shift(half_width), fit.domain.excludes(coordinates, amounts)
        if len(beyond := is_beyond.nonzero()[0]):
            added = fit.drift**2 * fit.lattice.grid.octaves_outside(coordinates[beyond])
            half_width[beyond] = np.sqrt(half_width[beyond] ** 2 + added)

        source, spike_ms, repeat_ratio = INTERPOLATED + is_beyond, np.zeros(count), np.zeros(count)
        kinds = fit.roughness.kinds(coordinates)
        known, indices = self._exact.find(coordinates)
        if len(known):
            measured_ms, is_spike = fit.measurements.latency_ms[indices], fit.measurements.is_spike[indices]
            trusted = known[~is_spike]
            latency_ms[trusted], source[trusted], kinds[trusted] = measured_ms[~is_spike], MEASURED, ON_GRID
            spike_ms[known[is_spike]] = measured_ms[is_spike]
            repeat_ratio[known] = fit.measurements.repeat_ratio[indices]
        below, above = np.sqrt(half_width**2 + fit.roughness.margins.take(kinds, axis=1) ** 2)
        low_ms, high_ms = latency_ms * np.exp(shift - below), latency_ms * np.exp(shift + above)
        return Estimates(latency_ms, low_ms, high_ms, source, spike_ms, repeat_ratio)

    def covers(self, columns: Columns, count: int) -> Mask:
        """Which shapes `predict` would not have to extrapolate to."""
        coordinates = coordinates_of(self.op, columns, count)
        amounts = amounts_of(self.op, columns, coordinates, self._fit.power_laws)
        return ~self._fit.domain.excludes(coordinates, amounts)

    def distance(self, columns: Columns, count: int) -> Floats:
        """To the nearest measured shape, in octaves."""
        return self._nearest.find(log_coordinates_of(self.op, columns, count))[0]

    def shares_shapes(self, other: "LatencyModel") -> bool:
        """Whether any shape was measured in both series."""
        if other not in self._shares_with:
            ours, theirs = self._fit.measurements.coordinates, other._fit.measurements.coordinates
            same_axes = ours.shape[1] == theirs.shape[1]
            self._shares_with[other] = same_axes and len(self._exact.find(theirs)[0]) > 0
        return self._shares_with[other]

    @cached_property
    def disagreeing_share(self) -> float:
        """Of the measured shapes, those whose repeats disagree."""
        return float((self._fit.measurements.repeat_ratio > DISAGREEMENT).mean())

    @cached_property
    def _nearest(self) -> NearestIndex:
        return NearestIndex(np.log2(self._fit.measurements.coordinates))
