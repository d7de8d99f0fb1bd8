"""What one search has tried, and the smallest size of one design.

Whatever needs a simulation is a generator. It yields the trial that it needs, followed by those that it is
likely to need next, and is sent the result of the first. So a search can use any number of cores, and gives
the same answer on all. One that waits for another yields no trial.
"""

import math
from collections import defaultdict
from collections.abc import Generator, Iterable
from itertools import starmap
from typing import NamedTuple, TypeVar

from perfdb.serving.planner import tuning
from perfdb.serving.planner.problem import Fields, Platform, Problem
from perfdb.serving.planner.scales import Design, scale_of
from perfdb.serving.planner.space import Layout, fits
from perfdb.serving.planner.trials import Result, Size, Trial

T = TypeVar("T")
Steps = Generator[list[Trial], Result, T]

FIRST_STRIDE, MAX_STRIDE = 0.05, 0.5  # of the cost; it doubles with each step in the same direction
SLACK_STRIDE = 0.3  # of the share by which a pass is within its limits


class Point(NamedTuple):
    design: Design
    size: Size
    cost: float
    result: Result

    @property
    def passes(self) -> bool:
        return self.result.passes


class Ledger:
    """The trials of one platform, on a sample or on the whole load. None is asked for twice."""

    def __init__(self, problem: Problem, platform: Platform, is_sample: bool) -> None:
        self.problem, self.platform, self.scale = problem, platform, scale_of(problem)
        self.points: defaultdict[Layout, list[Point]] = defaultdict(list)
        self.results: dict[Trial, Result] = {}
        self.work = 0.0
        self.most_work = math.inf  # of one trial
        self._is_sample = is_sample
        self._stated: dict[tuple[Layout, frozenset[object]], Fields | None] = {}

    def tried(self, design: Design, size: Size, likely: Iterable[tuple[Design, Size]] = ()) -> Steps[Point]:
        trial = self.trial(design, size)
        if trial and trial not in self.results:
            later = (each for each in starmap(self.trial, likely) if each and each not in self.results)
            result = yield [each._replace(most_work=self.most_work) for each in (trial, *later)]
            self.results[trial] = result
            self.work += result.work
        result = self.results[trial] if trial else Result(math.inf)
        point = Point(design, size, self.scale.cost(design.layout, size), result)
        self.points[design.layout].append(point)
        return point

    def sized(self, design: Design, cost: float, most: float) -> Steps[Point | None]:
        """Finds the design's smallest size, starting at this cost and growing to at most that one."""
        if not (largest := self.scale.within(design, most)):
            return None
        most, stride, missed = self.scale.cost(design.layout, largest), FIRST_STRIDE, None
        while missed != largest:
            size = self.scale.within(design, cost) if cost < most else largest
            if not size or size == missed:
                cost *= 1 + FIRST_STRIDE
                continue
            point = yield from self.tried(design, size, self._next_down(design, size))
            if point.passes:
                return (yield from self.shrunk(point))
            if point.result.refusal:
                break
            missed, stride = size, min(2 * stride, MAX_STRIDE)
            cost *= 1 + stride
        return None

    def shrunk(self, point: Point) -> Steps[Point]:
        """Takes strides that double after a pass, but never over half of the way to a known miss."""
        design, scale = point.design, self.scale
        stride = SLACK_STRIDE * (1 - point.result.worst_excess)
        while (size := scale.below(design, point.cost)) and not self._is_known_miss(design, size):
            missed = max((each.cost for each in self._misses(design) if each.cost < point.cost), default=0)
            cost = max(point.cost * (1 - min(stride, MAX_STRIDE)), (point.cost + missed) / 2)
            further = cost < scale.cost(design.layout, size) and scale.within(design, cost)
            if further and not self._is_known_miss(design, further):
                size = further
            smaller = yield from self.tried(design, size, self._next_down(design, size))
            if smaller.passes:
                point, stride = smaller, max(2 * stride, FIRST_STRIDE)
        return point

    def trial(self, design: Design, size: Size) -> Trial | None:
        """Returns None for a design that the engine cannot run."""
        if (settings := self.settings(design, size)) is None:
            return None
        fields = frozenset((design.layout.fields | settings).items())
        return Trial(self.problem.platforms.index(self.platform), fields, size, self._is_sample)

    def settings(self, design: Design, size: Size) -> Fields | None:
        """Returns those that a query must state."""
        layout = design.layout
        if (key := (layout, frozenset(design.tuning.items()))) not in self._stated:
            stated = tuning.stated(self.platform, layout.fields, design.tuning)
            built = stated is not None and self.platform.built(layout.fields | stated)
            has_room = built and all(fits(group, self.problem.workload) for group in built.groups)
            self._stated[key] = stated if has_room else None
        stated = self._stated[key]
        return stated and (tuning.dropped(stated, tuning.ROUTER) if max(size.counts) == 1 else stated)

    def nearest(self) -> Point | None:
        return nearest([each for points in self.points.values() for each in points])

    def _next_down(self, design: Design, size: Size) -> list[tuple[Design, Size]]:
        smaller = self.scale.below(design, self.scale.cost(design.layout, size))
        return [(design, smaller)] if smaller and not self._is_known_miss(design, smaller) else []

    def _misses(self, design: Design) -> list[Point]:
        points = self.points[design.layout]
        return [each for each in points if not each.passes and each.design.tuning == design.tuning]

    def _is_known_miss(self, design: Design, size: Size) -> bool:
        """Tells whether the design has missed with as many replicas in each pool, at no higher a rate."""
        return any(
            all(tried >= count for tried, count in zip(each.size.counts, size.counts, strict=True))
            and (each.size.requests_per_s or 0) <= (size.requests_per_s or 0)
            for each in self._misses(design)
        )


def nearest(points: Iterable[Point]) -> Point | None:
    """Returns the one that is nearest to passing. Of passes, that is the cheapest with the fewest changes."""
    return min(
        points, key=lambda each: (each.result.distance, each.cost, len(each.design.tuning)), default=None
    )
