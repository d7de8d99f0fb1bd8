"""The hits of one endless cache that all replicas share, which no cache and no router can better."""

from collections.abc import Sequence

import numpy as np

from perfdb.model.arrays import Floats
from perfdb.serving.engines.scheduling.request import Span
from perfdb.serving.simulator.prefixes import Shared


def best_cached_blocks(shared: Sequence[Shared], sent_ms: Floats) -> int:
    """Returns the blocks that requests have in common with earlier ones. NaN marks one not served."""
    filled: dict[Span, int] = {}  # up to which block
    found = 0
    for index in np.argsort(sent_ms, kind="stable")[: np.count_nonzero(~np.isnan(sent_ms))].tolist():
        spans, end = shared[index]
        for span in reversed(spans):
            before = filled.get(span, 0)
            filled[span] = max(before, min(span.end, end))
            if before:
                found += min(before, end)
                break
    return found
