"""What real runs have checked. An answer is `validated` if it rests on nothing else."""

import tomllib
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from perfdb.core.devices import find_device
from perfdb.core.errors import listing
from perfdb.core.names import DEFAULT_DTYPE
from perfdb.serving.deployment import Deployment, ReplicaGroup
from perfdb.serving.models.replica import Replica
from perfdb.serving.workloads.workload import Metric, Workload


class CheckedReplica(NamedTuple):
    """Real runs of one model on a GPU and an engine, with up to `max_gpus` in a replica."""

    device: str
    framework: str
    max_gpus: int
    features: list[str]


class CheckedEngine(NamedTuple):
    """What real runs of an engine have checked on any GPU, since it is the scheduler's doing."""

    first_unchecked_release: str
    longest_prompt: int
    highest_percentiles: dict[str, float]  # of each latency that real runs gave
    features: list[str]


def unchecked(deployment: Deployment, workload: Workload, limits: Iterable[Metric]) -> list[str]:
    """Names all that an answer rests on and no real run has checked."""
    found = unchecked_replicas(deployment)
    if checked := _checked_engines().get(deployment.framework):
        for group in deployment.groups:
            found += _unchecked_scheduling(group, workload, checked)
    if deployment.main.count > 1 and not deployment.prefill:
        found.append(f"several replicas behind a {deployment.router} router")
    highest = checked.highest_percentiles if checked else {}
    found += [
        f"a limit on {metric.name}"
        for metric in limits
        if metric.latency not in highest or (metric.percentile or 0) > highest[metric.latency]
    ]
    return list(dict.fromkeys(found))


def unchecked_replicas(deployment: Deployment) -> list[str]:
    """Names what is unchecked in the model and its layout on the GPUs, whatever the traffic."""
    found = ["borrowed tables"] * deployment.is_borrowed + ["separate prefill"] * bool(deployment.prefill)
    for group in deployment.groups:
        found += _unchecked_replica(group.replica, deployment.framework)
    return list(dict.fromkeys(found))


def _unchecked_replica(replica: Replica, framework: str) -> list[str]:
    """One model's runs must cover all of it. Else this names how it differs from the nearest of them."""
    platform, gpus = f"{framework} on {replica.device.name}", replica.parallelism.gpus
    features = _replica_features(replica)
    differences = [
        [feature for feature in features if feature not in checked.features]
        + [f"{gpus} GPUs a replica"] * (gpus > checked.max_gpus)
        for checked in _checked_replicas()
        if checked.framework == framework and find_device(checked.device) == replica.device
    ]
    if not differences:
        return [platform]
    nearest = min(differences, key=len)
    return [f"such a model with {listing(nearest, separator=' and ')}, for {platform}"] if nearest else []


def _replica_features(replica: Replica) -> list[str]:
    model, split = replica.architecture, replica.parallelism
    weights = {replica.main_dtype(role) for role in (("dense", "experts") if model.experts else ("dense",))}
    return [
        *_mixers(replica),
        "experts" if model.experts else "no experts",
        *sorted(
            {f"{dtype.removesuffix('_block')} weights" for dtype in weights - {DEFAULT_DTYPE, "float16"}}
        ),
        *[f"{replica.kv_cache_dtype} cache"] * (replica.kv_cache_dtype not in (DEFAULT_DTYPE, "float16")),
        *["attention DP"] * (split.attention_dp_size > 1),
        *["a pipeline"] * (split.pp_size > 1),
    ]


def _mixers(replica: Replica) -> list[str]:
    return sorted({block.kind for block, _ in replica.architecture.groups if block.mixes_tokens})


def _unchecked_scheduling(group: ReplicaGroup, workload: Workload, checked: CheckedEngine) -> Iterator[str]:
    settings, engine = group.settings, group.engine
    has_hits = settings.reuses(workload)
    in_use = {
        "an open loop": workload.concurrency is None,
        "speculative decoding": settings.speculative_tokens > 0,
        "a host cache": settings.has_host_cache,
        "windows or states in a host cache": settings.has_host_cache and not group.cache.is_uniform,
        "no CUDA graphs": not settings.max_graph_tokens,
        "no overlapped scheduling": not settings.overlap_scheduling,
        "perfdb's decode": settings.runs_perfdb_decode,
        "mixed chunks": settings.mixed_chunk and engine.scheduler.SEPARATES_PROMPTS,
        **{f"prefix hits in {mixer}": has_hits for mixer in _mixers(group.replica)},
    }
    for feature, is_used in in_use.items():
        if is_used and feature not in checked.features:
            yield f"{engine.name} with {feature}"
    if settings.is_since(checked.first_unchecked_release):
        yield f"{engine.name} {settings.engine_version}"
    if workload.isl.max() > checked.longest_prompt:
        yield f"{engine.name} with prompts of over {checked.longest_prompt:,} tokens"


@cache
def _checked_replicas() -> list[CheckedReplica]:
    return [CheckedReplica(**entry) for entry in _stated()["replicas"]]


@cache
def _checked_engines() -> dict[str, CheckedEngine]:
    return {name: CheckedEngine(**entry) for name, entry in _stated()["engines"].items()}


def _stated() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("validated.toml").read_text(encoding="utf-8"))
