"""A simulated deployment, as a plan reports it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from perfdb.core.plans import Option, Pool, Role, Statistic
from perfdb.serving.accuracy import accuracy_of
from perfdb.serving.cost.overheads import Accuracy
from perfdb.serving.deployment import Deployment
from perfdb.serving.describing import description
from perfdb.serving.engines.commands import command_of
from perfdb.serving.manifests.targets import files_of
from perfdb.serving.models.checkpoints.checkpoint import CONFIG_FILE
from perfdb.serving.models.replica import GIB
from perfdb.serving.planner.evaluation import MEAN_TPOT, MEAN_TTFT, Evaluation
from perfdb.serving.planner.problem import Problem
from perfdb.serving.prices import costs_of
from perfdb.serving.simulator.breakdown import extrapolated_share, mean_steps
from perfdb.serving.simulator.pool import ServerPool
from perfdb.serving.validated import unchecked
from perfdb.serving.workloads.workload import Metric

UNNAMED_MODEL = "PATH_TO_CHECKPOINT"
SEARCHED = ("tp_size", "pp_size", "dp_size", "ep_size", "replicas")  # the endings of those fields' names


def option_of(found: Evaluation, problem: Problem) -> Option:
    deployment, steps = found.deployment, mean_steps(found.outcome.pools)
    described: Mapping[str, Any] = description(deployment)
    isl, osl = problem.workload.isl, problem.workload.osl
    tokens_per_s = found.requests_per_s * float((osl * deployment.main.settings.accepts(isl + osl)).mean())
    pools = [_pool(found, place) for place in range(len(deployment.groups))]
    workload = replace(
        problem.workload, concurrency=found.load.get("concurrency", problem.workload.concurrency)
    )
    reasons = unchecked(deployment, workload, found.limits)
    return Option(
        mode=deployment.mode,
        device=deployment.main.replica.device.name,
        gpus=deployment.gpus,
        ttft_ms=found.latencies_ms[MEAN_TTFT],
        tpot_ms=found.latencies_ms[MEAN_TPOT],
        tokens_per_s_per_gpu=tokens_per_s / deployment.gpus,
        requests_per_s=found.requests_per_s,
        validated=not reasons,
        unchecked=reasons,
        extrapolated_share=extrapolated_share(steps),
        pools=pools,
        framework=deployment.framework,
        version=deployment.version,
        gemm_dtype=described["gemm_dtype"],
        moe_dtype=described.get("moe_dtype"),
        kv_cache_dtype=described["kv_cache_dtype"],
        **costs_of(deployment, problem.prices, tokens_per_s)._asdict(),
        latencies=_statistics(found, accuracy_of(deployment, steps), problem.demand.osl),
        simulated_share=found.share,
        borrowed=deployment.is_borrowed,
        query=_query(found, described, problem),
        **_launching(deployment, described, problem),
    )


def _pool(found: Evaluation, place: int) -> Pool:
    group = found.deployment.groups[place]
    roles: tuple[Role, ...] = ("prefill", "decode") if found.deployment.prefill else ("both",)
    split, has_experts = group.replica.parallelism, bool(group.replica.architecture.experts)
    return Pool(
        role=roles[place],
        workers=group.count,
        tp_size=split.tp_size,
        attention_dp_size=split.attention_dp_size,
        moe_tp_size=split.moe_tp_size if has_experts else None,
        moe_ep_size=split.moe_ep_size if has_experts else None,
        batch_size=max(1, math.ceil(found.in_flight[place] / (group.count * split.attention_dp_size))),
        memory_gib=_peak_memory_gib(found.outcome.pools[place]),
        pp_size=split.pp_size,
    )


def _peak_memory_gib(pool: ServerPool) -> float:
    blocks = max(rank.cache.capacity - rank.cache.least_free for rank in pool.ranks)
    return (
        pool.group.memory.weights_gib
        + pool.group.memory.workspace_gib
        + (blocks * pool.layout.block_bytes + pool.layout.reserved_bytes) / GIB
    )


def _statistics(found: Evaluation, accuracy: Accuracy, osl: int) -> list[Statistic]:
    """A percentile takes the relative interval of its mean. Unlimited TTFT and TPOT are given as means."""
    ttft_ms, tpot_ms = found.latencies_ms[MEAN_TTFT], found.latencies_ms[MEAN_TPOT]
    e2e = accuracy.end_to_end(ttft_ms / (ttft_ms + (osl - 1) * tpot_ms))
    ranges = {"ttft_ms": accuracy.ttft, "tpot_ms": accuracy.tpot, "itl_ms": accuracy.tpot, "e2e_ms": e2e}
    means = [MEAN_TTFT, MEAN_TPOT] if tpot_ms else [MEAN_TTFT]

    def statistic(metric: Metric) -> Statistic:
        value_ms, (low, high) = found.latencies_ms[metric], ranges[metric.latency]
        return Statistic(metric.name, value_ms, value_ms * low, value_ms * high, found.limits.get(metric))

    limited = {metric.latency for metric in found.limits}
    metrics = [*found.limits, *(mean for mean in means if mean.latency not in limited)]
    return [statistic(metric) for latency in ranges for metric in metrics if metric.latency == latency]


def _query(found: Evaluation, described: Mapping[str, Any], problem: Problem) -> dict[str, Any]:
    """Joins what the user gave and what the search chose. Defaults stay unstated, as in the search."""
    query = dict(problem.platform_of(found.deployment).query)
    if problem.resized:
        query["num_requests"] = len(problem.workload)
    query["calibration"] = found.deployment.calibration  # which applies to one engine only
    query |= {name: value for name, value in described.items() if name.endswith(SEARCHED)}
    return {name: value for name, value in {**query, **found.load}.items() if value is not None}


def _launching(deployment: Deployment, described: Mapping[str, Any], problem: Problem) -> dict[str, Any]:
    """Returns the option's command, and its files if the plan has a target."""
    checkpoint, own = problem.checkpoint, problem.stored_quantization
    model = problem.model_path or (checkpoint.name if checkpoint.name != CONFIG_FILE else UNNAMED_MODEL)
    types = " and ".join(
        dict.fromkeys(described[name] for name in ("gemm_dtype", "moe_dtype") if name in described)
    )
    is_own = own.rules == checkpoint.quantization.rules or (
        not own.rules and types in ("bfloat16", "float16")
    )
    requantized = None if is_own else types
    files = problem.target and files_of(problem.target, deployment, model, requantized, problem.image)
    return {"command": command_of(deployment, model, requantized), **(files._asdict() if files else {})}
