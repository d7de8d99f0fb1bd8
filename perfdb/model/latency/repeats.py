"""Bad measurements must not move a model, so repeats count as their median and spikes are set aside.

A spike is one bad measurement, as opposed to a real step in latency.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from perfdb.core.op import Columns, Op
from perfdb.model.arrays import Floats, Mask, Rows
from perfdb.model.latency.coordinates import coordinates_of, distinct, kd_tree, take

SPREAD_QUANTILE = 0.9
DISAGREEMENT = 1.25  # slowest over fastest; repeats of a sound measurement are within a few percent
SD_A_MEDIAN_ERROR = 1.48  # for normal errors
# A real step between kernels seldom leaves one shape this far out.
SPIKE_ERROR, SPIKE_SDS = np.log(1.6), 4.0
MIN_SHAPES_FOR_SPIKES = 8
MAX_SPIKE_SHARE = 0.2  # of the shapes; where more stand out, the model is at fault and not the measurements
CONFIRMING_SPREAD = 0.1  # repeats that agree within this bear a measurement out
MIN_NEIGHBOURS_APART = 0.75  # the share of them; beside a step, about half are on its own side


class DistinctShapes(NamedTuple):
    """An entry a shape, in an order that does not depend on the rows'."""

    coordinates: Floats
    columns: Columns  # of its first row
    latency_ms: Floats  # the median of its rows
    repeats: Rows  # how many rows it has
    spread: Floats  # how far, in log, most of them lie from their median
    repeat_ratio: Floats  # the slowest over the fastest
    of_row: Rows  # each row's shape


def combine_repeats(op: Op, columns: Columns, latency_ms: Floats) -> DistinctShapes:
    coordinates = coordinates_of(op, columns, len(latency_ms))
    first_rows, of_row = distinct(coordinates)
    by_shape = pd.Series(latency_ms).groupby(of_row)
    medians = np.asarray(by_shape.median(), np.float64)
    deviations = pd.Series(np.abs(np.log(latency_ms) - np.log(medians)[of_row])).groupby(of_row)
    return DistinctShapes(
        coordinates=coordinates[first_rows],
        columns=take(columns, first_rows),
        latency_ms=medians,
        repeats=np.bincount(of_row),
        spread=deviations.quantile(SPREAD_QUANTILE, interpolation="higher").to_numpy(np.float64),
        repeat_ratio=np.asarray(by_shape.max() / by_shape.min(), np.float64),
        of_row=of_row,
    )


def robust_sd(errors: Floats) -> float:
    """Estimate the standard deviation of errors about zero from their median size."""
    return SD_A_MEDIAN_ERROR * float(np.median(np.abs(errors)))


def find_spikes(shapes: DistinctShapes, residuals: Floats, predicted: Floats, sds: Floats) -> Mask:
    """Find the shapes that are far from what the others predict, and from nearly all their neighbours."""
    errors, log_coordinates = residuals - predicted, np.log2(shapes.coordinates)
    is_confirmed = (shapes.repeats > 1) & (shapes.spread < CONFIRMING_SPREAD)
    is_spike = (np.abs(errors) > np.maximum(SPIKE_ERROR, SPIKE_SDS * sds)) & ~is_confirmed
    is_spike &= len(residuals) >= MIN_SHAPES_FOR_SPIKES
    if len(suspects := np.flatnonzero(is_spike)):
        varying_axes = int(np.count_nonzero(np.ptp(log_coordinates, axis=0)))
        # On a grid, the neighbours on both sides along each axis, and two more.
        count = min(2 * varying_axes + 2, len(residuals) - 1)
        neighbours = kd_tree(log_coordinates).query(log_coordinates[suspects], k=count + 1)[1][:, 1:]
        gaps = (residuals[suspects, None] - residuals[neighbours]) * np.sign(errors[suspects, None])
        is_spike[suspects] = (gaps > SPIKE_ERROR / 2).mean(axis=1) >= MIN_NEIGHBOURS_APART
    return np.asarray(is_spike & (is_spike.mean() <= MAX_SPIKE_SHARE))
