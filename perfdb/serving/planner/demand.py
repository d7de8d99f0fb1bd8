"""What a plan must serve, and how well."""

from collections.abc import Mapping
from typing import NamedTuple

from perfdb.serving.workloads.workload import Metric, Workload

Limits = Mapping[Metric, float]  # in ms

FEWEST_REQUESTS, MOST_REQUESTS = 1000, 20_000  # on which a deployment is judged
TAIL_REQUESTS = 10  # that should lie beyond a limited percentile


class Demand(NamedTuple):
    """A workload as the formulas see it. It has a rate or a concurrency, or neither if it is only lengths."""

    isl: int  # this and the next two are means
    new_tokens: int  # of a prompt, if all that it shares with an earlier one is cached
    osl: int
    requests_per_s: float | None
    concurrency: int | None
    limits: Limits


def demand_of(workload: Workload, limits: Limits, prefix_caching: bool) -> Demand:
    isl = float(workload.isl.mean())
    shared = _shared_tokens(workload) / len(workload) if prefix_caching else 0
    new_tokens, osl = max(1, round(isl - shared)), round(float(workload.osl.mean()))
    return Demand(round(isl), new_tokens, osl, workload.requests_per_s, workload.concurrency, limits)


def enough_requests(limits: Limits) -> int:
    """To tell whether the limits are met."""
    tail = min((1 - metric.percentile / 100 for metric in limits if metric.percentile), default=1)
    return max(FEWEST_REQUESTS, round(TAIL_REQUESTS / max(tail, TAIL_REQUESTS / MOST_REQUESTS)))


def _shared_tokens(workload: Workload) -> int:
    seen: set[int] = set()
    total = 0
    for prefix in filter(None, workload.prefixes or ()):
        known = sum(segment in seen for segment in prefix.segment_ids)
        total += min(prefix.tokens, known * prefix.segment_tokens)
        seen.update(prefix.segment_ids)
    return total
