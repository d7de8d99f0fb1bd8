"""Fitting a few of an engine's constants to the user's own benchmark results."""

from dataclasses import replace

import numpy as np

from perfdb.core.capacity import Calibration, Comparison
from perfdb.core.errors import PerfDBError
from perfdb.model.arrays import Floats
from perfdb.service.capacity.deployments import deployment_of
from perfdb.service.capacity.fields import CalibrateFields, Query
from perfdb.service.capacity.measured_runs import measured_runs
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.models import Models
from perfdb.serving.calibration.fit import MEAN_TTFT, MEDIAN_TPOT, METRICS, SPREADS, calibrated
from perfdb.serving.describing import POOR_FIT, calibrated_description, does_not_fit
from perfdb.serving.simulator.loop import Progress
from perfdb.serving.workloads.workload import MeasuredRun, Metric

MOST_REQUESTS = 8000  # of all results after their warm-ups; a fit replays them some thirty times
POOR_FIT_PCT = 15
SUSPECT_FACTOR = 1.4  # kernels this much faster or slower than their tables are likely other kernels


def calibrate(
    snapshot: Snapshot, models: Models, query: Query, progress: Progress | None = None
) -> Calibration:
    """It starts from the engine's own constants, and stores nothing."""
    fields = CalibrateFields.parse(query)
    whole_runs = measured_runs(fields)
    runs = [_shortened(run, MOST_REQUESTS // len(whole_runs)) for run in whole_runs]
    deployments = [deployment_of(snapshot, models, _fields_of(run, fields), run.workload) for run in runs]
    for deployment, run in zip(deployments, runs, strict=True):
        if not any(run.measured(metric) > 0 for metric in (*METRICS, MEAN_TTFT, MEDIAN_TPOT)):
            raise PerfDBError(f"{run.name} has no measured ttft_ms or tpot_ms after its warm-up")
        longest = int((run.workload.isl + run.workload.osl).max())
        for group in deployment.groups:
            if not group.capacity(longest):
                raise does_not_fit(group, longest)

    fit = calibrated(deployments, runs, progress)
    comparisons = [
        Comparison(runs[target.run].name, _named(target.metric), target.measured_ms, before_ms, after_ms)
        for target, before_ms, after_ms in zip(
            fit.targets, fit.before_ms.tolist(), fit.after_ms.tolist(), strict=True
        )
        if target.is_whole
    ]
    if not comparisons:
        raise PerfDBError("the results have only a tpot_ms, and no request of theirs has a second token")
    constants = {name: getattr(fit.overheads, name) for name in SPREADS}
    error_after_pct = float(
        np.mean([100 * abs(each.after_ms / each.measured_ms - 1) for each in comparisons])
    )
    warnings = [warning for run in runs for warning in run.workload.warnings]
    warnings += [
        f"only the first {len(run.workload)} requests of {run.name} were fitted"
        for run, whole in zip(runs, whole_runs, strict=True)
        if run is not whole
    ]
    return Calibration(
        name=fields.name,
        constants=constants,
        default_constants={name: getattr(deployments[0].overheads, name) for name in SPREADS},
        error_before_pct=float(
            np.mean([100 * abs(each.before_ms / each.measured_ms - 1) for each in comparisons])
        ),
        error_after_pct=error_after_pct,
        ttft_range=list(fit.accuracy.ttft),
        tpot_range=list(fit.accuracy.tpot),
        comparisons=comparisons,
        deployment=calibrated_description(deployments[0]),
        warnings=[*warnings, POOR_FIT] if _is_poor(constants, error_after_pct) else warnings,
    )


def _fields_of(run: MeasuredRun, fields: CalibrateFields) -> CalibrateFields:
    """Results come from benchmarks, and some report how many drafts were accepted."""
    update: dict[str, object] = {"ignore_eos": True} if fields.ignore_eos is None else {}
    if run.acceptance_length and fields.speculative_tokens and not fields.acceptance_length:
        update["acceptance_length"] = min(max(run.acceptance_length, 1), fields.speculative_tokens + 1)
    return fields.model_copy(update=update)


def _shortened(run: MeasuredRun, most: int) -> MeasuredRun:
    """Its first requests. A summary is of the whole run, so that is kept unless it is far longer."""
    order = np.argsort(run.workload.arrival_s, kind="stable")
    count = int(
        np.searchsorted(np.cumsum(~run.warm_up[order]), max(most, MOST_REQUESTS * bool(run.summary)), "right")
    )
    if count == len(order):
        return run
    rows = np.sort(order[:count])

    def taken(values: Floats | None) -> Floats | None:
        return None if values is None else values[rows]

    return replace(
        run,
        workload=run.workload.take(rows),
        warm_up=run.warm_up[rows],
        ttft_ms=taken(run.ttft_ms),
        tpot_ms=taken(run.tpot_ms),
    )


def _named(metric: Metric) -> str:
    return (
        metric.latency
        if metric.percentile is None
        else metric.latency.replace("_", f"_p{metric.percentile:g}_")
    )


def _is_poor(constants: dict[str, float], error_pct: float) -> bool:
    scales = [value for name, value in constants.items() if name.endswith("scale")]
    return error_pct >= POOR_FIT_PCT or not all(1 / SUSPECT_FACTOR < each < SUSPECT_FACTOR for each in scales)
