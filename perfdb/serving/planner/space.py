"""The layouts that one platform allows, each with what the formulas say of its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

from perfdb.core.errors import PerfDBError, counted, listing
from perfdb.core.plans import Mode, Role
from perfdb.serving.deployment import Deployment, ReplicaGroup
from perfdb.serving.engines.registry import engine_of
from perfdb.serving.models.architectures.reading import architecture_of
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.splits import parallelisms
from perfdb.serving.planner import tuning
from perfdb.serving.planner.curves import Curve, curve_of, least_replicas, needed_replicas
from perfdb.serving.planner.problem import Demand, Fields, Platform, Problem, demand_of
from perfdb.serving.prices import price_of
from perfdb.serving.workloads.workload import Workload

MAX_REPLICA_GPUS = 64
MEMORY_ERROR_GIB = 0.5  # engines' logs have up to about this much less room for the cache than is predicted
PAIRED = {"prefill_replicas": 1}
ROLES: dict[Mode, tuple[Role, ...]] = {"aggregated": ("both",), "disaggregated": ("prefill", "decode")}
CLEARLY_BETTER = 1.1  # by formula; for less, the tuning that suits most loads is the one to start from


@dataclass(frozen=True, eq=False)
class Layout:
    """How the replicas of a deployment are split. Each tuple has an entry a pool, in a request's order."""

    fields: Fields
    gpus: tuple[int, ...]  # of one replica
    prices: tuple[float, ...]  # of one replica, or its GPUs where there are none
    needs: tuple[float, ...]  # the replicas that the formulas expect the load to take
    least: tuple[float, ...]  # a bound: fewer could not do under any tuning
    start: Fields  # the tuning to try first

    def gpus_for(self, spare_replicas: int, is_idle: bool) -> int:
        """Returns the GPUs that the formulas expect the load to take, or else those of the smallest size."""
        counts = (spare_replicas + (1 if is_idle else math.ceil(need)) for need in self.needs)
        return sum(count * gpus for count, gpus in zip(counts, self.gpus, strict=True))


@dataclass
class Space:
    """What there is to search on one platform. If it has no curves, its warning says why."""

    platform: Platform
    demand: Demand
    curves: list[Curve] = field(default_factory=list)  # with the engine's defaults, where those fit
    cramped: list[Curve] = field(default_factory=list)  # those of them that fit only when they are tuned
    layouts: dict[Mode, list[Layout]] = field(default_factory=dict)  # that may meet the limits
    warnings: list[str] = field(default_factory=list)
    refusal: PerfDBError | None = None  # if the engine runs no replica, or each that fits lacks a table


class _Pool(NamedTuple):
    """One replica in one role, under the tuning that the formulas prefer."""

    split: Fields
    curve: Curve
    start: Fields
    need: float
    least: float


def space_of(problem: Problem, platform: Platform) -> Space:
    """A replica that lacks a table is passed over with a warning."""
    try:
        splits, untried = splits_of(problem, platform), 0
        first = platform.deploy(splits[0] | _pairing(platform))
    except PerfDBError as error:
        if error.code != "unsupported":
            raise
        return Space(platform, Demand(0, 0, 0, None, None, {}, {}), warnings=[str(error)], refusal=error)
    space = Space(platform, demand_of(problem, first))
    pools: list[_Pool] = []
    missing: list[PerfDBError] = []
    for split in splits:
        if split.get("pp_size", 1) > 1 and _has_linked_replica(space):
            untried += 1  # a pipeline is for a model that outgrows the fast links
            continue
        try:
            pools += _pools(problem, space, split)
        except PerfDBError as error:
            if error.code != "not_found":
                raise
            missing.append(error)
    if missing and not space.curves:
        space.warnings, space.refusal = [str(missing[0])], missing[0]
    elif missing:
        space.warnings = [
            f"{len(missing)} of {len(splits) - untried} layouts were not searched: {missing[0]}"
        ]
    elif not space.curves:
        space.warnings = [_why_none_fits(problem, platform, splits, first)]
    if problem.has_load:
        by_role = {
            role: [each for each in pools if each.curve.role == role]
            for role in ("both", "prefill", "decode")
        }
        pairs = product(_unbeaten(by_role["prefill"]), _unbeaten(by_role["decode"]))
        space.layouts = {
            "aggregated": [_layout(problem, space, each) for each in by_role["both"]],
            "disaggregated": [_layout(problem, space, *pair) for pair in pairs],
        }
    return space


def fits(group: ReplicaGroup, workload: Workload) -> bool:
    """An engine starts only with room for one request of a stated max_model_len."""
    limit, length = _stated_length(group), _longest(group, workload)
    starts = not limit or group.cache.longest_request(limit) == limit
    spare_gib = group.memory.cache_room_gib - group.cache_layout(length).needed_gib(length)
    is_sure = bool(group.settings.kv_cache_tokens) or spare_gib >= MEMORY_ERROR_GIB
    return bool(group.capacity(length)) and starts and is_sure and not group.overflow_gib


def _longest(group: ReplicaGroup, workload: Workload) -> int:
    lengths = workload.isl + workload.osl
    return int(lengths[group.settings.accepts(lengths)].max()) + group.settings.speculative_tokens


def _stated_length(group: ReplicaGroup) -> int:
    return (group.settings.max_model_len or 0) if "max_model_len" in group.settings.given else 0


def _pairing(platform: Platform) -> Fields:
    """A query that names a GPU for prefill describes no deployment without that pool."""
    return PAIRED if "prefill_device" in platform.query else {}


