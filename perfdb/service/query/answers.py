"""Answering shapes from the series that a query's other fields left open."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple, Protocol

import numpy as np

from perfdb.core.devices import Device
from perfdb.core.errors import PerfDBError
from perfdb.core.op import Columns
from perfdb.core.ragged import is_ragged
from perfdb.core.records import Series
from perfdb.model.arrays import Floats, Mask, Rows
from perfdb.model.latency.model import Estimates
from perfdb.model.ragged.model import SeriesModel
from perfdb.service.query.resolve import Choice, ambiguous

Shapes = Mapping[str, Floats]  # an array a size


class ModelSource(Protocol):
    def of(self, series: Series) -> SeriesModel: ...

    def with_age(self, series: Series) -> tuple[SeriesModel, bool]: ...


class Answers(NamedTuple):
    """One series' estimates for some of the shapes asked."""

    rows: Rows
    choice: Choice
    series: Series
    columns: Columns
    estimates: Estimates
    model: SeriesModel
    is_outdated: bool


class Borrowed(NamedTuple):
    """Estimates that other devices' rows inform."""

    rows: Rows
    choice: Choice
    series: Series
    columns: Columns
    estimates: Estimates
    device: Device
    notes: Sequence[tuple[Mask, str]]  # warnings, each with the shapes that it is of
    own: Answers | None  # if the device has rows


class Refused(NamedTuple):
    rows: Rows
    error: PerfDBError


def answer(models: ModelSource, choice: Choice, shapes: Shapes, count: int) -> Iterator[Answers | Refused]:
    """Every prediction comes from here, be it of one shape or of many."""
    for rows, series in _assign(models, choice, shapes, np.arange(count)):
        if not len(rows):
            continue
        if isinstance(series, PerfDBError):
            yield Refused(rows, series)
        else:
            columns, (model, is_outdated) = _columns(series, shapes, rows), models.with_age(series)
            estimates = model.predict(columns, len(rows))
            yield Answers(rows, choice, series, columns, estimates, model, is_outdated)


def answer_all(models: ModelSource, choice: Choice, shapes: Shapes, count: int) -> Iterator[Answers]:
    """Where several kernels measured the same shapes, the one with most rows answers."""
    for found in answer(models, choice, shapes, count):
        if isinstance(found, Answers):
            yield found
            continue
        largest = tuple((max(kernels, key=lambda series: series.rows),) for kernels in choice.versions)
        left = {name: values[found.rows] for name, values in shapes.items()}
        for each in answer_all(models, Choice(choice.op, largest, ()), left, len(found.rows)):
            yield each._replace(rows=found.rows[each.rows])


def _assign(
    models: ModelSource, choice: Choice, shapes: Shapes, waiting: Rows
) -> Iterator[tuple[Rows, Series | PerfDBError]]:
    """Each shape goes to the newest version whose rows cover it, and else to the newest.

    A ragged shape never goes from a version that has ragged rows to an older one that lacks them, and
    likewise a shape that shares prefixes.
    """
    has_seen_ragged_rows = has_seen_shared_rows = False

    def covers(series: Series, rows: Rows) -> Mask:
        model, columns = models.of(series), _columns(series, shapes, rows)
        is_covered = model.covers(columns, len(rows))
        if has_seen_ragged_rows and not model.has_learned_spread:
            is_covered &= np.logical_not(is_ragged(columns))
        if has_seen_shared_rows and not model.has_learned_sharing:
            is_covered &= np.logical_not(model.op.is_shared(columns))
        return is_covered

    for kernels in choice.versions if len(choice.versions) > 1 else ():
        if not len(waiting):
            return
        if _share_shapes(models, kernels):
            is_covered = np.any([covers(series, waiting) for series in kernels], axis=0)
            yield waiting[is_covered], ambiguous(kernels, ["version", "kernel_source"])
            waiting = waiting[~is_covered]
        else:
            uncovered = []
            for rows, series in _nearest_kernel(models, kernels, shapes, waiting):
                is_covered = covers(series, rows)
                yield rows[is_covered], series
                uncovered.append(rows[~is_covered])
            waiting = np.concatenate(uncovered)
        has_seen_ragged_rows |= any(models.of(series).has_learned_spread for series in kernels)
        has_seen_shared_rows |= any(models.of(series).has_learned_sharing for series in kernels)
    newest = choice.versions[0]
    if len(waiting) and _share_shapes(models, newest):
        yield waiting, ambiguous(newest, ["kernel_source"])
    elif len(waiting):
        yield from _nearest_kernel(models, newest, shapes, waiting)


def _nearest_kernel(
    models: ModelSource, kernels: tuple[Series, ...], shapes: Shapes, rows: Rows
) -> list[tuple[Rows, Series]]:
    if len(kernels) == 1:
        return [(rows, kernels[0])]
    distances = [models.of(series).distance(_columns(series, shapes, rows), len(rows)) for series in kernels]
    nearest = np.argmin(distances, axis=0)
    return [(rows[nearest == index], kernels[index]) for index in set(nearest.tolist())]


def _share_shapes(models: ModelSource, kernels: tuple[Series, ...]) -> bool:
    """Kernels that an engine picks by shape share none, and so need not be named."""
    return any(models.of(a).shares_shapes(models.of(b)) for a, b in combinations(kernels, 2))


def _columns(series: Series, shapes: Shapes, rows: Rows) -> Columns:
    """An op's formulas take numbers ten times sooner than arrays of one."""
    index = rows[0] if len(rows) == 1 else rows
    return dict(series.key.labels) | {name: values[index] for name, values in shapes.items()}
