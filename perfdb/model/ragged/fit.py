"""Fitting a series' model: first to its rows of equal lengths, then to ragged and to shared ones."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from perfdb.core.op import Columns, Op
from perfdb.core.ragged import is_ragged
from perfdb.model.arrays import Floats, Rows
from perfdb.model.latency.coordinates import take
from perfdb.model.latency.fit import fit
from perfdb.model.latency.model import Fit, LatencyModel, Measurements
from perfdb.model.latency.repeats import combine_repeats
from perfdb.model.ragged import sharing
from perfdb.model.ragged.model import (
    MIN_RAGGED_SHAPES,
    NO_ROWS,
    RaggedModel,
    SeriesFit,
    equal_batches,
    features_of,
    without_steps,
)
from perfdb.model.ragged.regression import Regression, fit_local_scale, fit_regression

MAX_RAGGED_SHAPES = 600  # that teach the factor; a prediction costs the square of this
# A spike is off by this ratio, and by so many median errors, which is four standard deviations.
SPIKE_RATIO, SPIKE_MEDIANS = 1.6, 6
STAND_IN_STRIDE = 4  # where equal rows lack, one ragged shape in so many stands in; the rest teach the factor
ROBUST_ROUNDS = 4
TRUSTED_ERROR = 0.2  # a shared row so far from its weighted costs counts half in the next round
# No answer is slower, relative to its unshared batch, than this quantile of the rows. The slowest few owe as
# much to errors of the unshared latency as to sharing: a higher quantile cross-validates worse.
CEILING_QUANTILE = 0.95
NO_FACTOR = Regression(np.empty((0, 0)), np.empty(0), np.empty(0), signal=0.0, noise=0.0)


def fit_series(op: Op, columns: Columns, latency_ms: Floats) -> SeriesFit:
    """`columns` has an entry a row. Repeats count as their median."""
    is_shared = np.broadcast_to(op.is_shared(columns), len(latency_ms))
    if not is_shared.any():
        return _fit_unshared(op, columns, latency_ms)
    others, shared_rows = np.flatnonzero(~is_shared), np.flatnonzero(is_shared)
    shapes = combine_repeats(op.with_all_axes, take(columns, shared_rows), latency_ms[shared_rows])
    count, batches = len(shapes.latency_ms), sharing.unshared(shapes.columns)
    teaching = np.arange(count)
    if len(others):
        base = _fit_unshared(op, take(columns, others), latency_ms[others])
    else:
        stand_ins = teaching[:: STAND_IN_STRIDE if count >= 2 * sharing.MIN_SHARED_SHAPES else 1]
        guessed_ms = shapes.latency_ms / (1 - sharing.prior_savings(op, shapes.columns)[0])
        base = _fit_unshared(op, take(batches, stand_ins), guessed_ms[stand_ins])
        teaching = np.setdiff1d(teaching, stand_ins)

    learned, is_spike = None, np.zeros(count, bool)
    if len(teaching) >= sharing.MIN_SHARED_SHAPES:
        unshared_ms = RaggedModel(op, base).predict(batches, count).latency_ms
        learned, spikes = _fit_sharing(
            op, shapes.columns, shapes.latency_ms, unshared_ms, teaching, is_tied=bool(len(others))
        )
        is_spike[spikes] = True
    rows = Measurements(shapes.coordinates, shapes.latency_ms, shapes.repeat_ratio, is_spike)
    return replace(base, shared=sharing.SharingFit(rows, bool(len(others)), learned))


def _fit_sharing(
    op: Op, columns: Columns, latency_ms: Floats, unshared_ms: Floats, rows: Rows, is_tied: bool
) -> tuple[sharing.Learned, Rows]:
    """Return what `rows` teach of sharing, and the spikes among them."""
    weights = _fit_weights(sharing.terms_of(op, columns, unshared_ms)[rows], latency_ms[rows])
    weighted_ms = sharing.weighted_ms_of(op, weights, columns, unshared_ms, is_tied)
    features = sharing.features_of(op, columns, weighted_ms)
    residual, spikes = _fit_factor(features, np.log(latency_ms / weighted_ms), rows)
    with threadpool_limits(1, "blas"):
        scale = fit_local_scale(residual)
    ratios = (latency_ms / unshared_ms)[np.setdiff1d(rows, spikes)]
    ceiling = max(float(np.quantile(ratios, CEILING_QUANTILE)), 1.0)
    return sharing.Learned(weights, residual, scale, ceiling, is_tied), spikes


def _fit_weights(terms: Floats, latency_ms: Floats) -> Floats:
    """Return the weights of least relative error. None is negative, and a wild row moves them little."""
    from scipy.optimize import nnls  # slow to import

    relative, trust = terms / latency_ms[:, None], np.ones(len(terms))
    scales = relative.mean(axis=0)
    for _ in range(ROBUST_ROUNDS):
        weights = nnls(relative / scales * trust[:, None], trust)[0] / scales
        trust = 1 / np.hypot(1, np.log(relative @ weights) / TRUSTED_ERROR)
    return np.asarray(weights)


def _fit_unshared(op: Op, columns: Columns, latency_ms: Floats) -> SeriesFit:
    ragged = np.broadcast_to(op.ragged is not None and is_ragged(columns), len(latency_ms))
    if not ragged.any():
        return SeriesFit(fit(op, columns, latency_ms), len(latency_ms), NO_ROWS, NO_FACTOR)
    equal_rows, ragged_rows = np.flatnonzero(~ragged), np.flatnonzero(ragged)
    shapes = combine_repeats(op.with_all_axes, take(columns, ragged_rows), latency_ms[ragged_rows])
    count, equal = len(shapes.latency_ms), equal_batches(op, shapes.columns)
    equal_fit, stand_ins = _fit_equal(
        op, take(columns, equal_rows), latency_ms[equal_rows], equal, shapes.latency_ms
    )
    teaching = np.setdiff1d(np.arange(count), stand_ins)

    factor, is_spike = NO_FACTOR, np.zeros(count, bool)
    if len(teaching) >= MIN_RAGGED_SHAPES:
        equal_ms = without_steps(op, equal, LatencyModel(op, equal_fit).predict(equal, count).latency_ms)
        features = features_of(op, shapes.columns, equal, equal_ms)
        factor, spikes = _fit_factor(features, np.log(shapes.latency_ms / equal_ms), teaching)
        is_spike[spikes] = True
    rows = Measurements(shapes.coordinates, shapes.latency_ms, shapes.repeat_ratio, is_spike)
    return SeriesFit(equal_fit, len(equal_rows), rows, factor)


def _fit_equal(
    op: Op, columns: Columns, latency_ms: Floats, batches: Columns, batches_ms: Floats
) -> tuple[Fit, Rows]:
    """The model of equal lengths, and the ragged shapes whose equal `batches` stood in for rows of it.

    They do if most lie beyond the equal rows, as decodes do where only prefills had equal lengths.
    """
    count = len(batches_ms)
    own = fit(op, columns, latency_ms) if len(latency_ms) else None
    beyond = np.flatnonzero(~LatencyModel(op, own).covers(batches, count)) if own else np.arange(count)
    if own and len(beyond) <= count / 2:
        return own, beyond[:0]
    stand_ins = beyond[:: STAND_IN_STRIDE if count >= 2 * MIN_RAGGED_SHAPES else 1]
    if own is None:
        return fit(op, take(batches, stand_ins), batches_ms[stand_ins]), stand_ins
    sizes = {
        size.name: np.append(columns[size.name], np.broadcast_to(batches[size.name], count)[stand_ins])
        for size in op.sizes
    }
    joint = fit(op, {**columns, **sizes}, np.append(latency_ms, batches_ms[stand_ins]))
    return replace(joint, measurements=own.measurements), stand_ins  # a stand-in's shape was never measured


def _fit_factor(features: Floats, log_factors: Floats, rows: Rows) -> tuple[Regression, Rows]:
    """The regression, and the spikes that it was fitted again without."""
    rows = np.random.default_rng(0).permutation(rows)[:MAX_RAGGED_SHAPES]
    with threadpool_limits(1, "blas"):
        factor = fit_regression(features[rows], log_factors[rows])
        errors = np.abs(factor.left_out_errors())
        is_spike = errors > max(np.log(SPIKE_RATIO), SPIKE_MEDIANS * np.median(errors))
        if is_spike.any():
            factor = fit_regression(features[rows[~is_spike]], log_factors[rows[~is_spike]])
    return factor, rows[is_spike]
