"""Simulating a deployment under a load, or a share of its replicas under that share of the load."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from perfdb.serving.deployment import Deployment
from perfdb.serving.planner.demand import Limits
from perfdb.serving.simulator.loop import Outcome, run
from perfdb.serving.simulator.overload import is_overloaded
from perfdb.serving.workloads.workload import Metric, Workload


@dataclass(frozen=True, eq=False)
class Trial:
    deployment: Deployment  # the whole deployment
    share: float  # of the load, that was simulated
    workload: Workload  # that share
    outcome: Outcome
    limits: Limits
    requests_per_s: float | None  # of the whole load

    def latency_ms(self, metric: Metric) -> float:
        """0 for the TPOT of requests that have one token."""
        return float(np.nan_to_num(metric.of(getattr(self.outcome, metric.latency))))

    @cached_property
    def excess(self) -> dict[Metric, float]:
        """Each latency over its limit."""
        return {metric: self.latency_ms(metric) / limit_ms for metric, limit_ms in self.limits.items()}

    @property
    def worst_excess(self) -> float:
        return max(self.excess.values(), default=0)

    @cached_property
    def passes(self) -> bool:
        is_whole = not np.isnan(self.outcome.e2e_ms).any()
        return is_whole and self.worst_excess <= 1 and not is_overloaded(self.workload, self.outcome)


def with_counts(deployment: Deployment, counts: tuple[int, ...]) -> Deployment:
    """So many replicas in each of its groups."""
    prefill = deployment.prefill and replace(deployment.prefill, count=counts[0])
    return replace(deployment, prefill=prefill, main=replace(deployment.main, count=counts[-1]))


def counts_of(deployment: Deployment) -> tuple[int, ...]:
    return tuple(group.count for group in deployment.groups)


def trial_of(deployment: Deployment, workload: Workload, limits: Limits, enough: int) -> Trial:
    """As few replicas are simulated as get `enough` requests.

    Under round robin, those get just what they would get among the rest. A pool whose share does not come
    to whole replicas is given more of the load, never less.
    """
    counts, rate = counts_of(deployment), workload.requests_per_s
    fewest = min(counts)
    kept = min(fewest, math.ceil(fewest * enough / len(workload)))
    sample = with_counts(deployment, tuple(count * kept // fewest for count in counts))
    if kept < fewest:
        workload = _turns(workload, kept, fewest)
    return Trial(deployment, kept / fewest, workload, run(sample, workload), limits, rate)


def _turns(workload: Workload, kept: int, of: int) -> Workload:
    """The first `kept` of every `of` requests."""
    order = np.argsort(workload.arrival_s, kind="stable")
    share = workload.take(np.sort(order[np.arange(len(order)) % of < kept]))
    return replace(share, concurrency=workload.concurrency and math.ceil(workload.concurrency * kept / of))
