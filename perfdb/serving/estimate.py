"""What a closed-loop benchmark of one replica would show, with its intervals, memory and warnings."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from perfdb.core.capacity import Estimate, Memory, Part
from perfdb.serving.accuracy import accuracy_of
from perfdb.serving.cost.overheads import Accuracy
from perfdb.serving.deployment import Deployment, ReplicaGroup
from perfdb.serving.describing import description, pricing_warnings
from perfdb.serving.engines.cache import SAFE_SHARE
from perfdb.serving.models.replica import GIB
from perfdb.serving.simulator.breakdown import MeanStep, mean_steps
from perfdb.serving.simulator.closed_loop import ClosedLoop, closed_loop, running_capacity
from perfdb.serving.simulator.steady import Steady

CAPACITY_ERROR = 0.2  # an engine's memory settings move the cache's size by about this share
LOCKSTEP_FACTOR = 4  # of the shortest TTFT; requests that are spread out seldom wait so long on average


class ClosedLoad(NamedTuple):
    isl: int
    osl: int
    batch_size: int  # clients of each attention rank
    range_ratio: float


def estimate_of(
    deployment: Deployment,
    load: ClosedLoad,
    is_cache_stated: bool,
    parts_of: Callable[[MeanStep], Iterator[Part]],
) -> Estimate:
    """`parts_of` breaks a step down, and names the series that priced each part."""
    group, found = deployment.main, closed_loop(deployment, *load)
    tpot_ms = found.tpot_ms
    if math.isnan(tpot_ms):  # what a second token would take
        tpot_ms = Steady(group).token_ms(found.running, load.isl + 1)
    steps = mean_steps(found.outcome.pools)
    accuracy = accuracy_of(deployment, steps)
    capacity = running_capacity(deployment, load.isl, load.osl, load.range_ratio)

    def queued_ms(share_of_cache: float) -> float:
        """Returns the part of TTFT that is a wait for room, if the cache is this share of its size."""
        running = max(1, min(share_of_cache * capacity, group.settings.max_num_seqs))
        return max(0, load.batch_size / running - 1) * found.e2e_ms * found.running / load.batch_size

    low_ms, high_ms = _ttft_interval(found, accuracy, queued_ms, 0 if is_cache_stated else CAPACITY_ERROR)
    return Estimate(
        ttft_ms=found.ttft_ms,
        ttft_low_ms=float(low_ms),
        ttft_high_ms=float(high_ms),
        tpot_ms=tpot_ms,
        tpot_low_ms=tpot_ms * accuracy.tpot.low,
        tpot_high_ms=tpot_ms * accuracy.tpot.high,
        tokens_per_s_per_gpu=found.requests_per_s * found.mean_osl / deployment.gpus,
        requests_per_s=found.requests_per_s,
        gpus=deployment.gpus,
        running_batch_size=found.running,
        memory=_memory(group, load, found),
        deployment=description(deployment) | load._asdict(),
        breakdown=[part for step in steps for part in parts_of(step)],
        warnings=[
            *deployment.warnings,
            *_cache_warnings(group, load, capacity),
            *_lockstep_warnings(load, found),
            *pricing_warnings(deployment, steps),
        ],
    )


def _ttft_interval(
    found: ClosedLoop, accuracy: Accuracy, queued_ms: Callable[[float], float], cache_error: float
) -> tuple[float, float]:
    """A wait for room lasts until others have decoded, so it has TPOT's error, and that of the cache."""
    unqueued_ms = max(found.ttft_ms - queued_ms(1), min(found.outcome.ttft_ms))
    waited_ms, (ttft, tpot) = found.ttft_ms - unqueued_ms, accuracy
    return (
        unqueued_ms * ttft.low + min(waited_ms, queued_ms(1 + cache_error)) * tpot.low,
        unqueued_ms * ttft.high + max(waited_ms, queued_ms(1 - cache_error)) * tpot.high,
    )


def _memory(group: ReplicaGroup, load: ClosedLoad, found: ClosedLoop) -> Memory:
    budget = group.memory
    held_gib = found.running * group.replica.state_bytes(load.isl + load.osl) / GIB
    room_gib = budget.cache_room_gib
    if group.settings.kv_cache_tokens:
        room_gib = group.cache.size_gib
    cache_gib = min(held_gib, room_gib)
    total_gib = budget.weights_gib + budget.workspace_gib + cache_gib
    if not group.settings.kv_cache_tokens:
        total_gib = min(total_gib, budget.usable_gib)  # which rounding alone can exceed
    return Memory(budget.weights_gib, cache_gib, budget.workspace_gib, total_gib, budget.usable_gib, room_gib)


def _cache_warnings(group: ReplicaGroup, load: ClosedLoad, capacity: int) -> Iterator[str]:
    batch_size, most_running = load.batch_size, group.settings.max_num_seqs
    if capacity < min(batch_size, most_running):
        yield f"the KV cache holds only {capacity} of the {batch_size} requests; the others queue"
    elif most_running < batch_size and _is_bound_by_states(group):
        cure = ", and more fit with prefix_caching off" * group.settings.prefix_caching
        yield f"states fit for only {most_running} of the {batch_size} requests; the others queue{cure}"
    elif most_running < batch_size:
        yield f"max_num_seqs admits only {most_running} of the {batch_size} requests; the others queue"
    elif batch_size > (1 - CAPACITY_ERROR) * group.capacity(load.isl + load.osl):
        yield "the KV cache is nearly full; with a little less memory, requests wait and TTFT jumps"


def _is_bound_by_states(group: ReplicaGroup) -> bool:
    """Says whether recurrent states leave next to no room for a larger `max_num_seqs`."""
    more = group.settings.changed(max_num_seqs=2**31)
    layout = group.engine.cache(group.replica, more, group.memory.cache_room_gib, 1)
    is_full = SAFE_SHARE * layout.most_running() <= group.settings.max_num_seqs
    return is_full and bool(layout.state.recurrent_bytes)


def _lockstep_warnings(load: ClosedLoad, found: ClosedLoop) -> Iterator[str]:
    """The first half of a run holds its opening burst, which any closed loop has."""
    ttft_ms = found.outcome.ttft_ms
    is_slow = ttft_ms[len(ttft_ms) // 2 :].mean() > LOCKSTEP_FACTOR * ttft_ms.min()
    if is_slow and load.range_ratio == 1 and found.running == load.batch_size:
        yield (
            "requests of equal length end together and arrive together, so TTFT is mostly a wait for each "
            "other's prompts; it depends much on max_num_batched_tokens, and falls with a range_ratio below 1"
        )
