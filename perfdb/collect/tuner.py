"""A search compiles its configs on many cores, into the compiler's cache, and then times them by shape."""

import itertools
import json
import math
import queue
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from perfdb.collect.collector import Collector
from perfdb.collect.jobs import Job
from perfdb.collect.worker.handle import Worker
from perfdb.core.bench import Config, Point
from perfdb.core.errors import PerfDBError
from perfdb.core.ranking import rank_records, winner_of
from perfdb.core.records import Record, to_json

FINALISTS = 3
FINAL_ROUNDS = 2
CONTENDS_WITHIN = 1.05  # of the best; the fastest of many noisy timings is partly luck
SEARCH_SHARE = 0.8  # of a shape's time; the rest is for the finalists

Seeds = Mapping[str, Sequence[Config]]  # the configs to try first, by the JSON of a point
SHARED_PLATFORMS = ("cuda", "cpu", "host")  # a TPU belongs to one process at a time
JOBS_PER_BATCH = 4  # configs of one shape that a worker takes together, to make its inputs once


@dataclass(frozen=True)
class Budget:
    """Times are those of `clock`, which by default is the same on every host of a fleet."""

    deadline: float = math.inf
    turns_left: Mapping[str, int] = field(default_factory=dict)  # by a point's JSON; its own turn counts
    clock: Callable[[], float] = time.time

    @classmethod
    def shared(cls, deadline: float, points: Sequence[Point], stations: int) -> Self:
        """Among points that so many stations take in order."""
        turns = {
            to_json(point): math.ceil((len(points) - done) / stations) for done, point in enumerate(points)
        }
        return cls(deadline, turns)

    def seconds_for(self, point: Point) -> float:
        """An even share of what is left, so that the time which one shape does not need goes to the rest."""
        return (self.deadline - self.clock()) / self.turns_left.get(to_json(point), 1)


class SearchResult(NamedTuple):
    config: Config | None  # the winner; None if every config failed
    latency_ms: float | None
    speedup: float | None  # over the default config
    ties: list[Config]  # others that noise cannot tell from the fastest
    configs_tried: int


def untried_configs(collector: Collector, point: Point) -> list[Config]:
    """The configs that can launch on the collector's device, other than the default."""
    default = collector.default_config(point)
    return [config for config in collector.impl.configs(point, collector.host.device) if config != default]


def seeds_at(collector: Collector, point: Point, seeds: Seeds | None) -> list[Config]:
    given = seeds.get(to_json(point), ()) if seeds else ()
    return [config for config in given if config != collector.default_config(point)]


def tune_shape(
    budget: Budget, collector: Collector, point: Point, seeds: Seeds | None = None
) -> Iterator[Record]:
    """The default config and any seeds, then others from the best so far outwards, then the leaders again.

    Going outwards makes the search worth having wherever the budget stops it.
    """
    started = budget.clock()
    if started >= budget.deadline:
        return
    search_ends = started + SEARCH_SHARE * budget.seconds_for(point)
    first = seeds_at(collector, point, seeds)
    waiting = first + [config for config in untried_configs(collector, point) if config not in first]
    records = [collector.measure(point)]
    yield records[0]
    while waiting and budget.clock() < search_ends:
        standings = rank_records(records)
        best = json.loads(standings[0].config) if standings else records[0].config
        config = waiting[0] if waiting[0] in first else min(waiting, key=lambda other: _distance(best, other))
        waiting.remove(config)
        records.append(collector.measure(point, config))
        yield records[-1]

    standings = rank_records(records)[:FINALISTS]
    finalists = [
        s.config
        for s in standings
        if s.ties_best or s.latency_ms <= CONTENDS_WITHIN * standings[0].latency_ms
    ]
    if len(records) == 1:
        return
    for finalist in finalists * FINAL_ROUNDS:
        if budget.clock() < budget.deadline:
            yield collector.measure(point, json.loads(finalist))


def search_result(records: Sequence[Record]) -> SearchResult:
    """Of one shape's records, in the order that `tune_shape` gave them."""
    standings = rank_records(records)
    if not standings:
        return SearchResult(config=None, latency_ms=None, speedup=None, ties=[], configs_tried=0)
    winner, speedup = winner_of(standings, to_json(records[0].config))
    ties = [json.loads(other.config) for other in standings if other.ties_best and other is not winner]
    return SearchResult(json.loads(winner.config), winner.latency_ms, speedup, ties, len(standings))


def _distance(one: Config, other: Config) -> float:
    """In octaves for sizes; any other change counts as one."""

    def apart(a: Any, b: Any) -> float:
        are_sizes = all(isinstance(value, int | float) and value > 0 for value in (a, b))
        return abs(math.log2(a / b)) if are_sizes else float(a != b)

    return sum(apart(one.get(name), value) for name, value in other.items())


def precompile(
    collector: Collector,
    points: Sequence[Point],
    workers: int,
    deadline: float,
    progress: Callable[[int, int], None],
    seeds: Seeds | None = None,
) -> None:
    """Run each config once, untimed. A failure here is passed over: the search meets and stores it."""
    jobs = [Job(point, config, None) for point in points for config in seeds_at(collector, point, seeds)]
    jobs += [Job(point, config, None) for point in points for config in untried_configs(collector, point)]
    batch_size = JOBS_PER_BATCH * (1 + len(points) // (JOBS_PER_BATCH * workers))
    waiting: queue.SimpleQueue[list[Job]] = queue.SimpleQueue()
    for start in range(0, len(jobs), batch_size):
        waiting.put(jobs[start : start + batch_size])
    workers = min(workers, waiting.qsize())
    if workers < 2 or collector.host.platform not in SHARED_PLATFORMS:
        return
    done, stopped = itertools.count(1), False

    def drain() -> None:
        with suppress(queue.Empty, PerfDBError), Worker(collector.worker.bench, collector.impl) as worker:
            while not stopped and time.time() < deadline:
                for job in waiting.get_nowait():
                    if not stopped and time.time() < deadline:
                        worker.run(job)
                        progress(next(done), len(jobs))

    with ThreadPoolExecutor(workers) as pool:
        try:
            for future in [pool.submit(drain) for _ in range(workers)]:
                future.result()
        finally:
            stopped = True
