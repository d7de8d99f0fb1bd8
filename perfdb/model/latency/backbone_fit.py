"""The backbone is fitted to the posterior mode of its parameters, with Student-t errors in log latency.

The loss has several local minima, so the fit starts from each of a few scenarios. Normal priors settle what
the rows leave open.
"""

from collections.abc import Iterator
from math import exp, log
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from perfdb.model.arrays import Floats
from perfdb.model.latency.backbone import Amounts, Parameters, PowerLaws, linearise
from perfdb.model.latency.repeats import robust_sd

MAX_ROWS = 1000  # more cost time, and change little
MAX_EFFECTIVE_ROWS = 200  # the rows' errors are correlated, so together they weigh no more than this many
DEGREES_OF_FREEDOM = 3
# The errors' scale starts wide, so that no row is an outlier yet, and shrinks to their own.
FIRST_SCALE, MIN_SCALE, SCALE_DECAY = 0.3, 0.02, 0.6
MIN_ITERATIONS, MAX_ITERATIONS = 7, 20  # the scale needs the first few to reach its minimum
MAX_STEP, CONVERGED_STEP = 1.0, 0.02  # in any parameter
BACKTRACKING = 3.0 ** -np.arange(5)
MAX_NORM = 16  # a p-norm that is as good as a maximum
SCORED_ERRORS = (0.002, 0.3)  # clipped to this range, so that neither exact fits nor outliers pick the start

# For power laws: a ridge penalty draws an exponent that the rows leave open towards a square root.
PRIOR_EXPONENT, RIDGE, MAX_EXPONENT = 0.5, 0.3, 2
SLOW_QUANTILE = 0.7
FLOOR_SHARE = 0.9  # of the least latency, which is taken to be fixed time
# Standard deviations, in the parameters' logarithms.
PRIOR_SD = Parameters(
    host=2.0,  # nothing under a CUDA graph, and most of the floor in an eager call
    host_norm=1.0,
    device_norm=1.0,
    launch=2.0,
    flops=1.0,
    bytes=1.0,
    steps=1.5,
    waves=0.6,  # differs little between kernels and devices
    split_steps=1.5,
    costs=1.5,
)
HOST_NORM, DEVICE_NORM = 5, 2  # the priors' medians
LOW_QUANTILE = 0.05  # stands for the minimum, which one bad row would set
MIN_LAUNCH_SHARE = 0.15  # of the latency floor

# If an amount alone explained the fastest rows, its time a unit would be at its ceiling. These are the
# shares of their ceilings that the times are expected to have.
WORK_SHARE, WAVE_SHARE, SPLIT_STEP_SHARE, COST_SHARE = exp(-0.3), exp(-0.4), exp(-2), exp(-5)
MINOR_STEP_SHARE, MAJOR_STEP_SHARE = exp(-3), exp(-0.2)

# What hardware takes at most. These decide where every row is too small, or too large, to show the time.
MAX_FLOOR_MS = 0.1
MAX_BYTE_MS = 1 / 500e6  # 500 GB/s
MAX_STEP_MS = 0.002
MAX_WAVE_MS = 0.005  # the least that a wave of tiles takes is 3 to 7 µs on the GPUs measured
MAX_SPLIT_STEP_MS = 0.005
FLOPS_A_BYTE = 200  # 150 to 420 on their data sheets


class Scenario(NamedTuple):
    """One explanation of the rows. The loss has a local minimum near each."""

    host_share: float  # of the latency floor
    step_share: float
    is_compute_bound: bool


SCENARIOS = (
    Scenario(host_share=0.3, step_share=MINOR_STEP_SHARE, is_compute_bound=False),
    Scenario(host_share=0.97, step_share=MINOR_STEP_SHARE, is_compute_bound=False),
    Scenario(host_share=0.97, step_share=MAJOR_STEP_SHARE, is_compute_bound=False),
    Scenario(host_share=0.3, step_share=MINOR_STEP_SHARE, is_compute_bound=True),
)


class Start(NamedTuple):
    initial: Parameters
    prior_mean: Parameters
    prior_sd: Parameters


class Solution(NamedTuple):
    score: float  # compares solutions whose scales differ; lower is better
    parameters: Parameters


def fit_backbone(amounts: Amounts, log_ms: Floats, has_work: bool) -> Parameters:
    """The best of the local minima that the starts lead to."""
    rows = np.random.default_rng(0).permutation(len(log_ms))[:MAX_ROWS]
    amounts, log_ms = Amounts._make(amount[..., rows] for amount in amounts), log_ms[rows]
    solutions = [_minimise(start, amounts, log_ms) for start in _starts(amounts, log_ms, has_work)]
    return min(solutions, key=lambda solution: solution.score).parameters


