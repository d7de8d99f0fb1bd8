"""Fitting the engines' overheads to real runs, with and without each group of them.

A latency is nearly linear in the overheads. So the runs are simulated once for each constant, near the
shipped ones, and the fit is made on those slopes. If it moves far, write it and fit again.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from benchmarks.serving_runs import Case
from perfdb.model.arrays import Floats
from perfdb.serving.cost.overheads import TYPICAL, Overheads
from perfdb.serving.engines.registry import ENGINES

# First guesses, and the spread of each one's logarithm. All engines share one departure from the guess, and
# each has its own from that. Those with no spread are read from the times of vLLM's steps, and not fitted.
PRIORS = {
    "request_ms": (6, 0.5),
    "accept_ms": (0.5, 0),
    "tokenize_us": (3, 0.4),
    "send_us": (40, 0.25),
    "step_ms": (1.5, 0.3),
    "sequence_us": (25, 0.25),
    "piecewise_launch_ms": (0.15, 0),
    "launch_ms": (0.5, 0.25),
    "expert_launch_ms": (0.8, 0.6),
    "recurrent_launch_ms": (1, 0),
    "launch_lead_ms": (43, 0),
    "gap_ms": (0.35, 0.6),
    "sync_us": (1, 0.4),
    "decode_scale": (1, 0.05),
    "attention_scale": (1, 0.05),
    "prefill_scale": (1, 0.05),
    "prompt_attention_scale": (1, 0.1),
    "mixed_scale": (1.4, 0.15),
    "shared_scale": (0.55, 0),
}
GUESS, SPREAD = np.array([PRIORS[name] for name in Overheads._fields]).T
# The scale of a Cauchy loss: a run that is far off, for a setting that it does not record, hardly pulls.
NOISE = {"ttft_ms": 0.15, "tpot_ms": 0.07}
RECORDED_NOISE, RECORDED_WEIGHT = 0.05, 8  # of the runs that record their settings and their requests
RUNS_A_ROOT = 1.5  # a group of n runs is worth sqrt(n) independent ones; so many are drawn for each
PROBE = 0.5  # spreads
LEAST_SHARE = 0.3  # of a latency: slopes are not trusted to take it lower


class Slopes(NamedTuple):
    """Of some runs near given constants, with an entry a figure of a run."""

    constants: Floats  # [figures, constants]: those of the run's engine
    ratios: Floats  # simulated over measured
    slopes: Floats  # [figures, constants]: of the ratio, for a unit of the constant
    noise: Floats
    weights: Floats
    engines: NDArray[np.intp]
    groups: NDArray[np.str_]


def solve(near: Slopes, left_out: str | None = None) -> dict[str, Overheads]:
    """Tables of other frameworks are timed as a server runs them, so the typical engine scales none."""
    weights = np.sqrt(near.weights) * (near.groups != left_out)

    def constants_at(departures: Floats) -> Floats:
        shared, *own = departures.reshape(-1, len(GUESS))
        return np.asarray(GUESS * np.exp(SPREAD * (shared + np.array([*own, 0 * shared]))))

    def terms(departures: Floats) -> Floats:
        moves = constants_at(departures)[near.engines] - near.constants
        ratios = np.maximum(near.ratios + np.sum(near.slopes * moves, axis=1), LEAST_SHARE * near.ratios)
        errors = np.log(ratios) / near.noise
        return np.append(weights * np.sign(errors) * np.sqrt(np.log1p(errors**2)), departures)

    best = least_squares(terms, np.zeros((1 + len(ENGINES)) * len(GUESS)), ftol=1e-5).x
    *engines, typical = (Overheads(*row) for row in constants_at(best).tolist())
    unscaled = typical._replace(decode_scale=1, attention_scale=1, prefill_scale=1, prompt_attention_scale=1)
    return dict(zip(ENGINES, engines, strict=True)) | {TYPICAL: unscaled}


def slopes_at(all_cases: Sequence[Case], overheads: dict[str, Overheads]) -> Slopes:
    cases = _sample(all_cases)

    def ratios_with(factors: Floats) -> Floats:
        changed = {engine: Overheads(*(factors * each).tolist()) for engine, each in overheads.items()}
        return np.concatenate([case.simulate(changed[case.engine]) / case.measured_ms for case in cases])

    figures = [(case, name) for case in cases for name in case.figures]
    constants = np.array([overheads[case.engine] for case, _ in figures])
    ratios = ratios_with(np.ones(len(GUESS)))
    probes = np.exp(np.diag(PROBE * SPREAD))
    changes = np.column_stack(
        [ratios_with(each) - ratios if each.max() > 1 else 0 * ratios for each in probes]
    )
    return Slopes(
        constants,
        ratios,
        changes / (constants * np.expm1(PROBE * np.where(SPREAD, SPREAD, 1))),
        np.array([NOISE[name] if case.source == "published" else RECORDED_NOISE for case, name in figures]),
        np.array([1 if case.source == "published" else RECORDED_WEIGHT for case, _ in figures]) / RUNS_A_ROOT,
        np.array([list(ENGINES).index(case.engine) for case, _ in figures]),
        np.array([case.group for case, _ in figures]),
    )


def _sample(cases: Sequence[Case]) -> list[Case]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.group].append(case)
    random = np.random.default_rng(0)
    return [
        members[place]
        for members in groups.values()
        for place in random.permutation(len(members))[
            : math.ceil(RUNS_A_ROOT * math.sqrt(len(members))) if members[0].source == "published" else None
        ]
    ]
