"""Comparing a kernel's output with its reference."""

from typing import NamedTuple

import torch

SAMPLED_ROWS = 96


def worst_row_error(output: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest relative error of any row (the last axis). NaN in the output gives NaN."""
    difference = (output.reshape(expected.shape).float() - expected).norm(dim=-1)
    return float((difference / expected.norm(dim=-1).clamp_min(1e-6)).max())


def largest(*errors: float) -> float:
    """Unlike Python's max, it keeps a NaN."""
    return float(torch.tensor(errors).max())


class Sampled(NamedTuple):
    """A reference for some places along one axis, where the whole would take too long."""

    axis: int
    places: torch.Tensor
    values: torch.Tensor


def sample_rows(count: int, device: torch.device) -> torch.Tensor:
    """All of a few rows. Of many: the first and the last, where masks go wrong, and some at random."""
    if count <= SAMPLED_ROWS:
        return torch.arange(count, device=device)
    chosen = torch.randint(count, (SAMPLED_ROWS,), device=device)
    chosen[0], chosen[1] = 0, count - 1
    return chosen


def sampled_error(output: torch.Tensor, expected: Sampled) -> float:
    """Outside the sample, the output need only be finite."""
    if not output.sum(dtype=torch.float32).isfinite():
        return float("nan")
    return worst_row_error(output.index_select(expected.axis, expected.places), expected.values)


def poison_next_output(q: torch.Tensor, width: int) -> None:
    """Put NaN where torch will place the output, so that an earlier result cannot pass for this one."""
    q.new_empty((*q.shape[:-1], width)).fill_(torch.nan)
