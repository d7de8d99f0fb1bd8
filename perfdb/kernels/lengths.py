"""The lengths of a point's sequences. A ragged point lists them; in any other they are equal."""

from collections.abc import Mapping
from typing import Any


def is_ragged(point: Mapping[str, Any]) -> bool:
    return "seq_lens" in point


def new_tokens(point: Mapping[str, Any]) -> list[int]:
    """Of each sequence of a context op."""
    return list(point.get("seq_lens") or [point["isl"]] * point["batch_size"])


def kv_lengths(point: Mapping[str, Any]) -> list[int]:
    """The tokens of each sequence, cached and new."""
    cached = point.get("prefix_lens") or [point["step"]] * point["batch_size"]
    return [new + prefix for new, prefix in zip(new_tokens(point), cached, strict=True)]


def shared_prefixes(point: Mapping[str, Any]) -> list[tuple[range, int]]:
    """Return the sequences of each group, with the tokens that they share. They are dealt in turn."""
    groups, tokens = point["num_prefixes"], point["prefix_len"]
    return [(range(first, point["batch_size"], groups), tokens) for first in range(groups) if tokens]
