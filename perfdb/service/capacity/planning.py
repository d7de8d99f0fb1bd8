"""From the fields of `plan` to the problem that the planner searches."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from perfdb.core.capacity import Calibration
from perfdb.core.devices import Device
from perfdb.core.errors import PerfDBError, listing
from perfdb.core.limits import (
    MAX_OUTPUT_TOKENS,
    MAX_PLAN_REQUESTS,
    MAX_PLATFORMS,
    MAX_SEARCH_PROMPT_STEPS,
    SEARCH_PROMPT_STEPS_A_REQUEST,
)
from perfdb.core.names import match_key
from perfdb.core.plans import Plan
from perfdb.service.capacity.assumptions import with_assumptions
from perfdb.service.capacity.bench_command import with_bench_commands
from perfdb.service.capacity.checkpoints import checkpoint_of
from perfdb.service.capacity.deployments import deployment_of
from perfdb.service.capacity.fields import DeploymentFields, PlanFields, Query, SimulateFields
from perfdb.service.capacity.workloads import DEFAULT_REQUESTS, workload_of
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.devices import device_of
from perfdb.service.query.models import Models
from perfdb.serving.deployment import Deployment
from perfdb.serving.models.checkpoints.checkpoint import Checkpoint
from perfdb.serving.models.checkpoints.quantization import Quantization
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.planner import search
from perfdb.serving.planner.problem import Lengths, Platform, Problem, demand_of
from perfdb.serving.prices import price_of
from perfdb.serving.simulator.loop import Progress
from perfdb.serving.simulator.work import shared_budget
from perfdb.serving.workloads.synthetic import synthetic
from perfdb.serving.workloads.workload import Workload

NEED_A_LOAD = ("num_requests", "rate_multiplier", "burstiness", "prefix_len", "max_itl_ms", "max_e2e_ms")


def plan(
    snapshot: Snapshot,
    models: Models,
    query: Query,
    calibration: Calibration | None = None,
    progress: Progress | None = None,
) -> Plan:
    fields = PlanFields.parse(query)
    checkpoint = checkpoint_of(fields.model, fields.gemm_dtype, fields.moe_dtype)
    workload = _workload(fields)
    platforms = _platforms(snapshot, models, fields, workload, calibration)
    has_given_length = fields.requests is not None or bool(fields.num_requests)
    if has_given_length and len(workload) * len(platforms) > MAX_PLAN_REQUESTS:
        raise PerfDBError(
            f"{len(workload):,} requests on each of {len(platforms)} pairs of device and engine are "
            f"over a plan's limit of {MAX_PLAN_REQUESTS:,} in all; give fewer with num_requests, or the "
            "trace's busiest part",
            "too_large",
        )
    has_front = fields.requests is None and not _beyond_estimates(fields)
    problem = Problem(
        checkpoint=checkpoint,
        stored_quantization=_stored_quantization(fields, checkpoint),
        model_path=fields.model_path,
        target=fields.target,
        image=fields.image,
        prices=fields.price_per_gpu_hour,
        platforms=platforms,
        sizes=fields.model_dump(include=set(Parallelism._fields), exclude_none=True),
        mode=fields.searched_mode,
        max_gpus=fields.max_gpus,
        workload=workload,
        demand=demand_of(
            _accepted(workload, fields.max_model_len or checkpoint.context_length),
            fields.limits,
            fields.prefix_caching is not False,
        ),
        has_load=_has_load(fields),
        front_lengths=Lengths(fields.isl or 1, fields.osl or 1, fields.range_ratio) if has_front else None,
        resized=partial(_resized, fields) if workload.requests_per_s and not has_given_length else None,
    )
    with shared_budget(MAX_SEARCH_PROMPT_STEPS + SEARCH_PROMPT_STEPS_A_REQUEST * len(workload)):
        found = search.plan(problem, progress)
    warnings = found.warnings + (found.options[0].file_warnings if found.options else [])
    found = with_assumptions(replace(found, warnings=warnings), fields, checkpoint, workload)
    return with_bench_commands(found, query)


def _platforms(
    snapshot: Snapshot,
    models: Models,
    fields: PlanFields,
    workload: Workload,
    calibration: Calibration | None,
) -> list[Platform]:
    """A calibration is for its own engine. If that is not searched, building a deployment refuses it."""
    devices = {device_of(given, snapshot): given for given in fields.device}
    frameworks = dict.fromkeys(match_key("framework", name) for name in fields.framework)
    if len(devices) * len(frameworks) > MAX_PLATFORMS:
        raise PerfDBError(f"a plan searches at most {MAX_PLATFORMS} pairs of device and engine", "too_large")
    calibrated = calibration and calibration.deployment["framework"]
    shared = {name: value for name, value in fields if name in DeploymentFields.model_fields}
    asked = fields.model_fields_set & set(SimulateFields.model_fields) - {"requests"}
    if not isinstance(fields.model, str):
        asked -= {"model"}
    query = {name: value for name, value in fields if name in asked}

    def platform(device: Device, framework: str) -> Platform:
        own = {"device": devices[device], "framework": framework}
        fitted = None if calibrated != framework and calibrated in frameworks else calibration

        def deploy(searched: Mapping[str, Any]) -> Deployment:
            chosen = DeploymentFields.model_construct(**{**shared, **own, **searched})
            return deployment_of(snapshot, models, chosen, workload, fitted)

        return Platform(device, framework, price_of(fields.price_per_gpu_hour, device), query | own, deploy)

    return [platform(device, framework) for device in devices for framework in frameworks]


def _stored_quantization(fields: PlanFields, checkpoint: Checkpoint) -> Quantization:
    try:
        return checkpoint_of(fields.model).quantization
    except PerfDBError:  # its method of quantisation is unknown to perfdb, so the user has named its type
        return checkpoint.quantization


def _workload(fields: PlanFields) -> Workload:
    if fields.requests is not None:
        return workload_of(fields)
    if not (fields.isl and fields.osl):
        missing = [name for name in ("isl", "osl") if not getattr(fields, name)]
        raise PerfDBError(f"plan needs {listing(missing)}, or a trace as requests")
    if not _has_load(fields):
        if names := _beyond_estimates(fields):
            raise PerfDBError(f"{listing(names)} needs a load: give requests_per_s, concurrency or requests")
        return synthetic(fields.isl, fields.osl, DEFAULT_REQUESTS, range_ratio=fields.range_ratio)
    if fields.num_requests or fields.concurrency:
        return workload_of(fields)
    return _resized(fields, max(2, min(DEFAULT_REQUESTS, MAX_OUTPUT_TOKENS // fields.osl)))


def _accepted(workload: Workload, max_model_len: int) -> Workload:
    """Leaves out the requests that an engine rejects, unless all are: building a deployment refuses that."""
    kept = np.flatnonzero(workload.isl + workload.osl <= max_model_len)
    return workload.take(kept) if 0 < len(kept) < len(workload) else workload


def _resized(fields: PlanFields, num_requests: int) -> Workload:
    return workload_of(fields.model_copy(update={"num_requests": num_requests}))


def _has_load(fields: PlanFields) -> bool:
    return bool(fields.requests is not None or fields.requests_per_s or fields.concurrency)


def _beyond_estimates(fields: PlanFields) -> list[str]:
    """Names the given fields that `estimate` has no counterpart of."""
    return [*(name for name in NEED_A_LOAD if name in fields.model_fields_set), *(fields.model_extra or ())]
