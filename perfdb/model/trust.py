"""How far to trust rows and predictions: spikes, and the width of intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from perfdb.model.arrays import Floats
from perfdb.model.lattice import nearest_index
from perfdb.model.process import Belief

SPIKE, SPIKE_SIGMAS = np.log(1.6), 4.0  # a real step between kernels seldom leaves one shape this far out
FEWEST_FOR_SPIKES = 8
PROBES = 400
COVERAGE = 0.9
NORMAL_SIGMAS = 1.645  # that hold 90% of a normal distribution
NARROWEST = 0.005  # two runs of one kernel differ by about this
# What held-out extremes show beyond the process's own doubt: half-widths an octave past the measured range.
ABOVE, BELOW = 0.08, 0.03


def spikes(
    points: Floats, residuals: Floats, left_out: Belief, is_confirmed: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Rows far from what the others predict, and from nearly all their neighbours, which a step is not."""
    error = residuals - left_out.mean
    is_spike = (np.abs(error) > np.maximum(SPIKE, SPIKE_SIGMAS * left_out.deviation)) & ~is_confirmed
    is_spike &= len(points) >= FEWEST_FOR_SPIKES
    if len(rows := np.flatnonzero(is_spike)):
        neighbours = min(2 * np.count_nonzero(np.ptp(points, axis=0)) + 2, len(points) - 1)
        _, near = nearest_index(points).query(points[rows], k=neighbours + 1)
        lead = (residuals[rows, None] - residuals[near[:, 1:]]) * np.sign(error[rows, None])
        is_spike[rows] = (lead > SPIKE / 2).mean(axis=1) >= 0.75
    return is_spike


class Remoteness(NamedTuple):
    """How far each node is from the data, in octaves."""

    nearest: Floats  # to a measured shape
    gaps: Floats  # [nodes, axes] to a measured value of the axis
    beyond: Floats  # [nodes, axes] past the measured range; negative below it

    @classmethod
    def of(cls, nodes: Floats, points: Floats) -> "Remoteness":
        gaps = np.empty_like(nodes)
        for axis, values in enumerate(map(np.unique, points.T)):
            nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, nodes[:, axis])]
            gaps[:, axis] = np.abs(nodes[:, axis] - nearest)
        beyond = nodes - nodes.clip(points.min(axis=0), points.max(axis=0))
        return cls(nearest_index(points).query(nodes, eps=0.3)[0], gaps, beyond)

    def probes(self) -> NDArray[np.bool_]:
        """A sample of the nodes, most of them near the data, as most queries are."""
        chances = (1 + self.nearest) ** -2
        return np.asarray(np.random.default_rng(2).random(len(chances)) < PROBES * chances / chances.sum())


def node_deviations(probed: Floats, noise: Floats, fixed_share: Floats, remoteness: Remoteness) -> Floats:
    """Every node's deviation, by regressing the probes' on their remoteness."""
    causes = np.column_stack(
        [np.ones(len(noise)), remoteness.nearest, remoteness.gaps, remoteness.nearest**2]
    )
    design = np.column_stack([causes * fixed_share[:, None], causes * (1 - fixed_share[:, None])]).clip(0)
    rows = np.flatnonzero(~np.isnan(probed))
    variances = probed[rows] ** 2
    weights, _ = nnls(design[rows] / variances[:, None], 1 - noise[rows] / variances, maxiter=1000)
    return np.asarray(np.sqrt(noise + design @ weights))


def half_widths(
    residuals: Floats, left_out: Belief, deviations: Floats, beyond: Floats
) -> tuple[Floats, Floats]:
    """In log space, at the measured shapes and at the nodes; scaled to hold 90% of left-out rows."""
    count = len(residuals)
    seen = np.quantile(np.abs(residuals - left_out.mean) / left_out.deviation, COVERAGE)
    sigmas = (count * seen + 10 * 1.5 * NORMAL_SIGMAS) / (count + 10)  # few rows prove little
    unknown = ABOVE**2 * beyond.clip(0).sum(axis=1) - BELOW**2 * beyond.clip(max=0).sum(axis=1)
    at_nodes = np.sqrt((sigmas * deviations) ** 2 + unknown + NARROWEST**2)
    return np.hypot(sigmas * left_out.deviation, NARROWEST), at_nodes


def drift_of(count: int) -> float:
    """The half-width an octave along an axis that never varied, or past the lattice. It grows as a root."""
    return float(0.3 + 0.5 / np.sqrt(count))
