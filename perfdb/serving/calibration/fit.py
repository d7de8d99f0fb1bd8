"""Fitting an engine's overheads to runs that a user has measured."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfdb.model.arrays import Floats
from perfdb.serving.calibration.least_squares import fit_logs
from perfdb.serving.cost.correction import Correction
from perfdb.serving.cost.overheads import Accuracy, ErrorRange, Overheads
from perfdb.serving.deployment import Deployment
from perfdb.serving.simulator.loop import Outcome, Progress, run
from perfdb.serving.workloads.workload import MeasuredRun, Metric

# The fitted constants, each with the spread of its logarithm among deployments. That holds near its default
# a constant that the runs do not tell.
SPREADS = {
    "request_ms": 1.0,
    "step_ms": 0.5,
    "sequence_us": 0.5,
    "launch_ms": 0.5,
    "decode_scale": 0.2,
    "attention_scale": 0.2,
    "prefill_scale": 0.2,
}
# The 99th percentile is left out: rare stalls set it, which no constant explains.
METRICS = (Metric("ttft_ms", 50), Metric("ttft_ms", 90), Metric("tpot_ms", None))
MEAN_TTFT, MEDIAN_TPOT = Metric("ttft_ms", None), Metric("tpot_ms", 50)
NOISE = {"ttft_ms": 0.03, "tpot_ms": 0.015}  # by which repeats of a run differ
THIRDS_FROM = 60  # requests; a run with so many is also fitted by thirds, from the least loaded to the most
ITERATIONS = 5
# The half-width in logarithms of a 90% interval for a run with another load, were the fit perfect.
LEAST_MARGIN = {"ttft_ms": 0.12, "tpot_ms": 0.06}
ONE_RUN_FACTOR = 2  # on that margin: a single load can be fitted in many ways, which other loads tell apart
NORMAL_95TH = 1.645


class Target(NamedTuple):
    """A metric over some requests of one of the runs."""

    run: int
    metric: Metric
    rows: NDArray[np.intp]
    measured_ms: float
    is_whole: bool = True  # over all the run's requests after its warm-up


class Fit(NamedTuple):
    overheads: Overheads
    accuracy: Accuracy
    targets: list[Target]
    before_ms: Floats
    after_ms: Floats


def calibrated(
    deployments: Sequence[Deployment], runs: Sequence[MeasuredRun], progress: Progress | None
) -> Fit:
    """Each run has its own deployment, as its longest prompt can decide a setting."""
    defaults = deployments[0].overheads

    def overheads_at(logs: Floats) -> Overheads:
        factors = dict(zip(SPREADS, np.exp(logs).tolist(), strict=True))
        return defaults._replace(**{name: getattr(defaults, name) * by for name, by in factors.items()})

    def outcomes(overheads: Overheads) -> list[Outcome]:
        pairs = zip(deployments, runs, strict=True)
        return [run(deployment.corrected(Correction(overheads)), each.workload) for deployment, each in pairs]

    before = outcomes(defaults)
    targets = [
        target for number, each in enumerate(runs) for target in _targets(number, each, before[number])
    ]
    measured_ms = np.array([target.measured_ms for target in targets])
    noise = np.array([NOISE[target.metric.latency] for target in targets])

    def residuals(logs: Floats) -> Floats:
        simulated_ms = _simulated_ms(targets, outcomes(overheads_at(logs)))
        return np.asarray(np.log(simulated_ms / measured_ms) / noise)

    def report(iterations: int) -> None:
        if progress:
            progress(iterations, ITERATIONS)

    fitted = overheads_at(fit_logs(residuals, np.array(list(SPREADS.values())), ITERATIONS, report))
    after_ms = _simulated_ms(targets, outcomes(fitted))
    errors = np.log(after_ms / measured_ms)
    ttft, tpot = deployments[0].accuracy
    accuracy = Accuracy(
        _range("ttft_ms", targets, errors) or ttft, _range("tpot_ms", targets, errors) or tpot
    )
    return Fit(fitted, accuracy, targets, _simulated_ms(targets, before), after_ms)


def _targets(number: int, measured: MeasuredRun, outcome: Outcome) -> list[Target]:
    """Thirds tell the cost of a step from that of its contexts, and a prompt's from a request's."""
    found = []
    for metric in METRICS if not measured.summary else (*METRICS, MEAN_TTFT, MEDIAN_TPOT):
        simulated = getattr(outcome, metric.latency)
        values = getattr(measured, metric.latency)
        usable = ~measured.warm_up & ~np.isnan(simulated)
        rows = np.flatnonzero(usable if values is None else usable & (values > 0))
        value_ms = measured.measured(metric) if values is None else metric.of(values[rows])
        if not (len(rows) and value_ms > 0):
            continue
        found.append(Target(number, metric, rows, value_ms))
        if values is not None and len(rows) >= THIRDS_FROM and metric.percentile != 90:
            load = (
                outcome.tpot_ms
                if metric.latency == "tpot_ms"
                else measured.workload.isl - outcome.cached_tokens
            )
            for third in np.array_split(rows[np.argsort(load[rows], kind="stable")], 3):
                found.append(Target(number, metric, third, metric.of(values[third]), is_whole=False))
    return found


def _simulated_ms(targets: Sequence[Target], outcomes: Sequence[Outcome]) -> Floats:
    return np.array(
        [each.metric.of(getattr(outcomes[each.run], each.metric.latency)[each.rows]) for each in targets]
    )


def _range(latency: str, targets: Sequence[Target], errors: Floats) -> ErrorRange | None:
    """None if no run measured this latency."""
    own = errors[[target.metric.latency == latency for target in targets]]
    if not len(own):
        return None
    is_one_run = len({target.run for target in targets}) == 1
    least = LEAST_MARGIN[latency] * (ONE_RUN_FACTOR if is_one_run else 1)
    margin = math.hypot(least, NORMAL_95TH * math.sqrt(np.mean(own**2)))
    return ErrorRange(math.exp(-margin), math.exp(margin))
