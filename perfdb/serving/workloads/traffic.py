"""The stretches of a long trace that ask the most of a server. They are found without simulating."""

import math
from typing import NamedTuple

import numpy as np

from perfdb.model.arrays import Floats
from perfdb.serving.workloads.workload import Ints

HOUR_S = 3600
SHORTEST_HOUR_S = 300  # a shorter end of a trace belongs to the hour before it
STEPS_A_STRETCH = 20  # the places that are tried within a stretch's own length
# About what each kind of work costs a dense model. These only order stretches, and give a first guess.
WEIGHTS = np.array([1, 2, 0.001])
NOTABLE_EXCESS = 1.12  # of one kind of work; the stretches of an even load differ by less


class Stretch(NamedTuple):
    """The requests from `from_s`, up to but not at `until_s`."""

    from_s: float
    until_s: float


class Traffic:
    """Times are in order. The kinds of work are prompt tokens, output tokens, and reads of cached tokens.

    Which of them runs out first depends on the deployment, and each may have its peak at another time.
    """

    def __init__(self, time_s: Floats, isl: Ints, osl: Ints) -> None:
        self.time_s, self.isl, self.osl = time_s, isl, osl
        self._totals = np.zeros((3, len(isl) + 1))
        for total, work in zip(self._totals, (isl, osl, osl * (isl + osl / 2)), strict=True):
            np.cumsum(work, out=total[1:])

    @property
    def whole(self) -> Stretch:
        return Stretch(math.floor(self.time_s[0]), math.floor(self.time_s[-1]) + 1)

    @property
    def hours(self) -> list[Stretch]:
        start_s, end_s = self.whole
        starts = np.arange(start_s, max(start_s + 1, end_s - SHORTEST_HOUR_S), HOUR_S).tolist()
        return list(map(Stretch, starts, [*starts[1:], end_s]))

    def rows(self, stretch: Stretch) -> range:
        return range(*np.searchsorted(self.time_s, stretch).tolist())

    def work_per_s(self, stretch: Stretch) -> float:
        rows = self.rows(stretch)
        work = self._totals[:, rows.stop] - self._totals[:, rows.start]
        return float(WEIGHTS @ work) / (stretch.until_s - stretch.from_s)

    def busiest(self, within: Stretch, requests: int) -> list[Stretch]:
        """Returns the stretch of about so many requests with the most work of all kinds together.

        Any that has notably more of one kind follows it.
        """
        rows = self.rows(within)
        if len(rows) <= requests:
            return [within]
        firsts = np.arange(rows.start, rows.stop - requests + 1, max(1, requests // STEPS_A_STRETCH))
        span_s = np.maximum(self.time_s[firsts + requests - 1] - self.time_s[firsts], 1)
        work = (self._totals[:, firsts + requests] - self._totals[:, firsts]) / span_s
        chosen = [int((WEIGHTS @ work).argmax())]
        for kind in work:
            if kind.max() > NOTABLE_EXCESS * kind[chosen].max():
                chosen.append(int(kind.argmax()))
        return [self.starting_with(int(firsts[place]), requests) for place in chosen]

    def requests_in(self, within: Stretch, seconds: float, fewest: int) -> int:
        """Returns how many requests arrive in so many seconds at the busiest, or else `fewest`."""
        stretch = self.busiest(within, fewest)[0]
        return max(fewest, round(seconds * len(self.rows(stretch)) / (stretch.until_s - stretch.from_s)))

    def starting_with(self, row: int, requests: int) -> Stretch:
        """Returns so many requests from this one on, and the others of the same whole seconds."""
        last = min(row + requests, len(self.time_s)) - 1
        return Stretch(math.floor(self.time_s[row]), math.floor(self.time_s[last]) + 1)
