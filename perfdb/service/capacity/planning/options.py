"""A simulated deployment, as a plan reports it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from perfdb.core.errors import PerfDBError
from perfdb.core.plans import Option, Pool, Role, Statistic
from perfdb.service.capacity.checkpoints import checkpoint_of
from perfdb.service.capacity.describing import description, pricing_warnings
from perfdb.service.capacity.fields import SimulateFields
from perfdb.service.capacity.planning.brief import Brief, Platform
from perfdb.service.query.frames import stated
from perfdb.serving.accuracy import accuracy_with_tables
from perfdb.serving.cost.overheads import Accuracy
from perfdb.serving.deployment import Deployment
from perfdb.serving.engines.commands import command_of
from perfdb.serving.models.checkpoints.checkpoint import CONFIG_FILE
from perfdb.serving.models.replica import GIB
from perfdb.serving.planner.trials import Trial
from perfdb.serving.simulator.breakdown import extrapolated_share, mean_steps
from perfdb.serving.simulator.loop import Outcome
from perfdb.serving.simulator.pool import ServerPool
from perfdb.serving.workloads.workload import Metric

MEAN_TTFT, MEAN_TPOT, MEAN_E2E = (Metric(name, None) for name in ("ttft_ms", "tpot_ms", "e2e_ms"))
UNNAMED_MODEL = "PATH_TO_CHECKPOINT"


class Result(NamedTuple):
    """Of a simulation. `latencies_ms` has the means of TTFT and TPOT, and every metric that has a limit."""

    deployment: Deployment
    outcome: Outcome
    latencies_ms: Mapping[Metric, float]
    requests_per_s: float
    in_flight: list[float]  # in each pool, over all its replicas
    load: Mapping[str, Any]  # the fields that give this load to `simulate`, where the query's do not
    share: float = 1.0


class Proposal(NamedTuple):
    option: Option
    warnings: list[str]


def result_of(trial: Trial, load: Mapping[str, Any]) -> Result:
    """The requests in flight follow from Little's law."""
    outcome, workload = trial.outcome, trial.workload
    latencies_ms = {metric: trial.latency_ms(metric) for metric in (*trial.limits, MEAN_TTFT, MEAN_TPOT)}
    served_rate = 1000 * len(workload) / float(np.max(outcome.sent_ms + outcome.e2e_ms)) / trial.share
    # Twelve digits give the rate as it was asked for.
    rate = float(f"{trial.requests_per_s:.12g}") if trial.requests_per_s else served_rate
    e2e_ms = trial.latency_ms(MEAN_E2E)
    stays_ms = (
        [latencies_ms[MEAN_TTFT], e2e_ms - latencies_ms[MEAN_TTFT]] if trial.deployment.prefill else [e2e_ms]
    )
    return Result(
        trial.deployment,
        outcome,
        latencies_ms,
        rate,
        [rate * ms / 1000 for ms in stays_ms],
        load,
        trial.share,
    )


def proposal_of(result: Result, brief: Brief, platform: Platform) -> Proposal:
    deployment, steps = result.deployment, mean_steps(result.outcome.pools)
    described: Mapping[str, Any] = description(deployment)
    tokens_per_s = result.requests_per_s * float(brief.workload.osl.mean())
    cost_per_hour = platform.price_per_gpu_hour and platform.price_per_gpu_hour * deployment.gpus
    pools = [_pool(result, place) for place in range(len(deployment.groups))]
    option = Option(
        mode=deployment.mode,
        device=platform.device.name,
        gpus=deployment.gpus,
        ttft_ms=result.latencies_ms[MEAN_TTFT],
        tpot_ms=result.latencies_ms[MEAN_TPOT],
        tokens_per_s_per_gpu=tokens_per_s / deployment.gpus,
        requests_per_s=result.requests_per_s,
        validated=deployment.validated,
        extrapolated_share=extrapolated_share(steps),
        pools=pools,
        framework=deployment.framework,
        version=deployment.version,
        gemm_dtype=described["gemm_dtype"],
        moe_dtype=described.get("moe_dtype"),
        kv_cache_dtype=described["kv_cache_dtype"],
        cost_per_hour=cost_per_hour,
        cost_per_million_tokens=cost_per_hour and cost_per_hour / 3600 / tokens_per_s * 1e6,
        latencies=_statistics(result, accuracy_with_tables(deployment, steps), brief),
        simulated_share=result.share,
        borrowed=deployment.is_borrowed,
        query=stated(_query(described, brief, platform) | dict(result.load)),
        command=_command(deployment, pools, described, brief),
    )
    return Proposal(option, [*deployment.warnings, *pricing_warnings(deployment, steps)])


