"""The shapes at which a series was tried and gave no latency. Its model answers there as anywhere else."""

from perfdb.core.op import Columns, Op
from perfdb.model.latency.coordinates import ExactIndex, coordinates_of
from perfdb.model.latency.model import MEASURED, Estimates


class Failures:
    def __init__(self, op: Op, columns: Columns, statuses: list[str]) -> None:
        self._op, self._statuses = op.with_spread_axes, statuses
        self._index = ExactIndex(coordinates_of(self._op, columns, len(statuses))) if statuses else None

    def among(self, columns: Columns, estimates: Estimates) -> dict[int, str]:
        """The status of each of these shapes that failed, and never succeeded."""
        if self._index is None:
            return {}
        rows, found = self._index.find(coordinates_of(self._op, columns, len(estimates.source)))
        never = (estimates.source[rows] != MEASURED) & (estimates.spike_ms[rows] == 0)
        return {
            row: self._statuses[each] for row, each in zip(rows[never].tolist(), found[never], strict=True)
        }
