"""A series' model of all its shapes, ragged or not. docs/models.md explains the design.

A ragged batch takes the time of the equal-length batch of the same work, times a factor that the series'
ragged rows teach. So ragged rows change no answer for equal lengths, unless most lie beyond the equal rows.
Likewise a batch that shares prefixes starts from the one that shares none, which shared rows never change.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from perfdb.core.op import Columns, Op
from perfdb.core.ragged import KV_LEN_STD, MAX_KV_LEN, SPREAD_NAMES, is_ragged
from perfdb.core.sharing import PREFIX_LEN
from perfdb.model.arrays import Floats, Mask
from perfdb.model.latency.coordinates import ExactIndex, coordinates_of, log_coordinates_of, take
from perfdb.model.latency.model import (
    EXTRAPOLATED,
    INTERPOLATED,
    MEASURED,
    Estimates,
    Fit,
    LatencyModel,
    Measurements,
)
from perfdb.model.ragged import sharing
from perfdb.model.ragged.regression import Regression, octaves_beyond

RAGGED_METHOD = "ragged-4"  # raise it when this package's fit changes, so that stored models are fitted again
MIN_RAGGED_SHAPES = 12  # fewer cannot show how wide a 90% interval must be
# With no ragged rows to learn from, an interval widens by these powers of the longest length over the equal
# batch's. A kernel that balances tokens loses next to nothing; one that does not, up to that whole ratio.
UNLEARNED_BELOW, UNLEARNED_ABOVE = 0.05, 0.6
UNLEARNED_MARGIN = 1.05  # and by this in any case
STAND_IN_MARGIN = 3.0  # the most that the prior of sharing is off by, where it stood in for unshared rows
ONE_KEY = {"isl": 1, "step": 0, **dict.fromkeys(SPREAD_NAMES, 0)}  # of each sequence
NO_ROWS = Measurements(np.empty((0, 0)), np.empty(0), np.empty(0), np.empty(0, bool))


@dataclass(frozen=True)
class SeriesFit:
    equal: Fit
    equal_rows: int  # with none, `equal` was fitted to ragged rows' equal batches
    ragged: Measurements  # their coordinates include the spread
    factor: Regression  # of the logarithm; it has no rows if there were too few to learn from
    shared: sharing.SharingFit | None = None  # if any row shares prefixes


def equal_batches(op: Op, columns: Columns) -> Columns:
    return op.ragged.equal_batch(columns) if op.ragged else columns


def imbalance(op: Op, columns: Columns, equal: Columns) -> Floats:
    """The longest sequence's length over that of the equal batch, and 1 at least."""
    assert op.ragged
    return np.asarray(np.maximum(columns[MAX_KV_LEN.name] / op.ragged.length(equal), 1))


def without_steps(op: Op, equal: Columns, equal_ms: Floats) -> Floats:
    """The whole waves and blocks of an equal batch are not those of the ragged one."""
    return equal_ms / op.steps(equal) if op.steps else equal_ms


def features_of(op: Op, columns: Columns, equal: Columns, equal_ms: Floats) -> Floats:
    """[shapes, features], in octaves: the equal batch, its latency, and how far the batch is from it."""
    assert op.ragged
    count = len(equal_ms)
    ratios = (
        equal_ms,
        imbalance(op, columns, equal),
        1 + columns[KV_LEN_STD.name] / op.ragged.length(columns),
        op.ragged.count(columns) / op.ragged.count(equal),
        op.ragged.padding(columns, equal),
    )
    others = (np.broadcast_to(np.log2(ratio), count) for ratio in ratios)
    return np.column_stack([log_coordinates_of(op, equal, count), *others])


class ExactRows:
    """Holds the rows that are ragged, or those that share prefixes."""

    def __init__(self, op: Op, rows: Measurements) -> None:
        self._op, self._rows, self._index = op.with_all_axes, rows, ExactIndex(rows.coordinates)

    def put_into(self, columns: Columns, found: Estimates) -> Estimates:
        """A shape that was measured gets that latency, unless it is a spike. Its interval moves along."""
        count, rows = len(found.source), self._rows
        found = found._replace(spike_ms=np.zeros(count), repeat_ratio=np.zeros(count))
        if not len(rows.latency_ms):
            return found
        known, indices = self._index.find(coordinates_of(self._op, columns, count))
        measured_ms, is_spike = rows.latency_ms[indices], rows.is_spike[indices]
        found.repeat_ratio[known] = rows.repeat_ratio[indices]
        found.spike_ms[known[is_spike]] = measured_ms[is_spike]
        trusted, trusted_ms = known[~is_spike], measured_ms[~is_spike]
        for bound_ms in (found.low_ms, found.high_ms):
            bound_ms[trusted] *= trusted_ms / found.latency_ms[trusted]
        found.latency_ms[trusted], found.source[trusted] = trusted_ms, MEASURED
        return found


def _revised(
    estimates: Estimates,
    columns: Columns,
    which: Mask | bool,
    revise: Callable[[Columns, Estimates], Estimates],
) -> Estimates:
    rows = np.flatnonzero(np.broadcast_to(which, len(estimates.source)))
    if len(rows):
        of_rows = revise(take(columns, rows), Estimates._make(column[rows] for column in estimates))
        for column, values in zip(estimates, of_rows, strict=True):
            column[rows] = values
    return estimates


