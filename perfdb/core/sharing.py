"""Decodes whose sequences begin with the same pages of the cache, as prefix caching makes them.

The batch is dealt evenly among `num_prefixes` prefixes, as the requests of a synthetic load are. The
sequences of one prefix are a group, and share the whole pages within their first `prefix_len` tokens.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfdb.core.fields import Size

PREFIX_LEN = Size(
    "prefix_len",
    "Shared prefix, tokens; the start of each sequence, whose whole pages its group has in common",
    default=0,
    minimum=0,
    in_source=False,
)
NUM_PREFIXES = Size(
    "num_prefixes", "Distinct prefixes; an equal group of the batch shares each", default=1, in_source=False
)
SHARING = (PREFIX_LEN, NUM_PREFIXES)
UNSHARED = {size.name: size.default or 0 for size in SHARING}


@dataclass(frozen=True)
class Sharing:
    """Marks an op that has the sizes SHARING, beside batch_size, isl, step and page_size."""

    # For the latency model: amounts of a batch, each of which may take time of its own. As repeated tokens
    # go to zero, they must tend to those of the batch that shares nothing.
    costs: Callable[[Mapping[str, Any]], tuple[Any, ...]]


def shared_tokens(shape: Mapping[str, Any]) -> Any:
    """Count the tokens of one sequence that lie in shared pages. Groups of one share none."""
    tokens = shape[PREFIX_LEN.name]
    return (tokens - tokens % shape["page_size"]) * (shape[NUM_PREFIXES.name] < shape["batch_size"])


def repeated_tokens(shape: Mapping[str, Any]) -> Any:
    """Count the tokens of all the sequences, less the distinct ones that the cache holds."""
    return shared_tokens(shape) * (shape["batch_size"] - shape[NUM_PREFIXES.name])


def sharing_groups(shape: Mapping[str, Any]) -> tuple[Any, Any]:
    """Count the groups of two or more, and the sequences in them. Any other sequence shares nothing."""
    repeats = shape["batch_size"] - shape[NUM_PREFIXES.name]
    groups = np.minimum(shape[NUM_PREFIXES.name], repeats)
    return groups, groups + repeats


def sharing_axes(shape: Mapping[str, Any]) -> dict[str, Any]:
    """Return what tells a shape's sharing apart. Both are 0 however it comes to share nothing."""
    tokens = shared_tokens(shape)
    return {PREFIX_LEN.name: tokens, NUM_PREFIXES.name: shape[NUM_PREFIXES.name] * (tokens > 0)}
