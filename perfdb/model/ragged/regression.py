"""Gaussian process regression with a Matérn 3/2 kernel, which has a length scale for each feature."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from perfdb.model.arrays import Floats
from perfdb.model.latency.roughness import COVERAGE

MAX_TUNING_ROWS = 300  # each step of tuning costs the cube of this
CHUNK_QUERIES = 2048
# Log-normal priors, which decide where rows are few. Length scales are in standard deviations of a feature.
PRIOR_LENGTH_SCALE, PRIOR_SIGNAL, PRIOR_NOISE = 3.0, 0.2, 0.03
PRIOR_SIGMA = 1.0
JITTER = 1e-6
BEYOND_OCTAVES = 0.5  # past the rows' range in any feature; they are scattered, and miss its ends
MIN_ERROR_SIZE = 0.5  # of the mean; a regression of sizes may dip to zero, which no interval should


@dataclass(frozen=True)
class Regression:
    features: Floats  # [rows, features]
    targets: Floats
    inverse_scales: Floats  # of each feature's length scale
    signal: float  # standard deviations
    noise: float

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """The mean, and half the width of the 90% interval of a fresh target."""
        means, variances = [], []
        for chunk in np.array_split(features, 1 + len(features) // CHUNK_QUERIES):
            covariance = self._covariance(chunk)
            means.append(self.targets.mean() + covariance @ self._weights)
            variances.append(self.signal**2 - np.sum(covariance @ self._precision * covariance, axis=1))
        deviations = np.sqrt(np.concatenate(variances).clip(0) + self.noise**2)
        # BLAS sums in an order that depends on the batch. Single precision drops the digits that show it.
        found = np.array([np.concatenate(means), self._interval_sigmas * deviations], np.float32)
        return found[0].astype(np.float64), found[1].astype(np.float64)

    def left_out_errors(self) -> Floats:
        """Each row's target, less what the other rows predict."""
        return np.asarray(self._weights / self._precision.diagonal())

    def error_sizes(self) -> Floats:
        """The size of each row's left-out error, in standard deviations."""
        return np.asarray(np.abs(self.left_out_errors()) * np.sqrt(self._precision.diagonal()))

    def _covariance(self, features: Floats) -> Floats:
        distances = pairwise_distances(features * self.inverse_scales, self.features * self.inverse_scales)
        return np.asarray(self.signal**2 * (1 + distances) * np.exp(-distances))

    @cached_property
    def _precision(self) -> Floats:
        noise = (self.noise**2 + JITTER) * np.eye(len(self.targets))
        return np.asarray(np.linalg.inv(self._covariance(self.features) + noise), np.float64)

    @cached_property
    def _weights(self) -> Floats:
        return np.asarray(self._precision @ (self.targets - self.targets.mean()))

    @cached_property
    def _interval_sigmas(self) -> float:
        """The standard deviations that hold 90% of the rows when each is predicted from the others."""
        return covering(self.error_sizes())


@dataclass(frozen=True)
class LocalScale:
    """A factor for a regression's half-widths, where its errors are larger than elsewhere."""

    sizes: Regression  # of those errors
    calibration: float

    def at(self, features: Floats) -> Floats:
        """Never under 1: where errors were small, that may be chance."""
        least = MIN_ERROR_SIZE * self.sizes.targets.mean()
        sizes = np.maximum(self.sizes.predict(features)[0], least)
        return np.asarray(np.maximum(self.calibration * sizes, 1))


def covering(sizes: Floats) -> float:
    """Return the size that 90% of fresh ones stay within."""
    return float(np.quantile(sizes, min(1, COVERAGE * (1 + 1 / len(sizes))), method="higher"))


def octaves_beyond(features: Floats, of_rows: Floats) -> Floats:
    """Return how far each shape lies beyond the rows, or 0 if it is among them. Both are in octaves."""
    within = features.clip(of_rows.min(axis=0), of_rows.max(axis=0))
    return np.asarray((np.abs(features - within) - BEYOND_OCTAVES).clip(0).sum(axis=1))


def fit_regression(features: Floats, targets: Floats) -> Regression:
    """With the length scales, signal and noise of greatest posterior density. Rows come in random order."""
    from scipy.optimize import minimize  # slow to import, and a stored model needs none of it

    deviations = features.std(axis=0)
    varies = deviations > JITTER
    standard = features[:MAX_TUNING_ROWS, varies] / deviations[varies]
    prior = np.log([*[PRIOR_LENGTH_SCALE] * standard.shape[1], PRIOR_SIGNAL, PRIOR_NOISE])
    centred = targets[:MAX_TUNING_ROWS] - targets.mean()
    best = minimize(_loss, prior, (prior, standard, centred), method="L-BFGS-B", jac=True, tol=1e-4).x
    *length_scales, signal, noise = np.exp(best).tolist()
    inverse_scales = np.zeros(len(deviations))
    inverse_scales[varies] = 1 / (deviations[varies] * length_scales)
    return Regression(features, targets, inverse_scales, signal, noise)


def fit_local_scale(regression: Regression) -> LocalScale:
    """The scaled intervals still hold 90% of the rows, when each one's scale comes from the others."""
    errors = regression.error_sizes() + JITTER
    sizes = fit_regression(regression.features, PRIOR_SIGNAL * errors / errors.mean())
    expected = np.maximum(sizes.targets - sizes.left_out_errors(), MIN_ERROR_SIZE * sizes.targets.mean())
    # The length scales were tuned on these very rows, so fresh ones fit worse: Akaike's allowance for that.
    optimism = np.sqrt(1 + 2 * np.count_nonzero(sizes.inverse_scales) / len(errors))
    return LocalScale(sizes, float(optimism) * covering(errors / expected) / covering(errors))


def pairwise_distances(a: Floats, b: Floats) -> Floats:
    squares = np.sum(a**2, axis=1)[:, None] + np.sum(b**2, axis=1) - 2 * a @ b.T
    return np.asarray(np.sqrt(squares.clip(0)))


def _loss(logs: Floats, prior: Floats, features: Floats, targets: Floats) -> tuple[float, Floats]:
    """The negative log posterior of the hyperparameters' logarithms, and its gradient."""
    scaled, (signal_variance, noise_variance) = features / np.exp(logs[:-2]), np.exp(2 * logs[-2:])
    distances = pairwise_distances(scaled, scaled)
    decay = signal_variance * np.exp(-distances)
    kernel = decay * (1 + distances)
    covariance = kernel + (noise_variance + JITTER) * np.eye(len(targets))
    precision = np.linalg.inv(covariance)
    weights = precision @ targets
    by_covariance = precision - np.outer(weights, weights)  # twice the derivative by each entry
    by_pair = by_covariance * decay
    by_length_scale = by_pair.sum(axis=1) @ scaled**2 - np.sum(scaled * (by_pair @ scaled), axis=0)
    gradient = np.array(
        [*by_length_scale, np.sum(by_covariance * kernel), noise_variance * by_covariance.trace()]
    )
    from_prior = (logs - prior) / PRIOR_SIGMA
    loss = (targets @ weights + np.linalg.slogdet(covariance)[1] + from_prior @ from_prior) / 2
    return float(loss), gradient + from_prior / PRIOR_SIGMA
