"""The latencies of a run, whether it was simulated or measured."""

from abc import ABC, abstractmethod

import numpy as np

from perfdb.model.arrays import Floats, Mask
from perfdb.serving.workloads.gaps import ITL, Gaps
from perfdb.serving.workloads.workload import Ints, Metric


class Latencies(ABC):
    """Arrays have an entry a request, in the workload's order. Times count from its first arrival.

    A request that was not served has NaN for its latencies, as one of a single token has for its TPOT.
    """

    sent_ms: Floats
    ttft_ms: Floats
    tpot_ms: Floats
    e2e_ms: Floats
    osl: Ints

    @property
    @abstractmethod
    def gaps(self) -> Gaps:
        """The gaps between tokens, of all the requests that were served."""

    @abstractmethod
    def long_gaps(self, limit_ms: float) -> Floats:
        """Returns how many of each request's gaps are longer."""

    def latency_ms(self, metric: Metric) -> float:
        """It is NaN if no request has this latency."""
        if metric.latency == ITL:
            return self.gaps.statistic(metric.percentile)
        return metric.of(getattr(self, metric.latency))

    def exceeds(self, metric: Metric, limit_ms: float) -> Mask:
        """Whether each request misses the limit. A limit on gaps applies to the statistic of its own gaps."""
        if metric.latency != ITL:
            return np.asarray(getattr(self, metric.latency) > limit_ms)
        if metric.percentile is None:
            return self.tpot_ms > limit_ms
        return np.asarray(100 * self.long_gaps(limit_ms) > (100 - metric.percentile) * (self.osl - 1))
