"""The sizes that a design may have, in order of cost. A search looks for the cheapest that passes.

Usually the load is given, and a size is counts of replicas. For a given fleet it is a rate, and costs the
seconds between two requests.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from perfdb.serving.planner.problem import Fields, Problem
from perfdb.serving.planner.space import Layout
from perfdb.serving.planner.trials import Size

RATE_STEP = 1.02
LOWEST_RATE = 0.01  # of the formulas' guess: a fleet that misses its limits there is nearly idle
ROUNDING = 1e-9


class Design(NamedTuple):
    """A deployment but for its size."""

    layout: Layout
    tuning: Fields
    lean: float = 1  # a factor on the formulas' ratio of prefill replicas to decode replicas


class Scale(ABC):
    def __init__(self, problem: Problem) -> None:
        self._max_gpus, self._spares = problem.max_gpus, problem.spare_replicas
        self._requests_per_s = problem.workload.requests_per_s or 1

    @abstractmethod
    def cost(self, layout: Layout, size: Size) -> float: ...

    @abstractmethod
    def guess(self, layout: Layout) -> float:
        """Returns the cost at which the formulas expect the layout to pass."""

    @abstractmethod
    def within(self, design: Design, cost: float) -> Size | None:
        """Returns the size at which passing is easiest for that cost, unless a bound rules it out."""

    def below(self, design: Design, cost: float) -> Size | None:
        return self.within(design, cost * (1 - ROUNDING) ** 2)

    def above(self, cost: float) -> float:
        """Returns a cost of which `below` is this one."""
        return cost / (1 - ROUNDING) ** 2

    def load(self, layout: Layout, size: Size) -> float:
        """Returns what the formulas need of its busiest pool, over what that has."""
        rate = (size.requests_per_s or self._requests_per_s) / self._requests_per_s
        return rate * max(
            need / (n - self._spares) for need, n in zip(layout.needs, size.counts, strict=True)
        )

    def _counts(self, design: Design, cost: float, least: tuple[float, ...]) -> tuple[int, ...] | None:
        """Spends the cost on at most max_gpus, and balances two pools by their needs."""
        layout, spares = design.layout, self._spares
        fewest = [spares + max(1, math.ceil(each)) for each in least]
        cost *= 1 + ROUNDING
        most = int(min(cost / layout.prices[-1], self._max_gpus / layout.gpus[-1]))
        if len(layout.gpus) == 1:
            return (most,) if most >= fewest[0] else None
        decodes = np.arange(fewest[1], most + 1)
        prefills = np.minimum(
            (cost - decodes * layout.prices[1]) / layout.prices[0],
            (self._max_gpus - decodes * layout.gpus[1]) / layout.gpus[0],
        ).astype(int)
        prefills, decodes = prefills[prefills >= fewest[0]], decodes[prefills >= fewest[0]]
        if not len(decodes):
            return None
        loads = design.lean * layout.needs[0] / (prefills - spares), layout.needs[1] / (decodes - spares)
        best = np.lexsort((loads[0] + loads[1], np.maximum(*loads)))[0]
        return int(prefills[best]), int(decodes[best])


class Replicas(Scale):
    def cost(self, layout: Layout, size: Size) -> float:
        return sum(count * price for count, price in zip(size.counts, layout.prices, strict=True))

    def guess(self, layout: Layout) -> float:
        return self.cost(layout, Size(tuple(math.ceil(need) + self._spares for need in layout.needs)))

    def within(self, design: Design, cost: float) -> Size | None:
        counts = self._counts(design, cost, design.layout.least)
        return Size(counts) if counts else None


class Rates(Scale):
    def cost(self, layout: Layout, size: Size) -> float:
        return 1 / (size.requests_per_s or 1)

    def guess(self, layout: Layout) -> float:
        counts = self._fleet(Design(layout, {}))
        return self.load(layout, Size(counts, 1)) if counts else math.inf

    def within(self, design: Design, cost: float) -> Size | None:
        if not (counts := self._fleet(design)):
            return None
        least_rate = max(1 / cost / (1 + ROUNDING), LOWEST_RATE / self.guess(design.layout))
        step = math.floor(math.log(least_rate, RATE_STEP))
        rate = next(rate for rate in map(_rate, range(step, step + 3)) if rate >= least_rate)
        needs = (least * rate / self._requests_per_s for least in design.layout.least)
        fits = all(need <= count - self._spares for need, count in zip(needs, counts, strict=True))
        return Size(counts, rate) if fits else None

    def _fleet(self, design: Design) -> tuple[int, ...] | None:
        return self._counts(design, math.inf, (0, 0))


def scale_of(problem: Problem) -> Scale:
    return Rates(problem) if problem.fills_fleet else Replicas(problem)


def _rate(step: int) -> float:
    return float(f"{RATE_STEP**step:.3g}")
