"""A grid says where a lattice has its nodes, and which of them surround a shape."""

import math
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from perfdb.model.arrays import Floats, Rows, Singles
from perfdb.model.latency.coordinates import distinct

MAX_GRID_AXES = 4  # a lookup reads 2**axes nodes
OCTAVES_OUTSIDE = np.array([1, 2, 3, 5])  # knots past the measured range; then the backbone goes on alone
# An axis is scattered if it has a distinct value for every tenth shape, within these bounds.
SCATTERED_SHARE, SCATTERED_VALUES = 0.1, (24, 128)
COMMON_SHARE, COMMON_USES = 0.02, 2  # a value of a scattered axis is a knot if it is used more than both


@dataclass(frozen=True)
class Grid:
    """A full grid over some axes, repeated in a slice for each measured combination of the others."""

    axes: Rows  # those with knots
    knots: list[Floats]  # for each of them, in rising order
    slices: Floats  # [slices, other axes]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.slices), *map(len, self.knots))

    @cached_property
    def other_axes(self) -> Rows:
        return np.delete(np.arange(len(self.axes) + self.slices.shape[1]), self.axes)

    def nodes(self) -> Floats:
        """The coordinates of every node, in the order of `shape`."""
        slice_indices, *knot_indices = np.indices(self.shape).reshape(len(self.shape), -1)
        nodes = np.empty((len(slice_indices), len(self.axes) + len(self.other_axes)))
        nodes[:, self.other_axes] = self.slices[slice_indices]
        for axis, knots, indices in zip(self.axes, self.knots, knot_indices, strict=True):
            nodes[:, axis] = knots[indices]
        return nodes

    def octaves_outside(self, coordinates: Floats) -> Floats:
        """How far each shape lies beyond the outermost nodes, summed over the axes."""
        lowest, highest = self._bounds
        ratios = np.maximum(np.maximum(coordinates / highest, lowest / coordinates), 1)
        return np.asarray(np.log2(ratios).sum(axis=1))

    @cached_property
    def _bounds(self) -> tuple[Floats, Floats]:
        outermost = Grid(self.axes, [knots[[0, -1]] for knots in self.knots], self.slices).nodes()
        return outermost.min(axis=0), outermost.max(axis=0)


class Cells(NamedTuple):
    """The box of knots around each shape."""

    corners: Rows  # [2, ..., 2, shapes] nodes of the first slice: along each axis, the lower and the upper
    fractions: Singles  # [axes, shapes] of the way from the lower knot to the upper

    def take(self, rows: Rows) -> "Cells":
        return Cells(self.corners[..., rows], self.fractions[:, rows])


class CellFinder:
    def __init__(self, grid: Grid) -> None:
        lengths = grid.shape[1:]
        self.nodes_a_slice = prod(lengths)
        self._axes = grid.axes
        self._knots = [(np.log2(knots), np.arange(len(knots), dtype=np.float64)) for knots in grid.knots]
        self._last_cells = np.array(lengths, np.intp)[:, None] - 2
        self._strides = np.array([prod(lengths[n + 1 :]) for n in range(len(lengths))], np.intp)
        unit_box = np.indices([2] * len(lengths))
        self._corner_offsets = np.tensordot(self._strides, unit_box, axes=1)[..., None]

    def locate(self, coordinates: Floats) -> Cells:
        positions = np.log2(coordinates.T[self._axes])
        for position, (log_knots, indices) in zip(positions, self._knots, strict=True):
            position[:] = np.interp(position, log_knots, indices)
        lower = np.minimum(positions.astype(np.intp), self._last_cells)
        return Cells(self._strides @ lower + self._corner_offsets, (positions - lower).astype(np.float32))


class Resolution(NamedTuple):
    knots_an_octave: float
    has_every_value: bool  # as a knot, even of a scattered axis
    max_nodes: int  # beyond one a shape; a node takes about 5 µs to fit and 8 bytes to keep


FINE_TO_COARSE = (
    Resolution(knots_an_octave=2, has_every_value=True, max_nodes=20_000),
    Resolution(knots_an_octave=1, has_every_value=True, max_nodes=20_000),
    Resolution(knots_an_octave=2, has_every_value=False, max_nodes=40_000),
    Resolution(knots_an_octave=1, has_every_value=False, max_nodes=160_000),
    Resolution(knots_an_octave=0.5, has_every_value=False, max_nodes=60_000),
)


class AxisValues(NamedTuple):
    values: Floats  # distinct, in rising order
    uses: Rows


def choose_grid(coordinates: Floats) -> Grid:
    """It takes as many as it can of the axes with the most values, as finely as it can."""
    measured = [AxisValues(*np.unique(axis, return_counts=True)) for axis in coordinates.T]
    varying = [axis for axis, each in enumerate(measured) if len(each.values) > 1]
    varying.sort(key=lambda axis: -len(measured[axis].values))
    for count in range(min(len(varying), MAX_GRID_AXES), 0, -1):
        axes = np.array(varying[:count], np.intp)
        others = np.delete(coordinates, axes, axis=1)
        slices = others[distinct(others)[0]]
        for resolution in FINE_TO_COARSE:
            grid = Grid(axes, [_knots(measured[axis], resolution) for axis in axes], slices)
            if math.prod(grid.shape) <= resolution.max_nodes + len(coordinates):
                return grid
    return Grid(axes=np.empty(0, np.intp), knots=[], slices=coordinates)


def nodes_of_shapes(grid: Grid, coordinates: Floats) -> Rows:
    """For the shapes that the grid was chosen for; -1 for one that is no node."""
    _, nodes = distinct(coordinates[:, grid.other_axes])
    is_node = np.ones(len(coordinates), bool)
    for axis, knots in zip(grid.axes, grid.knots, strict=True):
        indices = np.searchsorted(knots, coordinates[:, axis])
        is_node &= knots[indices] == coordinates[:, axis]
        nodes = nodes * len(knots) + indices
    return np.where(is_node, nodes, -1)


def _knots(axis: AxisValues, resolution: Resolution) -> Floats:
    """The values measured (of scattered ones, the common), round sizes between them, and a few outside."""
    values, shapes = axis.values, axis.uses.sum()
    lowest, highest = values.min(), values.max()
    if not resolution.has_every_value and len(values) > np.clip(SCATTERED_SHARE * shapes, *SCATTERED_VALUES):
        values = values[axis.uses > max(COMMON_USES, COMMON_SHARE * shapes)]
    octaves_apart = max(1, 1 / resolution.knots_an_octave)
    between = 2.0 ** np.arange(np.floor(np.log2(lowest)), np.log2(highest), octaves_apart)
    if resolution.knots_an_octave > 1:
        between = np.concatenate([between, 1.5 * between[between > 1]])
    above = 2.0 ** (np.floor(np.log2(highest)) + OCTAVES_OUTSIDE)
    below = np.maximum(2.0 ** (np.ceil(np.log2(lowest)) - OCTAVES_OUTSIDE), min(1, lowest))
    return np.unique(np.concatenate([below, [lowest], values, between, [highest], above]))
