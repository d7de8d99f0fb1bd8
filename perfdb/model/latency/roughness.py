"""Latency departs from the fitted surface at sizes that a series did not measure, so intervals gain margins.

Powers of two fill their tiles and waves, and other sizes leave some part empty. A series with enough shapes
off its grid learns its own margins. A table of powers of two cannot show those steps, so it takes the
figures that other series of its op have shown. Errors and margins are in natural logarithms of latency.
"""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from perfdb.core.op import Op
from perfdb.model.arrays import Floats, Mask, Rows
from perfdb.model.latency.lattice import Lattice
from perfdb.model.latency.repeats import DistinctShapes

FIGURES = Path(__file__).with_suffix(".toml")  # `python -m benchmarks.fit_roughness` writes it
COVERAGE = 0.9  # of every interval
ON_GRID, ROUND, ODD = range(3)  # the kinds of size; a shape is of the last kind that any of its sizes is
ROUND_BITS = 3  # a size with no more significant bits is round, as 48 and 1,792 are
MAX_OFF_GRID_USES = 2  # a size measured more often than this belongs to the table's grid
MIN_OFF_GRID_SHAPES = 15
SPLITS = 11  # of the missed shapes between below and above, that are tried
# A series that is rough on its grid is rougher off it. Its scale is this power of its usual half-width,
# half an octave from so many of its shapes.
SCALE_EXPONENT, SCALE_SHAPES = 0.75, 500


class Margins(NamedTuple):
    """Each is added in quadrature to the half-width on its side of an interval."""

    below: float
    above: float


class OpRoughness(NamedTuple):
    """A series' margins over its `scale`, for each kind of shape."""

    round: Margins
    odd: Margins

    @classmethod
    def of(cls, at_round: Margins, at_odd: Margins) -> "OpRoughness":
        """The two are learned from different rows, but odd sizes are no smoother than round ones."""
        return cls(at_round, Margins(*map(max, at_round, at_odd)))


@dataclass(frozen=True)
class Roughness:
    """Of one series."""

    grid_values: list[Floats]  # for each axis, those often measured that are no power of two, in rising order
    margins: Floats  # [below and above, kinds]
    scale: float  # by which its op's figures were multiplied

    def kinds(self, coordinates: Floats) -> Rows:
        by_axis = coordinates.T
        kinds = kinds_of_sizes(by_axis)
        for axis, values in enumerate(self.grid_values):
            if len(values):
                kinds[axis, values[values[:-1].searchsorted(by_axis[axis])] == by_axis[axis]] = ON_GRID
        return np.asarray(np.maximum.reduce(kinds), np.intp)


def roughness_of_op(name: str) -> OpRoughness:
    """Where no series of the op has shown a kind, the figures are those of all ops together."""
    figures = _figures()["pooled"] | _figures()["ops"].get(name, {})
    return OpRoughness.of(Margins(**figures["round"]), Margins(**figures["odd"]))


def kinds_of_sizes(sizes: Floats) -> Rows:
    leading_bits = np.frexp(sizes)[0] * 2**ROUND_BITS
    is_no_power_of_two, is_odd = leading_bits > 2 ** (ROUND_BITS - 1), leading_bits != np.floor(leading_bits)
    return np.asarray(np.add(is_no_power_of_two, is_odd, dtype=np.intp))


@cache
def _figures() -> dict[str, Any]:
    return tomllib.loads(FIGURES.read_text("utf-8"))


def roughness_of_series(op: Op, coordinates: Floats, lattice: Lattice, own: Margins | None) -> Roughness:
    """`own` is what its shapes off the grid need."""
    between = coordinates[np.random.default_rng(0).permutation(len(coordinates))[:SCALE_SHAPES]]
    between[:, lattice.grid.axes] *= 2**0.5
    half_widths = lattice.at(np.minimum(between, coordinates.max(axis=0))).half_width
    scale = float(np.median(half_widths) ** SCALE_EXPONENT)
    at_round, at_odd = scale * np.array(roughness_of_op(op.name))
    if own is not None:
        at_round, at_odd = np.minimum(at_round, own), np.array(own)
    margins = np.column_stack([np.zeros(2), at_round, at_odd])
    counted = (np.unique(axis[kinds_of_sizes(axis) > ON_GRID], return_counts=True) for axis in coordinates.T)
    return Roughness([values[uses > MAX_OFF_GRID_USES] for values, uses in counted], margins, scale)


def margins_needed(
    errors: Floats, half_widths: Floats, scales: Floats | float = 1.0, weights: Floats | None = None
) -> Margins:
    """The least that make intervals hold 90% of the errors from their middles."""
    needed = np.sqrt((errors**2 - half_widths**2).clip(0)) / scales
    needed_below, needed_above = needed * (errors < 0), needed * (errors > 0)
    # A fresh shape is one more, and as likely as any of these to be the worst.
    coverage = COVERAGE * (1 + 1 / len(errors))

    def holding(share: float, margins: Floats) -> float:
        return float(np.quantile(margins, min(share, 1), weights=weights, method="inverted_cdf"))

    def with_below(below: float) -> Margins:
        missed_below = float(np.average(needed_below > below, weights=weights))
        return Margins(below, holding(coverage + missed_below, needed_above))

    return min(
        (with_below(holding(share, needed_below)) for share in np.linspace(coverage, 1, SPLITS)), key=sum
    )


def off_grid(op: Op, shapes: DistinctShapes) -> Mask:
    """Shapes with an odd size that was seldom measured; none, if too few to learn from.

    It must show in a size and on an axis. An axis such as isl + step is odd all over a regular grid.
    """

    def has_rare_odd_value(by_axis: Floats | list[Floats]) -> Mask:
        found = np.zeros(len(shapes.coordinates), bool)
        for values in by_axis:
            _, inverse, uses = np.unique(values, return_inverse=True, return_counts=True)
            found |= (kinds_of_sizes(values) == ODD) & (uses[inverse] <= MAX_OFF_GRID_USES)
        return found

    sizes = [values for size in op.sizes if np.ndim(values := shapes.columns.get(size.name, 0))]
    found = has_rare_odd_value(sizes) & has_rare_odd_value(shapes.coordinates.T)
    return np.asarray(found & (found.sum() >= MIN_OFF_GRID_SHAPES))
