"""Telling latencies in another unit: by the trusted ones near their shapes, or by the device's limits."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfdb.core.devices import find_device
from perfdb.core.op import Columns, Op
from perfdb.core.records import SeriesKey, is_plausible
from perfdb.model.arrays import Floats, Mask, Rows
from perfdb.model.latency.coordinates import coordinates_of
from perfdb.model.latency.roofline import beats_roofline
from perfdb.ops import op_with

UNIT_LIKE = 100.0  # units differ by 1,000 times; this leaves room for noise, a driver and a nearby shape
SAME_UNIT = 1000**0.5  # a row within this factor is nearer to the stored unit than to the next
NEARBY_OCTAVES = 2.0  # summed over the axes; even quadratic work changes by only 16 times so near
VERSIONS_TRIED = 3  # for one with rows near a new version's; the very last may hold only a few shapes
ROWS_COMPARED = 1000  # of a new version; enough to tell what most of them do
# A kernel takes a microsecond or more. Small shapes have so little work that only this gives seconds away.
LEAST_KERNEL_MS = 0.0005

Sizes = pd.DataFrame | Mapping[str, Any]  # a column a size


def _op_and_columns(key: SeriesKey, shapes: Sizes) -> tuple[Op, Columns]:
    labels = dict(key.labels)
    sizes = {str(name): np.asarray(values, np.float64) for name, values in shapes.items()}
    return op_with(key.op_name, labels, list(sizes)), labels | sizes


def numbered_pairs(numbers: Rows, values: NDArray[Any]) -> Rows:
    """A number for each distinct pair, counting from 0. Hashing is several times quicker than sorting."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return pd.factorize(numbers * len(distinct) + codes)[0]


def pooled_shapes(key: SeriesKey, shapes: pd.DataFrame) -> tuple[Floats, Rows]:
    """The coordinates of the shapes that a model tells apart, and each row's place among them."""
    op, columns = _op_and_columns(key, shapes)
    coordinates = coordinates_of(op.with_all_axes, columns, len(shapes))
    shape_of_row = np.zeros(len(shapes), np.int64)
    for axis in coordinates.T:
        if len(axis) and axis.min() < axis.max():
            shape_of_row = numbered_pairs(shape_of_row, axis)
    a_row_of_shape = np.empty(shape_of_row.max(initial=-1) + 1, np.intp)
    a_row_of_shape[shape_of_row] = np.arange(len(shapes))
    return coordinates[a_row_of_shape], shape_of_row


def too_fast(key: SeriesKey, shapes: Sizes, latency_ms: Floats) -> Mask:
    """Which rows beat the roofline by far. None does if the op's work or the device's figures are unknown."""
    (op, columns), device = _op_and_columns(key, shapes), find_device(key.device)
    if op.work is None or not (device.bandwidth_gbps or device.bf16_tflops):
        return np.zeros(len(latency_ms), bool)
    latency_ms = np.where(is_plausible(latency_ms), latency_ms, np.inf)
    return np.asarray(beats_roofline(latency_ms, op.work(columns), device) | (latency_ms < LEAST_KERNEL_MS))


def is_most(mask: Mask) -> bool:
    return bool(2 * mask.sum() > len(mask))


def is_unit_like(ratios: Floats) -> Mask:
    return np.maximum(ratios, 1 / ratios) >= UNIT_LIKE


def in_another_unit(ratios: Floats) -> Mask:
    """Which of one run's rows are, given their ratios to trusted ones.

    If most rows that have a ratio are off, so is the whole table, but for the rows that plainly agree.
    """
    if is_most(is_unit_like(ratios[np.isfinite(ratios)])):
        return ~(np.maximum(ratios, 1 / ratios) < SAME_UNIT)
    return is_unit_like(ratios)


def unlike_version(
    key: SeriesKey,
    shapes: pd.DataFrame,
    latency_ms: Floats,
    earlier: Iterable[tuple[str, pd.DataFrame, Floats]],
) -> str | None:
    """How a new series differs by a unit from the first of the earlier versions to compare, if it does."""
    step = len(shapes) // ROWS_COMPARED + 1
    shapes, latency_ms = shapes.iloc[::step], latency_ms[::step]
    for version, their_shapes, their_ms in islice(earlier, VERSIONS_TRIED):
        coordinates, shape_of_row = pooled_shapes(key, pd.concat([shapes, their_shapes]).fillna(0))
        theirs = TrustedLatencies(coordinates)
        theirs.add(shape_of_row[len(shapes) :], their_ms)
        ratios = theirs.ratios(shape_of_row[: len(shapes)], latency_ms)
        if is_most(is_unit_like(known := ratios[np.isfinite(ratios)])):
            name = f"{key.op_name} of {key.framework} {key.version} on {key.device}"
            return f"{name} differs from version {version} by {factor_text(known)}"
        if len(known):
            break
    return None


def factor_text(ratios: Floats) -> str:
    known = ratios[np.isfinite(ratios)]
    if not len(known):
        return "a unit-like factor"
    ratio = float(np.quantile(known, 0.5, method="nearest"))
    factor = float(f"{max(ratio, 1 / ratio):.2g}")
    return f"a unit-like factor, about {factor:,.0f} times {'slower' if ratio > 1 else 'faster'}"


class TrustedLatencies:
    """The least and the greatest at each of a series' shapes."""

    def __init__(self, coordinates: Floats) -> None:
        self._coordinates = coordinates
        self._least_ms, self._most_ms = np.full((2, len(coordinates)), np.nan)

    def __bool__(self) -> bool:
        return not np.isnan(self._least_ms).all()

    def add(self, shapes: Rows, latency_ms: Floats) -> None:
        np.fmin.at(self._least_ms, shapes, latency_ms)
        np.fmax.at(self._most_ms, shapes, latency_ms)

    def forget(self, shapes: Rows) -> None:
        self._least_ms[shapes] = self._most_ms[shapes] = np.nan

    def ratios(self, shapes: Rows, latency_ms: Floats) -> Floats:
        """Each row's ratio to the trusted ones at its shape, or else at a nearby one; with neither, NaN."""
        nearest = self._nearest(shapes)
        return latency_ms / np.clip(latency_ms, self._least_ms[nearest], self._most_ms[nearest])

    def _nearest(self, shapes: Rows) -> Rows:
        """For each shape, itself, unless it has no trusted rows and a nearby one has."""
        is_new = np.isnan(self._least_ms[shapes])
        if not (is_new.any() and self):
            return shapes
        from scipy.spatial import KDTree  # slow to import, and a first import has no use for it

        known = np.flatnonzero(~np.isnan(self._least_ms))
        asked = np.log2(self._coordinates[shapes[is_new]])
        tree = KDTree(np.log2(self._coordinates[known]))
        octaves, found = tree.query(asked, p=1, distance_upper_bound=NEARBY_OCTAVES + 1e-6)
        nearest, is_near = shapes.copy(), np.isfinite(octaves)
        nearest[np.flatnonzero(is_new)[is_near]] = known[found[is_near]]
        return nearest