def _minimise(start: Start, amounts: Amounts, log_ms: Floats) -> Solution:
    """Iteratively reweighted Gauss-Newton with backtracking, which estimates the errors' scale as it goes.

    scipy's `least_squares` needs a fixed scale, and so several runs: as accurate, but three times slower.
    """
    prior_mean, prior_precision = start.prior_mean.stacked(), start.prior_sd.stacked() ** -2
    upper_bounds = Parameters.of(np.full(len(prior_mean), np.inf))
    upper_bounds = upper_bounds._replace(host_norm=np.log(MAX_NORM - 1), device_norm=np.log(MAX_NORM - 1))
    row_weight, nu = min(1, MAX_EFFECTIVE_ROWS / len(log_ms)), DEGREES_OF_FREEDOM

    def evaluate(theta: Floats) -> tuple[Floats, Floats]:
        backbone = linearise(Parameters.of(theta), amounts)
        return log_ms - backbone.log_ms, backbone.gradient.stacked()

    def prior_loss(theta: Floats) -> float:
        return float(prior_precision @ (theta - prior_mean) ** 2 / 2)

    def loss(theta: Floats, errors: Floats, scale: float) -> float:
        student_t = (nu + 1) / 2 * np.log1p((errors / scale) ** 2 / nu)
        return row_weight * float(student_t.sum()) + prior_loss(theta)

    theta, scale = start.initial.stacked(), FIRST_SCALE
    errors, gradient = evaluate(theta)
    for iteration in range(1, MAX_ITERATIONS + 1):
        scale = max(robust_sd(errors), MIN_SCALE, SCALE_DECAY * scale)
        weighted = gradient * (row_weight * (nu + 1) / (nu * scale**2 + errors**2))
        hessian = weighted @ gradient.T + np.diag(prior_precision)
        step = np.linalg.solve(hessian, weighted @ errors - prior_precision * (theta - prior_mean))
        step /= max(1, np.abs(step).max() / MAX_STEP)
        loss_before = loss(theta, errors, scale)
        for length in BACKTRACKING:
            tried = np.minimum(theta + length * step, upper_bounds.stacked())
            tried_errors, tried_gradient = evaluate(tried)
            if loss(tried, tried_errors, scale) < loss_before:
                theta, errors, gradient = tried, tried_errors, tried_gradient
                break
        if iteration >= MIN_ITERATIONS and length * np.abs(step).max() < CONVERGED_STEP:
            break
    # The negative log posterior under Laplace errors of the best scale.
    mean_error = np.abs(errors).clip(*SCORED_ERRORS).mean()
    return Solution(row_weight * len(log_ms) * np.log(mean_error) + prior_loss(theta), Parameters.of(theta))


def fit_power_laws(log_coordinates: Floats, log_ms: Floats) -> PowerLaws:
    """The law of the slowest rows stands in for FLOPs, and that of all the rows for bytes."""
    is_slow = log_ms >= np.quantile(log_ms, SLOW_QUANTILE)
    log_above_floor = np.log(np.exp(log_ms) - FLOOR_SHARE * np.exp(log_ms.min()))
    return PowerLaws(
        flops=_exponents(log_coordinates[is_slow], log_above_floor[is_slow]),
        bytes=_exponents(log_coordinates, log_above_floor),
    )


def _exponents(log_coordinates: Floats, log_ms: Floats) -> Floats:
    axes = log_coordinates.shape[1]
    design = np.vstack([(log_coordinates - log_coordinates.mean(axis=0)) * np.log(2), RIDGE * np.eye(axes)])
    exponents, _ = nnls(
        design, np.concatenate([log_ms - log_ms.mean(), np.full(axes, RIDGE * PRIOR_EXPONENT)])
    )
    is_always_zero = log_coordinates.max(axis=0) < 0
    return np.where(is_always_zero, 0, np.minimum(exponents, MAX_EXPONENT))


def _starts(amounts: Amounts, log_ms: Floats, has_work: bool) -> Iterator[Start]:
    """`has_work` says that the amounts' FLOPs and bytes are real ones, and no power laws."""

    def ceiling(amount: Any) -> Any:
        return np.quantile(log_ms - np.log(amount), LOW_QUANTILE, axis=-1)

    floor, ceilings = ceiling(1.0), Amounts._make(map(ceiling, amounts))
    prior_sd = PRIOR_SD._replace(costs=np.full(len(amounts.costs), PRIOR_SD.costs))
    for scenario in SCENARIOS:
        initial = Parameters(
            host=floor + log(scenario.host_share),
            host_norm=log(HOST_NORM - 1),
            device_norm=log(DEVICE_NORM - 1),
            launch=floor + log(max(1 - scenario.host_share, MIN_LAUNCH_SHARE)),
            flops=ceilings.flops + log(WORK_SHARE),
            bytes=ceilings.bytes + log(WORK_SHARE),
            steps=ceilings.steps + log(scenario.step_share),
            waves=min(ceilings.waves + log(WAVE_SHARE), log(MAX_WAVE_MS)),
            split_steps=ceilings.split_steps + log(SPLIT_STEP_SHARE),
            costs=ceilings.costs + log(COST_SHARE),
        )
        prior_mean = _within_hardware(initial) if has_work else initial
        if not scenario.is_compute_bound:
            initial = initial._replace(flops=prior_mean.flops)
        yield Start(initial, prior_mean, prior_sd)


def _within_hardware(guess: Parameters) -> Parameters:
    byte = min(guess.bytes, log(MAX_BYTE_MS))
    return guess._replace(
        host=min(guess.host, log(MAX_FLOOR_MS)),
        launch=min(guess.launch, log(MAX_FLOOR_MS)),
        flops=min(guess.flops, byte - log(FLOPS_A_BYTE)),
        bytes=byte,
        steps=min(guess.steps, log(MAX_STEP_MS)),
        split_steps=min(guess.split_steps, log(MAX_SPLIT_STEP_MS)),
    )
