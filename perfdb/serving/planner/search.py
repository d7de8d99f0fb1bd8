"""The search for the cheapest deployment of one platform and mode.

It tries the layouts that their bounds allow at the cost that the formulas guess, and at rising costs until
one passes. That is made as small as it can be, and all are then tried at the next size down. A miss is
followed by changes of its settings, nearest miss first. It works upwards, since a miss ends early.

A search is a generator. It yields the trial that it needs, followed by those that it is likely to need next,
and is sent the result of the first. So it can use any number of cores, and gives the same answer on all.
"""

import math
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from itertools import islice, starmap
from typing import NamedTuple, TypeVar

from perfdb.core.errors import PerfDBError
from perfdb.core.plans import Mode
from perfdb.serving.planner import tuning
from perfdb.serving.planner.options import Offer
from perfdb.serving.planner.problem import Fields, Problem
from perfdb.serving.planner.scales import Design, scale_of
from perfdb.serving.planner.space import Layout, Space, fits
from perfdb.serving.planner.trials import SAMPLE_REQUESTS, Result, Size, Trial, expected_requests
from perfdb.serving.planner.wording import gain_of
from perfdb.serving.planner.workers import MAX_WORKERS

T = TypeVar("T")
Steps = Generator[list[Trial], Result, T]

REACH = 0.6  # the distance of a miss, with a change's penalty, beyond which that change is not tried
A_FRUITLESS_TRIAL = 0.02  # adds this to the distance of the layout's nearest miss at that size
# The batches after which a search that has a pass tries nothing new. A core takes some 30,000 a second.
EFFORT: dict[Mode, float] = {"aggregated": 120_000, "disaggregated": 70_000}
EFFORT_WITH_NO_PASS = 1_000_000
RUNNER_UP_EFFORT = 60_000
LONG_LOAD = 3 * SAMPLE_REQUESTS  # a longer load is first searched on a sample
TRIES_A_COST = 3  # before a higher one is tried, while nothing has passed
FIRST_STRIDE, MAX_STRIDE = 0.05, 0.5  # of the cost; it doubles with each step in the same direction
SLACK_STRIDE = 0.3  # of the share by which a pass is within its limits
LEAN_STEP, LEAN_STEPS = 1.1, 24
RUNNERS_UP = {"aggregated": 2, "disaggregated": 0}
RUNNER_UP_COST = 2  # times the best's
CLEAR_GAIN = 1.05  # in the rate of a fleet, for which the engine's defaults are left
FRONT_COSTS = (2, 4)  # times the best's, at which the quickest layout extends the front


class Point(NamedTuple):
    design: Design
    size: Size
    cost: float
    result: Result

    @property
    def passes(self) -> bool:
        return self.result.passes


class Found(NamedTuple):
    offers: list[Offer]  # the smallest of some layouts, the best first
    for_front: list[Offer]  # larger than they need be
    nearest_miss: tuple[int, Result] | None = None  # with its GPUs, if nothing passed
    is_exhausted: bool = True  # the search ended for lack of things to try, and not of effort


