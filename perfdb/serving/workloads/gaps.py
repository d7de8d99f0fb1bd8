"""The gaps between a request's tokens, over all the tokens of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from perfdb.model.arrays import Floats

ITL = "itl_ms"  # as the latency of a Metric


@dataclass(frozen=True, eq=False)
class Gaps:
    """Each length of gap, with how often it came. A token that arrives with the one before has a gap of 0."""

    values_ms: Floats
    counts: Floats

    @classmethod
    def joined(cls, parts: Sequence["Gaps"]) -> "Gaps":
        values_ms = np.concatenate([each.values_ms for each in parts])
        counts = np.concatenate([each.counts for each in parts])
        return cls(values_ms[counts > 0], counts[counts > 0])

    def statistic(self, percentile: float | None) -> float:
        """Returns that percentile, or the mean for None. It is NaN if no request has a second token."""
        if not self.counts.any():
            return float("nan")
        if percentile is None:
            return float(np.average(self.values_ms, weights=self.counts))
        values_ms, shares = self._distribution
        return float(values_ms[np.searchsorted(shares, percentile / 100)])

    @cached_property
    def _distribution(self) -> tuple[Floats, Floats]:
        """Returns the lengths that came, in order, and the share of the gaps that are no longer than each."""
        order = np.argsort(self.values_ms)
        order = order[self.counts[order] > 0]
        totals = np.cumsum(self.counts[order])
        return self.values_ms[order], totals / totals[-1]
