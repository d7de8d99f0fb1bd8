"""The deployments that one platform allows, and the few of them that are worth simulating."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from perfdb.core.errors import PerfDBError, listing
from perfdb.core.plans import Mode, Role
from perfdb.serving.deployment import Deployment
from perfdb.serving.engines.registry import engine_of
from perfdb.serving.models.architectures.reading import architecture_of
from perfdb.serving.models.splits import parallelisms
from perfdb.serving.planner.curves import Curve, curve_of, within_limits
from perfdb.serving.planner.problem import Demand, Platform, Problem
from perfdb.serving.planner.sizing import Bounds

MAX_REPLICA_GPUS = 64
SHORTLISTED = 3  # of the replicas for each role, with attention DP and as many without
SHORTLISTED_PAIRS = 4  # of a replica that prefills and one that decodes


class Space(NamedTuple):
    """What there is to search on one platform. If it has no curves, its warning says why."""

    platform: Platform
    curves: list[Curve]
    shortlist: list[Bounds]  # for the load, if there is one; the smallest by formula come first
    warnings: list[str]
    refusal: PerfDBError | None = None  # if every replica that fits lacks a table


def space_of(problem: Problem, platform: Platform) -> Space:
    """A replica that lacks a table is passed over with a warning."""
    deployments, workload = _single_replicas(problem, platform), problem.workload
    settings, lengths = deployments[0].main.settings, workload.isl + workload.osl
    longest = int(lengths[settings.accepts(lengths)].max()) + settings.speculative_tokens
    limit = (settings.max_model_len or 0) if "max_model_len" in settings.given else 0

    def fits(deployment: Deployment) -> bool:
        """An engine starts only with room for one request of a stated max_model_len."""
        group = deployment.main
        starts = not limit or group.cache.longest_request(limit) == limit
        return bool(group.capacity(longest)) and starts and not group.overflow_gib

    if not (fitting := list(filter(fits, deployments))):
        where = f"the memory of {max(each.gpus for each in deployments)} GPUs of {platform.device.name}"
        cache = f", in a cache of {settings.kv_cache_tokens} tokens," if settings.kv_cache_tokens else ""
        warning = f"the model and one request of {max(longest, limit)} tokens{cache} do not fit in {where}"
        return Space(platform, [], [], [warning])
    unstaged = [each for each in fitting if each.main.replica.parallelism.pp_size == 1]
    if any(each.gpus <= platform.device.link_domain_gpus for each in unstaged):
        fitting = unstaged  # a pipeline is for a model that outgrows the fast links

    curves: list[Curve] = []
    missing: list[PerfDBError] = []
    for deployment in fitting:
        try:
            for each in filter(fits, _in_each_role(deployment, platform, problem.mode)):
                curves.append(curve_of(each, each.main.settings.role, problem.demand))
        except PerfDBError as error:
            if error.code != "not_found":
                raise
            missing.append(error)
    if not (curves or missing):
        return Space(platform, [], [], [f"no replica on {platform.device.name} can run in a pool of its own"])
    if not curves:
        return Space(platform, [], [], [str(missing[0])], missing[0])
    warnings = [f"{len(missing)} of {len(fitting)} layouts were not searched: {each}" for each in missing[:1]]
    return Space(platform, curves, _shortlist(curves, problem.demand) if problem.has_load else [], warnings)


def _single_replicas(problem: Problem, platform: Platform) -> list[Deployment]:
    """Sizes that the query gives are kept to, even if a search would not try them."""
    checkpoint, architecture = problem.checkpoint, architecture_of(problem.checkpoint.config)
    given = {
        name: n for name, n in problem.sizes.items() if architecture.experts or not name.startswith("moe")
    }
    most = min(problem.max_gpus, MAX_REPLICA_GPUS)
    splits = [
        split._asdict()
        for split in parallelisms(architecture, checkpoint.quantization, platform.device, most)
        if engine_of(platform.framework).can_run(split) and given.items() <= split._asdict().items()
    ]
    deployments, refusals = [], []
    for split in splits or [given]:
        try:
            deployments.append(platform.deploy(split))
        except PerfDBError as error:
            if error.code != "unsupported":  # that is the engine's refusal of this one layout
                raise
            refusals.append(error)
    if not deployments:
        raise refusals[0]
    if deployments[0].gpus > problem.max_gpus:
        raise PerfDBError(
            f"with {listing(given)} as given, a replica has {deployments[0].gpus} GPUs, over max_gpus"
        )
    return deployments


def _in_each_role(deployment: Deployment, platform: Platform, mode: Mode | None) -> Iterator[Deployment]:
    """Builds the replica again for each of two pools, where it has other settings, kernels and memory."""
    if mode != "disaggregated":
        yield deployment
    if mode == "aggregated":
        return
    try:
        pair = platform.deploy(deployment.main.replica.parallelism._asdict() | {"prefill_replicas": 1})
    except PerfDBError as error:
        if error.code != "unsupported":
            raise
    else:
        yield from (replace(pair, main=group, prefill=None) for group in pair.groups)


def _shortlist(curves: Sequence[Curve], demand: Demand) -> list[Bounds]:
    """The formulas are roughest for attention ranks, so replicas with and without them are ranked apart."""
    curves = list(within_limits(curves, demand))

    def best(role: Role) -> list[Curve]:
        found: list[Curve] = []
        for has_ranks in (False, True):
            kind = [each for each in curves if each.role == role and (each.ranks > 1) == has_ranks]
            kind.sort(key=lambda each: _size(Bounds((each,), demand)))
            by_shape = {(each.gpus, each.ranks): each for each in reversed(kind)}  # its best split of experts
            found += [each for each in kind if by_shape[each.gpus, each.ranks] is each][:SHORTLISTED]
        return found

    singles = [Bounds((each,), demand) for each in best("both")]
    pairs = [Bounds((prefill, decode), demand) for prefill in best("prefill") for decode in best("decode")]
    return sorted(singles + sorted(pairs, key=_size)[:SHORTLISTED_PAIRS], key=_size)


def _size(bounds: Bounds) -> tuple[float, float]:
    """Counts GPUs in whole replicas, and to break ties, in parts of them."""
    return bounds.gpus(bounds.guess), bounds.gpus(bounds.needs)
