"""A deployment as the fields that would give it again, and what to tell of its simulation."""

from collections.abc import Iterator

from perfdb.core.errors import PerfDBError, listing
from perfdb.model.latency.model import EXTRAPOLATED
from perfdb.serving.accuracy import DISAGGREGATED_WARNING, unmeasured
from perfdb.serving.deployment import Deployment, ReplicaGroup
from perfdb.serving.engines.settings import Settings
from perfdb.serving.simulator.breakdown import MeanStep
from perfdb.serving.workloads.workload import Workload

Description = dict[str, str | int | float | bool]

EXTEND_CONTEXT = "extend the checkpoint's context to that, as with YaRN"
MULTI_HOST = "traffic between hosts is priced by formula, and the few real runs that have it were slower"
UNMEASURED_SHARING = (
    "no rows of perfdb's decode on this GPU with kv_cache_dtype {dtype} share prefixes, so it gains no more "
    "from them here than the engine's kernel would; `perfdb collect generation_mla --impl triton "
    "--kv-cache-dtype {dtype} --sweep shared` measures them"
)
NOTABLE_SHARE = 0.05  # of a step; less than this that is extrapolated gets no warning


def description(deployment: Deployment) -> Description:
    main = deployment.main
    replica = main.replica
    fields: Description = {
        "model": deployment.model,
        "device": replica.device.name,
        "framework": deployment.framework,
    }
    if deployment.version:
        fields["version"] = deployment.version
    fields |= _sizes(main)
    fields["gemm_dtype"] = replica.main_dtype("dense")
    if replica.architecture.experts:
        fields["moe_dtype"] = replica.main_dtype("experts")
    fields["kv_cache_dtype"] = replica.kv_cache_dtype
    first, last = (
        each.settings.stated_settings() | {"memory_fraction": each.memory.memory_fraction}
        for each in (deployment.groups[0], main)
    )
    # A setting applies to both pools, so one in which they differ is left to the engine again.
    fields |= {name: value for name, value in last.items() if first.get(name) == value}
    if deployment.is_borrowed:
        fields["borrow"] = True
    if not deployment.overheads.tokenize_us:
        fields["token_ids"] = True
    if deployment.calibration:
        fields["calibration"] = deployment.calibration
    if main.count > 1 or deployment.prefill:
        fields |= {"replicas": main.count, "router": deployment.router}
    if deployment.prefill:
        fields["prefill_replicas"] = deployment.prefill.count
        if deployment.prefill.replica.device != replica.device:
            fields["prefill_device"] = deployment.prefill.replica.device.name
        fields |= {f"prefill_{name}": size for name, size in _sizes(deployment.prefill).items()}
    return fields


def calibrated_description(deployment: Deployment) -> Description:
    """All models that come as configs have one name, so their sizes tell them apart."""
    return description(deployment) | {"parameters": deployment.main.replica.architecture.parameters}


def does_not_fit(group: ReplicaGroup, length: int) -> PerfDBError:
    """Explains why the group's cache cannot hold a request of this length."""
    if group.settings.kv_cache_tokens and group.holds_weights:
        return PerfDBError(
            f"a request of {length} tokens does not fit in kv_cache_tokens {group.settings.kv_cache_tokens}"
        )
    memory, replica = group.memory, group.replica
    needed_gib = memory.weights_gib + memory.workspace_gib + group.cache_layout(length).needed_gib(length)
    who = "one GPU" if replica.parallelism.gpus == 1 else f"with {replica.parallelism.gpus} GPUs, each"
    return PerfDBError(
        f"the model does not fit in memory ({memory.usable_gib:.1f} GiB usable on {replica.device.name}): "
        f"{who} needs {needed_gib:.1f} GiB for a single request of {length} tokens, "
        f"{memory.weights_gib:.1f} GiB of it weights; use more GPUs, or narrower types"
    )


