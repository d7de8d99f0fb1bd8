"""The latency of decodes that share prefixes, from that of the same batch with nothing shared.

A series' shared rows weigh the op's costs of sharing, and a regression fits what those leave. Both give way
to the unshared answer as the repeated tokens go to zero. With too few rows, a prior answers: it knows only
that repeated keys may come from L2.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from perfdb.core.op import Columns, Op
from perfdb.core.ragged import KV_LEN_STD, MAX_KV_LEN
from perfdb.core.sharing import UNSHARED, repeated_tokens, shared_tokens, sharing_groups
from perfdb.model.arrays import Floats, Mask
from perfdb.model.latency.coordinates import log_coordinates_of
from perfdb.model.latency.model import EXTRAPOLATED, INTERPOLATED, Estimates, Measurements
from perfdb.model.ragged.regression import LocalScale, Regression, octaves_beyond

MIN_SHARED_SHAPES = 24  # about twice the weights that they must set
# From this share of repeated tokens on, the regression counts in full. Cross-validation on the bundled rows
# finds little between 0.3 and 0.7; at 1, the mean error is a tenth larger.
FULL_STRENGTH_SHARE = 0.5
LEAST_WEIGHTED = 1e-3  # of the unshared latency; rows that are nearly all prefix may weigh nothing else
# Beyond the shared rows a half-width grows by so much an octave, up to a limit. Both are guesses.
BEYOND_PER_OCTAVE, MAX_BEYOND = 0.15, 1.0
# The prior. An H100 takes 1.8 us for a tile of keys from L2, and 3.4 us for one from DRAM.
L2_COST = 1.8 / 3.4
RIDGE_FLOPS_A_BYTE = 275  # it reaches 800 TFLOP/s and 2.9 TB/s; at this intensity, reading less saves nothing
PRIOR_MARGIN = 1.1


@dataclass(frozen=True)
class Learned:
    weights: Floats  # of `terms_of`
    residual: Regression  # of the logarithm
    scale: LocalScale  # of the residual's half-widths
    ceiling: float  # the most that sharing may multiply a latency by; 1 at least
    is_tied: bool  # to the unshared answers; not if those are guesses, for want of unshared rows


@dataclass(frozen=True)
class SharingFit:
    rows: Measurements  # their coordinates include the spread and the sharing
    has_unshared_rows: bool  # with none, the rest of the model was fitted to what the prior makes of these
    learned: Learned | None  # unless the rows were too few to learn from


def unshared(columns: Columns) -> Columns:
    """Return the same batches with nothing shared. An array stays an array."""
    return {**columns, **{name: 0 * columns[name] + size for name, size in UNSHARED.items()}}


def repeated_share(op: Op, columns: Columns) -> Floats:
    """Return the share of the batch's tokens that repeat those of another sequence."""
    assert op.ragged
    return np.asarray(repeated_tokens(columns) / (op.ragged.count(columns) * op.ragged.length(columns)))


def prefix_share(op: Op, columns: Columns) -> Floats:
    """Return the share of the batch's tokens that lie in shared pages: at most twice the repeated share."""
    assert op.ragged
    tokens = shared_tokens(columns) * sharing_groups(columns)[1]
    return np.asarray(tokens / (op.ragged.count(columns) * op.ragged.length(columns)))


def strength_of(op: Op, columns: Columns) -> Floats:
    """Return how far an answer may part from the unshared one: from 0, where no token repeats, to 1."""
    return np.asarray(np.minimum(repeated_share(op, columns) / FULL_STRENGTH_SHARE, 1))


def terms_of(op: Op, columns: Columns, unshared_ms: Floats) -> Floats:
    """Return [shapes, terms]: a launch, the unshared latency of prefixes and of remainders, and the costs."""
    assert op.sharing
    share = prefix_share(op, columns)
    terms: tuple[Any, ...] = (1, share * unshared_ms, (1 - share) * unshared_ms, *op.sharing.costs(columns))
    return np.column_stack(np.broadcast_arrays(*terms))


def weighted_ms_of(op: Op, weights: Floats, columns: Columns, unshared_ms: Floats, is_tied: bool) -> Floats:
    """Weigh the terms. If tied, what they miss of the unshared batch is put back for the unshared tokens."""

    def weigh(batches: Columns) -> Floats:
        terms = terms_of(op, batches, unshared_ms)
        return np.asarray((terms * weights).sum(axis=1) + LEAST_WEIGHTED * unshared_ms)

    if not is_tied:
        return weigh(columns)
    missed = unshared_ms / weigh(unshared(columns))
    return np.asarray(weigh(columns) * missed ** (1 - prefix_share(op, columns)))