class RaggedModel(LatencyModel):
    """It answers for batches that share nothing."""

    def __init__(self, op: Op, fit: SeriesFit) -> None:
        super().__init__(op, fit.equal)
        self._ragged, self._factor, self._has_equal_rows = fit.ragged, fit.factor, bool(fit.equal_rows)
        self._ragged_shapes = ExactRows(op, fit.ragged)

    @property
    def has_learned_spread(self) -> bool:
        return bool(len(self._factor.targets))

    def predict(self, columns: Columns, count: int) -> Estimates:
        needs_factor = is_ragged(columns) if self._has_equal_rows else True
        if not np.count_nonzero(needs_factor):
            return super().predict(columns, count)
        estimates = super().predict(equal_batches(self.op, columns), count)
        return _revised(estimates, columns, needs_factor, self._with_factor)

    def covers(self, columns: Columns, count: int) -> Mask:
        return super().covers(self._as_equal(columns), count)

    def distance(self, columns: Columns, count: int) -> Floats:
        return super().distance(self._as_equal(columns), count)

    def _as_equal(self, columns: Columns) -> Columns:
        return equal_batches(self.op, columns) if np.count_nonzero(is_ragged(columns)) else columns

    def _with_factor(self, columns: Columns, of_equal: Estimates) -> Estimates:
        equal = equal_batches(self.op, columns)
        found = (self._learned if self.has_learned_spread else self._unlearned)(columns, equal, of_equal)
        return self._ragged_shapes.put_into(columns, found)

    def _learned(self, columns: Columns, equal: Columns, of_equal: Estimates) -> Estimates:
        equal_ms = without_steps(self.op, equal, of_equal.latency_ms)
        factor, features = self._factor, features_of(self.op, columns, equal, equal_ms)
        log_factor, half_width = factor.predict(features)
        outside = octaves_beyond(features, factor.features) > 0
        is_beyond = (
            outside
            | ((of_equal.source == EXTRAPOLATED) & self._has_equal_rows)
            | ~np.asarray(is_ragged(columns))
        )
        # Among the ragged rows, their errors include those of the equal batches. Beyond them, they do not.
        half_width = np.hypot(half_width, outside * np.log(of_equal.high_ms / of_equal.low_ms) / 2)
        latency_ms = equal_ms * np.exp(log_factor)
        return of_equal._replace(
            latency_ms=latency_ms,
            low_ms=latency_ms * np.exp(-half_width),
            high_ms=latency_ms * np.exp(half_width),
            source=np.where(is_beyond, EXTRAPOLATED, INTERPOLATED),
        )

    def _unlearned(self, columns: Columns, equal: Columns, of_equal: Estimates) -> Estimates:
        ratio, count = imbalance(self.op, columns, equal), len(of_equal.source)
        is_beyond = np.ones(count, bool)
        if len(self._ragged.latency_ms) >= MIN_RAGGED_SHAPES:  # they stood in, and so answer for their like
            coordinates = log_coordinates_of(self.op.with_all_axes, columns, count)
            is_beyond = octaves_beyond(coordinates, np.log2(self._ragged.coordinates)) > 0
        return of_equal._replace(
            low_ms=of_equal.low_ms / (UNLEARNED_MARGIN * ratio**UNLEARNED_BELOW),
            high_ms=of_equal.high_ms * UNLEARNED_MARGIN * ratio**UNLEARNED_ABOVE,
            source=np.where(is_beyond, EXTRAPOLATED, INTERPOLATED),
        )


def _from_stand_ins(columns: Columns, found: Estimates) -> Estimates:
    """Answer for unshared batches where every row shares: none of them was measured."""
    count = len(found.source)
    low_ms, high_ms = found.low_ms / STAND_IN_MARGIN, found.high_ms * STAND_IN_MARGIN
    return Estimates(found.latency_ms, low_ms, high_ms, np.full(count, EXTRAPOLATED), *np.zeros((2, count)))


class SeriesModel(RaggedModel):
    def __init__(self, op: Op, fit: SeriesFit) -> None:
        super().__init__(op, fit)
        self._shared = fit.shared
        self._shared_shapes = ExactRows(op, fit.shared.rows if fit.shared else NO_ROWS)
        self._has_unshared_rows = fit.shared is None or fit.shared.has_unshared_rows

    @property
    def has_learned_sharing(self) -> bool:
        return self._shared is not None and self._shared.learned is not None

    def predict(self, columns: Columns, count: int) -> Estimates:
        if self._has_unshared_rows and not (self.op.sharing and np.count_nonzero(columns[PREFIX_LEN.name])):
            return super().predict(columns, count)
        found, is_shared = super().predict(sharing.unshared(columns), count), self.op.is_shared(columns)
        if not self._has_unshared_rows:
            found = _revised(found, columns, np.logical_not(is_shared), _from_stand_ins)
        return _revised(found, columns, is_shared, self._with_sharing)

    def covers(self, columns: Columns, count: int) -> Mask:
        if not self.op.sharing:
            return super().covers(columns, count)
        is_covered = super().covers(sharing.unshared(columns), count)
        return is_covered if self._has_unshared_rows else is_covered & self.op.is_shared(columns)

    def _with_sharing(self, columns: Columns, of_unshared: Estimates) -> Estimates:
        if self._shared and (learned := self._shared.learned):
            found = sharing.learned(self.op, learned, columns, of_unshared)
        else:
            one_key = {**sharing.unshared(columns), **ONE_KEY}
            floor_ms = super().predict(one_key, len(of_unshared.source)).latency_ms
            found = sharing.unlearned(self.op, columns, of_unshared, floor_ms)
        return self._shared_shapes.put_into(columns, found)
