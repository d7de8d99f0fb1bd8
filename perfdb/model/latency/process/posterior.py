"""The posterior is found at a lattice's nodes, with the leave-one-out prediction of every row.

An outlier is given more noise: as much as would make its leave-one-out error unsurprising. A large series is
split into neighbourhoods, each solved exactly with a margin of its neighbours' rows.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from perfdb.model.arrays import Floats, Mask, Rows, Singles
from perfdb.model.latency.process.covariance import Covariance
from perfdb.model.latency.process.inputs import Inputs
from perfdb.model.latency.repeats import robust_sd

OUTLIER_SDS, OUTLIER_MIN_ERROR = 3.0, 0.15  # a leave-one-out error must exceed both, added in quadrature
FIRST_OUTLIER_SDS, FIRST_OUTLIER_MIN_ERROR = 4.0, 0.3  # before there is a process, the residual must
MIN_RESIDUAL_SD = 0.01
MIN_VARIANCE = 1e-6
MAX_EXACT_ROWS = 1500
# Neighbourhoods shrink to this as a series grows, which keeps the time near linear.
MIN_NEIGHBOURHOOD_ROWS = 320
OWN_SHARE = 2 / 3  # of a neighbourhood's rows; the rest are its margin
MIN_MARGIN = 0.25  # of its own rows, that a part of the space keeps while it is being split


class Conditioned(NamedTuple):
    """Below, K includes the noise, and is L Lᵀ."""

    inverse_cholesky: Floats  # L⁻¹
    alpha: Floats  # K⁻¹ y
    loo_errors: Floats  # each row, less what the others predict of it
    loo_variances: Floats  # that this error would have if the row were no outlier

    def outlier_variances(self) -> Floats:
        expected = OUTLIER_SDS**2 * self.loo_variances + OUTLIER_MIN_ERROR**2
        return np.maximum(self.loo_errors**2 - expected, 0)


def condition(signal: Singles, noise: Floats, outlier_variances: Floats, residuals: Floats) -> Conditioned:
    """Leave-one-out results are in closed form: equation 5.12 of Rasmussen and Williams."""
    inverse_cholesky = _inverse_cholesky(signal, noise + outlier_variances)
    alpha = inverse_cholesky.T @ (inverse_cholesky @ residuals)
    precisions = np.einsum("ij,ij->j", inverse_cholesky, inverse_cholesky)  # the diagonal of K⁻¹
    loo_variances = np.maximum(1 / precisions - outlier_variances, MIN_VARIANCE)
    return Conditioned(inverse_cholesky, alpha, alpha / precisions, loo_variances)


def residual_sd(residuals: Floats) -> float:
    return max(robust_sd(residuals), MIN_RESIDUAL_SD)


def first_outlier_variances(residuals: Floats) -> Floats:
    threshold = max(FIRST_OUTLIER_MIN_ERROR, FIRST_OUTLIER_SDS * residual_sd(residuals))
    return np.where(np.abs(residuals) > threshold, residuals**2, 0)


def _inverse_cholesky(signal: Singles, noise: Floats) -> Floats:
    """By LAPACK directly, which works in place and inverts a triangle in a third of a solve's time."""
    matrix = signal.T.astype(np.float64, order="F")
    matrix[np.diag_indices_from(matrix)] += noise
    cholesky, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("the covariance is not positive definite")
    inverse: Floats = lapack.dtrtri(cholesky, lower=True, overwrite_c=True)[0]
    return inverse


class Normal(NamedTuple):
    """The predictive distribution of a fresh measurement's residual, with an entry a shape."""

    mean: Floats
    sd: Floats


class Posterior(NamedTuple):
    leave_one_out: Normal
    at_nodes: Normal  # a standard deviation is dear, so all but the probed nodes have NaN


class Neighbourhood(NamedTuple):
    own_rows: Rows
    rows: Rows  # its own and its margin's, in rising order
    nodes: Rows


