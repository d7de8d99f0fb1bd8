"""Scoring the latency model on shapes that it never saw. A shape's repeats are held out together."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from perfdb.core.op import Columns, Op
from perfdb.model.arrays import Floats, Mask
from perfdb.model.latency.coordinates import take
from perfdb.model.latency.repeats import combine_repeats
from perfdb.model.ragged.fit import fit_series
from perfdb.model.ragged.model import SeriesModel

FOLDS = 5
EXTREME_SHARE = 0.1


class Score(NamedTuple):
    """Errors are absolute. All but `rows` are NaN where the series has too few shapes to hold one out."""

    split: str
    rows: int
    mean_error_pct: float = np.nan
    median_error_pct: float = np.nan
    p90_error_pct: float = np.nan
    coverage: float = np.nan  # the share of rows within their 90% interval
    interval_ratio: float = np.nan  # the median of high_ms / low_ms


def scores(op: Op, columns: Columns, latency_ms: Floats) -> Iterator[Score]:
    """`random` holds out every shape once; `largest` and `smallest`, the tenth with most and least work."""
    shapes = combine_repeats(op.with_all_axes, columns, latency_ms)
    count = len(shapes.coordinates)
    if count == 1:
        yield Score("random", 0)
        return
    fold_of_row = np.random.default_rng(0).permutation(count)[shapes.of_row] % FOLDS
    work = op.work(shapes.columns).flops if op.work else shapes.coordinates.prod(axis=1)
    rank_of_row = np.argsort(np.argsort(work, kind="stable"))[shapes.of_row]
    extreme = max(1, int(EXTREME_SHARE * count))
    splits = {
        "random": [fold_of_row == fold for fold in np.unique(fold_of_row)],
        "largest": [rank_of_row >= count - extreme],
        "smallest": [rank_of_row < extreme],
    }
    for name, folds in splits.items():
        yield score(name, op, columns, latency_ms, folds)


def score(split: str, op: Op, columns: Columns, latency_ms: Floats, folds: list[Mask]) -> Score:
    """Each fold's rows are predicted from all the others."""
    truth, found, low, high = np.hstack([_held_out(op, columns, latency_ms, held) for held in folds])
    errors = 100 * np.abs(found / truth - 1)
    median, p90 = np.quantile(errors, [0.5, 0.9]).tolist()
    coverage = float(np.mean((low <= truth) & (truth <= high)))
    return Score(split, len(truth), float(errors.mean()), median, p90, coverage, float(np.median(high / low)))


def _held_out(op: Op, columns: Columns, latency_ms: Floats, is_held: Mask) -> Floats:
    seen, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    model = SeriesModel(op, fit_series(op, take(columns, seen), latency_ms[seen]))
    found = model.predict(take(columns, held), len(held))
    return np.array([latency_ms[held], found.latency_ms, found.low_ms, found.high_ms])
