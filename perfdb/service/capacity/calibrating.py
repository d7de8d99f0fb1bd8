"""From measured runs and the fields of their deployment to a calibration."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from perfdb.core.capacity import Calibration
from perfdb.core.errors import PerfDBError, listing
from perfdb.core.results import Progress
from perfdb.model.arrays import Floats
from perfdb.service.capacity.deployments import deployment_of
from perfdb.service.capacity.fields import CalibrateFields, LiveFields, Query
from perfdb.service.capacity.measured_runs import measured_runs
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.models import Models
from perfdb.serving.calibration.calibration import calibration_of, check_units
from perfdb.serving.calibration.evidence import metrics_of
from perfdb.serving.calibration.fit import fit
from perfdb.serving.calibration.inference import inferred_settings
from perfdb.serving.cost.steps import needed_tables
from perfdb.serving.deployment import Deployment
from perfdb.serving.describing import Description, description, does_not_fit
from perfdb.serving.workloads.synthetic import synthetic
from perfdb.serving.workloads.workload import MeasuredRun

SHORT_REQUEST = 512  # tokens; a cache that also keeps states of a fixed size holds the fewest in such ones
MAX_FITTED_REQUESTS = 8000  # of all results after their warm-ups; a fit replays them some fifteen times
MAX_REPLAYED_REQUESTS = 64_000  # with warm-ups, and with summaries, which are replayed whole
CLIENT_LIMITED = "the client fell behind the server, so latencies may be too long; profile from an idle host"


def calibrate(
    snapshot: Snapshot, models: Models, query: Query, progress: Progress | None = None
) -> Calibration:
    """It starts from the engine's own constants, and stores nothing."""
    fields = CalibrateFields.parse(query)
    whole_runs = measured_runs(fields)
    if all(run.token_ids for run in whole_runs):
        fields = fields.model_copy(update={"token_ids": True})
    most = _fair_share([len(run.workload) for run in whole_runs])
    runs = [_shortened(run, most) for run in whole_runs]
    if (replayed := sum(len(run.workload) for run in runs)) > MAX_REPLAYED_REQUESTS:
        raise PerfDBError(
            f"the results' summaries and warm-ups take {replayed:,} requests to replay, and a fit replays "
            f"at most {MAX_REPLAYED_REQUESTS:,}; give fewer runs",
            "too_large",
        )
    on_roofline = not _has_tables(deployment_of(snapshot, models, fields, runs[0].workload))

    def build(settings: Mapping[str, Any]) -> list[Deployment]:
        changed = fields.model_copy(update=settings)
        return [
            deployment_of(snapshot, models, _fields_of(run, changed), run.workload, on_roofline=on_roofline)
            for run in runs
        ]

    deployments = build({})
    for deployment, run in zip(deployments, runs, strict=True):
        if not metrics_of(run):
            raise PerfDBError(f"{run.name} has no measured ttft_ms or tpot_ms after its warm-up")
        longest = int((run.workload.isl + run.workload.osl).max())
        for group in deployment.groups:
            if not group.capacity(longest):
                raise does_not_fit(group, longest)
    check_units(deployments, runs)
    fitted = fit(deployments, runs, progress)
    warnings = [warning for run in runs for warning in run.workload.warnings]
    found: dict[str, Any] = {}
    if fields.is_live:
        found, fitted = inferred_settings(build, runs, fitted, fields.stated_settings())
    if found:
        deployments, fields = build(found), fields.model_copy(update=found)
        stated = listing(f"{name}={value}" for name, value in found.items())
        warnings.append(f"the server does not tell all its settings; it behaves as with {stated}")
    settings = _settings(fields, deployments[0])
    calibration = calibration_of(fields.name, deployments, runs, settings, fields.is_live, fitted)
    warnings += [
        f"only the first {len(run.workload)} requests of {run.name} were fitted"
        for run, whole in zip(runs, whole_runs, strict=True)
        if run is not whole
    ]
    limited = [CLIENT_LIMITED] if fields.client_limited else []
    return replace(
        calibration, warnings=[*calibration.warnings, *warnings], caveats=[*calibration.caveats, *limited]
    )


def describe(snapshot: Snapshot, models: Models, query: Query) -> Description:
    """Returns the deployment that a query of `calibrate` with no results means, with its cache's size."""
    fields = LiveFields.parse(query)
    deployment = deployment_of(snapshot, models, fields, synthetic(1, 1, 1), on_roofline=True)
    if not (requests := deployment.main.capacity(SHORT_REQUEST)):
        raise does_not_fit(deployment.main, SHORT_REQUEST)
    return description(deployment) | {"kv_cache_tokens": requests * SHORT_REQUEST}


def _has_tables(deployment: Deployment) -> bool:
    priced = ((group.replica, group.step_model.tables) for group in deployment.groups)
    return all(tables.has(table) for replica, tables in priced for table in needed_tables(replica, tables))


def _settings(fields: CalibrateFields, deployment: Deployment) -> dict[str, Any]:
    """Returns what a query under the calibration need not state again. A profile stands for its server."""
    settings = fields.stated_settings() if fields.is_live else {}
    settings |= fields.model_dump(include={"engine_version", "version"}, exclude_none=True)
    if fields.is_live and fields.kv_cache_dtype:
        settings["kv_cache_dtype"] = fields.kv_cache_dtype
    return settings | ({"borrow": True} if deployment.is_borrowed else {})


def _fields_of(run: MeasuredRun, fields: CalibrateFields) -> CalibrateFields:
    """Results come from benchmarks, and some report how many drafts were accepted."""
    update: dict[str, object] = {"ignore_eos": True} if fields.ignore_eos is None else {}
    if run.acceptance_length and fields.speculative_tokens and not fields.acceptance_length:
        update["acceptance_length"] = min(max(run.acceptance_length, 1), fields.speculative_tokens + 1)
    return fields.model_copy(update=update)


def _fair_share(counts: list[int]) -> int:
    """Returns the most requests of one run that are fitted. Short runs leave their share to long ones."""
    left = MAX_FITTED_REQUESTS
    for done, count in enumerate(sorted(counts)):
        if count > (share := left // (len(counts) - done)):
            return share
        left -= count
    return MAX_FITTED_REQUESTS


def _shortened(run: MeasuredRun, most: int) -> MeasuredRun:
    """Its first requests. A summary is of the whole run, so that is kept unless it is far longer."""
    order = np.argsort(run.workload.arrival_s, kind="stable")
    count = int(
        np.searchsorted(
            np.cumsum(~run.warm_up[order]), max(most, MAX_FITTED_REQUESTS * bool(run.summary)), "right"
        )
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
        sent_s=taken(run.sent_s),
    )
