"""A Gaussian process fits what the device's own rows leave over from the prior, in log latency.

Its covariance is a sum of terms: an offset, a function of the regime, a function of the shape, a change of
the lenders' weights, and noise. Their variances start from the prior's and follow the rows as those grow.
"""

from typing import NamedTuple

import numpy as np

from perfdb.model.arrays import Floats
from perfdb.model.borrowing.prior import Prior
from perfdb.model.ragged.regression import pairwise_distances

MAX_ROWS = 256  # a prediction costs the square of this; by then the device's own model is taking over
CHUNK_QUERIES = 2048

# The terms' first variances, as shares of the prior's. They count as PRIOR_ROWS rows, so they matter only
# while the device has a handful.
OFFSET_VARIANCE, REGIME_VARIANCE, SHAPE_VARIANCE, NOISE_VARIANCE = 0.5, 0.5, 1.0, 0.15
LENDER_WEIGHT_VARIANCE = 0.1  # absolute
PRIOR_ROWS = 2.0
MIN_NOISE_VARIANCE = 0.005**2  # two runs of one kernel differ by about half a percent
# Inverse length scales. Two shapes stop being alike when they are a fifth apart in a regime's share, e² in
# latency, some seven octaves in a size, or a third in a lender's deviation.
PER_SHARE, PER_LOG_LATENCY, PER_OCTAVE, PER_DEVIATION = 5.0, 0.5, 0.15, 3.0
REGIME_IN_SHAPE = 0.4  # the weight of the regime among the shape term's features
DEGREES_OF_FREEDOM = 4  # of the Student-t noise, so that one wild row moves little
ITERATIONS, DAMPING = 15, 0.7  # of MacKay's update, which `latency/process/hyperparameters.py` explains
INTERVAL_SDS = 1.85  # so many standard deviations held 90% of the rows that the device was not given


class Corrected(NamedTuple):
    log_ms: Floats
    half_width: Floats


class Correction:
    def __init__(self, prior: Prior, latency_ms: Floats) -> None:
        """`prior` is at the device's shapes, of which there are at most MAX_ROWS."""
        self._rows, self._typical_sd = prior, np.exp(np.log(prior.sd).mean())
        residuals, terms = np.log(latency_ms) - prior.log_ms, self._terms(prior)
        self._variances, self._noise_variance, noise = _fit(terms, self._noise(prior), residuals)
        self._precision = np.linalg.inv(np.tensordot(self._variances, terms, 1) + np.diag(noise))
        self._weights = self._precision @ residuals

    def at(self, prior: Prior) -> Corrected:
        chunks = np.array_split(np.arange(len(prior.sd)), 1 + len(prior.sd) // CHUNK_QUERIES)
        means, variances = np.concatenate([self._posterior(prior.take(rows)) for rows in chunks], axis=1)
        # The rows' residuals hold the lenders' errors at those shapes, but not the greater ones elsewhere.
        unseen = (prior.lender_half_width**2 - np.mean(self._rows.lender_half_width**2)).clip(0)
        return Corrected(prior.log_ms + means, np.sqrt(INTERVAL_SDS**2 * variances + unseen))

    def _posterior(self, prior: Prior) -> Floats:
        covariance = np.tensordot(self._variances, self._terms(prior), 1)
        share = self._variances[:-1] @ [OFFSET_VARIANCE, REGIME_VARIANCE, SHAPE_VARIANCE]
        of_lenders = self._variances[-1] * LENDER_WEIGHT_VARIANCE * (prior.deviations**2).sum(axis=1)
        before = share * self._scale(prior) ** 2 + of_lenders
        after = (before - (covariance @ self._precision * covariance).sum(axis=1)).clip(0)
        return np.array([covariance @ self._weights, after + self._noise_variance * self._noise(prior)])

    def _scale(self, prior: Prior) -> Floats:
        return np.asarray(np.sqrt(prior.sd * self._typical_sd))

    def _noise(self, prior: Prior) -> Floats:
        return NOISE_VARIANCE * self._scale(prior) ** 2 + MIN_NOISE_VARIANCE

    def _terms(self, prior: Prior) -> Floats:
        """Return each term's covariance of the shapes with the device's rows, as [terms, shapes, rows]."""
        rows = self._rows
        scales = np.outer(self._scale(prior), self._scale(rows))
        return np.array(
            [
                OFFSET_VARIANCE * scales,
                REGIME_VARIANCE * scales * _matern(_regime(prior), _regime(rows)),
                SHAPE_VARIANCE * scales * _matern(_shape(prior), _shape(rows)),
                LENDER_WEIGHT_VARIANCE * prior.deviations @ rows.deviations.T,
            ]
        )


def _regime(prior: Prior) -> Floats:
    return np.column_stack([PER_SHARE * prior.regime, PER_LOG_LATENCY * prior.log_ms])


def _shape(prior: Prior) -> Floats:
    """Shapes at which the lenders disagree in the same way tend to run the same kernel."""
    sizes, lenders = PER_OCTAVE * prior.log_coordinates, PER_DEVIATION * prior.deviations
    return np.column_stack([sizes, lenders, REGIME_IN_SHAPE * _regime(prior)])


def _matern(a: Floats, b: Floats) -> Floats:
    distances = pairwise_distances(a, b)
    return np.asarray((1 + distances) * np.exp(-distances))


def _fit(terms: Floats, noise: Floats, residuals: Floats) -> tuple[Floats, float, Floats]:
    """Return the factors of the terms and of the noise, and each row's Student-t noise variance."""
    factors, inflation = np.ones(len(terms) + 1), np.ones(len(residuals))
    for _ in range(ITERATIONS):
        parts = np.concatenate([terms, [np.diag(noise * inflation)]])
        precision = np.linalg.inv(np.tensordot(factors, parts, 1))
        weights = precision @ residuals
        row_noise = factors[-1] * noise * inflation
        squares = (row_noise * weights) ** 2 + (row_noise - row_noise**2 * precision.diagonal()).clip(0)
        seen = (factors * (parts @ weights @ weights)).clip(0)
        expected = factors * (parts * precision).sum(axis=(1, 2))
        factors *= ((seen + PRIOR_ROWS / factors) / (expected + PRIOR_ROWS)) ** DAMPING
        inflation = (DEGREES_OF_FREEDOM + squares / (factors[-1] * noise)) / (DEGREES_OF_FREEDOM + 1)
    return factors[:-1], float(factors[-1]), factors[-1] * noise * inflation
