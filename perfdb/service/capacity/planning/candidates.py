"""The replicas that one device and engine allow, each in the roles that it could play."""

from collections.abc import Callable
from typing import NamedTuple

from perfdb.core.errors import PerfDBError, listing
from perfdb.core.plans import Role
from perfdb.service.capacity.fields import DeploymentFields
from perfdb.service.capacity.planning.brief import Brief, Platform
from perfdb.serving.deployment import Deployment
from perfdb.serving.engines.commands import can_run
from perfdb.serving.models.architectures.reading import architecture_of
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.splits import parallelisms
from perfdb.serving.planner.screening import Candidate, candidate_of
from perfdb.serving.planner.search import designs
from perfdb.serving.planner.sizing import Design

DeploymentOf = Callable[[DeploymentFields], Deployment]

MAX_REPLICA_GPUS = 64
ROLES: dict[str | None, tuple[Role, ...]] = {
    "aggregated": ("both",),
    "disaggregated": ("prefill", "decode"),
    None: ("both", "prefill", "decode"),
}


class Screened(NamedTuple):
    platform: Platform
    candidates: list[Candidate]
    designs: list[Design]  # for the load, if there is one
    warnings: list[str]
    was_searched: bool = False  # if not, the warning says why
    refusal: PerfDBError | None = None  # if every replica that fits lacks a table


def screened(brief: Brief, platform: Platform, deployment_of: DeploymentOf) -> Screened:
    """A replica that lacks a table is passed over with a warning."""
    deployments = _deployments(brief, platform, deployment_of)
    longest = int((brief.workload.isl + brief.workload.osl).max()) + (brief.fields.speculative_tokens or 0)
    fitting = [each for each in deployments if each.main.capacity(longest) and not each.main.overflow_gib]
    if not fitting:
        most = max(deployment.gpus for deployment in deployments)
        where = f"the memory of {most} GPUs of {platform.device.name}"
        stated = brief.fields.kv_cache_tokens
        held = f"one request of {longest} tokens" + (f", in a cache of {stated} tokens," if stated else "")
        return Screened(platform, [], [], [f"the model and {held} do not fit in {where}"])
    unstaged = [deployment for deployment in fitting if deployment.main.replica.parallelism.pp_size == 1]
    if any(deployment.gpus <= platform.device.link_domain_gpus for deployment in unstaged):
        fitting = unstaged  # a pipeline is for a model that outgrows the fast links

    found: list[Candidate] = []
    missing: list[PerfDBError] = []
    for deployment in fitting:
        try:
            found += [candidate_of(deployment, role, brief.demand) for role in ROLES[brief.fields.mode]]
        except PerfDBError as error:
            if error.code != "not_found":
                raise
            missing.append(error)
    if len(missing) == len(fitting):
        return Screened(platform, [], [], [str(missing[0])], refusal=missing[0])
    warnings = (
        [f"{len(missing)} of {len(fitting)} layouts were not searched: {missing[0]}"] if missing else []
    )
    designed = designs(found, brief.demand) if brief.has_load else []
    return Screened(platform, found, designed, warnings, was_searched=True)


def _deployments(brief: Brief, platform: Platform, deployment_of: DeploymentOf) -> list[Deployment]:
    """Sizes that the query gives are kept to, even if a search would not try them."""
    fields, architecture = brief.fields, architecture_of(brief.checkpoint.config)
    shared = {name: value for name, value in fields if name in DeploymentFields.model_fields}
    shared |= {"device": platform.given_device, "framework": platform.framework}
    names = [name for name in Parallelism._fields if architecture.experts or not name.startswith("moe")]
    given = {name: shared[name] for name in names if shared[name]}
    most = min(fields.max_gpus, MAX_REPLICA_GPUS)
    splits = [
        split._asdict()
        for split in parallelisms(architecture, brief.checkpoint.quantization, platform.device, most)
        if can_run(platform.framework, split) and given.items() <= split._asdict().items()
    ]
    deployments = [
        deployment_of(DeploymentFields.model_construct(**shared | split)) for split in splits or [given]
    ]
    if deployments[0].gpus > fields.max_gpus:
        raise PerfDBError(
            f"with {listing(given)} as given, a replica has {deployments[0].gpus} GPUs, over max_gpus"
        )
    return deployments
