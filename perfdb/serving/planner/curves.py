"""One replica's latency at each load, by formula. It gives a search its bounds, and where to start."""

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from perfdb.core.plans import Role
from perfdb.serving.deployment import Deployment
from perfdb.serving.engines.scheduling.request import Batch
from perfdb.serving.planner.problem import Demand
from perfdb.serving.simulator.steady import Steady
from perfdb.serving.workloads.synthetic import REQUESTS_PER_CLIENT
from perfdb.serving.workloads.workload import Metric

BATCH_SIZES = np.unique(np.round(np.geomspace(1, 4096, 49))).astype(int).tolist()  # four to a doubling
PREFILL_LOADS = (0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)  # shares of a replica's time
MORE_SEQUENCES = 4  # times the default, which a search may come to allow
HIGHEST_SHARE = 0.999  # stands for the whole in the formulas of queues and tails, which have no end
LATENCIES_OF = {"prefill": ("ttft_ms",), "decode": ("tpot_ms", "itl_ms")}  # that a pool decides alone
# A bound allows the formulas these errors.
FORMULA_ERROR = 1.25  # in a latency, or in the rate that meets it
CAPACITY_ERROR = 1.1  # in the highest rate
SKEW, SKEWED_BELOW = 3, 75  # by which a lower percentile than that may lie below the mean


class Point(NamedTuple):
    """One replica under one load. The latency that its role has no part in is zero."""

    batch_size: int  # in flight on each attention rank
    requests_per_s: float
    prefill_ms: float  # a request's own
    prefill_load: float  # the share of time that prompts take
    tpot_ms: float
    decode_ms: float  # the time for a token when no prompt interrupts


class Curve(NamedTuple):
    """The loads that one replica could carry in one role, lightest first."""

    deployment: Deployment  # of that one replica
    role: Role
    points: list[Point]
    max_requests_per_s: float  # whatever the limits

    @property
    def gpus(self) -> int:
        return self.deployment.main.replica.parallelism.gpus

    @property
    def ranks(self) -> int:
        return _ranks(self.deployment)

    @property
    def idle(self) -> Point:
        """Returns what a request meets that has the replica to itself."""
        return self.points[0]._replace(prefill_load=0, tpot_ms=self.points[0].decode_ms)

    @property
    def busiest(self) -> Point:
        return max(self.points, key=lambda point: point.requests_per_s)


