"""When to stop sampling, and what to keep of the samples."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

MIN_SAMPLES = 15
MAX_SAMPLES = 300
FEWEST_SAMPLES = 5  # of a call so slow that MIN_SAMPLES would pass the time cap
TARGET_ERROR = 0.003  # of the median; well under the 1-2% by which separate processes differ
TIME_CAP_S = 0.25


class Summary(NamedTuple):
    median_ms: float
    spread: float  # interquartile range over the median
    samples: int
    settled: bool


def summarise(samples_ms: Sequence[float]) -> Summary:
    low, median, high = statistics.quantiles(samples_ms, n=4, method="inclusive")
    spread = (high - low) / median
    # For normal noise, the median's standard error is 1.2533 / 1.349 interquartile ranges over root n.
    error = 0.929 * spread / math.sqrt(len(samples_ms))
    return Summary(median, spread, len(samples_ms), settled=error <= TARGET_ERROR)


def sample(draw: Callable[[int], list[float]], clock: Callable[[], float] = time.monotonic) -> Summary:
    """Call `draw(n)` for n more timings until their median settles or time runs out."""
    started = clock()
    samples = draw(FEWEST_SAMPLES)
    while True:
        summary = summarise(samples)
        elapsed = clock() - started
        enough = summary.settled and len(samples) >= MIN_SAMPLES
        if enough or elapsed >= TIME_CAP_S or len(samples) >= MAX_SAMPLES:
            return summary
        affordable = math.ceil((TIME_CAP_S - elapsed) * len(samples) / max(elapsed, 1e-9))
        samples += draw(min(max(10, len(samples) // 2), affordable, MAX_SAMPLES - len(samples)))
