"""A measured run beside its replay: the errors that a fit reduces, each with its slopes."""

import math
from typing import NamedTuple

import numpy as np

from perfdb.model.arrays import Floats, Mask
from perfdb.serving.calibration.sensitivity import Steps, slopes_of, steps_of
from perfdb.serving.deployment import Deployment
from perfdb.serving.simulator.loop import Outcome, run
from perfdb.serving.workloads.gaps import ITL
from perfdb.serving.workloads.workload import MeasuredRun, Metric, Workload

TTFT, TPOT = "ttft_ms", "tpot_ms"
# The 99th percentile is left out: rare stalls set it, which no constant explains.
METRICS = (Metric(TTFT, 50), Metric(TTFT, 90), Metric(TPOT, None))
SUMMARY_METRICS = (*METRICS, Metric(TTFT, None), Metric(TPOT, 50))
WITHOUT_TPOT = (Metric(ITL, 50), Metric(ITL, None), Metric("e2e_ms", 50), Metric("e2e_ms", None))

# A larger closed loop is replayed at its measured times, so that each request meets the ones that it met.
# So are sessions at a rate.
MAX_CLOSED_CLIENTS = 4
FASTER = 1.05  # a replay at this much of the rate shows how much queueing multiplies a change in the steps
MAX_GAIN = 25
DRIFT = {TTFT: 0.015, TPOT: 0.008}  # by which repeats of a run differ, before queueing multiplies that
SAMPLING_ERROR = 2  # of a statistic of synthetic requests, in standard errors of their mean
RANK_WIDTH = 0.1  # a percentile has the slopes of the requests about this near it in rank


class Errors(NamedTuple):
    """Logarithms of simulated over measured latency: of each request of a run, or of one statistic."""

    values: Floats
    slopes: Floats  # [values, parameters]
    shared_noise: float  # that all of them have in common


class Replay(NamedTuple):
    errors: list[Errors]
    steps: list[Steps]  # of each pool
    gains: dict[str, float]  # by which queueing multiplies a change of the steps, in each latency


def metrics_of(measured: MeasuredRun) -> dict[Metric, float]:
    """Returns the statistics by which the run is judged. Other figures stand in for a missing TPOT."""
    has_requests = measured.ttft_ms is not None or measured.tpot_ms is not None
    found = {metric: measured.measured(metric) for metric in (METRICS if has_requests else SUMMARY_METRICS)}
    if not any(value > 0 for metric, value in found.items() if metric.latency == TPOT):
        found |= {metric: measured.measured(metric) for metric in WITHOUT_TPOT}
    return {metric: value_ms for metric, value_ms in found.items() if value_ms > 0}


def simulated_ms(metric: Metric, measured: MeasuredRun, outcome: Outcome) -> float:
    if metric.latency == ITL:
        return outcome.latency_ms(metric)
    return metric.of(getattr(outcome, metric.latency)[_rows(metric.latency, measured, outcome)])


def replay(deployment: Deployment, measured: MeasuredRun, nearby: Replay | None = None) -> Replay:
    """A replay under nearly the same correction lends its gains, which saves a simulation."""
    workload = _as_sent(measured)
    outcome = run(deployment, workload, "runs")
    steps = [steps_of(pool) for pool in outcome.pools if pool.log.runs]
    gains = nearby.gains if nearby else _gains(deployment, workload, outcome)
    slopes = slopes_of(outcome, workload, steps, gains[TTFT], gains[TPOT])
    errors = []
    for latency in (TTFT, TPOT):
        values_ms, rows = getattr(measured, latency), _rows(latency, measured, outcome)
        if values_ms is not None and rows.any():
            ratios = getattr(outcome, latency)[rows] / values_ms[rows]
            errors.append(Errors(np.log(ratios), slopes[latency][rows], DRIFT[latency] * gains[latency]))
    for metric, value_ms in ({} if errors else metrics_of(measured)).items():
        latency = TPOT if metric.latency == ITL else metric.latency
        if (rows := _rows(latency, measured, outcome)).any():
            values_ms, kind = getattr(outcome, latency)[rows], TTFT if latency == TTFT else TPOT
            sampling = SAMPLING_ERROR * np.log(values_ms).std() / math.sqrt(len(values_ms))
            slope = np.average(slopes[latency][rows], 0, _weights(metric, values_ms))
            error = np.log([simulated_ms(metric, measured, outcome) / value_ms])
            errors.append(Errors(error, slope[None], math.hypot(2 * DRIFT[kind] * gains[kind], sampling)))
    return Replay(errors, steps, gains)


def _as_sent(measured: MeasuredRun) -> Workload:
    workload = measured.workload
    is_kept = workload.concurrency <= MAX_CLOSED_CLIENTS if workload.concurrency else not workload.sessions
    if measured.sent_s is None or is_kept:
        return workload
    if len(np.unique(measured.sent_s)) == 1 < len(workload) / (workload.concurrency or 1):
        return workload  # that is when the load began, not when its clients sent
    return workload.as_sent(measured.sent_s)


def _gains(deployment: Deployment, workload: Workload, outcome: Outcome) -> dict[str, float]:
    """Slower steps act as a higher rate does, besides taking longer."""
    gains = dict.fromkeys((TTFT, TPOT), 1.0)
    if np.ptp(workload.arrival_s):
        faster = run(deployment, workload.faster(FASTER))
        for latency in gains:
            growth = Metric(latency, None).of(np.log(getattr(faster, latency) / getattr(outcome, latency)))
            gains[latency] += min(MAX_GAIN, max(0, np.nan_to_num(growth) / math.log(FASTER)))
    return gains


def _rows(latency: str, measured: MeasuredRun, outcome: Outcome) -> Mask:
    """Returns the requests after the warm-up that have this latency in both."""
    values_ms = getattr(measured, latency, None)
    rows = ~measured.warm_up & (getattr(outcome, latency) > 0)
    return np.asarray(rows if values_ms is None else rows & (values_ms > 0))


def _weights(metric: Metric, values_ms: Floats) -> Floats:
    if metric.percentile is None:
        return values_ms
    ranks = (np.argsort(np.argsort(values_ms)) + 0.5) / len(values_ms)
    return np.asarray(np.exp(-np.abs(ranks - metric.percentile / 100) / RANK_WIDTH))
