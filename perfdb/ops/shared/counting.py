"""These count the tiles of a kernel and the query-key pairs of causal attention, for numbers or arrays."""

from typing import Any

import numpy as np


def pairs_within(tokens: Any, most_keys: Any) -> Any:
    """Of a query and a key that it sees, among a sequence's first `tokens`."""
    seen = np.minimum(tokens, most_keys)
    return seen * (seen + 1) / 2 + (tokens - seen) * seen


def new_pairs(new: Any, cached: Any, most_keys: Any = np.inf) -> Any:
    return pairs_within(cached + new, most_keys) - pairs_within(cached, most_keys)


def blocks(size: Any, block: float) -> Any:
    """How many blocks hold `size`: never under one, but without the steps of rounding up."""
    return (1 + (size / block) ** 4) ** 0.25