def splits_of(problem: Problem, platform: Platform) -> list[Fields]:
    """Lists those that the engine runs, pipelines last. Given sizes are kept to, even if they are unusual."""
    checkpoint, architecture = platform.checkpoint, architecture_of(platform.checkpoint.config)
    names = [name for name in Parallelism._fields if architecture.experts or not name.startswith("moe")]
    given = {name: platform.query[name] for name in names if name in platform.query}
    most = min(problem.max_gpus, MAX_REPLICA_GPUS)
    splits = [
        {name: getattr(split, name) for name in names}
        for split in parallelisms(architecture, checkpoint.quantization, platform.device, most)
        if engine_of(platform.framework).can_run(split) and given.items() <= split._asdict().items()
    ]
    if not splits:
        split = platform.deploy(given | _pairing(platform)).main.replica.parallelism
        if split.gpus > problem.max_gpus:
            limit = "gpus" if problem.fills_fleet else "max_gpus"
            raise PerfDBError(
                f"with {listing(given)} as given, a replica has {split.gpus} GPUs, over {limit}"
            )
        return [{name: getattr(split, name) for name in names}]
    # If the engine runs none, building the first raises its refusal.
    return [split for split in splits if platform.built(split | _pairing(platform))] or splits[:1]


def _has_linked_replica(space: Space) -> bool:
    splits = (each.deployment.main.replica.parallelism for each in space.curves if each not in space.cramped)
    linked_gpus = space.platform.device.link_domain_gpus
    return any(split.pp_size == 1 and split.gpus <= linked_gpus for split in splits)


def _pools(problem: Problem, space: Space, split: Fields) -> list[_Pool]:
    """Prices the replica in each role, where it has other settings, kernels and memory."""
    platform, demand, pools = space.platform, space.demand, []

    def curves(layout: Fields, role: Role, starts: Sequence[Fields]) -> list[tuple[Fields, Curve]]:
        tuned = ((start, _fitting(platform.built(layout | start), problem.workload)) for start in starts)
        return [(start, curve_of(each[role], demand)) for start, each in tuned if role in each]

    for mode in problem.modes:
        layout = split | (PAIRED if mode == "disaggregated" else {})
        starts = tuning.starts(platform, layout, problem.workload) if problem.has_load else []
        frugal = tuning.frugal(platform, starts[-1]) if starts and mode == problem.modes[0] else []
        for role in ROLES[mode]:
            usual = curves(layout, role, [{}])
            if not (tried := curves(layout, role, starts if usual else frugal) or usual):
                continue
            space.curves.append((usual or tried)[0][1])
            space.cramped += [] if usual else space.curves[-1:]
            needs = [needed_replicas(curve, demand) for _, curve in tried]
            best = next(place for place, need in enumerate(needs) if need <= CLEARLY_BETTER * min(needs))
            bounds = [least for _, curve in tried if (least := least_replicas(curve, demand)) is not None]
            if bounds:
                pools.append(_Pool(split, tried[best][1], tried[best][0], needs[best], min(bounds)))
    return pools


def _fitting(deployment: Deployment | None, workload: Workload) -> dict[Role, Deployment]:
    """Returns each pool that has room for the workload, as a deployment of its own."""
    if not deployment:
        return {}
    groups = (group for group in deployment.groups if fits(group, workload))
    return {group.settings.role: replace(deployment, main=group, prefill=None) for group in groups}


def _unbeaten(pools: Sequence[_Pool]) -> list[_Pool]:
    """Keeps the best split of experts for each number of GPUs and of attention ranks."""
    best: dict[tuple[int, int], _Pool] = {}
    for each in sorted(pools, key=lambda pool: pool.need):
        best.setdefault((each.curve.gpus, each.curve.ranks), each)
    return list(best.values())


def _layout(problem: Problem, space: Space, *pools: _Pool) -> Layout:
    *prefills, main = pools
    fields, needs = dict(main.split), [each.need for each in pools]
    for prefill in prefills:
        fields |= PAIRED | {f"prefill_{name}": size for name, size in prefill.split.items()}
        if not space.demand.requests_per_s:  # in a closed loop, the pool that decodes sets the rate
            rate = main.need * main.curve.max_requests_per_s
            needs[0] = needed_replicas(prefill.curve, space.demand._replace(requests_per_s=rate))
    devices = [each.curve.deployment.main.replica.device for each in pools]
    gpus = tuple(each.curve.gpus for each in pools)
    prices = tuple(
        n * (price_of(problem.prices, device) or 1) for n, device in zip(gpus, devices, strict=True)
    )
    least = tuple(min(each.least, need) for each, need in zip(pools, needs, strict=True))
    most_frugal = min(reversed(pools), key=lambda each: each.start.get(tuning.SEQUENCES, math.inf))
    return Layout(fields, gpus, prices, tuple(needs), least, most_frugal.start)


def _why_none_fits(problem: Problem, platform: Platform, splits: Sequence[Fields], first: Deployment) -> str:
    if problem.mode == "disaggregated" and not any(platform.built(split | PAIRED) for split in splits):
        return f"no replica on {platform.device.name} can run in a pool of its own"
    gpus = max(Parallelism(**split).gpus for split in splits)
    length = max(_longest(first.main, problem.workload), _stated_length(first.main))
    tokens = first.main.settings.kv_cache_tokens
    cache = f", in a cache of {tokens} tokens," if tokens else f", with {MEMORY_ERROR_GIB} GiB to spare,"
    return (
        f"the model and one request of {length} tokens{cache} do not fit in the memory of "
        f"{counted(gpus, 'GPU')} of {platform.device.name}"
    )
