"""The fewest replicas of one deployment that meet the limits."""

from functools import cache

from perfdb.serving.deployment import Deployment
from perfdb.serving.simulator.verdict import Limits, Missed, judge
from perfdb.serving.workloads.workload import Workload

Counts = tuple[int, ...]  # of replicas, in each pool

FIRST_GROWTH, MAX_GROWTH = 0.1, 0.5  # of pools that are too small; it doubles with each miss


def fewest_replicas(
    deployment: Deployment,
    workload: Workload,
    limits: Limits,
    max_gpus: int,
    headroom: float = 0,
    spare_replicas: int = 0,
) -> Deployment | None:
    """Finds counts that meet the limits, and at which no pool can spare a replica.

    It starts from the deployment's own counts. Those and the result's include the spares.
    """
    load, fewest = workload.heavier(1 + headroom) if headroom else workload, spare_replicas + 1

    @cache
    def passes(counts: Counts) -> bool:
        working = deployment.with_counts(tuple(count - spare_replicas for count in counts))
        try:
            return judge(working, load, limits, may_give_up=True).passes
        except Missed:
            return False

    counts, growth = tuple(max(fewest, count) for count in deployment.counts), FIRST_GROWTH
    while deployment.with_counts(counts).gpus <= max_gpus and not passes(counts):
        grown = tuple(count + max(1, round(growth * count)) for count in counts)
        is_too_large = deployment.with_counts(grown).gpus > max_gpus
        counts = tuple(count + 1 for count in counts) if is_too_large else grown
        growth = min(2 * growth, MAX_GROWTH)
    if deployment.with_counts(counts).gpus > max_gpus:
        return None
    for pool in range(len(counts)):
        least, stride = fewest, 1
        while counts[pool] > least:
            fewer = _with(counts, pool, max(least, counts[pool] - stride))
            if passes(fewer):
                counts, stride = fewer, 2 * stride
            else:
                least, stride = fewer[pool] + 1, 1
    return deployment.with_counts(counts)


def _with(counts: Counts, pool: int, count: int) -> Counts:
    return (*counts[:pool], count, *counts[pool + 1 :])
