"""What a plan is asked: the load, the limits on its latencies, and the platforms that may serve it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from perfdb.core.devices import Device
from perfdb.core.errors import PerfDBError
from perfdb.core.plans import Mode, Option, Target
from perfdb.serving.deployment import Deployment
from perfdb.serving.models.checkpoints.checkpoint import Checkpoint
from perfdb.serving.models.checkpoints.quantization import Quantization
from perfdb.serving.prices import Prices
from perfdb.serving.simulator.verdict import Limits
from perfdb.serving.workloads.workload import Metric, Workload

Fields = dict[str, Any]  # some of those of `simulate`


@dataclass(frozen=True, eq=False)
class Platform:
    """A device and an engine, with one value of each field that was given as a list."""

    device: Device
    framework: str
    checkpoint: Checkpoint  # with the types that are to be served
    listed: Mapping[str, Any]
    query: Mapping[str, Any]  # the fields of `simulate` that the user gave
    deploy: Callable[[Fields], Deployment]  # with one replica a pool, given the fields that are searched
    _built: dict[frozenset[tuple[str, Any]], Deployment | None] = field(default_factory=dict)

    def built(self, searched: Fields) -> Deployment | None:
        """Returns None if the engine refuses those fields, or they leave a replica no room for a cache."""
        if (key := frozenset(searched.items())) not in self._built:
            try:
                deployment = self.deploy(searched)
            except PerfDBError as error:
                if error.code in ("internal", "unavailable"):
                    raise
                self._built[key] = None
            else:
                self._built[key] = deployment
        return self._built[key]


class Demand(NamedTuple):
    """A workload as the formulas see it. It has a rate or a concurrency, or neither if it is only lengths."""

    isl: int  # this and the next two are means
    new_tokens: int  # of a prompt, if all that it shares with an earlier one is cached
    osl: int
    requests_per_s: float | None
    concurrency: int | None
    limits: Limits
    lightness: Mapping[Metric, float]  # the lengths at a limit's percentile over their means, up to 1


class Lengths(NamedTuple):
    """The lengths of a synthetic load."""

    isl: int
    osl: int
    range_ratio: float


@dataclass(frozen=True)
class Problem:
    stored_quantization: Quantization  # as the checkpoint's files have it
    model_path: str | None
    target: Target | None
    image: str | None
    prices: Prices
    platforms: list[Platform]
    mode: Mode | None
    max_gpus: int
    fills_fleet: bool  # all of max_gpus are there, and the rate is searched
    limits: Limits
    headroom: float
    spare_replicas: int
    workload: Workload  # with no load, it is only a sample of the lengths
    workload_at: Callable[[float | None, int | None], Workload]  # at another rate, or of another length
    has_open_length: bool
    has_load: bool
    lengths: Lengths | None  # if `estimate` could be asked the same
    after_fork: Callable[[], None]
    other_loads: tuple[Workload, ...] = ()  # that each option must carry too

    @property
    def modes(self) -> tuple[Mode, ...]:
        return (self.mode,) if self.mode else ("aggregated", "disaggregated")

    def cost_of(self, option: Option) -> float:
        """Returns what orders options: the price or the GPUs, for a request where their rates differ."""
        if self.fills_fleet:
            return 1 / option.requests_per_s
        return (option.cost_per_hour or option.gpus) / (1 if self.has_load else option.requests_per_s)

    def stressed(self, workload: Workload) -> Workload:
        return workload.heavier(1 + self.headroom) if self.headroom else workload


def demand_of(problem: Problem, deployment: Deployment) -> Demand:
    """Describes the requests that the deployment accepts, with the headroom."""
    whole = problem.stressed(problem.workload)
    workload = whole.take(np.flatnonzero(deployment.main.settings.accepts(whole.isl + whole.osl)))
    isl, osl = float(workload.isl.mean()), round(float(workload.osl.mean()))
    new_tokens = np.maximum(1, workload.isl - np.maximum(_shared_tokens(workload), workload.kept_tokens))
    rate = whole.requests_per_s and whole.requests_per_s * len(workload) / len(whole)
    # Clients that pause, or keep to a rate, may be idle for most of the time.
    has_pauses = np.ptp(whole.arrival_s) or (whole.sessions and whole.sessions.delay_s.any())
    clients = 1 if whole.concurrency and has_pauses else whole.concurrency

    def lightness(metric: Metric) -> float:
        lengths = (new_tokens, workload.osl) if metric.latency == "e2e_ms" else (new_tokens,)
        return min(1, *(metric.of(each / each.mean()) for each in lengths))

    lighter = {metric: lightness(metric) for metric in problem.limits}
    return Demand(round(isl), round(float(new_tokens.mean())), osl, rate, clients, problem.limits, lighter)


def _shared_tokens(workload: Workload) -> list[int]:
    seen: set[int] = set()
    shared = [0] * len(workload)
    for row, prefix in enumerate(workload.prefixes or ()):
        if prefix:
            known = len(seen.intersection(prefix.segment_ids))
            shared[row] = min(prefix.tokens, known * prefix.segment_tokens)
            seen.update(prefix.segment_ids)
    return shared
