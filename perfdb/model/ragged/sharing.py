"""The latency of decodes that share prefixes, from that of the same batch with nothing shared.

A series' shared rows weigh the op's costs of sharing, and a regression fits what those leave. With too few
rows, a prior answers: it knows only that repeated keys may come from L2.
"""

from dataclasses import dataclass

import numpy as np

from perfdb.core.op import Columns, Op
from perfdb.core.ragged import KV_LEN_STD, MAX_KV_LEN
from perfdb.core.sharing import NUM_PREFIXES, UNSHARED, repeated_tokens, shared_tokens
from perfdb.model.arrays import Floats
from perfdb.model.latency.coordinates import log_coordinates_of
from perfdb.model.latency.model import EXTRAPOLATED, INTERPOLATED, Estimates, Measurements
from perfdb.model.ragged.regression import Regression, octaves_beyond

MIN_SHARED_SHAPES = 24  # about twice the weights that they must set
# Beyond the shared rows a half-width grows by so much an octave, up to a limit. Both are guesses.
BEYOND_PER_OCTAVE, MAX_BEYOND = 0.15, 1.0
# The prior. An H100 takes 1.8 us for a tile of keys from L2, and 3.4 us for one from DRAM.
L2_COST = 1.8 / 3.4
RIDGE_FLOPS_A_BYTE = 275  # it reaches 800 TFLOP/s and 2.9 TB/s; at this intensity, reading less saves nothing
PRIOR_MARGIN = 1.1


@dataclass(frozen=True)
class SharingFit:
    rows: Measurements  # their coordinates include the spread and the sharing
    has_unshared_rows: bool  # with none, the rest of the model was fitted to what the prior makes of these
    weights: Floats  # of `terms_of`; there are none if the rows were too few to learn from
    residual: Regression  # of the logarithm


def unshared(columns: Columns) -> Columns:
    """Return the same batches with nothing shared. An array stays an array."""
    return {**columns, **{name: 0 * columns[name] + size for name, size in UNSHARED.items()}}


def terms_of(op: Op, columns: Columns, unshared_ms: Floats) -> Floats:
    """Return [shapes, terms]: a launch, the unshared latency of prefixes and of remainders, and the costs."""
    assert op.sharing and op.ragged
    share = shared_tokens(columns) / op.ragged.length(columns)
    terms = (1, share * unshared_ms, (1 - share) * unshared_ms, *op.sharing.costs(columns))
    return np.column_stack(np.broadcast_arrays(*terms))


def features_of(op: Op, columns: Columns, weighted_ms: Floats) -> Floats:
    """Return [shapes, features], in octaves. The distinct prefixes decide whether L2 can hold them."""
    assert op.ragged
    count, prefix, length = len(weighted_ms), shared_tokens(columns), op.ragged.length(columns)
    amounts = (
        weighted_ms,
        prefix,
        prefix * columns[NUM_PREFIXES.name],
        op.ragged.count(columns) / columns[NUM_PREFIXES.name],
        length - prefix,
        np.maximum(columns[MAX_KV_LEN.name] / length, 1),
        1 + columns[KV_LEN_STD.name] / length,
    )
    others = (np.broadcast_to(np.log2(amount), count) for amount in amounts)
    return np.column_stack([log_coordinates_of(op, columns, count), *others])


def learned(op: Op, fit: SharingFit, columns: Columns, of_unshared: Estimates) -> Estimates:
    """Among the shared rows, their errors include those of the unshared latencies. Beyond, they do not."""
    weighted_ms = (terms_of(op, columns, of_unshared.latency_ms) * fit.weights).sum(axis=1)
    features = features_of(op, columns, weighted_ms)
    log_factor, half_width = fit.residual.predict(features)
    rows, weights = len(fit.residual.targets), np.count_nonzero(fit.weights)
    half_width *= np.sqrt((rows + weights) / (rows - weights))  # the weights were fitted to the same rows
    octaves = octaves_beyond(features, fit.residual.features)
    beyond = np.minimum(BEYOND_PER_OCTAVE * octaves, MAX_BEYOND)
    of_unshared_width = (octaves > 0) * np.log(of_unshared.high_ms / of_unshared.low_ms) / 2
    half_width = np.sqrt(half_width**2 + beyond**2 + of_unshared_width**2)
    latency_ms = weighted_ms * np.exp(log_factor)
    return of_unshared._replace(
        latency_ms=latency_ms,
        low_ms=latency_ms * np.exp(-half_width),
        high_ms=latency_ms * np.exp(half_width),
        source=np.where(octaves > 0, EXTRAPOLATED, INTERPOLATED),
    )


def prior_savings(op: Op, columns: Columns) -> tuple[Floats, Floats]:
    """Return the share of its unshared time that a large batch likely saves, and the most that it can."""
    assert op.work and op.ragged
    work = op.work(unshared(columns))
    least_cost = np.minimum(work.flops / work.bytes / RIDGE_FLOPS_A_BYTE, 1)
    repeated = repeated_tokens(columns) / (op.ragged.count(columns) * op.ragged.length(columns))
    return repeated * (1 - np.maximum(least_cost, L2_COST)), repeated * (1 - least_cost)


def unlearned(op: Op, columns: Columns, of_unshared: Estimates, floor_ms: Floats) -> Estimates:
    """The interval reaches from no saving to the most. `floor_ms` is what the batch takes with one key."""
    likely, most = prior_savings(op, columns)
    above_floor = np.maximum(1 - floor_ms / of_unshared.latency_ms, 0)
    return of_unshared._replace(
        latency_ms=of_unshared.latency_ms * (1 - likely * above_floor),
        low_ms=of_unshared.low_ms * (1 - most * above_floor) / PRIOR_MARGIN,
        high_ms=of_unshared.high_ms * PRIOR_MARGIN,
        source=np.full(len(above_floor), EXTRAPOLATED),
    )
