"""From the fields of `plan` to the problem that the planner searches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from perfdb.core.capacity import Calibration
from perfdb.core.errors import PerfDBError, listing
from perfdb.core.limits import MAX_PLAN_REQUESTS, MAX_PLATFORMS
from perfdb.core.names import match_key
from perfdb.core.plans import Option, Plan
from perfdb.core.results import Progress
from perfdb.service.capacity.assumptions import with_assumptions
from perfdb.service.capacity.bench_command import with_bench_commands
from perfdb.service.capacity.checkpoints import checkpoint_of
from perfdb.service.capacity.deployments import deployment_of
from perfdb.service.capacity.fields import DeploymentFields, PlanFields, Query, SimulateFields
from perfdb.service.capacity.lists import Variant, as_listed, variants_of
from perfdb.service.capacity.long_traces import Searched, planned
from perfdb.service.capacity.workloads import DEFAULT_REQUESTS, has_open_length, workload_of
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.devices import device_of
from perfdb.service.query.models import Models
from perfdb.serving.deployment import Deployment
from perfdb.serving.models.checkpoints.checkpoint import Checkpoint
from perfdb.serving.models.checkpoints.quantization import Quantization
from perfdb.serving.planner import plans
from perfdb.serving.planner.problem import Fields, Lengths, Platform, Problem
from perfdb.serving.prices import price_of
from perfdb.serving.workloads.synthetic import synthetic
from perfdb.serving.workloads.workload import Workload

NEED_A_LOAD = (
    *("num_requests", "rate_multiplier", "burstiness", "prefix_len", "turns", "turn_isl", "delay_s"),
    *("max_itl_ms", "max_e2e_ms", "headroom", "spare_replicas"),
)
KEPT_WORKLOADS = 4


def plan(
    snapshot: Snapshot,
    models: Models,
    query: Query,
    calibration: Calibration | None = None,
    progress: Progress | None = None,
) -> Plan:
    variants = variants_of(query)
    asked = variants[0].fields

    def search(adapted: Callable[[PlanFields], PlanFields], other_loads: Sequence[Workload]) -> Searched:
        own = [each._replace(fields=adapted(each.fields)) for each in variants]
        problem = replace(problem_of(snapshot, models, own, calibration), other_loads=tuple(other_loads))
        return Searched(plans.plan(problem, progress), problem, problem.workload)

    def build(option: Option, workload: Workload) -> Deployment:
        given = {name: value for name, value in option.query.items() if DeploymentFields.takes(name)}
        fields = DeploymentFields.parse({"model": asked.model} | given)
        return deployment_of(snapshot, models, fields, workload, calibration if fields.calibration else None)

    found, problem, workload = planned(asked, search, build, progress)
    warnings = found.warnings + (found.options[0].file_warnings if found.options else [])
    found = replace(found, warnings=warnings)
    found = with_assumptions(found, as_listed(variants), problem.platforms[0].checkpoint, workload)
    return with_bench_commands(found, query)


def problem_of(
    snapshot: Snapshot, models: Models, variants: Sequence[Variant], calibration: Calibration | None
) -> Problem:
    fields = variants[0].fields  # they have one load
    workload_at = lru_cache(KEPT_WORKLOADS)(partial(_workload_at, fields))
    workload = workload_at(1 if fields.gpus else None, None)
    platforms = [
        each for variant in variants for each in _platforms(snapshot, models, variant, workload, calibration)
    ]
    if len(platforms) > MAX_PLATFORMS:
        raise PerfDBError(
            f"a plan searches at most {MAX_PLATFORMS} combinations of device, engine and listed values",
            "too_large",
        )
    has_given_length = fields.requests is not None or fields.num_requests
    if has_given_length and len(workload) * len(platforms) > MAX_PLAN_REQUESTS:
        raise PerfDBError(
            f"{len(workload):,} requests on each of {len(platforms)} combinations of device, engine and "
            f"listed values are over a plan's limit of {MAX_PLAN_REQUESTS:,} in all; give fewer with "
            "num_requests, or the trace's busiest part",
            "too_large",
        )
    if fields.headroom and not (workload.requests_per_s or workload.concurrency):
        raise PerfDBError("headroom needs a rate or clients, but these requests all arrive at once")
    if fields.gpus and not workload.requests_per_s:
        raise PerfDBError("gpus needs a rate to search, and so more than one request or session")
    is_plain = fields.requests is None and not _beyond_estimates(fields)
    return Problem(
        stored_quantization=_stored_quantization(fields, platforms[0].checkpoint),
        model_path=fields.model_path,
        target=fields.target,
        image=fields.image,
        prices=fields.price_per_gpu_hour,
        platforms=platforms,
        mode=fields.searched_mode,
        max_gpus=fields.gpus or fields.max_gpus,
        fills_fleet=bool(fields.gpus),
        limits=fields.limits,
        headroom=fields.headroom,
        spare_replicas=fields.spare_replicas,
        workload=workload,
        workload_at=workload_at,
        has_open_length=has_open_length(fields),
        has_load=_has_load(fields),
        lengths=Lengths(fields.isl or 1, fields.osl or 1, fields.range_ratio) if is_plain else None,
        after_fork=models.detach,
    )


def _platforms(
    snapshot: Snapshot, models: Models, variant: Variant, workload: Workload, calibration: Calibration | None
) -> Iterator[Platform]:
    """A calibration is for its own engine. If that is not searched, building a deployment refuses it."""
    fields = variant.fields
    checkpoint = checkpoint_of(fields.model, fields.gemm_dtype, fields.moe_dtype)
    devices = {device_of(given, snapshot): given for given in fields.device}
    frameworks = dict.fromkeys(match_key("framework", name) for name in fields.framework)
    calibrated = calibration and calibration.deployment["framework"]
    given = {name: value for name, value in fields if name in fields.model_fields_set and value is not None}
    shared = {name: value for name, value in given.items() if name in DeploymentFields.model_fields}
    unstated = {"requests"} if isinstance(fields.model, str) else {"requests", "model"}
    asked = given.keys() & SimulateFields.model_fields.keys() - unstated
    query = {name: value for name, value in given.items() if name in asked}

    def deploy(own: Fields, fitted: Calibration | None, searched: Fields) -> Deployment:
        chosen = DeploymentFields.model_construct(**{**shared, **own, **searched})
        return deployment_of(snapshot, models, chosen, workload, fitted)

    for device, name in devices.items():
        price_of(fields.price_per_gpu_hour, device)  # a missing price is refused before the search
        for framework in frameworks:
            own = {"device": name, "framework": framework}
            fitted = None if calibrated != framework and calibrated in frameworks else calibration
            yield Platform(
                device, framework, checkpoint, variant.listed, query | own, partial(deploy, own, fitted)
            )


def _stored_quantization(fields: PlanFields, checkpoint: Checkpoint) -> Quantization:
    try:
        return checkpoint_of(fields.model).quantization
    except PerfDBError:  # its method of quantisation is unknown to perfdb, so the user has named its type
        return checkpoint.quantization


def _workload_at(fields: PlanFields, requests_per_s: float | None, num_requests: int | None) -> Workload:
    """Returns the load that `simulate` makes of the fields, at this rate and length if they are given."""
    if requests_per_s:
        rate = {"requests_per_s": requests_per_s, "sessions_per_s": None, "rate_multiplier": None}
        fields = fields.model_copy(update=rate)
    if fields.requests is None and not (fields.isl and fields.osl):
        missing = [name for name in ("isl", "osl") if not getattr(fields, name)]
        raise PerfDBError(f"plan needs {listing(missing)}, or a trace as requests")
    if _has_load(fields):
        return workload_of(fields, num_requests)
    if names := _beyond_estimates(fields):
        raise PerfDBError(
            f"{listing(names)} needs a load: give requests_per_s, concurrency, requests or gpus"
        )
    return synthetic(fields.isl or 1, fields.osl or 1, DEFAULT_REQUESTS, range_ratio=fields.range_ratio)


def _has_load(fields: PlanFields) -> bool:
    rates = (fields.requests_per_s, fields.sessions_per_s, fields.concurrency, fields.gpus)
    return fields.requests is not None or any(rates)


def _beyond_estimates(fields: PlanFields) -> list[str]:
    """Names the given fields that `estimate` has no counterpart of."""
    return [
        *(name for name in NEED_A_LOAD if getattr(fields, name) != PlanFields.model_fields[name].default),
        *(fields.model_extra or ()),
    ]
