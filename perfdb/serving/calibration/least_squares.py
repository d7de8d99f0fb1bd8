"""Robust least squares for a few constants, when each try costs a simulation."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import least_squares

from perfdb.model.arrays import Floats

PROBE = 0.5  # of a constant's spread. A simulation's answers move in small jumps, so slopes need a wide base
LONGEST_MOVE = 3  # spreads in one iteration, as the slopes hold only nearby
STEP_SHARES = (1, 0.5, 0.2)  # of a move, tried in turn until one improves the fit
SETTLED = 0.02  # the fit ends when an iteration takes less than this share off the loss


def fit_logs(
    residuals: Callable[[Floats], Floats], spreads: Floats, iterations: int, report: Callable[[int], None]
) -> Floats:
    """The logarithms of factors on the constants, by Gauss-Newton. Residuals are in units of their noise.

    Each logarithm has a normal prior about 0 with its spread. Residuals beyond 1 count linearly.
    """
    logs = np.zeros(len(spreads))
    found = residuals(logs)
    for iteration in range(1, iterations + 1):
        loss = _loss(found, logs / spreads)
        slopes = (
            np.column_stack([residuals(logs + probe) - found for probe in np.diag(PROBE * spreads)]) / PROBE
        )
        move = spreads * _linear_move(found, slopes, logs / spreads)
        for share in STEP_SHARES:
            tried = residuals(logs + share * move)
            if _loss(tried, (logs + share * move) / spreads) < loss:
                logs, found = logs + share * move, tried
                break
        if _loss(found, logs / spreads) >= (1 - SETTLED) * loss:
            break
        report(iteration)
    report(iterations)
    return logs


def softened(residuals: Floats) -> Floats:
    """Their squares grow as those of the residuals near 0, and linearly far from it."""
    return np.asarray(residuals * np.sqrt(2 / (1 + np.hypot(1, residuals))))


def _loss(residuals: Floats, departures: Floats) -> float:
    return float(np.sum(softened(residuals) ** 2) + np.sum(departures**2))


def _linear_move(residuals: Floats, slopes: Floats, departures: Floats) -> Floats:
    def terms(move: Floats) -> Floats:
        return np.append(softened(residuals + slopes @ move), departures + move)

    return np.asarray(least_squares(terms, 0 * departures, bounds=(-LONGEST_MOVE, LONGEST_MOVE)).x)
