"""The gaps between a request's tokens, over all the tokens of a run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from perfdb.model.arrays import Floats

ITL = "itl_ms"  # as the latency of a Metric


class Gaps(NamedTuple):
    """Each length of gap, with how often it came. A token that arrives with the one before has a gap of 0."""

    values_ms: Floats
    counts: Floats

    @classmethod
    def joined(cls, parts: Sequence["Gaps"]) -> "Gaps":
        values_ms, counts = map(np.concatenate, zip(*parts, strict=True))
        return cls(values_ms[counts > 0], counts[counts > 0])

    def statistic(self, percentile: float | None) -> float:
        """Returns that percentile, or the mean for None. It is NaN if no request has a second token."""
        if not self.counts.any():
            return float("nan")
        if percentile is None:
            return float(np.average(self.values_ms, weights=self.counts))
        return float(np.percentile(self.values_ms, percentile, weights=self.counts, method="inverted_cdf"))
