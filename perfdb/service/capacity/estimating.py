"""From the fields of `estimate` to a replica that fits, and to the series that price its steps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from perfdb.core.capacity import Calibration, Estimate, Part
from perfdb.core.results import PREDICTION_SOURCES
from perfdb.service.capacity.deployments import deployment_of
from perfdb.service.capacity.fields import DeploymentFields, EstimateFields, Query
from perfdb.service.capacity.tables import DeviceTables
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.models import Models
from perfdb.serving.cost.costs import NO_SERIES
from perfdb.serving.deployment import Deployment
from perfdb.serving.describing import does_not_fit
from perfdb.serving.estimate import ClosedLoad, estimate_of
from perfdb.serving.simulator.breakdown import MeanStep
from perfdb.serving.workloads.synthetic import synthetic

ALL_MEMORY = "one request fits only if the engine takes more of the memory than usual, so it is given all"


def estimate(
    snapshot: Snapshot, models: Models, query: Query, calibration: Calibration | None = None
) -> Estimate:
    fields = EstimateFields.parse(query)
    deployment = fitting_deployment(snapshot, models, fields, calibration)
    load = ClosedLoad(fields.isl, fields.osl, fields.batch_size, fields.range_ratio)
    found = estimate_of(deployment, load, bool(fields.kv_cache_tokens or fields.memory_fraction), _parts)
    # The fields may be passed back with another length or engine, which these defaults could bar.
    omitted = {
        "version",
        "engine_version",
        "max_model_len",
        "chunked_prefill",
        "mixed_chunk",
    } - fields.model_fields_set
    return replace(found, deployment={k: v for k, v in found.deployment.items() if k not in omitted})


def fitting_deployment(
    snapshot: Snapshot, models: Models, fields: EstimateFields, calibration: Calibration | None
) -> Deployment:
    """Builds a replica with room for a request, and warns if that takes more memory than the default."""
    given = DeploymentFields.model_construct(**fields.model_dump(include=set(DeploymentFields.model_fields)))
    longest, length = (
        synthetic(fields.isl, fields.osl, 1),
        fields.isl + fields.osl + (fields.speculative_tokens or 0),
    )
    deployment = deployment_of(snapshot, models, given, longest, calibration)
    if deployment.main.capacity(length):
        return deployment
    if not fields.memory_fraction:
        given = given.model_copy(update={"memory_fraction": 1.0})
        deployment = deployment_of(snapshot, models, given, longest, calibration)
        if deployment.main.capacity(length):
            return replace(deployment, warnings=(*deployment.warnings, ALL_MEMORY))
    raise does_not_fit(deployment.main, length)


def _parts(step: MeanStep) -> Iterator[Part]:
    """The parts add up to the simulated mean step. A prompt that is split counts with all its steps."""
    totals, model = step.totals, step.pool.group.step_model
    tables, gap_ms = cast("DeviceTables", model.tables), model.overheads.gap_ms
    repeats = max(1, totals.steps / totals.prompts) if totals.prompts else 1
    gpu_ms, sync_ms = totals.gpu_ms / totals.steps, model.sync_ms
    scale = repeats * (gpu_ms - sync_ms - gap_ms) / float(step.costs.gpu_ms[0])
    for part in step.costs.parts:
        if latency_ms := scale * float(part.latency_ms[0]):
            has_series = part.series_id[0] != NO_SERIES
            source: Any = PREDICTION_SOURCES[part.source[0]] if has_series else "formula"
            series = dict(tables.used[part.series_id[0]].key.fields) if has_series else None
            yield Part(step.phase, part.name, part.op_name, latency_ms, source, series)
    waits_ms = {
        "waiting_for_gpus": sync_ms,
        "host_transfers": gap_ms,
        "waiting_for_host": totals.latency_ms / totals.steps - gpu_ms,
    }
    for name, wait_ms in waits_ms.items():
        if wait_ms > 1e-9 * gpu_ms:
            yield Part(step.phase, name, None, repeats * wait_ms, "formula", None)
