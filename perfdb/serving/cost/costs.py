"""The GPU time of a part of several steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfdb.model.arrays import Floats
from perfdb.model.latency.model import EXTRAPOLATED

NO_SERIES = -1


class CostPart(NamedTuple):
    """All of a step's calls of one kind. Each array has an entry a step."""

    name: str
    op_name: str | None  # None if a formula gave it
    latency_ms: Floats
    margin_ms: Floats  # half of the 90% interval
    source: NDArray[np.int64]  # a place in PREDICTION_SOURCES; of no meaning for a formula
    series_id: NDArray[np.int64]  # NO_SERIES for a formula
    is_pooled: bool = False  # it works on the tokens of all attention ranks together


@dataclass(frozen=True)
class Costs:
    """Of `steps` steps, before anything that depends on the engine's host code."""

    steps: int
    parts: tuple[CostPart, ...] = ()
    warnings: tuple[str, ...] = ()

    def __add__(self, other: "Costs") -> "Costs":
        warnings = tuple(dict.fromkeys(self.warnings + other.warnings))
        return Costs(self.steps, self.parts + other.parts, warnings)

    @property
    def gpu_ms(self) -> Floats:
        return sum((part.latency_ms for part in self.parts), np.zeros(self.steps))

    @property
    def margin_ms(self) -> Floats:
        """A table's error repeats in every layer, but those of different calls are independent."""
        return np.sqrt(sum((part.margin_ms**2 for part in self.parts), np.zeros(self.steps)))

    @property
    def borrowed_margin_ms(self) -> Floats:
        """A device that is slower than its lenders suggest tends to be so in every kernel."""
        return sum((part.margin_ms for part in self.parts), np.zeros(self.steps))

    @property
    def extrapolated_ms(self) -> Floats:
        """Beyond the device's measured shapes, as all that is borrowed is."""
        beyond = (part.latency_ms * (part.source >= EXTRAPOLATED) for part in self.parts)
        return sum(beyond, np.zeros(self.steps))

    @property
    def extrapolated_share(self) -> Floats:
        gpu_ms = self.gpu_ms
        return np.divide(self.extrapolated_ms, gpu_ms, out=np.zeros(self.steps), where=gpu_ms > 0)
