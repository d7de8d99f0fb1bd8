"""From the process's standard deviations to 90% intervals, calibrated on its leave-one-out errors.

Errors, standard deviations and half-widths are all in natural logarithms of latency.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from perfdb.model.arrays import Floats, Mask, Singles
from perfdb.model.latency.coordinates import kd_tree
from perfdb.model.latency.model import Skew
from perfdb.model.latency.process.inputs import Inputs
from perfdb.model.latency.roughness import COVERAGE

MIN_HALF_WIDTH = 0.005  # two runs of one kernel differ by about this

# The half-width in standard deviations, and its skew, are shrunk towards priors that count as so many rows.
PRIOR_SDS, PRIOR_SDS_ROWS = 1.5 * 1.645, 10  # half as wide again as for normal errors
PRIOR_SKEW_ROWS, MAX_SKEW = 100, 0.6
SKEWED_QUANTILE = 0.75  # of the rows' half-widths; a wider interval is shifted no further
# Few rows choose their own covariance, and so predict each other better than they do new shapes.
OPTIMISM, OPTIMISM_ROWS = 0.9, 120

# What held-out shapes show beyond the process's own variance.
OFF_GRID_WIDENING = 0.15  # an octave from the values that the axes were measured at
HALF_WIDTH_ABOVE, HALF_WIDTH_BELOW = 0.09, 0.05  # an octave past the measured range; the square grows with it

# Local scales come from bins along each feature, each shrunk towards 1 by a prior of so many rows.
BINS, PRIOR_BIN_ROWS = 8, 40
WINSORISED_QUANTILE = 0.93
PROBES = 400  # nodes whose deviation is solved for; those of the rest are regressed on their distances
NEAREST_TOLERANCE = 0.3  # of the distance; an approximate search is several times quicker


class NodeDistances(NamedTuple):
    """In octaves."""

    to_shape: Floats  # the nearest measured one
    to_value: Floats  # [nodes, axes] the nearest measured value of the axis
    above: Floats  # the measured range, summed over the axes
    below: Floats


class Intervals(NamedTuple):
    row_half_widths: Floats
    node_half_widths: Floats
    skew: Skew


def calibrate(errors: Floats, row_sds: Floats, node_sds: Floats, distances: NodeDistances) -> Intervals:
    """Scales the deviations to the shortest interval that holds 90% of the standardised errors."""
    standardised = errors / row_sds
    count, (low, high) = len(standardised), _shortest_interval(standardised)
    observed_sds = (high - low) / 2 * (1 + OPTIMISM / (1 + (count / OPTIMISM_ROWS) ** 2))
    sds = (count * observed_sds + PRIOR_SDS_ROWS * PRIOR_SDS) / (count + PRIOR_SDS_ROWS)
    skew = (high + low) / 2 / sds * count / (count + PRIOR_SKEW_ROWS)

    at_rows = np.hypot(sds * row_sds, MIN_HALF_WIDTH)
    widened = sds * node_sds * (1 + OFF_GRID_WIDENING * distances.to_value.max(axis=1).clip(max=1))
    outside = HALF_WIDTH_ABOVE**2 * distances.above + HALF_WIDTH_BELOW**2 * distances.below
    return Intervals(
        row_half_widths=at_rows,
        node_half_widths=np.sqrt(widened**2 + outside + MIN_HALF_WIDTH**2),
        skew=Skew(np.clip(skew, -MAX_SKEW, MAX_SKEW), float(np.quantile(at_rows, SKEWED_QUANTILE))),
    )


def local_scales(standardised_errors: Floats, rows: Inputs, nodes: Inputs) -> tuple[Floats, Floats]:
    """Factors for the rows' and the nodes' deviations, where errors are larger or smaller than expected.

    They are a product over the main features, each fitted to what the earlier ones left.
    """
    sizes = np.abs(standardised_errors)
    sizes = np.minimum(sizes, np.quantile(sizes, WINSORISED_QUANTILE)) + 1e-9  # never all zero
    row_scales, node_scales = np.ones(len(rows)), np.ones(len(nodes))
    for name in rows.main_features:
        values = rows.features[name]
        edges = np.unique(np.quantile(values, np.linspace(0, 1, BINS + 1)[1:-1], method="lower"))
        _, bins, counts = np.unique(np.searchsorted(edges, values), return_inverse=True, return_counts=True)
        left = sizes / row_scales
        scales = (np.bincount(bins, left / left.mean()) + PRIOR_BIN_ROWS) / (counts + PRIOR_BIN_ROWS)
        centres = np.bincount(bins, values) / counts
        row_scales *= np.interp(values, centres, scales)
        node_scales *= np.interp(nodes.features[name], centres, scales)
    return row_scales, node_scales


def _shortest_interval(values: Floats) -> tuple[float, float]:
    ordered = np.sort(values)
    span = min(int(COVERAGE * len(values)), len(values) - 1)
    first = np.argmin(ordered[span:] - ordered[: len(values) - span])
    return ordered[first], ordered[first + span]


def node_distances(nodes: Floats, measured: Floats) -> NodeDistances:
    """Both are log coordinates."""
    to_value = np.empty_like(nodes)
    for axis, values in enumerate(map(np.unique, measured.T)):
        midpoints = (values[1:] + values[:-1]) / 2
        to_value[:, axis] = np.abs(nodes[:, axis] - values[np.searchsorted(midpoints, nodes[:, axis])])
    return NodeDistances(
        to_shape=kd_tree(measured).query(nodes, eps=NEAREST_TOLERANCE)[0],
        to_value=to_value,
        above=(nodes - measured.max(axis=0)).clip(0).sum(axis=1),
        below=(measured.min(axis=0) - nodes).clip(0).sum(axis=1),
    )


def choose_probes(distances: NodeDistances) -> Mask:
    """The nodes to work out exactly. Most are near the data, as most queries are."""
    chances = (1 + distances.to_shape) ** -2
    return np.asarray(np.random.default_rng(2).random(len(chances)) < PROBES * chances / chances.sum())


def regress_sds(probed_sds: Floats, noise: Floats, fixed_share: Singles, distances: NodeDistances) -> Floats:
    """Fills in the NaN of `probed_sds`, by a non-negative regression of the variance on the distances.

    Shapes bound by fixed time and by throughput get coefficients of their own. Errors are relative.
    """
    to_shape = distances.to_shape
    predictors = np.column_stack([np.ones(len(noise)), to_shape, distances.to_value, to_shape**2])
    design = np.hstack([predictors * fixed_share[:, None], predictors * (1 - fixed_share[:, None])]).clip(0)
    probes = np.flatnonzero(~np.isnan(probed_sds))
    variances = probed_sds[probes] ** 2
    coefficients, _ = nnls(design[probes] / variances[:, None], 1 - noise[probes] / variances, maxiter=1000)
    return np.asarray(np.sqrt(noise + design @ coefficients))