def _pool(result: Result, place: int) -> Pool:
    group, simulated = result.deployment.groups[place], result.outcome.pools[place]
    roles: tuple[Role, ...] = ("prefill", "decode") if result.deployment.prefill else ("both",)
    split, has_experts = group.replica.parallelism, bool(group.replica.architecture.experts)
    return Pool(
        role=roles[place],
        workers=group.count,
        tp_size=split.tp_size,
        attention_dp_size=split.attention_dp_size,
        moe_tp_size=split.moe_tp_size if has_experts else None,
        moe_ep_size=split.moe_ep_size if has_experts else None,
        batch_size=max(1, math.ceil(result.in_flight[place] / (group.count * split.attention_dp_size))),
        memory_gib=_peak_memory_gib(simulated),
        pp_size=split.pp_size,
    )


def _peak_memory_gib(pool: ServerPool) -> float:
    blocks = max(rank.cache.capacity - rank.cache.least_free for rank in pool.ranks)
    return (
        pool.group.memory.weights_gib
        + pool.group.memory.workspace_gib
        + blocks * pool.layout.block_bytes / GIB
    )


def _statistics(result: Result, accuracy: Accuracy, brief: Brief) -> list[Statistic]:
    """A percentile takes the relative interval of its mean. A latency with no limit is given by its mean."""
    ttft, tpot = accuracy
    first_ms = result.latencies_ms[MEAN_TTFT]
    e2e = accuracy.end_to_end(first_ms / (first_ms + (brief.demand.osl - 1) * result.latencies_ms[MEAN_TPOT]))
    limits, found = brief.demand.limits, []
    always_given = ("ttft_ms", "tpot_ms") if result.latencies_ms[MEAN_TPOT] else ("ttft_ms",)
    for latency, ratios in (("ttft_ms", ttft), ("tpot_ms", tpot), ("e2e_ms", e2e)):
        limited = [metric for metric in limits if metric.latency == latency]
        mean = [Metric(latency, None)] if latency in always_given else []
        for metric in limited or mean:
            value_ms = result.latencies_ms[metric]
            found.append(
                Statistic(
                    metric.name, value_ms, value_ms * ratios.low, value_ms * ratios.high, limits.get(metric)
                )
            )
    return found


def _query(described: Mapping[str, Any], brief: Brief, platform: Platform) -> dict[str, Any]:
    """What the user gave, and what the search chose. Defaults stay unstated, as they were in the search."""
    fields = brief.fields
    given = {name: value for name, value in fields if name in fields.model_fields_set and name != "requests"}
    query = {name: value for name, value in given.items() if name in SimulateFields.model_fields}
    query |= {"device": platform.given_device, "framework": platform.framework}
    query["calibration"] = described.get("calibration")  # which applies to one engine only
    if not isinstance(fields.model, str):
        del query["model"]
    chosen = ("tp_size", "pp_size", "dp_size", "ep_size", "replicas")
    return query | {name: value for name, value in described.items() if name.endswith(chosen)}


def _command(
    deployment: Deployment, pools: list[Pool], described: Mapping[str, Any], brief: Brief
) -> str | None:
    fields, checkpoint = brief.fields, brief.checkpoint
    model = fields.model_path or (checkpoint.name if checkpoint.name != CONFIG_FILE else UNNAMED_MODEL)
    try:
        own = checkpoint_of(fields.model).quantization
    except PerfDBError:  # its method of quantisation is unknown to perfdb, so the user has named its type
        own = checkpoint.quantization
    types = " and ".join(
        dict.fromkeys(described[name] for name in ("gemm_dtype", "moe_dtype") if name in described)
    )
    is_own = own.rules == checkpoint.quantization.rules or (
        not own.rules and types in ("bfloat16", "float16")
    )
    return command_of(deployment, pools, model, None if is_own else types, checkpoint.context_length)
