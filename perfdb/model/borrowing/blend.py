"""The lenders hand over to the device's own model as its rows grow."""

from typing import NamedTuple

import numpy as np

from perfdb.core.op import Columns, Op
from perfdb.model.arrays import Floats
from perfdb.model.borrowing.correction import Corrected
from perfdb.model.latency.coordinates import distinct, log_coordinates_of, take
from perfdb.model.latency.model import BORROWED, MEASURED, Estimates

ENOUGH_SHAPES = 512  # a device with so many needs no lender among them
HANDOVER_OCTAVES = 1.0  # beyond the device's own range, the lenders regain their say over this distance
FLOOR_QUANTILE = 0.005  # stands for the least latency, which one bad row would set


class Extent(NamedTuple):
    """This is a summary of the shapes that a series measured."""

    shapes: int
    lowest: Floats  # log coordinates
    highest: Floats
    floor_ms: float  # about its least latency
    sample: Columns  # of its distinct shapes
    sample_size: int

    @classmethod
    def of(cls, op: Op, columns: Columns, latency_ms: Floats, max_sample: int) -> "Extent":
        coordinates = log_coordinates_of(op, columns, len(latency_ms))
        rows = distinct(log_coordinates_of(op.with_all_axes, columns, len(latency_ms)))[0]
        sample = np.random.default_rng(0).permutation(rows)[:max_sample]
        floor_ms = float(np.quantile(latency_ms, FLOOR_QUANTILE))
        lowest, highest = coordinates.min(axis=0), coordinates.max(axis=0)
        return cls(len(rows), lowest, highest, floor_ms, take(columns, sample), len(sample))


def lenders_weight(log_coordinates: Floats, own: Extent, lenders: list[Extent]) -> Floats:
    """Return 1 where the device has no rows, falling to 0 where it has enough or all that lenders have."""
    progress = min(1, own.shapes / min(ENOUGH_SHAPES, max(each.shapes for each in lenders)))
    lowest = np.min([each.lowest for each in (own, *lenders)], axis=0)
    highest = np.max([each.highest for each in (own, *lenders)], axis=0)
    measured = log_coordinates.clip(lowest, highest)
    outside = np.linalg.norm(measured - measured.clip(own.lowest, own.highest), axis=1)
    return np.asarray(1 - progress * (1 - outside / HANDOVER_OCTAVES).clip(0))


def borrowed_alone(borrowed: Corrected) -> Estimates:
    log_ms, half_width = borrowed
    latency_ms, low_ms, high_ms = np.exp([log_ms, log_ms - half_width, log_ms + half_width])
    count = len(log_ms)
    return Estimates(latency_ms, low_ms, high_ms, np.full(count, BORROWED), np.zeros(count), np.zeros(count))


def blended(own: Estimates, borrowed: Corrected, weight: Floats) -> Estimates:
    """Mix the two by the lenders' `weight` and by which is surer. A measured shape keeps its latency."""
    own_half_width = np.log(own.high_ms / own.low_ms) / 2
    theirs, weight = borrowed_alone(borrowed), weight * (own.source != MEASURED)
    share = weight / (weight + (1 - weight) * (borrowed.half_width / own_half_width) ** 2)
    return own._replace(
        latency_ms=own.latency_ms * (theirs.latency_ms / own.latency_ms) ** share,
        low_ms=own.low_ms * (theirs.low_ms / own.low_ms) ** share,
        high_ms=own.high_ms * (theirs.high_ms / own.high_ms) ** share,
    )
