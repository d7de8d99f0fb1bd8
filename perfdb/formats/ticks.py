"""Clocks that are coarser than the gaps between requests, and so log many requests at each of their ticks."""

import numpy as np
from numpy.typing import NDArray

from perfdb.core.errors import PerfDBError
from perfdb.formats.arrivals import FEW_REQUESTS, UNIX_TIME_S

MINUTE_S = 60
USUAL_TICKS_S = (0.1, 1, 3, MINUTE_S)  # of logs' clocks; Mooncake's is 3 s
MIN_TICK_S = 0.01  # a finer one is shorter than an engine's step
JITTER = 0.02  # of a tick; Mooncake's ticks of 3 s are up to 3 ms off
MIN_LONG_TICKS = 10  # of over a minute; with fewer, those that a log only partly fills would thin its load


def tick_of(times_s: NDArray[np.float64]) -> float:
    """Returns the tick of a clock that is plainly coarser than the requests' gaps, or 0 for exact times.

    On such a clock, most requests share their time with another, and the times are evenly spaced. So are
    a benchmark's waves, but those are all of one size, or grow.
    """
    instants_s, counts = np.unique(times_s, return_counts=True)
    if len(times_s) < FEW_REQUESTS or counts[counts > 1].sum() < len(times_s) / 2:
        return 0
    first_s = instants_s[0]
    is_dated = first_s >= UNIX_TIME_S[0] and first_s % 1 == 0
    if len(instants_s) == 1:  # a round time may be what is left of many, as 1.70016E+12 is
        return next((tick_s for tick_s in (100, MINUTE_S) if is_dated and first_s % tick_s == 0), 0)
    gaps_s = np.diff(instants_s)
    tick_s = round(float(np.quantile(np.repeat(gaps_s, counts[:-1]), 0.5, method="lower")), 2)
    if tick_s < MIN_TICK_S:
        return 0
    ticks = gaps_s / tick_s
    if np.mean(abs(ticks - np.maximum(1, ticks.round())) < JITTER) < 0.9:
        return 0
    if is_dated and (tick_s == 1 or tick_s >= MINUTE_S):  # as dates are cut short
        return tick_s
    are_waves = (np.diff(counts) >= 0).all() or np.ptp(counts[:-1]) == 0
    are_lone_bursts = (counts > 1).sum() < max(3, len(counts) / 4)
    # Only a log's first and last ticks are partly filled, and traffic changes little within a few of them.
    are_few_bursts = len(counts) < MIN_LONG_TICKS and (counts[1:-1] <= counts.max() / 2).any()
    return 0 if are_waves or are_lone_bursts or (are_few_bursts and tick_s not in USUAL_TICKS_S) else tick_s


def check_ticks(times_s: NDArray[np.float64], tick_s: float) -> None:
    """Refuses times of which too little is left to tell the requests' rate."""
    instants = len(np.unique(times_s))
    if instants < (MIN_LONG_TICKS if tick_s > MINUTE_S else 2):
        found = "one round time" if instants == 1 else f"only {instants} times, {tick_s:,g} s apart"
        raise PerfDBError(
            f"the {len(times_s):,} requests have {found}, so their clock is too coarse to tell their rate; "
            "save each timestamp with all its digits, or give arrival_tick_s: the seconds over which those "
            "of one time arrived, or 0 if they were sent at once"
        )


def spread_over_ticks(times_s: NDArray[np.float64], tick_s: float, seed: int) -> NDArray[np.float64]:
    """Each request arrives at a random moment of its tick, as Poisson arrivals do. They keep their order."""
    order = np.argsort(times_s, kind="stable")
    moments_s = np.sort(times_s[order] + tick_s * np.random.default_rng(seed).random(len(order)))
    moments_s[0] = times_s.min()
    spread_s = np.empty(len(order))
    spread_s[order] = moments_s
    return spread_s
