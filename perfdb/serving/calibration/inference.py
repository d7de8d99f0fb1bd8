"""Finding the settings that a server does not tell, from how its runs went."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from perfdb.core.errors import PerfDBError
from perfdb.model.arrays import Floats
from perfdb.serving.calibration.fit import Fit, fit, misfit
from perfdb.serving.deployment import Deployment
from perfdb.serving.workloads.workload import Ints, MeasuredRun

LEAST_STEPS, LEAST_PROMPTS = 3, 3  # from which a token budget is told
SHORTEST_QUEUED = 1000  # tokens; shorter prompts are prefilled as fast as they come
FULL_STEP = 0.5  # of the time of the longer ones; attention makes later chunks slower
BUDGET_TOLERANCE = 0.15  # around a power of two
BUDGETS = (512, 1024, 2048, 4096, 8192, 16_384)  # that are tried where none could be counted
GRAPH_SIZES = (0, 512, 1024, 2048, 4096, 8192)
HELD_BACK = 0.9  # of a load's clients; if fewer ever ran at once, a limit may have held the others back
MAX_CHANGES, MAX_TRIALS = 4, 2  # the trials are for each change
DECISIVE = 60  # of the misfit, which is in nats; a default stays unless another value is this much likelier

Build = Callable[[Mapping[str, Any]], Sequence[Deployment]]


def token_budget(runs: Iterable[tuple[Ints, Sequence[Floats]]]) -> int | None:
    """Each run is its prompts' lengths, and the times of each request's tokens.

    While equal prompts queue, the first request gets a token in every step, and so counts the steps that the
    others' prompts take. That tells the budget only if all those steps were full, and so about equally long.
    """
    sizes = []
    for isl, token_s in runs:
        answered = sorted((times for times in token_s if len(times)), key=lambda times: times[0])
        if np.ptp(isl) or isl[0] < SHORTEST_QUEUED or not answered:
            continue
        clock_s, first_s = answered[0], np.array([times[0] for times in answered])
        middles_s = (clock_s[:-1] + clock_s[1:]) / 2
        step = np.searchsorted(middles_s, first_s[first_s < clock_s[-1]])
        if len(step) > LEAST_PROMPTS and step[-1] >= LEAST_STEPS:
            short_s, long_s = np.percentile(np.diff(clock_s[: step[-1] + 1]), [20, 80])
            if short_s > FULL_STEP * long_s:
                sizes.append(isl[0] / np.polyfit(np.arange(len(step)), step, 1)[0])
    largest = max(sizes, default=0)
    nearest = 2 ** round(np.log2(max(1, largest)))
    return nearest if abs(largest / nearest - 1) < BUDGET_TOLERANCE else None


def inferred_settings(
    build: Build, runs: Sequence[MeasuredRun], fitted: Fit, known: Mapping[str, Any]
) -> tuple[dict[str, Any], Fit]:
    """Tries the change that promises most, and keeps it if a fit of its own bears that out."""
    found: dict[str, Any] = {}
    usual = build(found)[0].main.settings
    least = misfit(build(found), runs, fitted)

    def keeps(change: dict[str, Any]) -> bool:
        nonlocal found, fitted, least
        deployments = build(found | change)
        refitted = fit(deployments, runs, None)
        if (reached := misfit(deployments, runs, refitted)) > least - DECISIVE:
            return False
        found, fitted, least = found | change, refitted, reached
        return True

    def misfit_with(change: dict[str, Any]) -> float:
        """The server runs, so it has no settings that its engine refuses."""
        try:
            return misfit(build(found | change), runs, fitted)
        except PerfDBError:
            return math.inf

    for _ in range(MAX_CHANGES):
        settings = build(found)[0].main.settings
        changes = [
            {name: value}
            for name, values in _alternatives(runs, settings.max_num_batched_tokens)
            for value in values
            if name not in known and value != getattr(settings, name)
        ]
        promised = list(map(misfit_with, changes))
        best = [changes[n] for n in np.argsort(promised)[:MAX_TRIALS] if promised[n] < least - DECISIVE]
        if not any(map(keeps, best)):
            break
    if "overlap_scheduling" not in known:  # every constant depends on it, so only a fit of its own can tell
        keeps({"overlap_scheduling": not usual.overlap_scheduling})
    return {name: value for name, value in found.items() if value != getattr(usual, name)}, fitted


def _alternatives(runs: Sequence[MeasuredRun], budget: int) -> Iterator[tuple[str, Sequence[Any]]]:
    most_running = max(map(_most_running, runs))
    if 0 < most_running < HELD_BACK * max(run.workload.concurrency or 0 for run in runs):
        yield "max_num_seqs", [most_running]
    yield "max_num_batched_tokens", BUDGETS
    yield "prefix_caching", (True, False)
    yield "max_graph_tokens", [size for size in GRAPH_SIZES if size < 2 * budget]


def _most_running(run: MeasuredRun) -> int:
    """Returns the most requests that were between their first and their last token at once."""
    if run.sent_s is None or run.ttft_ms is None or run.tpot_ms is None:
        return 0
    first_ms = 1000 * run.sent_s + run.ttft_ms
    known = ~np.isnan(first_ms + run.tpot_ms)
    # Half a step is taken off each end, as a request's last token and the next's first come together.
    began_ms, ended_ms = (np.sort((first_ms + run.tpot_ms * n)[known]) for n in (0.5, run.workload.osl - 1.5))
    return int(np.max(np.arange(1, len(began_ms) + 1) - np.searchsorted(ended_ms, began_ms), initial=0))
