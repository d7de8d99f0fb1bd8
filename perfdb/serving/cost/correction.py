"""What turns the kernel times of a prior into those of a running server."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from perfdb.serving.cost.overheads import Overheads
from perfdb.serving.engines.scheduling.request import Batch


class Factors(NamedTuple):
    """A factor for each size. It is linear in logarithms between the sizes, and level beyond them."""

    sizes: Sequence[float] = (1,)
    factors: Sequence[float] = (1,)

    def at(self, size: float) -> float:
        sizes, factors = self.sizes, self.factors
        if len(sizes) == 1:
            return factors[0]
        above = bisect_right(sizes, size)
        if not 0 < above < len(sizes):
            return factors[above and -1]
        share = math.log(size / sizes[above - 1], sizes[above] / sizes[above - 1])
        return factors[above - 1] * math.pow(factors[above] / factors[above - 1], share)


class Curves(NamedTuple):
    """Each multiplies the scale of a like name in `Overheads`. Only a calibration bends them."""

    decode: Factors = Factors()  # by the tokens of a step of decodes
    attention: Factors = Factors()  # by the cached tokens of all its decodes
    prefill: Factors = Factors()  # by the tokens of a step with a prompt
    prompt_attention: Factors = Factors()  # by the mean new tokens of its chunks


class Correction(NamedTuple):
    overheads: Overheads
    curves: Curves = Curves()


def curve_sizes(batch: Batch) -> tuple[float, float, float, float]:
    """Returns about where a step reads each of the `Curves`, or 0 for one that it does not read."""
    if not batch.chunks:
        return batch.decodes, batch.context_tokens, 0, 0
    tokens = batch.decodes + batch.prompt_tokens
    return 0, batch.context_tokens, tokens, batch.prompt_tokens / len(batch.chunks)