def posterior(
    covariance: Covariance, inputs: Inputs, residuals: Floats, nodes: Inputs, is_probed: Mask
) -> Posterior:
    count = len(inputs)
    leave_one_out = Normal(np.empty(count), np.empty(count))
    at_nodes = Normal(np.empty(len(nodes)), np.full(len(nodes), np.nan))
    outlier_variances = first_outlier_variances(residuals)
    max_rows = max(MIN_NEIGHBOURHOOD_ROWS, int(MAX_EXACT_ROWS * min(1, MAX_EXACT_ROWS / count) ** 0.5))
    everything = Neighbourhood(np.arange(count), np.arange(count), np.arange(len(nodes)))
    for part in _split(everything, inputs.log_coordinates(), nodes.log_coordinates(), max_rows):
        local = inputs.take(part.rows)
        solved = _solve(covariance, local, residuals[part.rows], outlier_variances[part.rows])
        own = np.searchsorted(part.rows, part.own_rows)
        leave_one_out.mean[part.own_rows] = residuals[part.own_rows] - solved.loo_errors[own]
        leave_one_out.sd[part.own_rows] = np.sqrt(solved.loo_variances[own])
        if len(part.nodes):
            at_nodes.mean[part.nodes] = covariance.times_vector(nodes.take(part.nodes), local, solved.alpha)
        if len(probed := part.nodes[is_probed[part.nodes]]):
            at_nodes.sd[probed] = _predictive_sd(covariance, local, solved, nodes.take(probed))
    return Posterior(leave_one_out, at_nodes)


def _solve(
    covariance: Covariance, inputs: Inputs, residuals: Floats, outlier_variances: Floats
) -> Conditioned:
    """A second time if the first finds other outliers than it assumed, or ones of twice the variance."""
    signal, noise = covariance.between(inputs, inputs), covariance.noise(inputs)
    solved = condition(signal, noise, outlier_variances, residuals)
    found = solved.outlier_variances()
    if np.array_equal(outlier_variances > 0, found > 0) and np.allclose(outlier_variances, found, rtol=1):
        return solved
    return condition(signal, noise, found, residuals)


def _predictive_sd(covariance: Covariance, inputs: Inputs, solved: Conditioned, at: Inputs) -> Floats:
    whitened = covariance.between(at, inputs) @ solved.inverse_cholesky.T.astype(np.float32)
    variances = (covariance.diagonal(at) - (whitened**2).sum(axis=1)).clip(0)
    return np.asarray(np.sqrt(variances + covariance.noise(at)))


def _split(
    part: Neighbourhood, of_rows: Singles, of_nodes: Singles, max_rows: int
) -> Iterator[Neighbourhood]:
    """Along the widest axis, as a k-d tree does. The arrays are [axes, shapes] log coordinates."""
    own = of_rows[:, part.own_rows]
    kept = max(max_rows, int(len(part.own_rows) * (1 + MIN_MARGIN)))
    if len(part.rows) > kept:
        candidates = of_rows[:, part.rows]
        in_box = candidates.clip(own.min(axis=1, keepdims=True), own.max(axis=1, keepdims=True))
        nearest = np.argpartition(((candidates - in_box) ** 2).sum(axis=0), kept)[:kept]
        part = part._replace(rows=np.sort(part.rows[nearest]))
    if len(part.rows) <= max_rows or not np.ptp(own, axis=1).any():
        yield part
        return
    axis = own.std(axis=1, dtype=np.float64).argmax()
    cut = _cut(own[axis], parts=max(2, math.ceil(len(part.own_rows) / (OWN_SHARE * max_rows))))
    for is_on_side in (np.less_equal, np.greater):
        own_rows = part.own_rows[is_on_side(own[axis], np.float64(cut))]
        nodes = part.nodes[is_on_side(of_nodes[axis, part.nodes], cut)]
        yield from _split(Neighbourhood(own_rows, part.rows, nodes), of_rows, of_nodes, max_rows)


def _cut(values: Singles, parts: int) -> float:
    """Midway between two distinct values, with about half of so many equal parts below it."""
    ordered = np.sort(values)
    second_greatest = ordered[ordered < ordered[-1]][-1]
    below = min(ordered[len(values) * (parts // 2) // parts], second_greatest)
    return (float(below) + float(ordered[ordered > below][0])) / 2
