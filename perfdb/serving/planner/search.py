"""The search for the cheapest deployment of one platform and mode.

It tries the layouts that their bounds allow at the cost that the formulas guess, and at rising costs until
one passes; a miss ends early, so it pays to come from below. That pass is made as small as it can be, and all
layouts are then tried at the next size down, with changes of their settings. Last, the best gives up each
change that it can do without.

Searches run side by side. One that needs another's best waits until that is final, so the answer does not
depend on which is quicker.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from perfdb.core.plans import Mode
from perfdb.serving.planner import tuning
from perfdb.serving.planner.challenges import Challenges
from perfdb.serving.planner.ledger import FIRST_STRIDE, MAX_STRIDE, Ledger, Point, Steps, nearest
from perfdb.serving.planner.options import Offer
from perfdb.serving.planner.problem import Problem
from perfdb.serving.planner.scales import Design
from perfdb.serving.planner.space import Layout, Space
from perfdb.serving.planner.trials import SAMPLE_REQUESTS, Result, Size, expected_requests
from perfdb.serving.planner.wording import gain_of
from perfdb.serving.planner.workers import MAX_WORKERS

# Work is counted in batches, of which a core simulates some 20,000 a second.
EFFORT: dict[Mode, float] = {"aggregated": 100_000, "disaggregated": 50_000}  # after the first pass
LEAST_SHARE = 0.5  # of that, for the sample of a very long load
WHOLE_LOAD_SHARE = 0.4  # of the effort on the sample
EFFORT_WITH_NO_PASS = 1_000_000
PATIENCE = 100_000  # with no pass by then, a search only tries to beat its rivals on the same device
RUNNER_UP_EFFORT = 45_000
RUNNER_UP_PASSES = 4  # about the work of sizing one, and of trying it under the defaults
LONG_PASS = 20_000  # if a pass takes more, only the sample tells which single changes are needed
LONG_LOAD = 3 * SAMPLE_REQUESTS  # a longer load is first searched on a sample
TRIES_A_COST = 3  # before a higher one is tried, while nothing has passed
RUNNERS_UP: dict[Mode, int] = {"aggregated": 2, "disaggregated": 0}
RUNNER_UP_COST = 2  # times the best's
CLEAR_GAIN = 1.05  # in the rate of a fleet, for which the engine's defaults are left
FRONT_COSTS = (2, 4)  # times the best's, at which the widest layout extends the front
HOST_CACHE = "host_cache_gib"
HOST_GIB_A_GPU = 200  # that a host of eight GPUs and 2 TB can spare for a cache
HOST_CACHE_LAYOUTS = 2  # the best by the formulas, which take all that prompts share to be cached
LEAST_SHARED = 0.25  # of the prompts' tokens, for a host cache to be worth a trial


class Found(NamedTuple):
    offers: list[Offer]  # the smallest of some layouts, the best first
    for_front: list[Offer]  # larger than they need be
    nearest_miss: tuple[int, Result] | None = None  # with its GPUs, if nothing passed
    is_exhausted: bool = True  # the search ended for lack of things to try, and not of effort
    is_outclassed: bool = False  # it found nothing below a rival's cost, and gave up on higher ones


class Search:
    def __init__(self, problem: Problem, space: Space, mode: Mode) -> None:
        self.space, self.mode = space, mode
        self.best: Point | None = None
        self.is_final = False  # its best will not change any more
        self.may_lead = mode == problem.modes[0]
        self._bound = math.inf  # the cost of a rival's best, once it has run out of patience
        self._problem = problem
        self._sampled, self._whole = (Ledger(problem, space.platform, each) for each in (True, False))
        self._scale = self._whole.scale
        self._largest = {
            layout: size
            for layout in sorted(space.layouts.get(mode, ()), key=self._promise)
            if (size := self._scale.within(Design(layout, {}), math.inf))
        }
        self._layouts = list(self._largest)

    @property
    def share_done(self) -> float:
        """Estimates it from the work so far."""
        work = self._sampled.work + self._whole.work
        return work / (work + EFFORT[self.mode] / (1 + self.is_final)) if self._layouts else 1

    def steps(self, searches: Sequence["Search"]) -> Steps[Found]:
        """`searches` are all of the plan's. Only the best of a device's has runners-up."""
        leading = [each for each in searches if each.may_lead]
        alike = [each for each in leading if each.space.platform.device == self.space.platform.device]
        is_exhausted = yield from self._search(alike[: alike.index(self)] if self.may_lead else alike)
        self.is_final = True
        if not (best := self.best):
            is_outclassed = self._bound < math.inf
            miss = None if is_outclassed else (yield from self._nearest_miss())
            return Found([], [], miss, is_exhausted, is_outclassed)
        is_cheapest = self.may_lead and best.cost <= (yield from self._least_cost(leading))
        needs_fallback = is_cheapest or (self.may_lead and self._problem.fills_fleet)
        offers = [(yield from self._offer(best, needs_fallback))]
        if not self.may_lead or best.cost > (yield from self._least_cost(alike)):
            return Found(offers, [], None, is_exhausted)
        until = self._whole.work + RUNNER_UP_EFFORT - RUNNER_UP_PASSES * best.result.work
        self._whole.most_work = RUNNER_UP_EFFORT / 2
        offers += yield from self._runners_up(best, until)
        return Found(offers, (yield from self._for_front(best, until)), None, is_exhausted)

    def with_host_cache(self, searches: Sequence["Search"]) -> Steps[Offer | None]:
        """Returns what would beat all the searches with a host cache, unless the query has settled that."""
        platform, demand = self.space.platform, self.space.demand
        is_open = self._layouts and self.mode == "aggregated" and HOST_CACHE not in platform.query
        if not is_open or demand.new_tokens > (1 - LEAST_SHARED) * demand.isl:
            return None
        cost = yield from self._least_cost([each for each in searches if each.may_lead])
        if self.best and self.best.cost > cost:
            return None
        ledger, cost = Ledger(self._problem, platform, is_sample=False), self.best.cost if self.best else cost
        for layout in self._layouts[:HOST_CACHE_LAYOUTS]:
            design = Design(layout, layout.start | {HOST_CACHE: HOST_GIB_A_GPU * layout.gpus[0]})
            if size := self._scale.below(design, cost):
                if not (point := (yield from ledger.tried(design, size))).result.has_host_hits:
                    break
                if point.passes:
                    return _offer_of((yield from ledger.shrunk(point)))
        return None

    def _search(self, rivals: Sequence["Search"]) -> Steps[bool]:
        """Finds the best, first on a sample if the load is long. Returns whether nothing was left to try."""
        if not self._layouts:
            return True
        cost, effort = self._scale.guess(self._layouts[0]), EFFORT[self.mode]
        if (requests := self._expected_requests(self._layouts[0], cost)) > LONG_LOAD:
            effort *= max(LEAST_SHARE, LONG_LOAD / requests)  # the runs of the whole load will take the rest
            yield from self._find_best(self._sampled, cost, effort, rivals)
            if self.best:
                yield from _simplified(self._sampled, self.best, one_by_one=True)
            start = self.best or self._sampled.nearest()
            cost, effort, self.best = start.cost if start else cost, WHOLE_LOAD_SHARE * effort, None
        return (yield from self._find_best(self._whole, cost, effort, rivals))

    def _find_best(
        self, ledger: Ledger, cost: float, effort: float, rivals: Sequence["Search"]
    ) -> Steps[bool]:
        """Starts at this cost. Returns whether nothing was left to try."""
        for each in self._rising(cost):
            if ledger.work > PATIENCE:
                self._bound = yield from self._least_cost(rivals)
            if each >= self._bound:
                break
            for _ in range(TRIES_A_COST):
                if self.best or not (yield from self._challenge(ledger, self._scale.above(each))):
                    break
            if self.best:
                break
        until = ledger.work + effort if self._bound < math.inf else EFFORT_WITH_NO_PASS
        while not self.best and ledger.work < until:
            if not (yield from self._challenge(ledger, self._bound)):
                return True
        until = ledger.work + effort
        while self.best and ledger.work < until:
            if not (yield from self._challenge(ledger, self.best.cost)):
                return True
        return False

    def _least_cost(self, others: Sequence["Search"]) -> Steps[float]:
        """Waits for their best. One that is more of a guess than this search's mode does not count."""
        while not all(each.is_final for each in others):
            yield []
        points = filter(None, (each.best for each in others))
        doubts = self.mode == "disaggregated"
        return min((each.cost for each in points if _offer_of(each).doubts <= doubts), default=math.inf)

    def _rising(self, cost: float) -> Iterator[float]:
        """Yields costs in strides that double, passing over those at which no layout has another size."""
        top, stride = max(self._scale.cost(*each) for each in self._largest.items()), FIRST_STRIDE
        tried = None
        while cost < top:
            if (sizes := [self._scale.within(Design(each, {}), cost) for each in self._layouts]) == tried:
                cost *= 1 + FIRST_STRIDE
                continue
            yield cost
            tried, cost, stride = sizes, cost * (1 + stride), min(2 * stride, MAX_STRIDE)

    def _challenge(self, ledger: Ledger, ceiling: float) -> Steps[bool]:
        """Tries the most promising design below that cost. Returns whether there was any."""
        challenges = Challenges(ledger, self._sampled, self.best, ceiling).among(self._layouts)
        if ranked := list(islice(challenges, MAX_WORKERS)):
            point = yield from ledger.tried(*ranked[0], likely=ranked[1:])
            if point.passes:
                self.best = point
                self.best = yield from ledger.shrunk(point)
        return bool(ranked)

    def _offer(self, point: Point, with_fallback: bool) -> Steps[Offer]:
        """Keeps only the changes that the point needs. A fallback is the size that the defaults need."""
        ledger, plain = self._whole, point.design._replace(tuning={})
        point, usual = yield from _simplified(
            ledger, point, one_by_one=point.result.work < LONG_PASS or not self._sampled.work
        )
        if usual.passes:
            return _offer_of((yield from ledger.shrunk(usual)))
        fallback = (yield from ledger.sized(plain, point.cost, math.inf)) if with_fallback else None
        if fallback and self._problem.fills_fleet and fallback.cost < CLEAR_GAIN * point.cost:
            return _offer_of(fallback)
        offer, settings = _offer_of(point), ledger.settings(point.design, point.size) or {}
        changes = tuning.changes_of(ledger.platform, plain.layout.fields, settings)
        gain = gain_of(offer.option, usual.result, fallback and _offer_of(fallback).option, with_fallback)
        return offer._replace(option=replace(offer.option, changes=changes, gain=gain))

    def _runners_up(self, best: Point, until: float) -> Steps[list[Offer]]:
        """One is dropped if any of its trials took too much work to end."""
        ledger, scale, offers = self._whole, self._scale, list[Offer]()
        over_guess = best.cost / scale.guess(best.design.layout)

        def start(layout: Layout) -> tuple[float, Design]:
            """Returns the cost at which the layout is expected to pass, and the design to try there."""
            if known := nearest(ledger.points[layout] or self._sampled.points[layout]):
                return known.cost * math.exp(min(known.result.distance, 1)), known.design
            return over_guess * scale.guess(layout), Design(layout, layout.start)

        others = (start(each) for each in self._layouts if each is not best.design.layout)
        for cost, design in sorted(others, key=lambda each: each[0]):
            if len(offers) == RUNNERS_UP[self.mode] or ledger.work > until:
                break
            layout, cost = design.layout, max(cost, best.cost)
            if point := (yield from ledger.sized(design, cost, RUNNER_UP_COST * best.cost)):
                offer = yield from self._offer(point, with_fallback=False)
                offers += [] if any(each.result.refusal for each in ledger.points[layout]) else [offer]
        return offers

    def _for_front(self, best: Point, until: float) -> Steps[list[Offer]]:
        """Tries the engine's defaults on more GPUs."""
        offers: list[Offer] = []
        for factor in FRONT_COSTS if self._problem.lengths and self.mode == "aggregated" else ():
            designs = (Design(each, {}) for each in sorted(self._layouts, key=lambda each: -sum(each.gpus)))
            sized = (
                (each, size) for each in designs if (size := self._scale.within(each, factor * best.cost))
            )
            if self._whole.work <= until and (point := (yield from self._whole.tried(*next(sized)))).passes:
                offers.append(_offer_of(point))
        return offers

    def _nearest_miss(self) -> Steps[tuple[int, Result] | None]:
        """Runs it to its end, for the figures."""
        point = self._whole.nearest()
        if not (point and (trial := self._whole.trial(point.design, point.size))):
            return None
        gpus = sum(
            count * each for count, each in zip(point.size.counts, point.design.layout.gpus, strict=True)
        )
        return gpus, point.result if point.result.refusal else (yield [trial._replace(may_give_up=False)])

    def _expected_requests(self, layout: Layout, cost: float) -> int:
        counts, rate = self._scale.within(Design(layout, {}), cost) or self._largest[layout]
        deployment = self.space.platform.built(layout.fields)
        return expected_requests(self._problem, deployment.with_counts(counts), rate) if deployment else 0

    def _promise(self, layout: Layout) -> tuple[float, float]:
        """Counts the cost in whole replicas, and to break ties, in parts of them."""
        parts = sum(need * price for need, price in zip(layout.needs, layout.prices, strict=True))
        return self._scale.guess(layout), parts


def _simplified(ledger: Ledger, point: Point, one_by_one: bool) -> Steps[tuple[Point, Point]]:
    """Returns the point without the changes that it passes without, and the defaults' at its size."""

    def without(name: str) -> tuple[Design, Size]:
        return point.design._replace(tuning=tuning.dropped(point.design.tuning, name)), point.size

    names = list(reversed(ledger.settings(point.design, point.size) or {})) if one_by_one else []
    usual = yield from ledger.tried(point.design._replace(tuning={}), point.size, map(without, names))
    if usual.passes:
        return usual, usual
    for name in names:
        if (fewer := (yield from ledger.tried(*without(name)))).passes:
            point = fewer
    return point, usual


def _offer_of(point: Point) -> Offer:
    assert point.result.offer is not None
    return point.result.offer
