"""The tensors of a case, from the fillers that describe them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def fill(filler: Mapping[str, Any]) -> NDArray[np.float64]:
    """The file's own generators are unknown, so `normal` and `waves` are perfdb's conventions."""
    count = math.prod(filler["shape"])
    if filler["kind"] == "normal":
        values = filler["scale"] * np.random.default_rng(filler["seed"]).standard_normal(count)
    elif filler["kind"] == "waves":
        places = np.arange(count)
        values = filler["scale"] * (np.sin(places * filler["sinStep"]) + np.cos(places * filler["cosStep"]))
    else:
        values = np.broadcast_to(np.asarray(filler["values"], dtype=np.float64), count).copy()
    return np.asarray(values).reshape(filler["shape"])
