"""Answering shapes from the series that a query's other fields left open."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from perfdb.core.devices import find_device
from perfdb.core.errors import PerfDBError
from perfdb.core.op import Columns
from perfdb.core.records import Series
from perfdb.core.results import PREDICTION_SOURCES, Prediction
from perfdb.model.latency import EXTRAPOLATED, Estimates, Floats
from perfdb.model.roofline import beats_roofline
from perfdb.service.models import Models
from perfdb.service.resolve import Choice, ambiguous

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Answers:
    """One series' estimates for some of the shapes asked."""

    rows: Rows
    choice: Choice
    series: Series
    columns: Columns
    estimates: Estimates

    def predictions(self) -> Iterator[Prediction]:
        values = zip(*(column.tolist() for column in self.estimates[:4]), self._warnings, strict=True)
        for latency, low, high, source, warnings in values:
            name = cast("Any", PREDICTION_SOURCES[source])
            yield Prediction(latency, low, high, name, dict(self.series.key.fields), warnings)

    @cached_property
    def _warnings(self) -> list[list[str]]:
        found = [list(self.choice.warnings) for _ in self.rows]
        estimates, device = self.estimates, find_device(self.series.key.device)
        for row in np.flatnonzero(estimates.source == EXTRAPOLATED):
            found[row].append("the shape lies beyond the measured ones")
        for row in np.flatnonzero(~np.isnan(estimates.distrusted_ms)):
            measured = estimates.distrusted_ms[row]
            found[row].append(
                f"this shape measured {measured:.4g} ms, far from its neighbours; treated as a spike"
            )
        if self.choice.op.work:
            work = self.choice.op.work(self.columns)
            for row in np.flatnonzero(beats_roofline(estimates.latency_ms, work, device)):
                found[row].append(
                    f"the rows beat the roofline of {device.name}; is their latency in milliseconds?"
                )
            gib = work.footprint_bytes / 2**30
            for row in np.flatnonzero(gib > (device.memory_gib or np.inf)):
                found[row].append(
                    f"{gib[row]:.0f} GiB of tensors does not fit in {device.memory_gib:g} GiB of memory"
                )
        return found


def answer(
    models: Models, choice: Choice, shapes: Mapping[str, Floats], count: int
) -> Iterator[Answers | tuple[Rows, PerfDBError]]:
    """Each shape goes to the newest version whose rows cover it, and else to the newest."""
    waiting = np.arange(count)
    for kernels in choice.versions if len(choice.versions) > 1 else ():
        if len(waiting) and not _share_shapes(models, kernels):
            for found in _nearest_kernel(models, choice, kernels, shapes, waiting):
                covered = found.rows[found.estimates.source != EXTRAPOLATED]
                waiting = np.setdiff1d(waiting, covered, assume_unique=True)
                yield _answers(models, choice, found.series, shapes, covered)
        elif len(waiting):
            sources = [_answers(models, choice, k, shapes, waiting).estimates.source for k in kernels]
            is_covered = np.min(sources, axis=0) != EXTRAPOLATED
            yield waiting[is_covered], ambiguous(kernels, ["version", "kernel_source"])
            waiting = waiting[~is_covered]
    if len(waiting) and _share_shapes(models, choice.versions[0]):
        yield waiting, ambiguous(choice.versions[0], ["kernel_source"])
    elif len(waiting):
        yield from _nearest_kernel(models, choice, choice.versions[0], shapes, waiting)


def _answers(
    models: Models, choice: Choice, series: Series, shapes: Mapping[str, Floats], rows: Rows
) -> Answers:
    columns = dict(series.key.labels) | {name: values[rows] for name, values in shapes.items()}
    return Answers(rows, choice, series, columns, models.of(series).predict(columns, len(rows)))


def _nearest_kernel(
    models: Models, choice: Choice, kernels: tuple[Series, ...], shapes: Mapping[str, Floats], rows: Rows
) -> list[Answers]:
    each = [_answers(models, choice, series, shapes, rows) for series in kernels]
    if len(each) == 1:
        return each
    nearest = np.argmin([found.estimates.distance for found in each], axis=0)
    return [_answers(models, choice, kernels[k], shapes, rows[nearest == k]) for k in np.unique(nearest)]


def _share_shapes(models: Models, kernels: tuple[Series, ...]) -> bool:
    """Kernels that an engine picks by shape share none, and so need not be named."""
    if len(kernels) == 1:
        return False
    shapes = [set(map(bytes, np.ascontiguousarray(models.of(series).points))) for series in kernels]
    return any(a & b for a, b in combinations(shapes, 2))
