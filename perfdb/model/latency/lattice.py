"""A table of the Gaussian process's results, so that a query needs no matrix algebra.

The table is a full grid over up to four axes. It has one such grid, a slice, for each measured combination
of the other axes. Within a slice, interpolation is multilinear in the log coordinates, and constant beyond
the outermost knots. Between slices, it is by inverse distance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from perfdb.model.arrays import Floats, Rows, Singles
from perfdb.model.latency.coordinates import ExactIndex, NearestIndex, kd_tree
from perfdb.model.latency.grid import CellFinder, Cells, Grid

BLENDED_SLICES = 6  # for a combination of the other axes that was not measured
BETWEEN_SLICES_HALF_WIDTH = 0.15  # added an octave from the nearest slice; its square grows with the distance
DISAGREEMENT_WEIGHT = 2.0  # of the variance among the blended slices, in the squared half-width
MAX_BUMP_RADIUS = 0.2  # octaves


class Correction(NamedTuple):
    """In natural logarithms of latency, with an entry a shape."""

    residual: Floats  # what to add to the backbone
    half_width: Floats  # of the 90% interval


@dataclass(frozen=True)
class Lattice:
    grid: Grid
    residuals: Singles  # an entry a node
    half_widths: Singles

    def at(self, coordinates: Floats) -> Correction:
        cells = self._cells.locate(coordinates)
        if len(self.grid.slices) == 1:
            return self._interpolate(cells, 0)
        others = coordinates[:, self._slice_axes]
        measured, measured_slices = self._slice_index.find(others)
        slices = np.zeros(len(coordinates), np.intp)
        slices[measured] = measured_slices
        found = self._interpolate(cells, slices)
        if len(measured) < len(coordinates):
            new = np.delete(np.arange(len(coordinates)), measured)
            found.residual[new], found.half_width[new] = self._between_slices(others[new], cells.take(new))
        return found

    def _interpolate(self, cells: Cells, slices: Rows | int) -> Correction:
        """Each pass collapses one axis of the cells' corners, for residuals and half-widths at once."""
        corners = self._table.take(cells.corners + slices * self._cells.nodes_a_slice, axis=0)
        for fraction in cells.fractions[:, :, None].repeat(2, axis=2):
            lower, upper = corners[0], corners[1]
            corners = lower + (upper - lower) * fraction
        return Correction(corners[:, 0].astype(np.float64), corners[:, 1].astype(np.float64))

    def _between_slices(self, others: Floats, cells: Cells) -> Correction:
        """Shepard's weights, which fall to zero at the furthest neighbour so that there are no jumps."""
        count = len(self.grid.slices)
        distances, slices = self._slice_tree.query(np.log2(others), k=min(BLENDED_SLICES + 1, count))
        radius = distances[:, -1:] * 1.0001 if count > BLENDED_SLICES else np.inf  # no tie zeroes all weights
        weights = (1 / distances - 1 / radius) ** 2
        weights /= weights.sum(axis=1, keepdims=True)
        each_slice = cells.take(np.arange(len(others)).repeat(slices.shape[1]))
        residuals, half_widths = np.reshape(self._interpolate(each_slice, slices.ravel()), (2, *slices.shape))
        residual = (weights * residuals).sum(axis=1)
        disagreement = (weights * (residuals - residual[:, None]) ** 2).sum(axis=1)
        added = DISAGREEMENT_WEIGHT * disagreement + BETWEEN_SLICES_HALF_WIDTH**2 * distances[:, 0]
        return Correction(residual, np.sqrt((weights * half_widths).sum(axis=1) ** 2 + added))

    @cached_property
    def _table(self) -> Singles:
        return np.column_stack([self.residuals, self.half_widths])

    @cached_property
    def _cells(self) -> CellFinder:
        return CellFinder(self.grid)

    @cached_property
    def _slice_axes(self) -> Rows:
        """Those in which the slices differ."""
        return np.asarray(self.grid.other_axes[np.ptp(self.grid.slices, axis=0) > 0])

    @cached_property
    def _slice_coordinates(self) -> Floats:
        return self.grid.slices[:, np.isin(self.grid.other_axes, self._slice_axes)]

    @cached_property
    def _slice_index(self) -> ExactIndex:
        return ExactIndex(self._slice_coordinates)

    @cached_property
    def _slice_tree(self) -> Any:
        return kd_tree(np.log2(self._slice_coordinates))


@dataclass(frozen=True)
class Bumps:
    """These make the surface pass through the measured shapes that are no nodes.

    Each is a cone, which adds what the lattice misses at its shape and falls to zero before it meets another.
    """

    centres: Floats  # log coordinates
    heights: Floats  # in log latency
    radii: Floats

    @classmethod
    def at_rows(cls, log_coordinates: Floats, rows: Rows, heights: Floats) -> "Bumps":
        """`log_coordinates` are of all the measured shapes, of which `rows` need a bump."""
        centres = log_coordinates[rows]
        to_neighbour = kd_tree(log_coordinates).query(centres, k=2)[0][:, 1] if len(rows) else np.empty(0)
        return cls(centres, heights, np.clip(to_neighbour / 2, 1e-12, MAX_BUMP_RADIUS))

    def at(self, coordinates: Floats) -> Floats | float:
        if not len(self.heights):
            return 0.0
        distances, nearest = self._index.find(np.log2(coordinates), within=MAX_BUMP_RADIUS)
        if not np.count_nonzero(distances < MAX_BUMP_RADIUS):
            return 0.0
        return np.asarray(self.heights[nearest] * np.maximum(1 - distances / self.radii[nearest], 0))

    @cached_property
    def _index(self) -> NearestIndex:
        return NearestIndex(self.centres)
