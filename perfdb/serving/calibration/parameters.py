"""What a calibration fits: the logarithms of factors on an engine's constants, and on its curves' knots."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from perfdb.model.arrays import Floats, Mask
from perfdb.serving.cost.correction import Correction, Curves, Factors
from perfdb.serving.cost.overheads import Overheads


class Constant(NamedTuple):
    spread: float  # of its logarithm among deployments, which holds it where the runs do not tell it
    is_of_decodes: bool  # the time between tokens tells it; otherwise the time to a first token does


FRONT_END = {  # no step depends on these
    "request_ms": Constant(1.0, False),  # a network or a proxy adds to it
    "accept_ms": Constant(0.3, False),
    "tokenize_us": Constant(0.3, False),
}
HOST = FRONT_END | {
    "send_us": Constant(0.4, True),
    "step_ms": Constant(0.4, True),
    "sequence_us": Constant(0.5, True),
    "piecewise_launch_ms": Constant(0.3, False),
    "launch_ms": Constant(0.25, False),
    "expert_launch_ms": Constant(0.4, False),
    "recurrent_launch_ms": Constant(0.4, False),
}
KERNELS = {
    "gap_ms": Constant(0.5, True),
    "decode_scale": Constant(0.07, True),
    "attention_scale": Constant(0.12, True),
    "mixed_scale": Constant(0.25, True),
    "shared_scale": Constant(0.3, True),
    "prefill_scale": Constant(0.07, False),
    "prompt_attention_scale": Constant(0.2, False),
}
CONSTANTS = HOST | KERNELS
HOST_SPREAD = 0.25  # that all of the host's constants share: a slow CPU is slow at everything
KNOTS = {
    "decode": [2**n for n in range(11)],
    "attention": [4**n for n in range(5, 12)],
    "prefill": [2**n for n in range(4, 16)],
    "prompt_attention": [8**n for n in range(2, 6)],
}
TOKEN_CURVES = ("decode", "prefill")  # both time the same layers
TOKEN_CURVES_CORRELATION = 0.7  # at one number of tokens
BEND_OCTAVES = 3  # knots this far apart are correlated by 1 / e
OCTAVES = {curve: np.log2(sizes) for curve, sizes in KNOTS.items()}
# The curve that each parameter after the constants belongs to, and the constant that scales each parameter.
CURVES = [curve for curve, sizes in KNOTS.items() for _ in sizes]
SCALES = [*CONSTANTS, *(f"{curve}_scale" for curve in CURVES)]
IS_HOST = np.array([name in HOST for name in SCALES])


class PriorError(NamedTuple):
    """How far a server's kernels may lie from the prior's, as spreads of logarithms."""

    level: float  # of all kernels together
    bend: float  # of one knot


TABLES_ERROR, ROOFLINE_ERROR = PriorError(0.1, 0.06), PriorError(0.4, 0.12)
EXPERTS_BEND = 0.25  # their time depends on how evenly tokens are routed, which no prior knows


def correction_at(defaults: Overheads, logs: Floats) -> Correction:
    factors = iter(np.exp(logs).tolist())
    overheads = defaults._replace(**{name: getattr(defaults, name) * next(factors) for name in CONSTANTS})
    curves = {curve: Factors(sizes, [next(factors) for _ in sizes]) for curve, sizes in KNOTS.items()}
    return Correction(overheads, Curves(**curves))


def prior_covariance(error: PriorError, has_experts: bool) -> Floats:
    is_host = IS_HOST[: len(CONSTANTS)]
    is_scale = np.array([name.removesuffix("_scale") in KNOTS for name in CONSTANTS])
    covariance = np.zeros((len(SCALES), len(SCALES)))
    covariance[: len(CONSTANTS), : len(CONSTANTS)] = (
        np.diag([each.spread**2 for each in CONSTANTS.values()])
        + HOST_SPREAD**2 * np.outer(is_host, is_host)
        + error.level**2 * np.outer(is_scale, is_scale)
    )
    curves, octaves = np.array(CURVES), np.concatenate(list(OCTAVES.values()))
    of_tokens = np.isin(curves, TOKEN_CURVES)
    bends = np.where(of_tokens & has_experts, EXPERTS_BEND, error.bend)
    alike = np.maximum(curves[:, None] == curves, TOKEN_CURVES_CORRELATION * np.outer(of_tokens, of_tokens))
    nearness = np.exp(-np.abs(octaves[:, None] - octaves) / BEND_OCTAVES)
    covariance[len(CONSTANTS) :, len(CONSTANTS) :] = np.outer(bends, bends) * alike * nearness
    return covariance


def told_by(has_first_tokens: bool, has_later_tokens: bool) -> Mask:
    """Returns which parameters runs with these latencies can tell. The others must not move."""
    is_of_decodes = np.array([CONSTANTS[name].is_of_decodes for name in SCALES])
    return np.where(is_of_decodes, has_later_tokens, has_first_tokens)


def with_knots(slopes: Floats, sizes: Mapping[str, Floats]) -> Floats:
    """Extends slopes by the constants, a row a step, with those by the knots beside each step's sizes."""
    columns = [slopes]
    for curve, octaves in OCTAVES.items():
        at = np.log2(np.maximum(1, sizes[curve]))
        weights = np.column_stack([np.interp(at, octaves, knot) for knot in np.eye(len(octaves))])
        columns.append(weights * slopes[:, [SCALES.index(f"{curve}_scale")]])
    return np.hstack(columns)
