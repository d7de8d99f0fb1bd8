"""Comparing the result of a user's function with its reference. It serves torch's tensors and numpy's."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from perfdb.collect.jobs import WrongResultError
from perfdb.collect.worker.user_code import is_torch

# A row that cancels to nearly zero is held against this share of the typical row's norm, and not its own.
LEAST_NORM_SHARE = 0.1
# Longer rows are checked in pieces, since a kernel's faulty last few elements would vanish in their norm.
WIDEST_PIECE = 256


def relative_error(output: Any, expected: Any) -> float:
    """The largest of any row (the last axis), or piece of one. Whole numbers and booleans must be equal."""
    if expected is None:
        raise ValueError("the reference returned None; it must return the right result")
    if isinstance(expected, Mapping):
        if not (isinstance(output, Mapping) and output.keys() >= expected.keys()):
            raise WrongResultError(f"the result must be a dict of {', '.join(map(str, expected))}")
        return relative_error([output[name] for name in expected], list(expected.values()))
    if isinstance(expected, tuple | list):
        if not (isinstance(output, tuple | list) and len(output) == len(expected)):
            raise WrongResultError(f"the result must be a tuple of {len(expected)}, as the reference's is")
        return float(np.max([relative_error(*pair) for pair in zip(output, expected, strict=True)]))
    if output is None or isinstance(output, tuple | list | Mapping):
        returned = "None" if output is None else f"a {type(output).__name__}"
        raise WrongResultError(f"the function returned {returned}, where the reference returned one tensor")
    if is_torch(expected):
        output = output.to(expected.device) if is_torch(output) else expected.new_tensor(output)
    else:
        output, expected = (
            np.asarray(_floats(output.cpu()) if is_torch(output) else output),
            np.asarray(expected),
        )
    if tuple(output.shape) != tuple(expected.shape):
        raise WrongResultError(
            f"the result has the shape {tuple(output.shape)}, and the reference {tuple(expected.shape)}"
        )
    if not math.prod(expected.shape):
        return 0.0
    if not any(kind in str(expected.dtype) for kind in ("float", "complex")):
        if differing := int((output != expected).sum()):
            raise WrongResultError(f"{differing} whole numbers differ from the reference's")
        return 0.0
    width = expected.shape[-1] if expected.shape else 1
    with np.errstate(all="ignore"):
        return _worst_row(_floats(output).reshape(-1, width), _floats(expected).reshape(-1, width))


def _worst_row(output: Any, expected: Any) -> float:
    if (expected != expected).any():
        raise ValueError("the reference's result holds NaN")
    difference, magnitude = abs(output - expected), abs(expected)
    difference[output == expected] = 0  # equal infinities, as in masked scores
    magnitude[magnitude == math.inf] = 0
    norms = _piece_norms(magnitude)
    least = max(LEAST_NORM_SHARE * float(norms.mean()), 1e-30)
    return float((_piece_norms(difference) / norms.clip(least, None)).max())


def _piece_norms(rows: Any) -> Any:
    """A row's last piece may overlap the one before it."""
    width = rows.shape[1]
    piece = min(width, WIDEST_PIECE)
    parts = [
        rows[:, : width - width % piece].reshape(-1, piece),
        *([rows[:, -piece:]] if width % piece else []),
    ]
    norms = [(part**2).sum(-1) ** 0.5 for part in parts]
    return np.concatenate([each.cpu().numpy() if is_torch(each) else each for each in norms])


def _floats(tensor: Any) -> Any:
    """In single precision at least."""
    if not is_torch(tensor):
        return tensor.astype(np.result_type(tensor, np.float32))
    return tensor.detach().float() if tensor.itemsize < 4 or "int" in str(tensor.dtype) else tensor.detach()