def curve_of(deployment: Deployment, demand: Demand) -> Curve:
    """Returns every load that the replica could carry, whatever the limits."""
    group, role = deployment.main, deployment.main.settings.role
    if not group.settings.prefix_caching and role != "decode":
        demand = demand._replace(new_tokens=demand.isl)
    if role == "prefill":
        points = list(_prefill_points(deployment, demand))
        return Curve(deployment, role, points, points[-1].requests_per_s / points[-1].prefill_load)

    def most_running(length: int) -> int:
        return max(1, min(group.settings.max_num_seqs, group.capacity(length)))

    most, steady = most_running(demand.new_tokens + demand.osl), Steady(group)
    sizes = [*(size for size in BATCH_SIZES if size < most), most]
    stall = _lone_prompt_share(deployment, demand) if role == "both" else None
    points = [_point(steady, deployment, demand, size, stall) for size in sizes]
    # At best, all ranks prefill in the same steps, and a running request holds half of its output.
    fullest = max(1, group.capacity(demand.new_tokens + demand.osl // 2))
    fullest = min(fullest, most * MORE_SEQUENCES ** ("max_num_seqs" not in group.settings.given))
    best = [*points, _point(steady, deployment, demand, fullest, stall and 1 / _ranks(deployment))]
    return Curve(deployment, role, points, max(point.requests_per_s for point in best))


def within_limits(curves: Iterable[Curve], demand: Demand) -> Iterator[Curve]:
    """Cuts each curve down to the loads at which it meets the limits, and drops those that never could."""
    for curve in curves:
        excess = [
            max((_latency_ms(m, curve, point, demand) / ms for m, ms in demand.limits.items()), default=0)
            for point in curve.points
        ]
        within = [point for point, ratio in zip(curve.points, excess, strict=True) if ratio <= 1]
        if within or excess[0] <= FORMULA_ERROR:
            yield curve._replace(points=within or curve.points[:1])


def needed_replicas(curve: Curve, demand: Demand) -> float:
    """Returns how many the formulas expect the load to take."""
    return _replicas(
        curve, next(within_limits([curve], demand), curve._replace(points=curve.points[:1])).points, demand
    )


def least_replicas(curve: Curve, demand: Demand) -> float | None:
    """Returns a bound: fewer could not keep up, or meet the limits even with no queue.

    It is None if even an idle replica could not.
    """

    def may_pass(point: Point) -> bool:
        return all(_least_ms(metric, curve, point, demand) <= ms for metric, ms in demand.limits.items())

    if not may_pass(curve.idle):
        return None
    keeping_up = (demand.requests_per_s or 0) / curve.max_requests_per_s / CAPACITY_ERROR
    within = list(filter(may_pass, curve.points))
    if not within or within[-1] is curve.points[-1]:
        return keeping_up
    following = curve.points[curve.points.index(within[-1]) + 1]
    return max(keeping_up, _replicas(curve, [*within, following], demand))


def out_of_reach(curves: Iterable[Curve], demand: Demand) -> dict[Metric, float]:
    """Returns the limits that no replica meets even when it is idle, each with the least latency."""
    least: dict[Metric, float] = {}
    for curve in curves:
        for metric in demand.limits:
            if curve.role == "both" or metric.latency in LATENCIES_OF[curve.role]:
                latency_ms = _latency_ms(metric, curve._replace(points=[curve.idle]), curve.idle, demand)
                least[metric] = min(least.get(metric, math.inf), latency_ms)
    return {
        metric: ms for metric, ms in least.items() if demand.lightness[metric] * ms > demand.limits[metric]
    }


def _replicas(curve: Curve, points: Sequence[Point], demand: Demand) -> float:
    if demand.requests_per_s:
        return demand.requests_per_s / max(point.requests_per_s for point in points)
    return (demand.concurrency or 1) / (points[-1].batch_size * curve.ranks)


def _least_ms(metric: Metric, curve: Curve, point: Point, demand: Demand) -> float:
    """A few long requests may raise the means far above the request at a percentile."""
    lightness = demand.lightness[metric]
    is_skewed = metric.percentile is not None and (
        metric.percentile < SKEWED_BELOW or lightness * FORMULA_ERROR < 1
    )
    latencies_ms = {
        "ttft_ms": lightness * point.prefill_ms,
        "tpot_ms": point.decode_ms if is_skewed else point.tpot_ms,
        "itl_ms": _gap_ms(metric.percentile, curve, point),
        "e2e_ms": lightness * (point.prefill_ms + (demand.osl - 1) * point.tpot_ms),
    }
    has_skew = is_skewed and metric.latency in ("ttft_ms", "e2e_ms")
    return latencies_ms[metric.latency] / (SKEW if has_skew else FORMULA_ERROR)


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
    rate = 1000 * batch_size * ranks / cycle_ms
    return Point(
        batch_size, rate, prefill_ms, prompts_ms / cycle_ms, tpot_ms, min(tpot_ms, decoding_ms / osl)
    )


def _lone_prompt_share(deployment: Deployment, demand: Demand) -> float:
    """Returns the time of a step in which one attention rank has a prompt, over that in which all have."""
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
        Point(prompts, load * rate, steady.prefill_ms(demand.new_tokens), load, 0, 0)
        for load in PREFILL_LOADS
    )


def _latency_ms(metric: Metric, curve: Curve, point: Point, demand: Demand) -> float:
    if metric.latency == "itl_ms":
        return _gap_ms(metric.percentile, curve, point)
    share = None if metric.percentile is None else min(max(metric.percentile / 100, 0.5), HIGHEST_SHARE)
    ttft_ms = curve.deployment.overheads.request_ms + point.prefill_ms * (
        1 + _prompts_ahead(point, share, demand)
    )
    tpot_ms = point.tpot_ms
    if share and tpot_ms and demand.requests_per_s:
        # The number in flight is Poisson-distributed, and a request's TPOT averages over some of its swings.
        crowd = point.batch_size + NormalDist().inv_cdf(share) * math.sqrt(point.batch_size) / 2
        sizes, times_ms = zip(*((each.batch_size, each.tpot_ms) for each in curve.points), strict=True)
        tpot_ms = float(np.interp(crowd, sizes, times_ms))
    e2e_ms = ttft_ms + (demand.osl - 1) * tpot_ms
    return {"ttft_ms": ttft_ms, "tpot_ms": tpot_ms, "e2e_ms": e2e_ms}[metric.latency]


def _gap_ms(percentile: float | None, curve: Curve, point: Point) -> float:
    """For a percentile this is a lower bound: a step with no prompt, or no time among a step's drafts."""
    if percentile is None:
        return point.tpot_ms
    tokens = curve.deployment.main.settings.acceptance_length
    return tokens * point.decode_ms if percentile / 100 > 1 - 1 / tokens else 0


def _prompts_ahead(point: Point, share: float | None, demand: Demand) -> float:
    """Returns the mean number of prompts that a request waits for, or the most that this share wait for."""
    load = min(point.prefill_load, HIGHEST_SHARE)
    if demand.requests_per_s or not point.tpot_ms:  # an M/D/1 queue, whose tail is nearly exponential
        return (load if share is None else max(0, math.log(max(load, 1e-9) / (1 - share)))) / (2 * (1 - load))
    # In a closed loop, the first of each client's requests arrive all at once.
    if share is None:
        return load + (point.batch_size - 1) / 2 / REQUESTS_PER_CLIENT
    return load + (point.batch_size - 1) * max(0, 1 - (1 - share) * REQUESTS_PER_CLIENT)
