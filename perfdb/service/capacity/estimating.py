"""The mean latencies of one replica under a closed loop, and where its time goes."""

import math
from collections.abc import Iterator
from typing import Any, cast

from perfdb.core.capacity import Calibration, Estimate, Memory, Part
from perfdb.core.results import PREDICTION_SOURCES
from perfdb.service.capacity.deployments import deployment_of
from perfdb.service.capacity.describing import (
    Description,
    description,
    does_not_fit,
    pricing_warnings,
)
from perfdb.service.capacity.fields import DeploymentFields, EstimateFields, Query
from perfdb.service.capacity.tables import DeviceTables
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.models import Models
from perfdb.serving.accuracy import accuracy_with_tables
from perfdb.serving.deployment import Deployment
from perfdb.serving.models.replica import GIB
from perfdb.serving.simulator.breakdown import MeanStep, mean_steps
from perfdb.serving.simulator.closed_loop import ClosedLoop, closed_loop, running_capacity
from perfdb.serving.simulator.steady import Steady
from perfdb.serving.workloads.synthetic import synthetic

CAPACITY_DOUBT = 0.2  # an engine's memory settings move the cache's size by about this share
LOCKSTEP_FACTOR = 4  # of the shortest TTFT; requests that are spread out seldom wait so long on average
ALL_MEMORY = "one request fits only if the engine takes more of the memory than usual, so it is given all"


def estimate(
    snapshot: Snapshot, models: Models, query: Query, calibration: Calibration | None = None
) -> Estimate:
    fields = EstimateFields.parse(query)
    deployment, warnings = fitting_deployment(snapshot, models, fields, calibration)
    found = closed_loop(deployment, fields.isl, fields.osl, fields.batch_size, fields.range_ratio)
    tpot_ms = found.tpot_ms
    if math.isnan(tpot_ms):  # what a second token would take
        tpot_ms = Steady(deployment.main).token_ms(found.running, fields.isl + 1)
    e2e_ms = found.ttft_ms + (found.mean_osl - 1) * tpot_ms
    requests_per_s = 1000 * fields.batch_size * deployment.main.replica.parallelism.attention_dp_size / e2e_ms

    steps = mean_steps(found.outcome.pools)
    ttft, tpot = accuracy_with_tables(deployment, steps)
    capacity = running_capacity(deployment, fields.isl, fields.osl, fields.range_ratio)
    doubt = 0 if fields.kv_cache_tokens or fields.memory_fraction else CAPACITY_DOUBT

    def queued_ms(room: float) -> float:
        """The part of TTFT that is a wait for room, if the cache is this much of its reckoned size."""
        running = max(1, min(room * capacity, deployment.main.settings.max_num_seqs))
        return max(0, fields.batch_size / running - 1) * e2e_ms * found.running / fields.batch_size

    unqueued_ms = max(found.ttft_ms - queued_ms(1), min(found.outcome.ttft_ms))
    waited_ms = found.ttft_ms - unqueued_ms
    return Estimate(
        ttft_ms=found.ttft_ms,
        ttft_low_ms=unqueued_ms * ttft.low + min(waited_ms, queued_ms(1 + doubt)) * tpot.low,
        ttft_high_ms=unqueued_ms * ttft.high + max(waited_ms, queued_ms(1 - doubt)) * tpot.high,
        tpot_ms=tpot_ms,
        tpot_low_ms=tpot_ms * tpot.low,
        tpot_high_ms=tpot_ms * tpot.high,
        tokens_per_s_per_gpu=requests_per_s * found.mean_osl / deployment.gpus,
        requests_per_s=requests_per_s,
        gpus=deployment.gpus,
        running_batch_size=found.running,
        memory=_memory(deployment, fields, found),
        deployment=_deployment(deployment, fields),
        breakdown=[part for step in steps for part in _parts(step)],
        warnings=[
            *deployment.warnings,
            *warnings,
            *_cache_warnings(deployment, fields, capacity),
            *_lockstep_warnings(fields, found),
            *pricing_warnings(deployment, steps),
        ],
    )


