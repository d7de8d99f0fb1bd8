"""The latencies of a replica's loads, by formula, to leave out those that would miss a limit."""

import math
from collections.abc import Iterable, Iterator
from statistics import NormalDist

import numpy as np

from perfdb.serving.planner.demand import Demand
from perfdb.serving.planner.screening import Candidate, Point
from perfdb.serving.workloads.synthetic import REQUESTS_A_CLIENT
from perfdb.serving.workloads.workload import Metric

HIGHEST_SHARE = 0.999  # stands for the whole in the formulas of queues and tails, which have no end
# A replica that misses a limit by less than this when nearly idle is still simulated, as formulas err.
DOUBT = 1.25


def within_limits(candidates: Iterable[Candidate], demand: Demand) -> Iterator[Candidate]:
    """Each with only the loads at which it meets the limits."""
    for candidate in candidates:
        points = candidate.points
        excess = [
            max(
                (_latency_ms(metric, candidate, point, demand) / ms for metric, ms in demand.limits.items()),
                default=0,
            )
            for point in points
        ]
        within = [point for point, ratio in zip(points, excess, strict=True) if ratio <= 1]
        if within or excess[0] <= DOUBT:
            yield candidate._replace(points=within or points[:1])


def out_of_reach(candidates: Iterable[Candidate], demand: Demand) -> dict[Metric, float]:
    """The limits that no replica meets even at its lightest load, each with the least latency of any."""
    least: dict[Metric, float] = {}
    for each in candidates:
        for metric in demand.limits:
            if {"prefill": "ttft_ms", "decode": "tpot_ms"}.get(each.role, metric.latency) == metric.latency:
                least[metric] = min(
                    least.get(metric, math.inf), _latency_ms(metric, each, each.points[0], demand)
                )
    return {metric: latency_ms for metric, latency_ms in least.items() if latency_ms > demand.limits[metric]}


def _latency_ms(metric: Metric, candidate: Candidate, point: Point, demand: Demand) -> float:
    share = None if metric.percentile is None else min(max(metric.percentile / 100, 0.5), HIGHEST_SHARE)
    ttft_ms = candidate.deployment.overheads.request_ms + point.prefill_ms * (
        1 + _prompts_ahead(point, share, demand)
    )
    tpot_ms = point.tpot_ms
    if share and tpot_ms and demand.requests_per_s:
        # The number in flight is Poisson-distributed, and a request's TPOT averages over some of its swings.
        crowd = point.batch_size + NormalDist().inv_cdf(share) * math.sqrt(point.batch_size) / 2
        sizes, times_ms = zip(*((each.batch_size, each.tpot_ms) for each in candidate.points), strict=True)
        tpot_ms = float(np.interp(crowd, sizes, times_ms))
    e2e_ms = ttft_ms + (demand.osl - 1) * tpot_ms
    return {"ttft_ms": ttft_ms, "tpot_ms": tpot_ms, "e2e_ms": e2e_ms}[metric.latency]


def _prompts_ahead(point: Point, share: float | None, demand: Demand) -> float:
    """The mean, or what this share of requests do not exceed."""
    load = min(point.prefill_load, HIGHEST_SHARE)
    if demand.requests_per_s or not point.tpot_ms:  # an M/D/1 queue, whose tail is nearly exponential
        return (load if share is None else max(0, math.log(max(load, 1e-9) / (1 - share)))) / (2 * (1 - load))
    # In a closed loop, the first of each client's requests arrive all at once.
    if share is None:
        return load + (point.batch_size - 1) / 2 / REQUESTS_A_CLIENT
    return load + (point.batch_size - 1) * max(0, 1 - (1 - share) * REQUESTS_A_CLIENT)
