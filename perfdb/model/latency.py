"""A series' latency model: a physical backbone, and interpolation of what it leaves."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from perfdb.core.op import Columns, Op

METHOD = "latency-1"  # stored models of another method are fitted again
MEASURED, INTERPOLATED, EXTRAPOLATED = range(3)  # places in PREDICTION_SOURCES
NEIGHBOURS = 8
FADE_OCTAVES = 4.0  # beyond the data, residuals give way to the backbone over about this distance
GROWTH_AN_OCTAVE = 0.2  # of an interval's half-width in log space, beyond the data

Floats = NDArray[np.float64]
Arrays = Mapping[str, NDArray[Any]]


class Estimates(NamedTuple):
    """Each has an entry a query."""

    latency_ms: Floats
    low_ms: Floats
    high_ms: Floats
    source: NDArray[np.int64]
    distance: Floats  # to the nearest measured shape, in octaves
    distrusted_ms: Floats  # the measurement of this very shape, where it was judged a spike; else NaN


def log_points(op: Op, columns: Columns, count: int) -> Floats:
    """[count, axes] coordinates, in which a doubling is one step."""
    axes = [np.log2(np.maximum(axis, 0.5)) for axis in op.coordinates(columns).values()]
    return np.column_stack([np.broadcast_to(axis, count) for axis in axes or [0.0]])


def backbone_terms(op: Op, columns: Columns, points: Floats) -> Floats:
    """[count, terms] positive amounts whose weighted sum is the backbone. The first is the launch floor."""
    if op.work is None:
        return np.column_stack([np.ones(len(points)), np.exp2(points.sum(axis=1))])
    work = op.work(columns)
    return np.column_stack(np.broadcast_arrays(np.ones(len(points)), work.flops, work.bytes))


def blend(distances: Floats, values: Floats) -> Floats:
    """Inverse-distance weights that reach zero at the last neighbour, so that the surface has no steps."""
    reach = distances[:, -1:] * 1.0001 + 1e-9 if distances.shape[1] > NEIGHBOURS else np.inf
    weights = (1 / np.maximum(distances, 1e-12) - 1 / reach) ** 2
    return np.asarray((weights * values).sum(axis=1) / weights.sum(axis=1))


class LatencyModel:
    """Serves from the plain arrays that `perfdb.model.fit.fit` returns."""

    def __init__(self, op: Op, arrays: Arrays) -> None:
        self._op, self._arrays = op, arrays
        self.points: Floats = arrays["points"]  # of the measured shapes
        self._tree = cKDTree(self.points)

    def predict(self, columns: Columns, count: int) -> Estimates:
        arrays = self._arrays
        points = log_points(self._op, columns, count)
        distances, nearest = self._tree.query(points, k=np.arange(min(NEIGHBOURS + 1, len(self.points))) + 1)
        inside = np.clip(points, self.points.min(axis=0), self.points.max(axis=0))
        beyond = np.abs(points - inside).sum(axis=1)
        residual = blend(distances, arrays["residuals"][nearest]) * np.exp(-((beyond / FADE_OCTAVES) ** 2))
        latency = backbone_terms(self._op, columns, points) @ arrays["weights"] * np.exp(residual)
        margin = np.exp(arrays["half_width"] + GROWTH_AN_OCTAVE * np.sqrt(beyond))
        is_known = distances[:, 0] < 1e-12
        distrusted = np.where(is_known, arrays["distrusted_ms"][nearest[:, 0]], np.nan)
        source = np.where(is_known & np.isnan(distrusted), MEASURED, INTERPOLATED)
        source[beyond > 0] = EXTRAPOLATED
        return Estimates(latency, latency / margin, latency * margin, source, distances[:, 0], distrusted)
