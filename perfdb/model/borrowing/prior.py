"""The prior is what the lenders say of a device before its own rows are seen, in natural logarithms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from perfdb.core.devices import Device
from perfdb.core.op import Columns, Op
from perfdb.model.arrays import Floats, Mask, Rows
from perfdb.model.borrowing.scaling import Scaled, lacks_fast_links, scale
from perfdb.model.borrowing.similarity import unknown_distance
from perfdb.model.latency.coordinates import log_coordinates_of
from perfdb.model.latency.roofline import beats_roofline

# The variance is a sum of these terms.
MIN_VARIANCE = 0.0005
VARIANCE_PER_DISTANCE = 0.02
LONE_LENDER = 2.0  # that term grows by this multiple for one lender, which nobody can disagree with
VARIANCE_PER_SCALING = 0.03  # times the square of what the data sheets changed
VARIANCE_PER_SPREAD = 0.3  # times the lenders' own variance
VARIANCE_WITHOUT_FAST_LINKS = 0.6  # the L40S's all-reduce takes 4 times what its PCIe link suggests
INTERVAL_SDS = 1.7  # that hold some 90% of the errors of a usual table
CAUCHY_SCALE, ROBUST_ITERATIONS = 0.6, 2  # a lender so far from the mean at a shape has half its weight there
# A table is an outlier at this many times most others' latency, or that share of it, at the median shape.
OUTLIER_RATIO = 4.0
MIN_VOTERS = 2  # of two lenders that disagree, neither can be blamed
MAX_VOTER_HALF_WIDTH = 0.7  # one that is less sure of a shape has no vote on it


class LenderPredictions(NamedTuple):
    """These are one lender's predictions for its own device. Each array has an entry a shape."""

    device: Device
    distance: float
    floor_ms: float  # about the least latency of its rows
    latency_ms: Floats
    half_width: Floats  # of its 90% interval
    is_extrapolated: Mask

    def scaled_to(self, device: Device, op: Op, columns: Columns, arithmetic: str) -> Scaled:
        return scale(op, columns, arithmetic, self.device, device, self.latency_ms, self.floor_ms)


class Prior(NamedTuple):
    """Each array has an entry a shape, on its first axis."""

    log_ms: Floats
    sd: Floats
    lender_half_width: Floats  # the part of the doubt that the lenders have of their own latencies
    extrapolated_share: Floats  # of the lenders' weight
    log_coordinates: Floats
    regime: Floats  # as `Scaled` has it
    deviations: Floats  # [shapes, lenders]: from `log_ms`, each times the root of its weight

    @property
    def half_width(self) -> Floats:
        return INTERVAL_SDS * self.sd

    def take(self, rows: Rows) -> "Prior":
        return Prior._make(values[rows] for values in self)


def prior_of(
    op: Op, columns: Columns, arithmetic: str, device: Device, lenders: Sequence[LenderPredictions]
) -> Prior:
    """Average the lenders' scaled latencies, weighted at each shape by the inverse square of distance."""
    scaled = [each.scaled_to(device, op, columns, arithmetic) for each in lenders]
    log_ms = np.log([each.latency_ms for each in scaled])  # these are [lenders, shapes]
    scaling = np.abs(log_ms - np.log([each.latency_ms for each in lenders]))
    half_widths = np.array([each.half_width for each in lenders])
    # A lender is farther where it is unsure of its own latency.
    distances = [[each.distance] for each in lenders] + (
        half_widths / INTERVAL_SDS
    ) ** 2 / VARIANCE_PER_DISTANCE
    weights = (distances + scaling) ** -2
    for _ in range(ROBUST_ITERATIONS):
        from_mean = log_ms - np.average(log_ms, axis=0, weights=weights)
        weights = (distances + scaling) ** -2 / (1 + (from_mean / CAUCHY_SCALE) ** 2)
    weights /= weights.sum(axis=0)

    def mean(values: Floats) -> Floats:
        return np.asarray((weights * values).sum(axis=0))

    unknown = np.array([[unknown_distance(device, each.device)] for each in lenders])
    deviations = log_ms - mean(log_ms)
    variance = (
        MIN_VARIANCE
        + VARIANCE_PER_DISTANCE * mean(distances + unknown) * (1 + LONE_LENDER / len(lenders) ** 2)
        + VARIANCE_WITHOUT_FAST_LINKS * lacks_fast_links(op, columns, device)
        + VARIANCE_PER_SCALING * mean(scaling) ** 2
        + VARIANCE_PER_SPREAD * mean(deviations**2)
    )
    return Prior(
        log_ms=mean(log_ms),
        sd=np.sqrt(variance),
        lender_half_width=mean(half_widths),
        extrapolated_share=mean(np.array([each.is_extrapolated for each in lenders], float)),
        log_coordinates=log_coordinates_of(op.with_all_axes, columns, len(variance)),
        regime=np.einsum("ls,lsr->sr", weights, [each.regime for each in scaled]),
        deviations=(np.sqrt(weights) * CAUCHY_SCALE * np.tanh(deviations / CAUCHY_SCALE)).T,
    )


def table_fault(
    op: Op, columns: Columns, arithmetic: str, lender: LenderPredictions, others: Sequence[LenderPredictions]
) -> str | None:
    """Say why a lender's whole table is off, as one in the wrong unit is. `columns` are shapes of it.

    A part of a table is never judged: related GPUs do share kernels that are ten times slower than others.
    """
    if op.work and np.mean(beats_roofline(lender.latency_ms, op.work(columns), lender.device)) > 0.5:
        return "its rows beat its roofline"
    ratios = []
    for other in others:
        if (is_sure := other.half_width < MAX_VOTER_HALF_WIDTH).mean() > 0.5:
            expected_ms = other.scaled_to(lender.device, op, columns, arithmetic).latency_ms
            ratios.append(np.median((lender.latency_ms / expected_ms)[is_sure]))
    if len(ratios) < MIN_VOTERS:
        return None
    log_ratios = np.log(ratios)
    if max(np.mean(sign * log_ratios > np.log(OUTLIER_RATIO)) for sign in (1, -1)) <= 0.5:
        return None
    return f"its rows are {np.exp(np.median(log_ratios)):.3g} times what the other devices' suggest"
