"""A simulated deployment, as a plan reports it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from perfdb.core.plans import Option, Pool, Statistic
from perfdb.serving.accuracy import accuracy_of, size_error
from perfdb.serving.commands import command_of
from perfdb.serving.cost.overheads import Accuracy
from perfdb.serving.deployment import Deployment
from perfdb.serving.describing import description, pricing_warnings
from perfdb.serving.engines.registry import release_of
from perfdb.serving.manifests.targets import files_of
from perfdb.serving.models.checkpoints.checkpoint import CONFIG_FILE, Checkpoint
from perfdb.serving.models.replica import GIB
from perfdb.serving.planner.problem import Fields, Platform, Problem
from perfdb.serving.prices import costs_of
from perfdb.serving.simulator.breakdown import extrapolated_share, mean_steps
from perfdb.serving.simulator.loop import Outcome
from perfdb.serving.simulator.pool import ServerPool
from perfdb.serving.simulator.verdict import Limits, Verdict
from perfdb.serving.validated import unchecked, unchecked_replicas
from perfdb.serving.workloads.workload import Metric, Workload

MEAN_TTFT, MEAN_TPOT, MEAN_E2E = (Metric(name, None) for name in ("ttft_ms", "tpot_ms", "e2e_ms"))
UNNAMED_MODEL = "PATH_TO_CHECKPOINT"
SIZES = ("tp_size", "pp_size", "dp_size", "ep_size", "replicas")  # the endings of those fields' names


class Figures(NamedTuple):
    """What a deployment did with a load."""

    deployment: Deployment
    workload: Workload
    outcome: Outcome
    latencies_ms: Mapping[Metric, float]  # mean TTFT and TPOT, and all that are limited; 0 if there is none
    requests_per_s: float
    tokens_per_s: float
    in_flight: list[float]  # requests in each pool
    sustained: Mapping[Metric, float]  # each limited latency over its limit, at worst if the load is repeated


class Offer(NamedTuple):
    """An option, with what it takes to rank it and to lead with it."""

    option: Option
    platform: int  # its place among the problem's
    doubts: int  # how many things make its size a guess
    error: float  # the factor by which it may be too small
    has_checked_layout: bool
    warnings: list[str]
    rejected: int  # of the problem's requests, as beyond max_model_len


def figures_of(deployment: Deployment, verdict: Verdict) -> Figures:
    run, rate = verdict.own, verdict.requests_per_s
    metrics = (*run.limits, MEAN_TTFT, MEAN_TPOT, MEAN_E2E)
    latencies_ms = {metric: float(np.nan_to_num(run.outcome.latency_ms(metric))) for metric in metrics}
    ttft_ms, e2e_ms = latencies_ms[MEAN_TTFT], latencies_ms[MEAN_E2E]
    stays_ms = [ttft_ms, e2e_ms - ttft_ms] if deployment.prefill else [e2e_ms]
    in_flight = [rate * stay_ms / 1000 for stay_ms in stays_ms]  # by Little's law
    return Figures(
        deployment,
        run.workload,
        run.outcome,
        latencies_ms,
        rate,
        verdict.tokens_per_s,
        in_flight,
        verdict.excess,
    )


def offer_of(found: Figures, searched: Fields, platform: Platform, problem: Problem) -> Offer:
    """`searched` has the fields that the search chose, and None for those of the query that they replace."""
    deployment, steps = found.deployment, mean_steps(found.outcome.pools)
    described: Mapping[str, Any] = description(deployment)
    accuracy, doubts = accuracy_of(deployment, steps), _doubts(deployment)
    reasons = unchecked(deployment, found.workload, problem.limits)
    sizes = {name: value for name, value in described.items() if name.endswith(SIZES)}
    # Defaults stay unstated, as in the search. A calibration applies to one engine only.
    query = {**platform.query, "calibration": deployment.calibration, **searched, **sizes}
    option = Option(
        mode=deployment.mode,
        device=deployment.main.replica.device.name,
        gpus=deployment.gpus,
        ttft_ms=found.latencies_ms[MEAN_TTFT],
        tpot_ms=found.latencies_ms[MEAN_TPOT],
        tokens_per_s_per_gpu=found.tokens_per_s / deployment.gpus,
        requests_per_s=found.requests_per_s,
        validated=not reasons,
        unchecked=reasons,
        extrapolated_share=extrapolated_share(steps),
        pools=[_pool(found, place) for place in range(len(deployment.groups))],
        framework=deployment.framework,
        version=deployment.version,
        release=release_of(described),
        gemm_dtype=described["gemm_dtype"],
        moe_dtype=described.get("moe_dtype"),
        kv_cache_dtype=described["kv_cache_dtype"],
        **costs_of(deployment, problem.prices, found.tokens_per_s)._asdict(),
        latencies=_statistics(found, accuracy, problem.limits),
        simulated_share=1,
        borrowed=deployment.is_borrowed,
        query={name: value for name, value in query.items() if value is not None},
        router=deployment.router,
        spare_replicas=problem.spare_replicas,
        listed=dict(platform.listed),
        doubt=" and ".join(doubts),
        **_launching(deployment, described, platform.checkpoint, problem),
    )
    warnings = [*deployment.warnings, *pricing_warnings(deployment, steps)]
    place, is_checked = problem.platforms.index(platform), not unchecked_replicas(deployment)
    rejected = int((~deployment.main.settings.accepts(problem.workload.isl + problem.workload.osl)).sum())
    return Offer(option, place, len(doubts), size_error(deployment, steps), is_checked, warnings, rejected)


def _doubts(deployment: Deployment) -> list[str]:
    """A calibration of the deployment itself leaves none."""
    doubts = {
        "borrowed tables": deployment.is_borrowed,
        "the roofline": deployment.prior == "roofline",
        "separate prefill": deployment.prefill is not None,
    }
    return [] if deployment.is_calibrated else [name for name, applies in doubts.items() if applies]


def _pool(found: Figures, place: int) -> Pool:
    group = found.deployment.groups[place]
    split, has_experts = group.replica.parallelism, bool(group.replica.architecture.experts)
    return Pool(
        role=group.settings.role,
        workers=group.count,
        tp_size=split.tp_size,
        attention_dp_size=split.attention_dp_size,
        moe_tp_size=split.moe_tp_size if has_experts else None,
        moe_ep_size=split.moe_ep_size if has_experts else None,
        batch_size=max(1, math.ceil(found.in_flight[place] / (group.count * split.attention_dp_size))),
        memory_gib=_peak_memory_gib(found.outcome.pools[place]),
        pp_size=split.pp_size,
        device=group.replica.device.name,
    )


def _peak_memory_gib(pool: ServerPool) -> float:
    blocks = max(rank.cache.capacity - rank.cache.least_free for rank in pool.ranks)
    return (
        pool.group.memory.weights_gib
        + pool.group.memory.workspace_gib
        + (blocks * pool.layout.block_bytes + pool.layout.reserved_bytes) / GIB
    )


def _statistics(found: Figures, accuracy: Accuracy, limits: Limits) -> list[Statistic]:
    """A percentile takes the relative interval of its mean. Unlimited TTFT and TPOT are given as means."""
    ttft_ms, tpot_ms = found.latencies_ms[MEAN_TTFT], found.latencies_ms[MEAN_TPOT]
    e2e = accuracy.end_to_end(ttft_ms / (ttft_ms + (float(found.workload.osl.mean()) - 1) * tpot_ms))
    ranges = {"ttft_ms": accuracy.ttft, "tpot_ms": accuracy.tpot, "itl_ms": accuracy.tpot, "e2e_ms": e2e}
    means = [MEAN_TTFT, MEAN_TPOT] if tpot_ms else [MEAN_TTFT]

    def statistic(metric: Metric) -> Statistic:
        value_ms, (low, high) = found.latencies_ms[metric], ranges[metric.latency]
        worst_ms = max(value_ms, found.sustained.get(metric, 0) * limits.get(metric, 0))
        return Statistic(metric.name, value_ms, value_ms * low, worst_ms * high, limits.get(metric))

    limited = {metric.latency for metric in limits}
    metrics = [*limits, *(mean for mean in means if mean.latency not in limited)]
    return [statistic(metric) for latency in ranges for metric in metrics if metric.latency == latency]


def _launching(
    deployment: Deployment, described: Mapping[str, Any], checkpoint: Checkpoint, problem: Problem
) -> dict[str, Any]:
    """Returns the option's command, and its files if the plan has a target."""
    own = problem.stored_quantization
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