def context_warnings(deployment: Deployment, workload: Workload) -> Iterator[str]:
    """Counts the requests beyond `max_model_len`, and names the cure. If all are, it refuses the load."""
    settings, context = deployment.main.settings, deployment.main.replica.architecture.context_length
    lengths = workload.isl + workload.osl
    if 0 < context < (settings.max_model_len or 0):
        yield f"max_model_len exceeds the model's context length of {context:,} tokens, so {EXTEND_CONTEXT}"
    if not (rejected := int((~settings.accepts(lengths)).sum())):
        return
    longest = int(lengths.max())
    limit = "the model's context length" if settings.max_model_len == context else "its limit"
    cure = f"give max_model_len {longest}" + (f", and {EXTEND_CONTEXT}" if 0 < context < longest else "")
    if not settings.chunked_prefill and settings.max_model_len == settings.max_num_batched_tokens:
        cure = "allow chunked_prefill"
    reason = f"isl + osl exceeds {limit}, a max_model_len of {settings.max_model_len}"
    if rejected == len(workload):
        raise PerfDBError(f"the engine rejects every request, as {reason}; {cure}")
    yield f"{rejected:,} of {len(workload):,} requests are rejected, as {reason}; to serve them, {cure}"


def setting_warnings(deployment: Deployment, given: Settings[None], workload: Workload) -> Iterator[str]:
    """Tells where the engine does not do what a user would take for granted."""
    group, stated = deployment.groups[0], given.stated_settings()
    settings, engine = group.settings, f"{group.engine.title} {group.settings.engine_version}"
    for name, value in stated.items():
        for each in deployment.groups:
            if (used := getattr(each.settings, name)) != value:
                which = (
                    f"a replica of the {each.settings.role} pool" if deployment.prefill else "this replica"
                )
                yield f"{engine} cannot run {which} with {name} {value}, so it has {used}"
    yield from group.cache.warnings(engine, workload)
    if overflow_gib := max(each.overflow_gib for each in deployment.groups):
        yield f"with so many kv_cache_tokens, a replica exceeds the GPU's memory by {overflow_gib:.1f} GiB"
    is_shared = settings.runs_perfdb_decode and settings.reuses(workload)
    if is_shared and not deployment.main.step_model.has_measured_sharing:
        yield UNMEASURED_SHARING.format(dtype=deployment.main.replica.kv_cache_dtype)
    if settings.speculative_tokens and given.acceptance_length is None:
        length = settings.acceptance_length
        yield f"acceptance_length is taken to be {length:.2f}; give your own, as it depends on the text"


def pricing_warnings(deployment: Deployment, steps: list[MeanStep]) -> list[str]:
    return list(dict.fromkeys(_pricing_warnings(deployment, steps)))


def _pricing_warnings(deployment: Deployment, steps: list[MeanStep]) -> Iterator[str]:
    if deployment.prefill and not deployment.is_calibrated:
        yield DISAGGREGATED_WARNING
    if deployment.measured and not deployment.is_calibrated:
        yield f"the calibration's runs were {deployment.measured.mode}, so the intervals are not narrowed"
    for step in steps:
        yield from step.costs.warnings
        for each in unmeasured(deployment, step):
            if each.octaves >= 1:
                yield f"{each.text}, so the intervals are wider"
        beyond = [part for part in step.costs.parts if part.source[0] == EXTRAPOLATED]
        if (share := sum(part.latency_ms[0] for part in beyond) / step.costs.gpu_ms[0]) > NOTABLE_SHARE:
            names = listing(part.name for part in beyond)
            yield f"{share:.0%} of a {step.phase} step lies beyond the measured shapes: {names}"
    if any(group.replica.joined_gpus > group.replica.device.link_domain_gpus for group in deployment.groups):
        yield MULTI_HOST


def _sizes(group: ReplicaGroup) -> dict[str, int]:
    sizes = group.replica.parallelism._asdict()
    has_experts = bool(group.replica.architecture.experts)
    return {name: size for name, size in sizes.items() if has_experts or not name.startswith("moe")}
