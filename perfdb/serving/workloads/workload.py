"""Requests as arrays, with an entry a request."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from perfdb.model.arrays import Floats

Ints = NDArray[np.int64]

HASH_BLOCK_TOKENS = 512  # of a prompt, for each of Mooncake's hash ids


class Prefix(NamedTuple):
    """The start of a prompt that others may share, as segments.

    Token `t`, for `t < tokens`, lies in segment `segment_ids[t // segment_tokens]`. Two prompts are equal
    for as long as both have a prefix and their segments' ids are equal.
    """

    segment_ids: tuple[int, ...]
    segment_tokens: int
    tokens: int  # at most the prompt's length


def shared_start(prefix_id: int, tokens: int) -> Prefix:
    return Prefix((prefix_id,), tokens, tokens)


@dataclass(frozen=True, eq=False)
class Workload:
    """Requests in the user's order, which need not be that of arrival. The first need not arrive at 0.

    With a `concurrency` the loop is closed: so many clients each send the next request, in order, as soon
    as their last is answered, but never before its `arrival_s`.
    """

    arrival_s: Floats
    isl: Ints
    osl: Ints
    prefixes: tuple[Prefix | None, ...] | None = None  # None if no prompts share anything
    concurrency: int | None = None
    warnings: tuple[str, ...] = ()  # from reading it, for the answer to pass on
    is_benchmark: bool = False  # its requests ask for outputs of exactly their length

    def __len__(self) -> int:
        return len(self.isl)

    @property
    def requests_per_s(self) -> float | None:
        """It is the mean rate of an open loop whose requests do not all arrive at once."""
        span_s = float(np.ptp(self.arrival_s))
        return (len(self) - 1) / span_s if span_s and self.concurrency is None else None

    def faster(self, multiplier: float) -> Self:
        return replace(self, arrival_s=self.arrival_s / multiplier)

    def take(self, rows: Ints) -> Self:
        prefixes = self.prefixes and tuple(self.prefixes[row] for row in rows.tolist())
        return replace(
            self, arrival_s=self.arrival_s[rows], isl=self.isl[rows], osl=self.osl[rows], prefixes=prefixes
        )


class Metric(NamedTuple):
    """One statistic of a run's requests."""

    latency: str  # ttft_ms, tpot_ms, itl_ms or e2e_ms
    percentile: float | None  # None for the mean

    @property
    def name(self) -> str:
        """Names it in the form "p99 TTFT"."""
        statistic = "mean" if self.percentile is None else f"p{self.percentile:g}"
        return f"{statistic} {self.latency.removesuffix('_ms').upper()}"

    def of(self, values: Floats) -> float:
        """NaN marks a request that has no such latency."""
        known = values[~np.isnan(values)]
        if not len(known):
            return float("nan")
        return float(known.mean() if self.percentile is None else np.percentile(known, self.percentile))


@dataclass(frozen=True, eq=False)
class MeasuredRun:
    """What a real engine did with a workload.

    A run with each request's latencies has `ttft_ms` and `tpot_ms`, NaN where one is not known. A run that
    was saved as a summary has `summary` instead, and a synthetic workload like the one that it describes.
    Requests whose `warm_up` is true are to be replayed, but not fitted.
    """

    name: str
    workload: Workload
    warm_up: NDArray[np.bool_]
    ttft_ms: Floats | None = None
    tpot_ms: Floats | None = None
    summary: Mapping[Metric, float] = field(default_factory=dict)
    acceptance_length: float | None = None  # where the benchmark reports speculative decoding's
    sent_s: Floats | None = None  # when each request was really sent, if that is known

    def measured(self, metric: Metric) -> float:
        """Returns the metric of the requests after the warm-up, or NaN if the run does not tell."""
        values = {"ttft_ms": self.ttft_ms, "tpot_ms": self.tpot_ms}.get(metric.latency)
        return self.summary.get(metric, float("nan")) if values is None else metric.of(values[~self.warm_up])
