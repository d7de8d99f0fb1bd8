"""Learning the covariance function, by maximising the marginal likelihood.

K is a sum of fixed matrices Kᵢ, each times a variance vᵢ. At the maximum, alphaᵀ Kᵢ alpha = trace(K⁻¹ Kᵢ) for
each, so MacKay's fixed-point update multiplies vᵢ by their ratio. Most variances fall to nearly nothing.
"""

import numpy as np
import pandas as pd

from perfdb.model.arrays import Floats, Rows, Singles
from perfdb.model.latency.coordinates import kd_tree
from perfdb.model.latency.process.covariance import Covariance, candidate_terms, jitter, term_matrices
from perfdb.model.latency.process.inputs import Inputs
from perfdb.model.latency.process.posterior import condition, first_outlier_variances, residual_sd

SAMPLE_ROWS = 350  # more cost time, and change little
# A random sample of a large series has no near neighbours, which are what shows the noise.
CLUSTERED_FROM_ROWS, CLUSTERS, CLUSTER_ROWS = 1050, 21, 8
ITERATIONS = 11  # stopping early keeps several terms in play

# The hyperprior, in multiples of the residuals' variance: for all of the signal, and for each kind of noise.
PRIOR_SIGNAL, PRIOR_NOISE = 2.0, 0.1
PRIOR_WEIGHT = 0.03  # in degrees of freedom
FEW_ROWS, FEW_ROWS_SD = 8, 0.3  # a backbone can pass through a handful of rows and be this far off elsewhere

# The strongest terms are kept. A large series needs fewer, as its rows have near neighbours.
MAX_TERMS, MIN_TERMS = 24, 6
FEWER_TERMS_FROM_ROWS, FEWER_TERMS_EXPONENT = 4000, 0.4


def learn_covariance(log_coordinates: Floats, inputs: Inputs, residuals: Floats) -> Covariance:
    rows = _sample(log_coordinates)
    sample, count = inputs.take(rows), len(rows)
    terms = candidate_terms(sample)
    linear = (np.outer(gradient, gradient) for gradient in sample.gradient)
    matrices = np.array([*term_matrices(terms, sample, sample), *linear])
    signal_variances, noise_variances = _maximise_likelihood(matrices, sample.noise_basis(), residuals[rows])

    term_variances, linear_variances = np.split(signal_variances.astype(np.float32), [len(terms)])
    strengths = term_variances * matrices[: len(terms)].trace(axis1=1, axis2=2) / count
    share_kept = min(1, FEWER_TERMS_FROM_ROWS / len(residuals)) ** FEWER_TERMS_EXPONENT
    kept = np.argsort(-strengths)[: max(MIN_TERMS, int(MAX_TERMS * share_kept))]
    return Covariance([terms[n] for n in kept], term_variances[kept], linear_variances, noise_variances)


def _maximise_likelihood(matrices: Singles, noise_basis: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    """The variances of the [matrices, rows, rows], and of the diagonal matrices in `noise_basis`."""
    count, flat = len(residuals), matrices.reshape(len(matrices), -1)
    prior_variance = residual_sd(residuals) ** 2 + (FEW_ROWS_SD / (1 + (count / FEW_ROWS) ** 2)) ** 2
    prior_signal = np.full(len(matrices), prior_variance * PRIOR_SIGNAL / len(matrices))
    prior_noise = np.full(len(noise_basis), prior_variance * PRIOR_NOISE)
    signal_variances, noise_variances = prior_signal, prior_noise
    outlier_variances = first_outlier_variances(residuals)
    for iteration in range(ITERATIONS):
        signal = (signal_variances.astype(np.float32) @ flat).reshape(count, count)
        noise = noise_variances @ noise_basis + jitter(signal.diagonal())
        solved = condition(signal, noise, outlier_variances, residuals)
        alpha, precision = solved.alpha, solved.inverse_cholesky.T @ solved.inverse_cholesky
        signal_variances = _update(
            signal_variances,
            prior_signal,
            data_fits=flat @ np.outer(alpha, alpha).astype(np.float32).ravel(),
            traces=flat @ precision.astype(np.float32).ravel(),
        )
        noise_variances = _update(
            noise_variances,
            prior_noise,
            data_fits=noise_basis @ alpha**2,
            traces=noise_basis @ precision.diagonal(),
        )
        if iteration:  # the first iteration's variances are only the prior's
            outlier_variances = solved.outlier_variances()
    return signal_variances, noise_variances


def _update(
    variances: Floats, prior: Floats, data_fits: Floats | Singles, traces: Floats | Singles
) -> Floats:
    """Rounding can make either of the last two slightly negative."""
    explained, degrees_of_freedom = variances**2 * data_fits.clip(0), variances * traces.clip(0)
    return np.asarray((explained + PRIOR_WEIGHT * prior) / (degrees_of_freedom + PRIOR_WEIGHT))


def _sample(log_coordinates: Floats) -> Rows:
    order = np.random.default_rng(1).permutation(len(log_coordinates))
    if len(order) > CLUSTERED_FROM_ROWS:
        _, clusters = kd_tree(log_coordinates).query(log_coordinates[order[:CLUSTERS]], k=CLUSTER_ROWS)
        order = pd.unique(np.concatenate([clusters.ravel(), order]))
    return np.asarray(order[:SAMPLE_ROWS])
