"""How far a real run may lie from a simulation."""

import math

from perfdb.serving.cost.overheads import Accuracy, ErrorRange
from perfdb.serving.deployment import Deployment
from perfdb.serving.simulator.breakdown import MeanStep


def accuracy_with_tables(deployment: Deployment, steps: list[MeanStep]) -> Accuracy:
    """The error seen on real runs and that of the tables, as independent errors in log space.

    A calibration has measured the tables' error, but for the shapes that lie beyond them.
    """
    margins = {"prefill": 0.0, "decode": 0.0}
    for step in steps:
        margin = math.log1p(step.costs.margin_ms[0] / step.costs.gpu_ms[0])
        if step.pool.group.borrowed:
            margin = math.asinh(step.costs.borrowed_margin_ms[0] / step.costs.gpu_ms[0])
        unchecked = float(step.costs.extrapolated_share[0]) if deployment.is_calibrated else 1
        margins[step.phase] = max(margins[step.phase], unchecked * margin)
    ttft, tpot = deployment.accuracy
    return Accuracy(_widened(ttft, margins["prefill"]), _widened(tpot, margins["decode"]))


def _widened(ratios: ErrorRange, margin: float) -> ErrorRange:
    below, above = (math.hypot(math.log(ratio), margin) for ratio in ratios)
    return ErrorRange(math.exp(-below), math.exp(above))
