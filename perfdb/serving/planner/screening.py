"""What one replica can carry, by formula. This only chooses what to simulate, and where to start."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from perfdb.core.plans import Role
from perfdb.serving.deployment import Deployment
from perfdb.serving.engines.scheduling.request import Batch
from perfdb.serving.planner.demand import Demand
from perfdb.serving.simulator.steady import Steady

BATCH_SIZES = np.unique(np.round(np.geomspace(1, 4096, 49))).astype(int).tolist()  # four to a doubling
PREFILL_LOADS = (0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)  # shares of a replica's time


class Point(NamedTuple):
    """One replica under one load. The latency that its role has no part in is zero."""

    batch_size: int  # in flight on each attention rank
    requests_per_s: float
    prefill_ms: float  # a request's own
    prefill_load: float  # the share of time that prompts take
    tpot_ms: float


class Candidate(NamedTuple):
    """One replica in one role, with loads that it could carry, lightest first."""

    deployment: Deployment
    role: Role
    points: list[Point]
    most_requests_per_s: float  # whatever the limits

    @property
    def gpus(self) -> int:
        return self.deployment.main.replica.parallelism.gpus

    @property
    def ranks(self) -> int:
        return _ranks(self.deployment)

    @property
    def busiest(self) -> Point:
        return max(self.points, key=lambda point: point.requests_per_s)

    def replicas_for(self, demand: Demand) -> float:
        """Of a pool that prefills under a closed loop, this is not known until the other pool is."""
        if demand.requests_per_s:
            return demand.requests_per_s / self.busiest.requests_per_s
        return (demand.concurrency or 1) / (self.points[-1].batch_size * self.ranks)


def candidate_of(deployment: Deployment, role: Role, demand: Demand) -> Candidate:
    """With every load that it could carry, whatever the limits."""
    group = deployment.main
    if role == "prefill":
        points = list(_prefill_points(deployment, demand))
        return Candidate(deployment, role, points, points[-1].requests_per_s / points[-1].prefill_load)

    def most_running(length: int) -> int:
        return max(1, min(group.settings.max_num_seqs, group.capacity(length)))

    most, steady = most_running(demand.new_tokens + demand.osl), Steady(group)
    sizes = [*(size for size in BATCH_SIZES if size < most), most]
    stall = _lone_prompt_share(deployment, demand) if role == "both" else None
    points = [_point(steady, deployment, demand, size, stall) for size in sizes]
    # At best, all ranks prefill in the same steps, and a running request holds half of its output.
    fullest = most_running(demand.new_tokens + demand.osl // 2)
    best = [*points, _point(steady, deployment, demand, fullest, stall and 1 / _ranks(deployment))]
    return Candidate(deployment, role, points, max(point.requests_per_s for point in best))


def _point(
    steady: Steady, deployment: Deployment, demand: Demand, batch_size: int, stall: float | None
) -> Point:
    """`stall` is as `_lone_prompt_share` gives it, or None for a replica that only decodes."""
    isl, new_tokens, osl, ranks = *demand[:3], _ranks(deployment)
    decoding_ms = osl * steady.token_ms(batch_size, isl + osl / 2)
    prefill_ms = prompts_ms = 0.0
    if stall:
        unshared_ms = osl * steady.token_ms(batch_size, new_tokens + osl / 2)
        prompts_ms = max(0, steady.cycle_ms(new_tokens, osl, batch_size) - unshared_ms)
        # Every rank waits through a step in which any has a prompt.
        chance = min(1, batch_size / osl)  # that a rank has one in a step
        with_prompts = ranks * chance / (1 - (1 - chance) ** ranks)  # the ranks that do, if any does
        step_share = stall + (1 - stall) * (with_prompts - 1) / max(1, ranks - 1)
        prompts_ms *= ranks * step_share / with_prompts
        prefill_ms = steady.prefill_ms(new_tokens) * step_share
    cycle_ms = decoding_ms + prompts_ms
    tpot_ms = (decoding_ms + prompts_ms * (1 - 1 / (batch_size * ranks))) / osl if osl > 1 else 0
    return Point(batch_size, 1000 * batch_size * ranks / cycle_ms, prefill_ms, prompts_ms / cycle_ms, tpot_ms)


def _lone_prompt_share(deployment: Deployment, demand: Demand) -> float:
    """The time of a step in which one attention rank has a prompt, over that of one in which all have."""
    group, ranks = deployment.main, _ranks(deployment)
    time = group.step_model.time
    tokens = min(demand.new_tokens, group.settings.max_num_batched_tokens)
    prompt, idle = Batch(0, 0, [(tokens, 0)], tokens), Batch(0, 0)
    return time([prompt, *[idle] * (ranks - 1)]).gpu_ms / time([prompt]).gpu_ms


def _ranks(deployment: Deployment) -> int:
    return deployment.main.replica.parallelism.attention_dp_size


def _prefill_points(deployment: Deployment, demand: Demand) -> Iterator[Point]:
    group, steady = deployment.main, Steady(deployment.main)
    prompts = max(
        1, min(group.settings.max_num_batched_tokens // demand.new_tokens, group.capacity(demand.isl))
    )
    rate = 1000 * prompts * _ranks(deployment) / steady.prefill_ms(demand.new_tokens, prompts)
    return (
        Point(prompts, load * rate, steady.prefill_ms(demand.new_tokens), load, 0) for load in PREFILL_LOADS
    )
