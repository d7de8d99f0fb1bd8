"""From a query's fields to the deployment that they describe, with every default filled in."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from perfdb.core.capacity import Calibration
from perfdb.core.errors import PerfDBError, shown
from perfdb.core.names import DEFAULT_DTYPE, match_key
from perfdb.core.plans import Mode, Role
from perfdb.service.capacity.borrowed_tables import BorrowedTables
from perfdb.service.capacity.checkpoints import checkpoint_of, checkpoint_warnings
from perfdb.service.capacity.devices import device_of
from perfdb.service.capacity.fields import DeploymentFields
from perfdb.service.capacity.missing_tables import Scope
from perfdb.service.capacity.tables import DeviceTables, device_tables, kept_tables
from perfdb.service.query.caching import cached_with_owner
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.models import Models
from perfdb.serving.cost.correction import Correction
from perfdb.serving.cost.overheads import Accuracy, ErrorRange, overheads_of
from perfdb.serving.cost.step_cost import StepCost
from perfdb.serving.cost.step_model import StepModel
from perfdb.serving.deployment import Deployment, MeasuredAccuracy, ReplicaGroup
from perfdb.serving.describing import POOR_FIT, context_warnings, differences, setting_warnings
from perfdb.serving.engines.engine import Engine
from perfdb.serving.engines.registry import ENGINES, engine_of
from perfdb.serving.models.architectures.reading import architecture_of
from perfdb.serving.models.checkpoints.checkpoint import Checkpoint
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.replica import Replica
from perfdb.serving.models.splits import default_parallelism, parallelism_fault
from perfdb.serving.workloads.workload import Workload

CACHED_COSTS = 256  # replicas; a plan searches some dozens


def deployment_of(
    snapshot: Snapshot,
    models: Models,
    fields: DeploymentFields,
    workload: Workload,
    calibration: Calibration | None = None,
) -> Deployment:
    """Nothing is priced yet. Of the workload, only the longest request and `is_benchmark` matter."""
    framework = match_key("framework", fields.framework)
    engine = engine_of(framework)
    checkpoint, device = _checkpoint(fields, engine), device_of(fields.device, snapshot)
    scope = Scope(device, framework, fields.version)
    cache_dtype = fields.kv_cache_dtype or checkpoint.quantization.kv_cache_dtype or DEFAULT_DTYPE
    whole = Replica(
        architecture_of(checkpoint.config), checkpoint.quantization, cache_dtype, device, Parallelism()
    )

    def group(role: Role, count: int) -> ReplicaGroup:
        split = _parallelism(whole, fields, "prefill_" if role == "prefill" else "")
        replica = replace(whole, parallelism=split, holds_draft=bool(fields.speculative_tokens))
        tables, borrowed = _tables(snapshot, models, scope, replica, bool(fields.borrow))
        version = tables.release if framework == engine.name else None
        settings = engine.settings(replica, version, fields, workload, role)
        memory = engine.memory(replica, settings).budget()
        cost = _step_cost(snapshot, replica, tables, settings.speculative_tokens)
        step_model = StepModel(cost, settings, Correction(overheads_of(framework)))
        return ReplicaGroup(replica, settings, memory, step_model, count, borrowed)

    _check_pools(fields)
    main = group("decode" if fields.prefill_replicas else "both", fields.replicas)
    prefill = group("prefill", fields.prefill_replicas) if fields.prefill_replicas else None
    deployment = Deployment(
        checkpoint.name,
        framework,
        cast(DeviceTables, main.step_model.tables).release,
        main,
        prefill,
        fields.router,
    )
    warnings = [
        *context_warnings(deployment, workload),
        *_warnings(deployment, calibration),
        *setting_warnings(deployment, fields, workload),
        *checkpoint_warnings(checkpoint, main.replica),
    ]
    deployment = replace(deployment, warnings=tuple(warnings))
    return _calibrated(deployment, calibration) if calibration else deployment


def _tables(
    snapshot: Snapshot, models: Models, scope: Scope, replica: Replica, borrow: bool
) -> tuple[DeviceTables, str]:
    """With what is borrowed, in words."""
    own = device_tables(snapshot, models, *scope)
    if borrow and (wider := kept_tables(snapshot, BorrowedTables, models, scope)).improves_on(own, replica):
        return wider, wider.summary(replica)
    return own, ""


def _checkpoint(fields: DeploymentFields, engine: Engine) -> Checkpoint:
    checkpoint = checkpoint_of(fields.model, fields.gemm_dtype, fields.moe_dtype)
    if fields.gemm_dtype == "fp8" and "quantization_config" not in checkpoint.config:
        return checkpoint_of(fields.model, engine.fp8_dtype, fields.moe_dtype)
    return checkpoint


def _check_pools(fields: DeploymentFields) -> None:
    given = [name for name, value in fields if name.startswith("prefill_") and value]
    if given and not fields.prefill_replicas:
        raise PerfDBError(f"{given[0]} describes a pool that only prefills; give prefill_replicas too")


def _parallelism(replica: Replica, fields: DeploymentFields, prefix: str) -> Parallelism:
    """A prefill pool with no sizes of its own is split as the other is."""
    given = {name: getattr(fields, prefix + name) for name in Parallelism._fields}
    if prefix and not any(given.values()):
        return _parallelism(replica, fields, "")
    model, quantization = replica.architecture, replica.quantization
    sizes = (given[name] or 1 for name in ("tp_size", "attention_dp_size", "pp_size"))
    split = default_parallelism(model, quantization, *sizes)
    if model.experts and (named := given["moe_tp_size"] or given["moe_ep_size"]):
        rest = math.ceil(split.stage_gpus / named)
        split = split._replace(
            moe_tp_size=given["moe_tp_size"] or rest, moe_ep_size=given["moe_ep_size"] or rest
        )
    if fault := parallelism_fault(model, split):
        raise PerfDBError(f"in the prefill pool, {fault}" if prefix else fault)
    return split


def _warnings(deployment: Deployment, calibration: Calibration | None) -> Iterator[str]:
    yield from dict.fromkeys(group.borrowed for group in deployment.groups if group.borrowed)
    if deployment.framework not in ENGINES and not calibration:
        yield (
            f"no serving runs of {deployment.framework} calibrate host time; "
            "a typical engine's is assumed, with vLLM's scheduler"
        )


def _calibrated(deployment: Deployment, calibration: Calibration) -> Deployment:
    """Its narrower intervals hold only for the deployment that it was fitted on."""
    name, fitted_on = shown(calibration.name), calibration.deployment
    if fitted_on["framework"] != deployment.framework:
        raise PerfDBError(f"calibration {name} is of {fitted_on['framework']}, not of {deployment.framework}")
    known = {
        key: value for key, value in calibration.constants.items() if key in deployment.overheads._fields
    }
    deployment = deployment.corrected(Correction(deployment.overheads._replace(**known)))
    deployment = replace(deployment, calibration=calibration.name)
    if POOR_FIT in calibration.warnings:
        deployment = replace(
            deployment, warnings=(*deployment.warnings, f"in calibration {name}, {POOR_FIT}")
        )
    if changed := differences(fitted_on, deployment):
        warning = f"calibration {name} was fitted with another {changed}, so the intervals are not narrowed"
        return replace(deployment, warnings=(*deployment.warnings, warning))
    accuracy = Accuracy(ErrorRange(*calibration.ttft_range), ErrorRange(*calibration.tpot_range))
    mode: Mode = "disaggregated" if "prefill_replicas" in fitted_on else "aggregated"
    return replace(deployment, measured=MeasuredAccuracy(mode, accuracy))


@cached_with_owner(CACHED_COSTS)
def _step_cost(snapshot: Snapshot, replica: Replica, tables: DeviceTables, drafts: int) -> StepCost:
    """Kept for as long as the snapshot, as the tables are."""
    return StepCost(replica, tables, drafts)
