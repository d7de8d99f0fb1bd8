"""Simulating a deployment under a load, or a share of its replicas under that share of the load."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from perfdb.serving.deployment import Deployment
from perfdb.serving.planner.problem import Limits
from perfdb.serving.simulator.loop import Outcome, run
from perfdb.serving.simulator.overload import is_overloaded
from perfdb.serving.workloads.workload import Metric, Workload

MEAN_TTFT, MEAN_TPOT, MEAN_E2E = (Metric(name, None) for name in ("ttft_ms", "tpot_ms", "e2e_ms"))


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What a simulation says of a deployment. Rates and counts are those of the whole deployment."""

    deployment: Deployment
    outcome: Outcome
    limits: Limits
    latencies_ms: Mapping[Metric, float]  # mean TTFT and TPOT, and all that are limited; 0 if there is none
    requests_per_s: float
    in_flight: list[float]  # requests in each pool
    keeps_up: bool = True  # it serves all within max_model_len, and its queue does not grow for ever
    share: float = 1.0  # of the load and the replicas, that was simulated
    load: Mapping[str, Any] = field(default_factory=dict)  # its fields, where they are not the query's

    @property
    def excess(self) -> dict[Metric, float]:
        """Maps each limited metric to its latency over its limit."""
        return {metric: self.latencies_ms[metric] / limit_ms for metric, limit_ms in self.limits.items()}

    @property
    def worst_excess(self) -> float:
        return max(self.excess.values(), default=0)

    @property
    def passes(self) -> bool:
        return self.keeps_up and self.worst_excess <= 1

    def misses(self, latency: str) -> bool:
        return any(metric.latency == latency and ratio > 1 for metric, ratio in self.excess.items())


def evaluate(deployment: Deployment, workload: Workload, limits: Limits, sample: int) -> Evaluation:
    """Simulates as few of the replicas as get `sample` requests.

    Under round robin, those get just what they would get among the rest. A pool whose share does not come
    to whole replicas is given more of the load, never less.
    """
    counts, rate = counts_of(deployment), workload.requests_per_s
    fewest = min(counts)
    kept = min(fewest, math.ceil(fewest * sample / len(workload)))
    if kept < fewest:
        workload = _turns(workload, kept, fewest)
    outcome = run(with_counts(deployment, tuple(count * kept // fewest for count in counts)), workload)

    latencies_ms = {
        metric: float(np.nan_to_num(outcome.latency_ms(metric)))
        for metric in (*limits, MEAN_TTFT, MEAN_TPOT, MEAN_E2E)
    }
    share = kept / fewest
    served_rate = 1000 * len(workload) / float(np.nanmax(outcome.sent_ms + outcome.e2e_ms)) / share
    rate = as_asked(rate) if rate else served_rate
    ttft_ms, e2e_ms = latencies_ms[MEAN_TTFT], latencies_ms[MEAN_E2E]
    stays_ms = [ttft_ms, e2e_ms - ttft_ms] if deployment.prefill else [e2e_ms]
    in_flight = [rate * stay_ms / 1000 for stay_ms in stays_ms]  # by Little's law
    accepted = deployment.main.settings.accepts(workload.isl + workload.osl)
    keeps_up = not np.isnan(outcome.e2e_ms[accepted]).any() and not is_overloaded(workload, outcome)
    return Evaluation(deployment, outcome, limits, latencies_ms, rate, in_flight, keeps_up, share)


def as_asked(requests_per_s: float) -> float:
    """Rounds away the error of a rate that was worked out from the times of arrival."""
    return float(f"{requests_per_s:.12g}")


def with_counts(deployment: Deployment, counts: tuple[int, ...]) -> Deployment:
    """Returns the deployment with so many replicas in each of its pools."""
    prefill = deployment.prefill and replace(deployment.prefill, count=counts[0])
    return replace(deployment, prefill=prefill, main=replace(deployment.main, count=counts[-1]))


def counts_of(deployment: Deployment) -> tuple[int, ...]:
    return tuple(group.count for group in deployment.groups)


def _turns(workload: Workload, kept: int, of: int) -> Workload:
    """Keeps the first `kept` of every `of` requests."""
    order = np.argsort(workload.arrival_s, kind="stable")
    share = workload.take(np.sort(order[np.arange(len(order)) % of < kept]))
    return replace(share, concurrency=workload.concurrency and math.ceil(workload.concurrency * kept / of))
