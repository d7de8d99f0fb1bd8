"""How far a real run may lie from a simulation. Errors are independent, and add in logarithms."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from perfdb.serving.cost.correction import Curves, curve_sizes
from perfdb.serving.cost.overheads import Accuracy, ErrorRange, accuracy_on
from perfdb.serving.deployment import Deployment
from perfdb.serving.simulator.breakdown import MeanStep

# As `python -m benchmarks.disaggregated` scores real runs with a prefill pool.
DISAGGREGATED_ACCURACY = Accuracy(ttft=ErrorRange(0.36, 13.7), tpot=ErrorRange(0.64, 1.41))
DISAGGREGATED_WARNING = (
    "on real disaggregated runs TPOT is typically 16% off, and TTFT 39%, more often too low than too high; "
    "calibrate on a benchmark of your own"
)
RECORDED_ENGINE = "vllm"  # the only one with runs whose every setting is known; none has attention DP
ROOFLINE_MARGIN = 0.5  # of kernels that neither a table nor a calibration has timed
MARGIN_AN_OCTAVE = 0.05  # beyond the sizes that a calibration's runs had
OTHER_LAUNCH_MARGIN = 0.1  # where other steps run under CUDA graphs than did in those runs
MAX_PREFILL_SHARE = 0.85  # of the time; beyond it, a wait depends more on the run's length than on the share

SIZE_NAMES = {
    "decode": "decodes",
    "attention": "cached tokens",
    "prefill": "tokens",
    "prompt_attention": "new tokens a prompt",
}


class Unmeasured(NamedTuple):
    octaves: float
    text: str


def uncalibrated_accuracy(deployment: Deployment) -> Accuracy:
    """Returns the error on the real runs that are most like the deployment."""
    split = deployment.main.replica.parallelism
    is_recorded = deployment.framework == RECORDED_ENGINE and split.gpus == split.tp_size
    accuracy = accuracy_on("recorded" if is_recorded else "published")
    accuracy = DISAGGREGATED_ACCURACY if deployment.prefill else accuracy
    margin = ROOFLINE_MARGIN * (deployment.prior == "roofline")
    return Accuracy(*(_widened(ratios, margin) for ratios in accuracy))


def accuracy_of(deployment: Deployment, steps: list[MeanStep]) -> Accuracy:
    """Widens the error on real runs by that of the tables, of what was not measured, and of queueing."""
    (ttft, tpot), margins, prefill_share = _on_real_runs(deployment), _margins(deployment, steps), 0.0
    for step in steps:
        if step.phase == "prefill" and step.pool.is_open_loop:
            share = step.totals.latency_ms / step.pool.log.end_ms / len(step.pool.servers)
            prefill_share = max(prefill_share, min(share, MAX_PREFILL_SHARE))
    # A queue multiplies an error in the steps: for both latencies, as prompts also hold up decodes.
    queueing = math.hypot(math.log(tpot.high), margins["prefill"]) * prefill_share / (1 - prefill_share)
    return Accuracy(
        _widened(ttft, math.hypot(margins["prefill"], queueing)),
        _widened(tpot, math.hypot(margins["decode"], prefill_share * margins["prefill"], queueing / 2)),
    )


def size_error(deployment: Deployment, steps: list[MeanStep]) -> float:
    """Returns the factor by which a deployment that just meets its limits may be too small.

    The steps' error counts twice: slower steps need more replicas for the same batches and queues, and those
    must then shrink to give the same latencies.
    """
    return _widened(_on_real_runs(deployment).tpot, max(_margins(deployment, steps).values())).high ** 2


def _on_real_runs(deployment: Deployment) -> Accuracy:
    measured = deployment.measured if deployment.is_calibrated else None
    return measured.accuracy if measured else uncalibrated_accuracy(deployment)


def _margins(deployment: Deployment, steps: list[MeanStep]) -> dict[str, float]:
    """Returns the tables' error in each phase. A calibration has measured it, but for shapes beyond them."""
    measured = deployment.measured if deployment.is_calibrated else None
    margins = {"prefill": 0.0, "decode": 0.0}
    for step in steps:
        margin = math.log1p(step.costs.margin_ms[0] / step.costs.gpu_ms[0])
        if step.pool.group.borrowed:
            margin = math.asinh(step.costs.borrowed_margin_ms[0] / step.costs.gpu_ms[0])
        if measured:
            beyond = [MARGIN_AN_OCTAVE * each.octaves for each in unmeasured(deployment, step)]
            launch = 0 if measured.launches_alike else OTHER_LAUNCH_MARGIN
            margin = math.hypot(margin * float(step.costs.extrapolated_share[0]), launch, *beyond)
        margins[step.phase] = max(margins[step.phase], margin)
    return margins


def unmeasured(deployment: Deployment, step: MeanStep) -> Iterator[Unmeasured]:
    """Yields each size in which the step lies beyond those of the calibration's runs."""
    sizes = deployment.measured.sizes if deployment.measured else {}
    for curve, size in zip(Curves._fields, curve_sizes(step.batch), strict=True):
        if size and curve in sizes:
            least, most = sizes[curve]
            if (octaves := math.log2(max(least / size, size / most))) > 0:
                had = f"the calibration's runs had {least:,} to {most:,}"
                yield Unmeasured(
                    octaves, f"a mean {step.phase} step has {size:,.0f} {SIZE_NAMES[curve]}, and {had}"
                )


def _widened(ratios: ErrorRange, margin: float) -> ErrorRange:
    below, above = (math.hypot(math.log(ratio), margin) for ratio in ratios)
    return ErrorRange(math.exp(-below), math.exp(above))
