"""Whether a queue only grows."""

import numpy as np

from perfdb.serving.workloads.latencies import Latencies
from perfdb.serving.workloads.workload import Workload

FEWEST_REQUESTS = 16  # with fewer, a trend cannot be told from chance
LEAST_GROWTH = 2  # of the wait, from the first quarter of the requests to the last
LEAST_EXCESS = 0.015  # of arrivals over service; a wait then grows by this share of the time that passes
LIFETIMES = 8  # of a request, that a load must last for most requests to meet a server that has filled
FILLING_LIFETIMES = 3  # a load that ends sooner has spent most of its time filling the server


def is_overloaded(workload: Workload, outcome: Latencies, excess: float = LEAST_EXCESS) -> bool:
    """The median wait for a first token rises through the quarters of an open loop, to its end.

    It may begin to rise late: until the cache or the batch is full, extra load only slows decoding. It also
    rises a little while any server fills, so a short load must show as much growth as a long one.
    """
    span_ms, is_timed = 1000 * float(np.ptp(workload.arrival_s)), workload.is_timed
    is_late_turn = ~is_timed & (outcome.sent_ms > span_ms)
    counted = ~np.isnan(outcome.e2e_ms) & ~is_late_turn
    if not workload.requests_per_s or counted.sum() < FEWEST_REQUESTS:
        return False
    ttft_ms = outcome.ttft_ms[counted]
    quarters = np.array_split(ttft_ms[np.argsort(outcome.sent_ms[counted], kind="stable")], 4)
    first, second, third, last = (float(np.median(quarter)) for quarter in quarters)
    decoding_ms = float(np.mean(outcome.e2e_ms[counted] - ttft_ms))
    # Turns that wait for answers share their session's excess among them.
    growth_ms = excess * max(span_ms * float(is_timed.mean()), LIFETIMES * decoding_ms)
    return last > max(LEAST_GROWTH * first, first + growth_ms, second + growth_ms / 2, third)


def is_unsettled(workload: Workload, outcome: Latencies) -> bool:
    """A measured load at a rate ends before the server has filled, so it cannot show an overload."""
    if not (workload.is_benchmark and workload.requests_per_s) or len(workload) < FEWEST_REQUESTS:
        return False
    return bool(np.ptp(outcome.sent_ms) < FILLING_LIFETIMES * np.nanmean(outcome.e2e_ms))
