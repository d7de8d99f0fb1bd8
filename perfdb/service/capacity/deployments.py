"""From a query's fields to the deployment that they describe, with every default filled in."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from perfdb.core.capacity import Calibration
from perfdb.core.errors import PerfDBError
from perfdb.core.names import DEFAULT_DTYPE, match_key
from perfdb.core.plans import Role
from perfdb.service.capacity.borrowed_tables import BorrowedTables
from perfdb.service.capacity.checkpoints import checkpoint_of, checkpoint_warnings
from perfdb.service.capacity.fields import DeploymentFields
from perfdb.service.capacity.missing_tables import Scope
from perfdb.service.capacity.tables import device_tables, kept_tables, with_best_release
from perfdb.service.query.caching import cached_with_owner
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.devices import device_of
from perfdb.service.query.models import Models
from perfdb.serving.calibration.applying import calibrated
from perfdb.serving.cost.correction import Correction
from perfdb.serving.cost.overheads import overheads_of
from perfdb.serving.cost.roofline import RooflineTables
from perfdb.serving.cost.step_cost import StepCost
from perfdb.serving.cost.step_model import StepModel
from perfdb.serving.deployment import Deployment, ReplicaGroup
from perfdb.serving.describing import context_warnings, setting_warnings
from perfdb.serving.engines.engine import Engine
from perfdb.serving.engines.registry import ENGINES, engine_of
from perfdb.serving.models.architectures.reading import architecture_of
from perfdb.serving.models.checkpoints.checkpoint import Checkpoint
from perfdb.serving.models.kernel_calls.calls import Tables
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.replica import Replica
from perfdb.serving.models.splits import default_parallelism, parallelism_fault
from perfdb.serving.workloads.synthetic import synthetic
from perfdb.serving.workloads.workload import Workload

RELEASE_FIELDS = ("borrow", "engine_version")
# A cache that was measured under other values of these has another size. The first change it only a little.
WORKSPACE_FIELDS = {"max_num_batched_tokens", "max_num_seqs", "max_graph_tokens"}
MEMORY_FIELDS = {
    *WORKSPACE_FIELDS,
    *Parallelism._fields,
    *("gemm_dtype", "moe_dtype", "kv_cache_dtype", "memory_fraction", "speculative_tokens"),
}
CACHE_ERROR = 0.03  # of the computed size; real servers' caches lie within this
CACHED_COSTS = 256  # replicas; a plan searches some dozens


def deployment_of(
    snapshot: Snapshot,
    models: Models,
    fields: DeploymentFields,
    workload: Workload,
    calibration: Calibration | None = None,
    on_roofline: bool = False,
) -> Deployment:
    """Nothing is priced yet. Of the workload, only the longest request and `is_benchmark` matter."""
    framework = match_key("framework", fields.framework)
    engine = engine_of(framework)
    checkpoint, device = _checkpoint(fields, engine), device_of(fields.device, snapshot)
    if (
        calibration
        and {"device": device.name, "framework": framework}.items() <= calibration.deployment.items()
    ):
        on_roofline = calibration.prior == "roofline"
        fields = _with_measured_settings(
            fields, calibration, checkpoint, partial(_computed_tokens, snapshot, models)
        )
    scope = Scope(device, framework, fields.version)
    cache_dtype = fields.kv_cache_dtype or checkpoint.quantization.kv_cache_dtype or DEFAULT_DTYPE
    whole = Replica(
        *(architecture_of(checkpoint.config), checkpoint.quantization, cache_dtype, device, Parallelism()),
        runs_perfdb_decode=fields.runs_perfdb_decode,
    )

    def with_kernels(replica: Replica) -> Replica:
        """A framework that is no engine takes vLLM's scheduler, but has its own kernels."""
        return (
            replace(replica, mla_decode=engine.mla_decode(replica)) if framework == engine.name else replica
        )

    if not on_roofline:
        split_up = replace(whole, parallelism=_parallelism(whole, fields, ""))
        scope = with_best_release(snapshot, models, scope, with_kernels(split_up))
    releases: list[str | None] = []

    def group(role: Role, count: int) -> ReplicaGroup:
        split = _parallelism(whole, fields, "prefill_" if role == "prefill" else "")
        replica, own_scope = (
            replace(whole, parallelism=split, holds_draft=bool(fields.speculative_tokens)),
            scope,
        )
        if role == "prefill" and fields.prefill_device:
            replica = replace(replica, device=device_of(fields.prefill_device, snapshot))
            own_scope = scope._replace(device=replica.device)
        if replica.uses_all_to_all:  # any other has the same costs in each role, and they are priced once
            replica = replace(replica, deepep_mode=engine.deepep_modes.get(role, "auto"))
        replica = with_kernels(replica)
        tables, release, borrowed = _tables(snapshot, models, own_scope, replica, fields.borrow, on_roofline)
        releases.append(release)
        version = release if framework == engine.name else None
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
        None if on_roofline else releases[0],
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
    deployment = calibrated(deployment, calibration) if calibration else deployment
    return deployment.without_tokenizing() if fields.token_ids else deployment


