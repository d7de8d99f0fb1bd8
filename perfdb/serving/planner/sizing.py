"""The fewest replicas of one deployment, and the share of them that it is enough to simulate."""

import math
from collections.abc import Callable

import numpy as np

from perfdb.serving.deployment import Deployment
from perfdb.serving.workloads.workload import Workload

Counts = tuple[int, ...]  # of replicas, in each pool

MAX_ROUNDING = 0.05  # of a pool's size, when a sample keeps a share of its replicas


def fewest_replicas(passes: Callable[[Counts], bool], guess: Counts, most: Counts) -> Counts | None:
    """Finds counts that pass, and at which no pool can spare a replica. Strides from the guess double."""
    counts, stride = guess, 1
    while not passes(counts):
        if counts == most:
            return None
        counts, stride = tuple(map(min, (count + stride for count in counts), most)), 2 * stride
    for pool in range(len(counts)):
        least, stride = 1, 1
        while counts[pool] > least:
            fewer = (*counts[:pool], max(least, counts[pool] - stride), *counts[pool + 1 :])
            if passes(fewer):
                counts, stride = fewer, 2 * stride
            else:
                least, stride = fewer[pool] + 1, 1
    return counts


def can_be_shared(deployment: Deployment, workload: Workload) -> bool:
    """It cannot if fewer replicas would find another share of their prompts cached."""
    is_hashed = any(prefix and prefix.is_hashed for prefix in workload.prefixes or ())
    return not (is_hashed or (workload.sessions and deployment.router != "session_affinity"))


def share_of(deployment: Deployment, workload: Workload, requests: int) -> tuple[Deployment, Workload]:
    """Returns the smallest like share of the replicas and of the load that has so many requests."""
    if not can_be_shared(deployment, workload):
        return deployment, workload
    counts = np.array(deployment.counts)
    fewest = int(counts.min())
    least = math.ceil(fewest * requests / len(workload))
    for kept in range(max(least, 1 if deployment.router == "round_robin" else 2), fewest):
        exact = counts * kept / fewest
        if np.all(abs(exact.round() / exact - 1) <= MAX_ROUNDING):
            return deployment.with_counts(tuple(map(round, exact.tolist()))), workload.share(kept, fewest)
    return deployment, workload
