"""Whether a queue only grows."""

import numpy as np

from perfdb.serving.workloads.latencies import Latencies
from perfdb.serving.workloads.workload import Workload

FEWEST_REQUESTS = 16  # with fewer, a trend cannot be told from chance
LEAST_GROWTH = 2  # of the wait, from the first quarter of the requests to the last
LEAST_EXCESS = 0.02  # of arrivals over service; a wait then grows by this share of the time that passes
SETTLING_LIVES = 3  # of a request; a load that ends sooner has spent most of its time filling the server


def is_overloaded(workload: Workload, outcome: Latencies) -> bool:
    """The median wait for a first token rises through the quarters of an open loop, to its end.

    It may begin to rise late: until the cache or the batch is full, extra load only slows decoding.
    """
    served = ~np.isnan(outcome.ttft_ms)
    if not workload.requests_per_s or served.sum() < FEWEST_REQUESTS:
        return False
    sent_ms = outcome.sent_ms[served]
    quarters = np.array_split(outcome.ttft_ms[served][np.argsort(sent_ms, kind="stable")], 4)
    first, second, third, last = (float(np.median(quarter)) for quarter in quarters)
    rises = last > max(second, third) and last > LEAST_GROWTH * first
    return rises and last - first > LEAST_EXCESS * float(np.ptp(sent_ms))


def is_unsettled(workload: Workload, outcome: Latencies) -> bool:
    """A synthetic load at a rate ends before the server has filled, so it cannot show an overload."""
    if not (workload.is_benchmark and workload.requests_per_s) or len(workload) < FEWEST_REQUESTS:
        return False
    return bool(np.ptp(outcome.sent_ms) < SETTLING_LIVES * np.nanmean(outcome.e2e_ms))
