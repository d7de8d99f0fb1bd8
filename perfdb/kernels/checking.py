"""Comparing a kernel's output with its reference."""

import torch


def worst_row_error(output: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest relative error of any row (the last axis). NaN in the output gives NaN."""
    difference = (output.reshape(expected.shape).float() - expected).norm(dim=-1)
    return float((difference / expected.norm(dim=-1).clamp_min(1e-6)).max())