class Search:
    def __init__(self, problem: Problem, space: Space, mode: Mode) -> None:
        self.space, self.mode = space, mode
        self.best: Point | None = None
        self._problem, self._platform, self._scale = problem, space.platform, scale_of(problem)
        possible = (
            each for each in space.layouts.get(mode, ()) if self._scale.within(Design(each, {}), math.inf)
        )
        self._layouts = sorted(possible, key=self._promise)
        self._is_sample = False
        self._points: defaultdict[Layout, list[Point]] = defaultdict(list)
        self._sampled: dict[Layout, list[Point]] = {}
        self._results: dict[Trial, Result] = {}
        self._stated: dict[tuple[Layout, frozenset[object]], Fields | None] = {}
        self._work, self._most_work = 0.0, math.inf  # so far, and for one trial

    @property
    def share_done(self) -> float:
        """Estimates it from the work so far."""
        return self._work / (self._work + EFFORT[self.mode])

    def steps(self) -> Steps[Found]:
        if not self._layouts:
            return Found([], [])
        first = Design(self._layouts[0], self._layouts[0].start)
        cost, effort = self._scale.guess(first.layout), EFFORT[self.mode]
        if self._is_long(first, cost):
            self._is_sample = True
            yield from self._find_best(cost, effort)
            if self.best:
                yield from self._simplified(self.best)
            cost, effort = (self.best or self._nearest(self._all_points())).cost, effort / 2
            self._sampled, self._points = self._points, defaultdict(list)
            self._is_sample, self.best = False, None
        is_exhausted = yield from self._find_best(cost, effort)
        if not self.best:
            return Found([], [], (yield from self._nearest_miss()), is_exhausted)
        best = self.best
        offer = yield from self._offer(best, with_fallback=True)
        offers = [offer] if offer else []
        until = self._work + RUNNER_UP_EFFORT - 2 * best.result.work
        self._most_work = RUNNER_UP_COST * best.result.work + RUNNER_UP_EFFORT / 4
        offers += yield from self._runners_up(best, until)
        return Found(offers, (yield from self._for_front(best, until)), None, is_exhausted)

    def _find_best(self, cost: float, effort: float) -> Steps[bool]:
        """Starts at this cost. Returns whether nothing was left to try."""
        began, stride = self._work, FIRST_STRIDE
        top = max(self._scale.cost(each, self._largest(each)) for each in self._layouts)
        while cost < top and not self.best:
            for _ in range(TRIES_A_COST):
                if self.best or not (yield from self._challenge(self._scale.above(cost))):
                    break
            cost, stride = self._next_cost(cost, stride, top), min(2 * stride, MAX_STRIDE)
        while self._work - began < (effort if self.best else EFFORT_WITH_NO_PASS):
            if not (yield from self._challenge(self.best.cost if self.best else math.inf)):
                return True
        return False

    def _next_cost(self, cost: float, stride: float, top: float) -> float:
        """Rises by the stride, and further if no layout has another size there."""

        def sizes(at: float) -> list[Size | None]:
            return [self._scale.within(Design(layout, {}), at) for layout in self._layouts]

        tried, cost = sizes(cost), cost * (1 + stride)
        while cost < top and sizes(cost) == tried:
            cost *= 1 + FIRST_STRIDE
        return cost

    def _challenge(self, ceiling: float) -> Steps[bool]:
        """Tries the most promising design below that cost. Returns whether there was any."""
        if challenges := list(islice(self._challenges(ceiling), MAX_WORKERS)):
            point = yield from self._try(*challenges[0], likely=challenges[1:])
            if point.passes:
                self.best = point
                self.best = yield from self._shrunk(point)
        return bool(challenges)

    def _sized(self, design: Design, cost: float, most: float) -> Steps[Point | None]:
        """Finds the design's smallest size, starting at this cost and growing to at most that one."""
        if not (largest := self._scale.within(design, most)):
            return None
        most, stride, missed = self._scale.cost(design.layout, largest), FIRST_STRIDE, None
        while missed != largest:
            size = self._scale.within(design, cost) if cost < most else largest
            if size and size != missed:
                point = yield from self._try(design, size, likely=self._next_down(design, size))
                if point.passes:
                    return (yield from self._shrunk(point))
                if point.result.refusal and self._most_work < math.inf:
                    return None
                missed, stride = size, 2 * stride
                cost *= 1 + min(stride, MAX_STRIDE)
            else:
                cost *= 1 + FIRST_STRIDE
        return None

    def _shrunk(self, point: Point) -> Steps[Point]:
        """Takes strides that double after a pass, but never over half of the way to a known miss."""
        design, scale = point.design, self._scale
        stride = SLACK_STRIDE * (1 - point.result.worst_excess)
        while (size := scale.below(design, point.cost)) and not self._is_known_miss(design, size):
            misses = [each.cost for each in self._misses(design) if each.cost < point.cost]
            cost = max(point.cost * (1 - min(stride, MAX_STRIDE)), (point.cost + max(misses, default=0)) / 2)
            further = cost < scale.cost(design.layout, size) and scale.within(design, cost)
            if further and not self._is_known_miss(design, further):
                size = further
            smaller = yield from self._try(design, size, likely=self._next_down(design, size))
            if smaller.passes:
                point, stride = smaller, max(2 * stride, FIRST_STRIDE)
        return point

    def _challenges(self, ceiling: float) -> Iterator[tuple[Design, Size]]:
        """Yields what has not been tried below that cost, the most promising first."""
        ranked = (each for layout in self._layouts for each in self._designs(layout, ceiling))
        seen = set(self._results)
        for _, design in sorted(ranked, key=lambda each: each[0]):
            size = self._scale.below(design, ceiling)
            if size and (trial := self._trial(design, size)) and trial not in seen:
                seen.add(trial)
                yield design, size

    def _designs(self, layout: Layout, ceiling: float) -> Iterator[tuple[float, Design]]:
        """Yields the layout's designs that are worth a trial below the ceiling, with their distances."""
        if not (size := self._scale.below(Design(layout, {}), ceiling)):
            return
        level = [
            each for each in self._points[layout] if each.size == self._scale.below(each.design, ceiling)
        ]
        if not level:
            yield from self._first_designs(layout, size)
            return
        design, _, _, miss = self._nearest(level)
        changed = list(self._leanings(design, ceiling, miss))
        for passed in filter(
            None, (self.best, *(each for each in self._sampled.get(layout, ()) if each.passes))
        ):
            changed.append((tuning.LIKELY, design._replace(tuning=passed.design.tuning)))
        moves = tuning.moves(self._platform, layout.fields, design.tuning, miss, self._problem.workload)
        changed += [(penalty, design._replace(tuning=each)) for penalty, each in moves]
        reach = REACH if self.best else 2 * REACH
        distance = miss.distance + A_FRUITLESS_TRIAL * sum(each.result is not miss for each in level)
        yield from ((distance + penalty, each) for penalty, each in changed if distance + penalty <= reach)
        if miss.refusal:  # perhaps only of the tuning
            yield 0, Design(layout, {})

    def _first_designs(self, layout: Layout, size: Size) -> Iterator[tuple[float, Design]]:
        """A layout starts from its nearest miss at another size, or else from what the formulas say."""
        load = self._scale.load(layout, size)
        carried = self._scale.load(self.best.design.layout, self.best.size) if self.best else 1
        by_formula = max(0, math.log(load / carried)) + A_FRUITLESS_TRIAL
        if not (points := self._points[layout] or self._sampled.get(layout)):
            yield by_formula, Design(layout, layout.start)
            return
        cost = self._scale.cost(layout, size)
        known = self._nearest([each for each in points if each.cost >= cost] or points)
        distance = min(known.result.distance, REACH) + math.log(known.cost / cost)
        if known.cost < cost or known.result.distance <= REACH or not self.best:
            yield distance, known.design

    def _leanings(self, design: Design, ceiling: float, miss: Result) -> Iterator[tuple[float, Design]]:
        """Yields the next ratio of prefill to decode replicas on either side."""
        if self.mode == "aggregated":
            return
        size, blames_decode = self._scale.below(design, ceiling), miss.is_slow_to_decode or miss.is_cache_full
        for step in (LEAN_STEP, 1 / LEAN_STEP):
            leaning = (design._replace(lean=design.lean * step**n) for n in range(1, LEAN_STEPS))
            if other := next((each for each in leaning if self._scale.below(each, ceiling) != size), None):
                # An idle pool makes any miss look worse than it is.
                yield -tuning.UNLIKELY if blames_decode == (step < 1) else tuning.POSSIBLE, other

    def _offer(self, point: Point, with_fallback: bool) -> Steps[Offer | None]:
        """Keeps only the changes of settings that the point needs, and finds out what they gain.

        A runner-up has no fallback, and is dropped if its defaults take too long to judge.
        """
        plain = point.design._replace(tuning={})
        point, usual = yield from self._simplified(point)
        if usual.passes:
            return _offer_of((yield from self._shrunk(usual)))
        if usual.result.refusal and not with_fallback:
            return None
        fallback = (yield from self._sized(plain, point.cost, math.inf)) if with_fallback else None
        if fallback and self._problem.fills_fleet and fallback.cost < CLEAR_GAIN * point.cost:
            return _offer_of(fallback)
        offer = _offer_of(point)
        changes = tuning.changes_of(
            self._platform, plain.layout.fields, self._tuning(point.design, point.size) or {}
        )
        gain = gain_of(offer.option, usual.result, fallback and _offer_of(fallback).option, with_fallback)
        return offer._replace(option=replace(offer.option, changes=changes, gain=gain))

    def _simplified(self, point: Point) -> Steps[tuple[Point, Point]]:
        """Returns the point without the changes that it passes without, and the defaults' at its size."""

        def without(name: str) -> Design:
            return point.design._replace(tuning=tuning.dropped(point.design.tuning, name))

        size = point.size
        names = list(reversed(self._tuning(point.design, size) or {}))
        plain, likely = point.design._replace(tuning={}), [(without(name), size) for name in names]
        if (usual := (yield from self._try(plain, size, likely))).passes:
            return usual, usual
        for name in names:
            if (fewer := (yield from self._try(without(name), size))).passes:
                point = fewer
        return point, usual

    def _runners_up(self, best: Point, until: float) -> Steps[list[Offer]]:
        offers: list[Offer] = []
        for layout in self._layouts:
            if len(offers) == RUNNERS_UP[self.mode] or self._work > until:
                break
            if layout is not best.design.layout:
                points = self._points[layout] or self._sampled.get(layout)
                design = self._nearest(points).design if points else Design(layout, layout.start)
                cost = max(
                    best.cost, self._scale.guess(layout) * best.cost / self._scale.guess(best.design.layout)
                )
                point = yield from self._sized(design, cost, RUNNER_UP_COST * best.cost)
                if point and (offer := (yield from self._offer(point, with_fallback=False))):
                    offers.append(offer)
        return offers

    def _for_front(self, best: Point, until: float) -> Steps[list[Offer]]:
        """Tries the engine's defaults on more GPUs, in the layout that is least loaded there."""
        offers: list[Offer] = []
        for factor in FRONT_COSTS if self._problem.lengths and self.mode == "aggregated" else ():
            designs = (Design(layout, {}) for layout in self._layouts)
            sizes = [
                (each, size) for each in designs if (size := self._scale.within(each, factor * best.cost))
            ]
            if self._work <= until:
                widest = max(
                    sizes, key=lambda each: (each[0].layout.gpus, -self._scale.load(each[0].layout, each[1]))
                )
                point = yield from self._try(*widest)
                offers += [_offer_of(point)] if point.passes else []
        return offers

    def _nearest_miss(self) -> Steps[tuple[int, Result] | None]:
        """Runs it to its end, for the figures."""
        design, size, _, result = self._nearest(self._all_points())
        if result.refusal:
            raise PerfDBError(*result.refusal)
        if not (trial := self._trial(design, size)):
            return None
        gpus = sum(count * each for count, each in zip(size.counts, design.layout.gpus, strict=True))
        return gpus, (yield [trial._replace(may_give_up=False)])

    def _try(self, design: Design, size: Size, likely: Iterable[tuple[Design, Size]] = ()) -> Steps[Point]:
        trial = self._trial(design, size)
        if trial and trial not in self._results:
            later = (each for each in starmap(self._trial, likely) if each and each not in self._results)
            self._results[trial] = yield [
                each._replace(most_work=self._most_work) for each in (trial, *later)
            ]
            self._work += self._results[trial].work
        result = self._results[trial] if trial else Result(math.inf)
        point = Point(design, size, self._scale.cost(design.layout, size), result)
        self._points[design.layout].append(point)
        return point

    def _trial(self, design: Design, size: Size) -> Trial | None:
        """Returns None for a design that the engine cannot run."""
        if (settings := self._tuning(design, size)) is None:
            return None
        fields = frozenset((design.layout.fields | settings).items())
        return Trial(self._problem.platforms.index(self._platform), fields, size, self._is_sample)

    def _tuning(self, design: Design, size: Size) -> Fields | None:
        """Returns the settings that a query must state."""
        layout = design.layout
        if (key := (layout, frozenset(design.tuning.items()))) not in self._stated:
            stated = tuning.stated(self._platform, layout.fields, design.tuning)
            built = stated is not None and self._platform.built(layout.fields | stated)
            has_room = built and all(fits(group, self._problem.workload) for group in built.groups)
            self._stated[key] = stated if has_room else None
        stated = self._stated[key]
        return stated and (tuning.dropped(stated, tuning.ROUTER) if max(size.counts) == 1 else stated)

    def _next_down(self, design: Design, size: Size) -> list[tuple[Design, Size]]:
        smaller = self._scale.below(design, self._scale.cost(design.layout, size))
        return [(design, smaller)] if smaller and not self._is_known_miss(design, smaller) else []

    def _misses(self, design: Design) -> list[Point]:
        points = self._points[design.layout]
        return [each for each in points if not each.passes and each.design.tuning == design.tuning]

    def _is_known_miss(self, design: Design, size: Size) -> bool:
        """Tells whether the design has missed with as many replicas in each pool, at no higher a rate."""
        return any(
            all(tried >= count for tried, count in zip(each.size.counts, size.counts, strict=True))
            and (each.size.requests_per_s or 0) <= (size.requests_per_s or 0)
            for each in self._misses(design)
        )

    def _is_long(self, design: Design, cost: float) -> bool:
        size = self._scale.within(design, cost) or self._largest(design.layout)
        if not (deployment := self._platform.built(design.layout.fields | design.tuning)):
            return False
        return (
            expected_requests(self._problem, deployment.with_counts(size.counts), size.requests_per_s)
            > LONG_LOAD
        )

    def _largest(self, layout: Layout) -> Size:
        size = self._scale.within(Design(layout, {}), math.inf)
        assert size is not None
        return size

    def _promise(self, layout: Layout) -> tuple[float, float]:
        """Counts the cost in whole replicas, and to break ties, in parts of them."""
        parts = sum(need * price for need, price in zip(layout.needs, layout.prices, strict=True))
        return self._scale.guess(layout), parts

    def _all_points(self) -> list[Point]:
        return [each for points in self._points.values() for each in points]

    @staticmethod
    def _nearest(points: Iterable[Point]) -> Point:
        return min(points, key=lambda each: (each.result.distance, each.cost, len(each.design.tuning)))


def _offer_of(point: Point) -> Offer:
    assert point.result.offer is not None
    return point.result.offer
