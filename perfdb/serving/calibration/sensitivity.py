"""How each request's latencies depend on the parameters, from a single simulation.

Differences between two simulations would not do: the least change of a step's time moves requests into other
steps, which swamps the slope. A latency is instead a sum of the steps in its span, each with known shares.
"""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from perfdb.model.arrays import Floats, Mask
from perfdb.serving.calibration.parameters import CONSTANTS, FRONT_END, HOST, KERNELS, SCALES, with_knots
from perfdb.serving.cost.correction import Curves, curve_sizes
from perfdb.serving.cost.step_model import StepModel
from perfdb.serving.engines.scheduling.request import Batch
from perfdb.serving.simulator.loop import Outcome
from perfdb.serving.simulator.pool import ServerPool
from perfdb.serving.workloads.workload import Workload

PROBE = 0.02  # the share by which a constant is changed to see its part in a step
KINDS_AN_OCTAVE = 3  # steps whose sizes are this near are taken to have the same shares
PACE_SHARPNESS = 6  # of the maximum of host and GPU, so that the one that nearly sets the pace has a slope


class Steps(NamedTuple):
    """The runs of like steps that one pool ran. Each array has an entry for each."""

    begin_ms: Floats
    end_ms: Floats
    sizes: dict[str, Floats]  # at which each curve was read, or 0
    sequences: Floats
    shares: Floats  # [runs, parameters]: the slope of the step's logarithm

    def mean_over(self, values: Floats, begin_ms: Floats, end_ms: Floats) -> Floats:
        """Averages rows of values, one for each run, over the time that steps ran within each span."""
        values = np.column_stack([values, np.ones(len(values))])
        times_ms = np.append(self.begin_ms, self.end_ms)
        order = np.argsort(times_ms, kind="stable")
        times_ms, rates = times_ms[order], np.cumsum(np.vstack([values, -values])[order], axis=0)
        totals = np.cumsum(rates * np.diff(times_ms, append=times_ms[-1])[:, None], axis=0)

        def total_until(until_ms: Floats) -> Floats:
            last = np.maximum(0, np.searchsorted(times_ms, until_ms) - 1)
            still_ms = times_ms[np.minimum(last + 1, len(times_ms) - 1)] - np.maximum(until_ms, times_ms[0])
            return np.asarray(totals[last] - rates[last] * still_ms[:, None])

        within = total_until(end_ms) - total_until(begin_ms)
        return np.asarray(within[:, :-1] / np.maximum(within[:, -1:], 1e-3))


def steps_of(pool: ServerPool) -> Steps:
    assert pool.log.runs is not None
    model, places = pool.group.step_model, []
    kinds: dict[tuple[int, ...], int] = {}
    examples: list[tuple[Batch, Sequence[Batch]]] = []
    ends_ms = {end_ms for _, end_ms, _ in pool.log.runs}
    was_idle: list[bool] = []
    for began_ms, _, batches in pool.log.runs:
        batch = max(batches, key=lambda each: (each.prompt_tokens, each.decodes))
        counts = (
            batch.decodes,
            batch.context_tokens,
            batch.shared_tokens,
            batch.decodes + batch.prompt_tokens,
        )
        cached = sum([before for _, before in batch.chunks])
        is_first = bool(batch.chunks) and began_ms not in ends_ms
        kind = (is_first, *[math.ceil(KINDS_AN_OCTAVE * math.log2(n or 0.5)) for n in (*counts, cached)])
        if (place := kinds.setdefault(kind, len(kinds))) == len(examples):
            examples.append((batch, batches))
            was_idle.append(is_first)
        places.append(place)
    shares = _shares(model, [batches for _, batches in examples], np.array(was_idle))
    sizes = dict(zip(Curves._fields, np.array([curve_sizes(batch) for batch, _ in examples]).T, strict=True))
    sequences = np.array([batch.decodes + len(batch.chunks) for batch, _ in examples], float)
    begin_ms, end_ms = np.array([run[:2] for run in pool.log.runs]).T
    of_runs = {curve: values[places] for curve, values in sizes.items()}
    return Steps(begin_ms, end_ms, of_runs, sequences[places], with_knots(shares, sizes)[places])


