"""What a search tries next: the layouts and changes that could pass below some cost, most promising first.

Each is ranked by the distance from a pass at which it is expected to end.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfdb.serving.planner import tuning
from perfdb.serving.planner.ledger import Ledger, Point, nearest
from perfdb.serving.planner.scales import Design
from perfdb.serving.planner.space import Layout
from perfdb.serving.planner.trials import Result, Size

REACH = 0.55  # a change that is expected to end further away is not tried
CHEAP_WORK = 12_000  # batches; until then, or while nothing has passed, the reach is twice that
FIRST_LOOK = 0.15  # a layout that may be near is tried once before any change that ranks behind this
NEAR_ON_SAMPLE = 0.1
A_FRUITLESS_TRIAL = 0.02  # adds this for the other changes of its layout
LEAN_STEP, LEAN_STEPS = 1.1, 24


class Challenges(NamedTuple):
    ledger: Ledger
    sampled: Ledger  # it is empty unless a sample was searched first
    best: Point | None
    ceiling: float  # of the cost, which a challenge stays below

    def among(self, layouts: Sequence[Layout]) -> Iterator[tuple[Design, Size]]:
        ranked = (each for layout in layouts for each in self._designs(layout))
        seen = set(self.ledger.results)
        for _, design in sorted(ranked, key=lambda each: each[0]):
            size = self._size(design)
            if size and (trial := self.ledger.trial(design, size)) and trial not in seen:
                seen.add(trial)
                yield design, size

    def _designs(self, layout: Layout) -> Iterator[tuple[float, Design]]:
        """A layout is changed from its nearest miss at this size, once it has one."""
        if not (size := self._size(Design(layout, {}))):
            return
        level = self._level(self.ledger, layout)
        if self.ledger is not self.sampled:
            yield from self._from_sample(layout)
        if not (base := nearest(level)):
            yield from self._first(layout, size)
            return
        if math.isinf(base.result.distance):  # perhaps only the tuning cannot run
            yield 0, Design(layout, {})
            return
        distance = base.result.distance + A_FRUITLESS_TRIAL * (len(level) - 1)
        for penalty, design in (*self._leanings(base.design, base.result), *self._tunings(base)):
            expected = distance + max(penalty, self._regret(design, base.design))
            if expected <= self._reach:
                yield expected, design

    def _level(self, ledger: Ledger, layout: Layout) -> list[Point]:
        return [each for each in ledger.points[layout] if each.size == self._size(each.design)]

    def _from_sample(self, layout: Layout) -> Iterator[tuple[float, Design]]:
        """What passed on the sample at this size, or nearly did, goes before all that is only expected to."""
        for each in self._level(self.sampled, layout):
            if each.result.distance < NEAR_ON_SAMPLE:
                yield each.result.distance - 1 + len(each.design.tuning) / 1000, each.design

    def _first(self, layout: Layout, size: Size) -> Iterator[tuple[float, Design]]:
        """A layout starts from its nearest miss at another size, or else from what the formulas say."""
        scale, best = self.ledger.scale, self.best
        cost, points = scale.cost(layout, size), self.ledger.points[layout] or self.sampled.points[layout]
        if known := nearest([each for each in points if each.cost >= cost] or points):
            distance = _tuned_distance(known.result) + math.log(known.cost / cost)
            if distance <= self._reach or known.cost < cost or not best:
                yield min(distance, FIRST_LOOK + distance / 10), known.design
        else:
            carried = scale.load(best.design.layout, best.size) if best else 1
            yield (
                max(0, math.log(scale.load(layout, size) / carried)) + A_FRUITLESS_TRIAL,
                Design(layout, layout.start),
            )

    def _tunings(self, base: Point) -> Iterator[tuple[float, Design]]:
        design, ledger = base.design, self.ledger
        for other in (self.best, *self.sampled.points[design.layout]):
            if other and other.passes:
                yield tuning.LIKELY, design._replace(tuning=other.design.tuning)
        workload = ledger.problem.workload
        for penalty, each in tuning.moves(
            ledger.platform, design.layout.fields, design.tuning, base.result, workload
        ):
            yield penalty, design._replace(tuning=each)

    def _leanings(self, design: Design, miss: Result) -> Iterator[tuple[float, Design]]:
        """Yields the next ratio of prefill to decode replicas on either side."""
        size, blames_decode = self._size(design), miss.is_slow_to_decode or miss.is_cache_full
        for step in (LEAN_STEP, 1 / LEAN_STEP) if len(design.layout.gpus) > 1 else ():
            leaning = (design._replace(lean=design.lean * step**n) for n in range(1, LEAN_STEPS))
            if other := next((each for each in leaning if self._size(each) != size), None):
                # A pool with time to spare makes any miss look worse than it is.
                yield -tuning.UNLIKELY if blames_decode == (step < 1) else tuning.POSSIBLE, other

    def _regret(self, design: Design, base: Design) -> float:
        """Returns by how much its tuning did worse than the base's, where both were tried at one size."""
        regrets: list[float] = []
        for ledger in (self.ledger, self.sampled) if design.tuning != base.tuning else ():
            points = ledger.points[design.layout]
            bases = {each.size: each.result.distance for each in points if each.design.tuning == base.tuning}
            alike = (each for each in points if each.design.tuning == design.tuning and each.size in bases)
            regrets += (each.result.distance - bases[each.size] for each in alike)
        return tuning.POSSIBLE + min(regrets) if regrets and min(regrets) >= 0 else -math.inf

    @property
    def _reach(self) -> float:
        return REACH if self.best and self.ledger.work > CHEAP_WORK else 2 * REACH

    def _size(self, design: Design) -> Size | None:
        return self.ledger.scale.below(design, self.ceiling)


def _tuned_distance(result: Result) -> float:
    return (
        result.distance * (1 - tuning.TRADED * result.could_trade)
        if not math.isinf(result.distance)
        else REACH
    )
