"""Finding the settings that a server does not tell, by which of them explains its runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from perfdb.serving.calibration.fit import Fit, fit, misfit
from perfdb.serving.deployment import Deployment
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.workloads.workload import MeasuredRun

BUDGETS = (512, 1024, 2048, 4096, 8192, 16384, 32768)
GRAPH_SIZES = (0, 512, 8192)
HELD_BACK = 0.9  # of a load's clients; if fewer ever ran at once, a limit may have held the others back
MAX_CHANGES = 5
DECISIVE = 60  # of the misfit, which is in nats; a default stays unless another value is this much likelier

Build = Callable[[Mapping[str, Any]], Sequence[Deployment]]


def inferred_settings(
    build: Build, runs: Sequence[MeasuredRun], fitted: Fit, known: Mapping[str, Any]
) -> tuple[dict[str, Any], Fit]:
    """Makes the one change that helps most and fits again, until none helps."""
    found: dict[str, Any] = {}
    usual = build(found)[0].main.settings
    for _ in range(MAX_CHANGES):
        deployments = build(found)
        settings, least = deployments[0].main.settings, misfit(deployments, runs, fitted)
        changes = [
            found | {name: value}
            for name, values in _alternatives(settings, runs)
            for value in values
            if name not in known and value != getattr(settings, name)
        ]
        gains = [least - misfit(build(each), runs, fitted) for each in changes]
        if max(gains, default=0) < DECISIVE:
            break
        found = changes[int(np.argmax(gains))]
        fitted = fit(build(found), runs, None)
    if "overlap_scheduling" not in known:  # every constant depends on it, so it needs a fit of its own
        other = found | {"overlap_scheduling": not usual.overlap_scheduling}
        refitted = fit(build(other), runs, None)
        if misfit(build(other), runs, refitted) < misfit(build(found), runs, fitted) - DECISIVE:
            found, fitted = other, refitted
    return {name: value for name, value in found.items() if value != getattr(usual, name)}, fitted


def _alternatives(
    settings: EngineSettings, runs: Sequence[MeasuredRun]
) -> Iterator[tuple[str, Sequence[Any]]]:
    most_running = max(map(_most_running, runs))
    if 0 < most_running < HELD_BACK * max(run.workload.concurrency or 0 for run in runs):
        yield "max_num_seqs", [most_running]
    yield "prefix_caching", (True, False)
    if settings.chunked_prefill:
        yield "max_num_batched_tokens", BUDGETS
    yield "max_graph_tokens", GRAPH_SIZES


def _most_running(run: MeasuredRun) -> int:
    """Returns the most requests that were between their first and their last token at once."""
    if run.sent_s is None or run.ttft_ms is None or run.tpot_ms is None:
        return 0
    first_ms = 1000 * run.sent_s + run.ttft_ms
    known = ~np.isnan(first_ms + run.tpot_ms)
    # Half a step is taken off each end, as a request's last token and the next's first come together.
    began_ms, ended_ms = (np.sort((first_ms + run.tpot_ms * n)[known]) for n in (0.5, run.workload.osl - 1.5))
    return int(np.max(np.arange(1, len(began_ms) + 1) - np.searchsorted(ended_ms, began_ms), initial=0))