def features_of(op: Op, columns: Columns, weighted_ms: Floats) -> Floats:
    """Return [shapes, features]: octaves, and the repeated share. L2 may or may not hold the prefixes."""
    assert op.ragged
    count, prefix, length = len(weighted_ms), shared_tokens(columns), op.ragged.length(columns)
    groups, members = sharing_groups(columns)
    amounts = (
        weighted_ms,
        prefix,
        prefix * groups,
        members / groups,
        length * (1 - prefix_share(op, columns)),
        np.maximum(columns[MAX_KV_LEN.name] / length, 1),
        1 + columns[KV_LEN_STD.name] / length,
    )
    others = (np.broadcast_to(each, count) for each in (*map(np.log2, amounts), repeated_share(op, columns)))
    return np.column_stack([log_coordinates_of(op, columns, count), *others])


def learned(op: Op, fit: Learned, columns: Columns, of_unshared: Estimates) -> Estimates:
    """The factor, the interval and the ceiling all go over to the unshared answer's as the strength falls."""
    unshared_ms = of_unshared.latency_ms
    weighted_ms = weighted_ms_of(op, fit.weights, columns, unshared_ms, fit.is_tied)
    log_factor, half_width, is_beyond = _residual(fit, features_of(op, columns, weighted_ms), of_unshared)
    strength, ceiling = (strength_of(op, columns), fit.ceiling) if fit.is_tied else (np.ones(1), np.inf)
    latency_ms = np.minimum(weighted_ms * np.exp(strength * log_factor), unshared_ms * ceiling**strength)
    below = np.exp(-strength * half_width) * (of_unshared.low_ms / unshared_ms) ** (1 - strength)
    above = np.exp(strength * half_width) * (of_unshared.high_ms / unshared_ms) ** (1 - strength)
    is_beyond |= (strength < 1) & (of_unshared.source == EXTRAPOLATED)
    return of_unshared._replace(
        latency_ms=latency_ms,
        low_ms=latency_ms * below,
        high_ms=np.minimum(latency_ms * above, of_unshared.high_ms * ceiling**strength),
        source=np.where(is_beyond, EXTRAPOLATED, INTERPOLATED),
    )


def _residual(fit: Learned, features: Floats, of_unshared: Estimates) -> tuple[Floats, Floats, Mask]:
    """Return the logarithm of the factor, its half-width, and which shapes lie beyond the shared rows.

    Among those rows, their errors include those of the unshared latencies. Beyond, they do not.
    """
    log_factor, half_width = fit.residual.predict(features)
    rows, weights = len(fit.residual.targets), np.count_nonzero(fit.weights)
    half_width *= fit.scale.at(features)
    half_width *= np.sqrt((rows + weights) / (rows - weights))  # the weights were fitted to the same rows
    octaves = octaves_beyond(features, fit.residual.features)
    beyond = np.minimum(BEYOND_PER_OCTAVE * octaves, MAX_BEYOND)
    of_unshared_width = (octaves > 0) * np.log(of_unshared.high_ms / of_unshared.low_ms) / 2
    return log_factor, np.sqrt(half_width**2 + beyond**2 + of_unshared_width**2), octaves > 0


def prior_savings(op: Op, columns: Columns) -> tuple[Floats, Floats]:
    """Return the share of its unshared time that a large batch likely saves, and the most that it can."""
    assert op.work
    work = op.work(unshared(columns))
    least_cost = np.minimum(work.flops / work.bytes / RIDGE_FLOPS_A_BYTE, 1)
    repeated = repeated_share(op, columns)
    return repeated * (1 - np.maximum(least_cost, L2_COST)), repeated * (1 - least_cost)


def unlearned(op: Op, columns: Columns, of_unshared: Estimates, floor_ms: Floats) -> Estimates:
    """The interval reaches from no saving to the most. `floor_ms` is what the batch takes with one key."""
    likely, most = prior_savings(op, columns)
    above_floor = np.maximum(1 - floor_ms / of_unshared.latency_ms, 0)
    margin = PRIOR_MARGIN ** strength_of(op, columns)
    return of_unshared._replace(
        latency_ms=of_unshared.latency_ms * (1 - likely * above_floor),
        low_ms=of_unshared.low_ms * (1 - most * above_floor) / margin,
        high_ms=of_unshared.high_ms * margin,
        source=np.full(len(above_floor), EXTRAPOLATED),
    )
