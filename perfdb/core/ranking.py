"""Ranking the configs measured at one shape, with ties where noise could explain the gap."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from perfdb.core.records import OK, WRONG_RESULT, Record, to_json

LEAST_NOISE = 0.005  # by which two medians of one call differ, however steady the samples of each
SPREAD_SHARE = 0.25  # samples in a row are not independent, so this much of their spread stays in a median
TIE_SIGMAS = 2.0


class Timing(NamedTuple):
    config: str  # as JSON
    latency_ms: float
    spread: float


class Standing(NamedTuple):
    config: str
    latency_ms: float  # the median of its repeats
    repeats: int
    ties_best: bool


def noise(repeats: Iterable[Sequence[float]], spreads: Iterable[float]) -> float:
    """The standard deviation of one measurement's logarithm, from repeats and from samples' spreads."""
    pooled = [(len(each) - 1, statistics.variance(map(math.log, each))) for each in repeats if len(each) > 1]
    freedom = sum(count for count, _ in pooled)
    between = math.sqrt(sum(count * variance for count, variance in pooled) / freedom) if freedom else 0.0
    return max(LEAST_NOISE, between, SPREAD_SHARE * statistics.median(list(spreads) or [0.0]))


def rank(timings: Sequence[Timing]) -> list[Standing]:
    """Fastest first."""
    repeats = defaultdict(list)
    for timing in timings:
        repeats[timing.config].append(timing.latency_ms)
    sigma = noise(repeats.values(), (timing.spread for timing in timings))
    medians = sorted((statistics.median(each), config, len(each)) for config, each in repeats.items())
    standings = []
    for latency, config, count in medians:
        best, _, best_count = medians[0]
        gap = math.log(latency / best) / (sigma * math.sqrt(1 / count + 1 / best_count))
        standings.append(Standing(config, latency, count, ties_best=gap <= TIE_SIGMAS))
    return standings


def winner_of(standings: Sequence[Standing], default_config: str) -> tuple[Standing, float | None]:
    """The best config, and its speedup over the default if that was measured. The default wins a tie."""
    default = next((standing for standing in standings if standing.config == default_config), None)
    if default is None:
        return standings[0], None
    winner = default if default.ties_best else standings[0]
    return winner, default.latency_ms / winner.latency_ms


def rank_records(records: Sequence[Record]) -> list[Standing]:
    """Without the configs that were ever wrong: one with a race may be right on most runs."""
    wrong = [record.config for record in records if record.status == WRONG_RESULT]
    measured = (record for record in records if record.status == OK and record.config not in wrong)
    return rank(
        [Timing(to_json(r.config), r.latency_ms or 0, r.details.get("spread", 0.0)) for r in measured]
    )
