"""Which sizes of a table a plot runs along, and at what values it holds the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.sharing import UNSHARED
from perfdb.plot.style import Json


@dataclass(frozen=True)
class Sizes:
    """Sizes that only add to another, as `step` does to `isl` in decode, are folded into it."""

    frame: pd.DataFrame  # a column a size, among others
    axes: list[str]  # the sizes that matter
    folds: dict[str, str]
    given: dict[str, int]  # the axes that the query fixes
    docs: dict[str, str]

    def title(self, axis: str) -> str:
        return " + ".join([axis, *(name for name, into in self.folds.items() if into == axis)])

    def axis(self, option: str, named: Any, taken: Sequence[str | None] = ()) -> str | None:
        """The axis that an option names; else the open one with the most values, if it has several."""
        free = [name for name in self.axes if name not in taken]
        if named is not None:
            if (axis := self.folds.get(str(named), str(named))) not in free:
                raise PerfDBError(f"{option} is {shown(named)}; it must be one of {listing(free)}")
            return axis
        counts = {name: self.frame[name].nunique() for name in self.usual(taken) if name not in self.given}
        return max((name for name in counts if counts[name] > 1), key=counts.__getitem__, default=None)

    def usual(self, taken: Sequence[str | None]) -> list[str]:
        """The axes that may be drawn unasked, from the last. Most of a series' rows share nothing."""
        return [name for name in reversed(self.axes) if name not in (*taken, *UNSHARED)]

    def needed_axis(self, option: str, named: Any, taken: Sequence[str | None] = ()) -> str:
        """As `axis`, but one that the query fixes will do if no other does."""
        free = self.usual(taken)
        if not free:
            raise PerfDBError(f"there is no size left to draw as {option}", "unsupported")
        return self.axis(option, named, taken) or max(free, key=lambda name: self.frame[name].nunique())

    def fixed(self, moving: Sequence[str | None]) -> dict[str, int]:
        """The values given to the other axes. As in any query, nothing is shared unless that is given."""
        stated = UNSHARED | self.given
        return {name: value for name, value in stated.items() if name in self.axes and name not in moving}

    def held(self, moving: Sequence[str | None], frame: pd.DataFrame | None = None) -> dict[str, int]:
        """Values for the other axes: those given, and else the ones that keep the most rows."""
        frame = self.frame if frame is None else frame
        names = [name for name in self.axes if name not in moving]
        given = self.fixed(moving)
        if not names:
            return {}
        near = where(frame, given)
        counts = (near if len(near) else frame).drop_duplicates(self.axes).value_counts(names).sort_index()
        best = counts[counts == counts.max()].index.to_frame().to_numpy().tolist()
        return dict(zip(names, best[len(best) // 2], strict=True)) | given

    def view(self, held: Mapping[str, int], rows: pd.DataFrame | None = None, **options: Any) -> Json:
        """What was chosen and what could be, from which the explorer makes its controls.

        `near` has the values of each axis that have rows while the other axes are held.
        Those are `rows`, if there are any, and else the frame's.
        """
        rows = self.frame if rows is None or rows.empty else rows
        others = {name: {other: held[other] for other in held if other != name} for name in self.axes}
        return {
            "held": dict(held),
            "values": {name: _distinct(self.frame[name]) for name in self.axes},
            "near": {name: _distinct(where(rows, others[name])[name]) for name in self.axes},
            "axes": {name: {"title": self.title(name), "doc": self.docs.get(name, "")} for name in self.axes},
            "has_rows": not where(rows, held).empty,
            **options,
        }


def where(frame: pd.DataFrame, values: Mapping[str, int]) -> pd.DataFrame:
    return frame[(frame[list(values)] == pd.Series(values, dtype="int64")).all(axis="columns")]


def some_of(column: pd.Series, most: int) -> list[int]:
    """From the least to the greatest of the values that have a fair share of the rows."""
    values, counts = np.unique(column, return_counts=True)
    values = values[counts >= counts.max() / 3]
    return sorted(set(values[np.linspace(0, len(values) - 1, most).round().astype(int)].tolist()))


def _distinct(column: pd.Series) -> list[int]:
    return sorted(column.unique().tolist())