def slopes_of(
    outcome: Outcome, workload: Workload, steps: list[Steps], ttft_gain: float, tpot_gain: float
) -> dict[str, Floats]:
    """Returns the slopes of each latency's logarithm, a row a request, where queues multiply by the gains."""
    overheads = outcome.pools[0].group.step_model.overheads
    sent_ms, ttft_ms, e2e_ms = outcome.sent_ms, outcome.ttft_ms, outcome.e2e_ms
    first_ms = sent_ms + ttft_ms
    sequences = steps[0].mean_over(steps[0].sequences[:, None], sent_ms, first_ms)[:, 0]
    replicas = len(outcome.pools[0].servers)
    accepting_ms = (overheads.accept_ms + workload.isl * overheads.tokenize_us / 1000) / replicas
    outside_ms: dict[str, Floats | float] = {
        "request_ms": overheads.request_ms,
        "accept_ms": _with_those_ahead(np.ones(len(workload)), sent_ms, accepting_ms) * overheads.accept_ms,
        "tokenize_us": _with_those_ahead(workload.isl, sent_ms, accepting_ms) * overheads.tokenize_us / 1000,
        "send_us": sequences * overheads.send_us / 1000,
    }
    outside = np.zeros((len(workload), len(SCALES)))
    for name, each_ms in outside_ms.items():
        outside[:, SCALES.index(name)] = np.minimum(1, each_ms / ttft_ms)
    inside = np.maximum(0, 1 - outside.sum(axis=1, keepdims=True))
    # A request waits for none of the steps that run while it is in the front end.
    scheduled_ms = first_ms - inside[:, 0] * ttft_ms
    ttft = outside + inside * ttft_gain * steps[0].mean_over(steps[0].shares, scheduled_ms, first_ms)
    tpot = tpot_gain * steps[-1].mean_over(steps[-1].shares, first_ms, sent_ms + e2e_ms)
    ttft_share = (ttft_ms / e2e_ms)[:, None]
    return {"ttft_ms": ttft, "tpot_ms": tpot, "e2e_ms": ttft_share * ttft + (1 - ttft_share) * tpot}


def _with_those_ahead(amounts: ArrayLike, sent_ms: Floats, accepting_ms: Floats) -> Floats:
    """Adds to each request's amount those of the requests that the front end took since it was last idle."""
    order = np.argsort(sent_ms, kind="stable")
    slack_ms = (sent_ms[order] - np.cumsum(accepting_ms[order])) + accepting_ms[order]
    starts = np.maximum.accumulate(np.arange(len(order)) * (slack_ms >= np.maximum.accumulate(slack_ms)))
    totals = np.append(0, np.cumsum(np.asarray(amounts)[order]))
    return np.asarray((totals[1:] - totals[starts])[np.argsort(order)], float)


def _shares(model: StepModel, steps: list[Sequence[Batch]], was_idle: Mask) -> Floats:
    """Returns the slope of each step's logarithm by each constant.

    On an idle GPU there is no step before, behind which the host's preparing could hide.
    """

    def times(*slower: str) -> Floats:
        values = {name: getattr(model.overheads, name) * (1 + PROBE) for name in slower if name}
        probe = model.corrected(model.correction._replace(overheads=model.overheads._replace(**values)))
        return np.array([probe.time(batches)[:4] for batches in steps]).T

    def paces(gpu_ms: Floats, host_ms: Floats, launch_ms: Floats, send_ms: Floats) -> Floats:
        gpu_ms = gpu_ms + host_ms * (was_idle | (not model.overlaps))
        return np.asarray(np.linalg.norm([gpu_ms, host_ms + launch_ms, send_ms], PACE_SHARPNESS, axis=0))

    # A kernel's constant moves only the GPU's time, and a host's only the others, so one probe serves both.
    usual = times()
    probed: dict[str, Floats] = {}
    for of_kernels, of_host in zip_longest(
        KERNELS, [name for name in HOST if name not in FRONT_END], fillvalue=""
    ):
        gpu_ms, *host_times = times(of_kernels, of_host)
        probed |= {of_kernels: paces(gpu_ms, *usual[1:]), of_host: paces(usual[0], *host_times)}
    usual_ms = paces(*usual)
    ratios = np.array([probed.get(name, usual_ms) / usual_ms for name in CONSTANTS])
    return np.asarray(np.log(ratios).T / math.log1p(PROBE))
