"""Choosing which shapes of a sweep to measure next: those that the model is least sure of."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from perfdb.core.op import Columns, Op
from perfdb.model.arrays import Floats, Mask, Rows
from perfdb.model.latency.coordinates import log_coordinates_of, take
from perfdb.model.ragged.fit import fit_series
from perfdb.model.ragged.model import SeriesModel

FIRST_SHAPES = 16  # spread evenly, before there is a model to ask
MIN_ROUND, ROUND_SHARE = 8, 0.25  # of the shapes measured; fitting takes as long as some 20 of them
ERROR_WINDOW = 24  # the newest shapes, by which the error is judged
SETTLED_OCTAVES = 1.0  # a measurement removes most of the uncertainty within about this distance
FAR_OCTAVES = 1e9  # the distance to the nearest shape tried, while there is none


class Round(NamedTuple):
    rows: Rows  # to measure next
    error: float  # the mean, of predictions made before their shapes were measured; NaN until it is known


class Forecast(NamedTuple):
    """Of each shape of a sweep."""

    expected_ms: Floats
    widths: Floats  # of the intervals, in log


def rounds(
    op: Op,
    columns: Columns,
    latency_ms: Floats,
    tried: Rows,
    borrowed: Callable[[], Forecast | None] = lambda: None,
) -> Iterator[Round]:
    """Ends when no shape is left. The caller fills `latency_ms` in for each round; NaN is a failure.

    The error is judged on the shapes least known, so it errs on the high side for the rest.
    `borrowed` is asked before each round, and replaces the model of the sweep's own rows if it answers.
    """
    log_coordinates = log_coordinates_of(op.with_all_axes, columns, len(latency_ms))
    is_untried = ~np.isin(np.arange(len(latency_ms)), tried)
    errors: list[float] = []
    while is_untried.any():
        measured = np.flatnonzero(~np.isnan(latency_ms))
        count = max(MIN_ROUND, int(ROUND_SHARE * len(measured)))
        if forecast := borrowed():
            expected_ms, widths = forecast
        elif len(measured) < FIRST_SHAPES:
            expected_ms, widths = np.full(len(latency_ms), np.nan), np.ones(len(latency_ms))
            count = FIRST_SHAPES - len(measured)
        else:
            model = SeriesModel(op, fit_series(op, take(columns, measured), latency_ms[measured]))
            found = model.predict(columns, len(latency_ms))
            expected_ms, widths = found.latency_ms, np.log(found.high_ms / found.low_ms)
        rows = _most_uncertain(log_coordinates, widths, is_untried, count)
        yield Round(rows, float(np.mean(errors[-ERROR_WINDOW:])) if len(errors) >= ERROR_WINDOW else np.nan)
        is_untried[rows] = False
        new_errors = np.abs(expected_ms[rows] / latency_ms[rows] - 1)
        errors += new_errors[~np.isnan(new_errors)].tolist()


def _most_uncertain(log_coordinates: Floats, widths: Floats, is_untried: Mask, count: int) -> Rows:
    """Greedily. An interval's width counts for less near a shape tried or chosen, so a round spreads out."""

    def distances_to(row: int) -> Floats:
        return np.asarray(np.linalg.norm(log_coordinates - log_coordinates[row], axis=1))

    to_nearest = np.full(len(widths), FAR_OCTAVES)
    for row in np.flatnonzero(~is_untried).tolist():
        to_nearest = np.minimum(to_nearest, distances_to(row))
    is_candidate, chosen = is_untried.copy(), []
    for _ in range(min(count, int(is_untried.sum()))):
        gains = widths * to_nearest / (to_nearest + SETTLED_OCTAVES)
        row = int(np.where(is_candidate, gains, -np.inf).argmax())
        chosen.append(row)
        is_candidate[row] = False
        to_nearest = np.minimum(to_nearest, distances_to(row))
    return np.array(chosen)
