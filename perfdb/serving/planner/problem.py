"""What a plan is asked: the load, the limits on its latencies, and the platforms that may serve it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from perfdb.core.devices import Device
from perfdb.core.limits import MAX_OUTPUT_TOKENS, MAX_REQUESTS
from perfdb.core.plans import Mode, Target
from perfdb.serving.deployment import Deployment
from perfdb.serving.models.checkpoints.checkpoint import Checkpoint
from perfdb.serving.models.checkpoints.quantization import Quantization
from perfdb.serving.prices import Prices
from perfdb.serving.workloads.workload import Metric, Workload

Limits = Mapping[Metric, float]  # in ms

MIN_SAMPLE, MAX_SAMPLE = 1000, 20_000  # requests on which a deployment is judged
TAIL_REQUESTS = 10  # that should lie beyond a limited percentile
LIFETIMES = (
    8  # of a request, that a synthetic load lasts, so that most requests meet a server that has filled
)


class Platform(NamedTuple):
    """A device and an engine."""

    device: Device
    framework: str
    price_per_gpu_hour: float | None
    query: Mapping[str, Any]  # the fields of `simulate` that the user gave
    deploy: Callable[
        [Mapping[str, Any]], Deployment
    ]  # builds one replica, given the fields that were searched


class Demand(NamedTuple):
    """A workload as the formulas see it. It has a rate or a concurrency, or neither if it is only lengths."""

    isl: int  # this and the next two are means
    new_tokens: int  # of a prompt, if all that it shares with an earlier one is cached
    osl: int
    requests_per_s: float | None
    concurrency: int | None
    limits: Limits


class Lengths(NamedTuple):
    """The lengths of a synthetic load."""

    isl: int
    osl: int
    range_ratio: float


@dataclass(frozen=True)
class Problem:
    checkpoint: Checkpoint  # with the types that are to be served
    stored_quantization: Quantization  # as the checkpoint's files have it
    model_path: str | None
    target: Target | None
    image: str | None
    prices: Prices
    platforms: list[Platform]
    sizes: Mapping[str, int]  # of parallelism, that are given and so not searched
    mode: Mode | None
    max_gpus: int
    workload: Workload  # with no load, it is only a sample of the lengths
    demand: Demand
    has_load: bool
    front_lengths: Lengths | None  # a plan has a front only if `estimate` could be asked the same
    resized: Callable[[int], Workload] | None  # gives so many requests of a load whose length was left open

    def platform_of(self, deployment: Deployment) -> Platform:
        key = deployment.main.replica.device, deployment.framework
        return next(each for each in self.platforms if (each.device, each.framework) == key)

    def cost_of(self, deployment: Deployment) -> float:
        """Returns the price of an hour, or without prices the number of GPUs."""
        return deployment.gpus * (self.platform_of(deployment).price_per_gpu_hour or 1)

    def lasting(self, lifetime_s: float) -> Self:
        """Makes a load whose length was left open long enough for requests that live so long."""
        if not (self.resized and self.demand.requests_per_s):
            return self
        count = max(sample_size(self.demand.limits), LIFETIMES * lifetime_s * self.demand.requests_per_s)
        most = min(MAX_REQUESTS, MAX_OUTPUT_TOKENS // int(self.workload.osl.max()))
        return replace(self, workload=self.resized(max(1, min(math.ceil(count / 100) * 100, most))))


def demand_of(workload: Workload, limits: Limits, prefix_caching: bool) -> Demand:
    isl = float(workload.isl.mean())
    shared = _shared_tokens(workload) / len(workload) if prefix_caching else 0
    new_tokens, osl = max(1, round(isl - shared)), round(float(workload.osl.mean()))
    return Demand(round(isl), new_tokens, osl, workload.requests_per_s, workload.concurrency, limits)


def sample_size(limits: Limits) -> int:
    """Returns how many requests it takes to tell whether the limits are met."""
    tail = min((1 - metric.percentile / 100 for metric in limits if metric.percentile), default=1)
    return max(MIN_SAMPLE, round(TAIL_REQUESTS / max(tail, TAIL_REQUESTS / MAX_SAMPLE)))


def _shared_tokens(workload: Workload) -> int:
    seen: set[int] = set()
    total = 0
    for prefix in filter(None, workload.prefixes or ()):
        known = sum(segment in seen for segment in prefix.segment_ids)
        total += min(prefix.tokens, known * prefix.segment_tokens)
        seen.update(prefix.segment_ids)
    return total