def _with_measured_settings(
    fields: DeploymentFields,
    calibration: Calibration,
    checkpoint: Checkpoint,
    computed_tokens: Callable[[DeploymentFields], int],
) -> DeploymentFields:
    """The measured server's settings fill in what the query leaves open, as far as they still apply.

    What its cache lacked of the computed size, it also lacks under another workspace.
    """
    fitted_on, settings = calibration.deployment, dict(calibration.settings)
    given = {name: value for name, value in fields if value is not None}
    if fitted_on.get("parameters") != architecture_of(checkpoint.config).parameters:
        settings = {name: settings[name] for name in RELEASE_FIELDS if name in settings}
    if (fields.engine_version or fields.version) not in (None, fitted_on.get("engine_version")):
        settings = {name: settings[name] for name in ("borrow",) if name in settings}
    sizes = {"tp_size": 1, "attention_dp_size": 1, "pp_size": 1} | given
    changed = {name for name in sizes.keys() & MEMORY_FIELDS if sizes[name] != fitted_on.get(name, 1)}
    if _splits_apart(fields, fitted_on):
        changed.add("prefill_replicas")
    measured_tokens = settings.pop("kv_cache_tokens", None) if changed else None
    fields = fields.model_copy(update={name: value for name, value in settings.items() if name not in given})
    if not measured_tokens or fields.kv_cache_tokens or changed - WORKSPACE_FIELDS:
        return fields
    as_measured = fields.model_copy(update={name: fitted_on.get(name) for name in changed})
    if (lacking := computed_tokens(as_measured) - int(measured_tokens)) < CACHE_ERROR * int(measured_tokens):
        return fields
    return fields.model_copy(update={"kv_cache_tokens": max(1, computed_tokens(fields) - lacking)})


def _computed_tokens(snapshot: Snapshot, models: Models, fields: DeploymentFields) -> int:
    return deployment_of(snapshot, models, fields, synthetic(1, 1, 1), on_roofline=True).main.cache.tokens


def _splits_apart(fields: DeploymentFields, fitted_on: Mapping[str, Any]) -> bool:
    """Tells whether a pool that prefills has other GPUs than the measured replica, or splits otherwise."""
    sizes = {name: getattr(fields, f"prefill_{name}") for name in ("tp_size", "attention_dp_size", "pp_size")}
    is_unlike = any(sizes.values()) and any((size or 1) != fitted_on[name] for name, size in sizes.items())
    return "prefill_replicas" not in fitted_on and bool(is_unlike or fields.prefill_device)


def _tables(
    snapshot: Snapshot, models: Models, scope: Scope, replica: Replica, borrow: bool | None, on_roofline: bool
) -> tuple[Tables, str | None, str]:
    """Returns the tables, their release, and a sentence on what is borrowed."""
    if on_roofline:
        return RooflineTables(scope.device), scope.version, ""
    own = device_tables(snapshot, models, *scope)
    if borrow and (wider := kept_tables(snapshot, BorrowedTables, models, scope)).improves_on(own, replica):
        return wider, wider.release, wider.summary(replica)
    return own, own.release, ""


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


@cached_with_owner(CACHED_COSTS)
def _step_cost(snapshot: Snapshot, replica: Replica, tables: Tables, drafts: int) -> StepCost:
    """Kept for as long as the snapshot, as the tables are."""
    return StepCost(replica, tables, drafts)