def fitting_deployment(
    snapshot: Snapshot, models: Models, fields: EstimateFields, calibration: Calibration | None
) -> tuple[Deployment, list[str]]:
    """One with room for a request, and a warning if that takes more memory than the engine's default."""
    given = DeploymentFields.model_construct(**fields.model_dump(include=set(DeploymentFields.model_fields)))
    longest, length = (
        synthetic(fields.isl, fields.osl, 1),
        fields.isl + fields.osl + (fields.speculative_tokens or 0),
    )
    deployment = deployment_of(snapshot, models, given, longest, calibration)
    if deployment.main.capacity(length):
        return deployment, []
    if not fields.memory_fraction:
        given = given.model_copy(update={"memory_fraction": 1.0})
        deployment = deployment_of(snapshot, models, given, longest, calibration)
        if deployment.main.capacity(length):
            return deployment, [ALL_MEMORY]
    raise does_not_fit(deployment.main, length)


def _deployment(deployment: Deployment, fields: EstimateFields) -> Description:
    """It may be passed back with another length or engine, so it leaves out defaults that would bar those."""
    omitted = {"version", "chunked_prefill", "mixed_chunk"} - fields.model_fields_set
    kept = {name: value for name, value in description(deployment).items() if name not in omitted}
    return kept | fields.model_dump(include={"isl", "osl", "batch_size", "range_ratio"})


def _memory(deployment: Deployment, fields: EstimateFields, found: ClosedLoop) -> Memory:
    budget = deployment.main.memory
    held_gib = found.running * deployment.main.replica.state_bytes(fields.isl + fields.osl) / GIB
    room_gib = budget.cache_room_gib
    if fields.kv_cache_tokens:
        layout = found.outcome.pools[0].layout
        room_gib = layout.blocks * layout.block_bytes / GIB
    cache_gib = min(held_gib, room_gib)
    total_gib = budget.weights_gib + budget.workspace_gib + cache_gib
    if not fields.kv_cache_tokens:
        total_gib = min(total_gib, budget.usable_gib)  # which rounding alone can exceed
    return Memory(budget.weights_gib, cache_gib, budget.workspace_gib, total_gib, budget.usable_gib, room_gib)


def _parts(step: MeanStep) -> Iterator[Part]:
    """They add up to the simulated mean step. A prompt that is split counts with all its steps."""
    totals, model = step.totals, step.pool.group.step_model
    tables, gap_ms = cast("DeviceTables", model.tables), model.overheads.gap_ms
    repeats = max(1, totals.steps / totals.prompts) if totals.prompts else 1
    gpu_ms, sync_ms = totals.gpu_ms / totals.steps, model.sync_ms
    scale = repeats * (gpu_ms - sync_ms - gap_ms) / float(step.costs.gpu_ms[0])
    for part in step.costs.parts:
        if latency_ms := scale * float(part.latency_ms[0]):
            source: Any = PREDICTION_SOURCES[part.source[0]] if part.op_name else "formula"
            series = dict(tables.used[part.series_id[0]].key.fields) if part.op_name else None
            yield Part(step.phase, part.name, part.op_name, latency_ms, source, series)
    waits_ms = {
        "waiting_for_gpus": sync_ms,
        "host_transfers": gap_ms,
        "waiting_for_host": totals.latency_ms / totals.steps - gpu_ms,
    }
    for name, wait_ms in waits_ms.items():
        if wait_ms > 1e-9 * gpu_ms:
            yield Part(step.phase, name, None, repeats * wait_ms, "formula", None)


def _cache_warnings(deployment: Deployment, fields: EstimateFields, capacity: int) -> Iterator[str]:
    batch_size, most_running = fields.batch_size, deployment.main.settings.max_num_seqs
    if capacity < min(batch_size, most_running):
        yield f"the KV cache holds only {capacity} of the {batch_size} requests; the others queue"
    elif most_running < batch_size:
        yield f"max_num_seqs admits only {most_running} of the {batch_size} requests; the others queue"
    elif batch_size > (1 - CAPACITY_DOUBT) * deployment.main.capacity(fields.isl + fields.osl):
        yield "the KV cache is nearly full; with a little less memory, requests wait and TTFT jumps"


def _lockstep_warnings(fields: EstimateFields, found: ClosedLoop) -> Iterator[str]:
    """The first half of a run holds its opening burst, which any closed loop has."""
    ttft_ms = found.outcome.ttft_ms
    is_slow = ttft_ms[len(ttft_ms) // 2 :].mean() > LOCKSTEP_FACTOR * ttft_ms.min()
    if is_slow and fields.range_ratio == 1 and found.running == fields.batch_size:
        yield (
            "requests of equal length end together and arrive together, so TTFT is mostly a wait for each "
            "other's prompts; it depends much on max_num_batched_tokens, and falls with a range_ratio below 1"
        )
