"""A shape has coordinates on its op's axes, by which it is compared with others and looked up.

Coordinates are a [shapes, axes] array. Shapes with equal coordinates are repeats of one measurement.
Distances are taken between their base-2 logarithms, so the unit is an octave: a doubling of one size.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfdb.core.op import Columns, Op
from perfdb.model.arrays import Floats, Rows

ZERO = 0.5  # the coordinate of a size of 0, so that it has a logarithm
MAX_PAIRS = 4000  # comparing up to this many takes less time than a call to a k-d tree


def coordinates_of(op: Op, columns: Columns, count: int) -> Floats:
    """An op with no sizes has one constant axis."""
    axes = list(op.coordinates(columns).values()) or [1]
    by_axis = np.empty((len(axes), count))
    for axis, values in enumerate(axes):
        by_axis[axis] = values
    return np.maximum(by_axis, ZERO, out=by_axis).T


def log_coordinates_of(op: Op, columns: Columns, count: int) -> Floats:
    return np.ascontiguousarray(np.log2(coordinates_of(op, columns, count)))


def take(columns: Columns, rows: Rows | int) -> Columns:
    return {name: values[rows] if np.ndim(values) else values for name, values in columns.items()}


def distinct(coordinates: Floats) -> tuple[Rows, Rows]:
    """The index and inverse that `np.unique(coordinates, axis=0)` gives, several times sooner."""
    inverse = np.zeros(len(coordinates), np.intp)
    for axis in coordinates.T:
        values, ranks = np.unique(axis, return_inverse=True)
        inverse = np.unique(inverse * len(values) + ranks, return_inverse=True)[1]
    return np.unique(inverse, return_index=True)[1], inverse


def shapes_at(op: Op, template: Columns, coordinates: Floats) -> Columns:
    """Shapes with these coordinates, and otherwise like the template.

    An axis that is no size, such as isl + step, is reached through the first other size that moves it.
    """
    sizes_or_zero = np.where(coordinates == ZERO, 0, coordinates)
    wanted = dict(zip(op.coordinates(template), sizes_or_zero.T, strict=False))
    shapes = {**template, **{size.name: wanted[size.name] for size in op.sizes if size.name in wanted}}
    free_sizes = [size.name for size in op.sizes if size.name not in wanted]
    for axis in (name for name in wanted if name not in template):
        current = op.coordinates(shapes)[axis]
        for name in free_sizes:
            slope = op.coordinates(shapes | {name: shapes[name] + 1})[axis] - current
            if np.any(slope):
                shapes[name] = shapes[name] + (wanted[axis] - current) / np.where(slope, slope, np.inf)
                free_sizes.remove(name)
                break
    return shapes


def kd_tree(log_coordinates: Floats) -> Any:
    from scipy.spatial import cKDTree  # slow to import, and many queries need none

    return cKDTree(log_coordinates, balanced_tree=False)


class NearestIndex:
    def __init__(self, log_coordinates: Floats) -> None:
        self._by_axis = np.ascontiguousarray(log_coordinates.T)
        self._count = len(log_coordinates)

    def find(self, wanted: Floats, within: float = np.inf) -> tuple[Floats, Rows]:
        """The distance to the nearest row, and its index. A row beyond `within` may be missed."""
        if len(wanted) * self._count <= MAX_PAIRS:
            squares = np.add.reduce(np.square(wanted[:, :, None] - self._by_axis), axis=1)
            return np.sqrt(np.minimum.reduce(squares, axis=1)), squares.argmin(axis=1)
        distances, indices = self._tree.query(wanted, distance_upper_bound=within)
        return distances, np.minimum(indices, self._count - 1)

    @cached_property
    def _tree(self) -> Any:
        return kd_tree(self._by_axis.T)


class ExactIndex:
    """Looks up many rows of an array at once, by binary search among their 64-bit hashes."""

    def __init__(self, rows: Floats) -> None:
        self._multipliers = np.random.default_rng(0).integers(2**64, size=rows.shape[1], dtype=np.uint64)
        hashes = self._hash(rows)
        self._order = np.argsort(hashes)
        self._hashes = hashes[self._order]

    def find(self, wanted: Floats) -> tuple[Rows, Rows]:
        """Which of the wanted rows are there, and where."""
        hashes = self._hash(wanted)
        positions = self._hashes[:-1].searchsorted(hashes)  # all but the last, so that none is past the end
        found = (self._hashes[positions] == hashes).nonzero()[0]
        return found, self._order[positions[found]]

    def _hash(self, rows: Floats) -> NDArray[np.uint64]:
        # Round floats differ only in their high bytes, which the product would push out of the word.
        return rows.view(np.uint64).byteswap() @ self._multipliers
