"""Fitting a correction to measured runs, by Gauss-Newton steps under a prior."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from perfdb.core.results import Progress
from perfdb.model.arrays import Floats
from perfdb.serving.calibration.evidence import TTFT, Errors, Replay, metrics_of, replay
from perfdb.serving.calibration.parameters import (
    IS_HOST,
    ROOFLINE_ERROR,
    SCALES,
    TABLES_ERROR,
    correction_at,
    prior_covariance,
    told_by,
)
from perfdb.serving.cost.correction import Correction
from perfdb.serving.deployment import Deployment
from perfdb.serving.workloads.workload import MeasuredRun

# Of each move, the share that is made. A replay's errors are noisy, so the last few moves are averaged.
STEP_SHARES = (1, 1 / 2, 1 / 3, 1 / 4, 1 / 5)
MAX_APPROACHES = 12  # whole moves before those
NEAR = 0.03  # the approach ends with a move that changes the latencies by less, in their logarithms
LONGEST_MOVE = 0.7  # of any logarithm, as the slopes hold only nearby
# Another engine's host can be many times as quick. So much of such a departure's square joins its variance.
HEAVY_TAIL = 0.5
REWEIGHTINGS = 5
LEAST_NOISE = 0.01  # of one request's latency
OUTLIER = 2.5  # the noises at which an error has half its weight; stalls and compilations lie far beyond
INDEPENDENT_REQUESTS = 60  # neighbours share their steps, so a longer run counts as this many
MAD_TO_SIGMA = 1.4826


class Fit(NamedTuple):
    correction: Correction
    logs: Floats
    replays: list[Replay]  # of each run, under the last correction but one


class _Problem:
    """Each run has its own deployment, as its longest prompt can decide a setting."""

    def __init__(self, deployments: Sequence[Deployment], runs: Sequence[MeasuredRun]) -> None:
        self._pairs, first = list(zip(deployments, runs, strict=True)), deployments[0]
        self.defaults = first.overheads
        latencies = {metric.latency for each in runs for metric in metrics_of(each)}
        self._free = told_by(TTFT in latencies, bool(latencies - {TTFT}))
        error = TABLES_ERROR if first.prior == "tables" else ROOFLINE_ERROR
        covariance = prior_covariance(error, bool(first.main.replica.architecture.experts))
        self._covariance = covariance[np.ix_(self._free, self._free)]

    def replays(self, logs: Floats, nearby: Sequence[Replay] = ()) -> list[Replay]:
        correction = correction_at(self.defaults, logs)
        return [
            replay(deployment.corrected(correction), run, near)
            for (deployment, run), near in zip_longest(self._pairs, nearby)
        ]

    def move(self, errors: Sequence[Errors], logs: Floats) -> Floats:
        """Solves the linearised problem. Noises and outliers are judged by the errors that it leaves."""
        move, free = np.zeros(len(logs)), self._free
        for _ in range(REWEIGHTINGS):
            quicker = np.minimum(0, logs + move) * IS_HOST
            precision = np.linalg.inv(self._covariance + np.diag(HEAVY_TAIL * quicker[free] ** 2))
            rows = np.vstack([_whitened(each, each.values + each.slopes @ move) for each in errors])
            values, slopes = rows[:, 0], rows[:, 1:][:, free]
            move[free] = -np.linalg.solve(
                slopes.T @ slopes + precision, slopes.T @ values + precision @ logs[free]
            )
        return move.clip(-LONGEST_MOVE, LONGEST_MOVE)


def fit(deployments: Sequence[Deployment], runs: Sequence[MeasuredRun], progress: Progress | None) -> Fit:
    problem = _Problem(deployments, runs)
    logs, shares, done = np.zeros(len(SCALES)), [1.0] * MAX_APPROACHES + list(STEP_SHARES), 0
    replays: list[Replay] = []
    while shares:
        replays = problem.replays(logs, replays if len(shares) < len(STEP_SHARES) else ())
        errors = [each for one in replays for each in one.errors]
        move = problem.move(errors, logs)
        logs += shares.pop(0) * move
        if np.mean([np.abs(each.slopes @ move).mean() for each in errors]) < NEAR:
            shares = shares[-len(STEP_SHARES) :]
        if progress:
            progress(done := done + 1, done + len(shares))
    return Fit(correction_at(problem.defaults, logs), logs, replays)


def misfit(deployments: Sequence[Deployment], runs: Sequence[MeasuredRun], near: Fit) -> float:
    """Returns about the negative log-likelihood that a fit would reach, from one move of a fit nearby."""
    problem = _Problem(deployments, runs)
    errors = [each for one in problem.replays(near.logs, near.replays) for each in one.errors]
    move = problem.move(errors, near.logs)
    return sum(
        min(len(each.values), INDEPENDENT_REQUESTS)
        * float(np.log(np.hypot(LEAST_NOISE * OUTLIER, each.values + each.slopes @ move)).mean())
        for each in errors
    )


def _whitened(errors: Errors, left: Floats) -> Floats:
    """Returns rows of an error and its slopes in units of noise: their mean, and each one's departure."""
    rows = np.column_stack([errors.values, errors.slopes])
    departures = left - np.median(left)
    noise = max(LEAST_NOISE, MAD_TO_SIGMA * float(np.median(np.abs(departures))))
    weights = min(1, INDEPENDENT_REQUESTS / len(left)) / (noise**2 + (departures / OUTLIER) ** 2)
    mean = np.average(rows, 0, weights)
    mean_noise = np.sqrt(errors.shared_noise**2 + 1 / weights.sum())
    mean_noise *= (1 + (np.average(left, 0, weights) / mean_noise / OUTLIER) ** 2) ** 0.25
    return np.vstack([mean / mean_noise, (rows - mean) * np.sqrt(weights)[:, None]])
