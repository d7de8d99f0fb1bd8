"""Telling a spike, which is one bad measurement, from a real step in latency."""

import numpy as np

from perfdb.model.arrays import Floats, Mask
from perfdb.model.latency.process.posterior import Normal
from perfdb.model.latency.repeats import DistinctShapes
from perfdb.model.latency.search import kd_tree

MIN_ERROR, MIN_SDS = np.log(1.6), 4.0  # a real step between kernels seldom leaves one shape this far out
MIN_SHAPES = 8
MAX_SHARE = 0.2  # of the shapes; where more stand out, the model is at fault and not the measurements
CONFIRMING_SPREAD = 0.1  # repeats that agree within this bear a measurement out
MIN_NEIGHBOURS_APART = 0.75  # the share of them; beside a step, about half are on its own side


def find_spikes(shapes: DistinctShapes, residuals: Floats, leave_one_out: Normal) -> Mask:
    """Shapes far from what the others predict, and from nearly all their neighbours."""
    errors, log_coordinates = residuals - leave_one_out.mean, np.log2(shapes.coordinates)
    is_confirmed = (shapes.repeats > 1) & (shapes.spread < CONFIRMING_SPREAD)
    is_spike = (np.abs(errors) > np.maximum(MIN_ERROR, MIN_SDS * leave_one_out.sd)) & ~is_confirmed
    is_spike &= len(residuals) >= MIN_SHAPES
    if len(suspects := np.flatnonzero(is_spike)):
        varying_axes = int(np.count_nonzero(np.ptp(log_coordinates, axis=0)))
        # On a grid, the neighbours on both sides along each axis, and two more.
        count = min(2 * varying_axes + 2, len(residuals) - 1)
        neighbours = kd_tree(log_coordinates).query(log_coordinates[suspects], k=count + 1)[1][:, 1:]
        gaps = (residuals[suspects, None] - residuals[neighbours]) * np.sign(errors[suspects, None])
        is_spike[suspects] = (gaps > MIN_ERROR / 2).mean(axis=1) >= MIN_NEIGHBOURS_APART
    return np.asarray(is_spike & (is_spike.mean() <= MAX_SHARE))
