"""Which series answer for a table."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np
import pandas as pd

from perfdb.core.names import STEP_TIMINGS
from perfdb.core.records import Series
from perfdb.core.versions import newness
from perfdb.model.arrays import Floats
from perfdb.ops import declared_ops, op_of
from perfdb.service.query.caching import cached_with_owner
from perfdb.service.query.models import Models
from perfdb.service.query.resolve import matching, newest_first, values_of
from perfdb.serving.models.kernel_calls.calls import Table

# Of FP8 experts over 16-bit ones. In NVIDIA's tables one series is at 2.2, and the next slowest at 1.3.
FAR_SLOWER = 1.5
CACHED_SERIES, CACHED_SUMMARIES = 512, 4096


class MeasuredShapes:
    """Reads each series' rows once. Choosing by them saves fitting models that would never answer."""

    def __init__(self, models: Models) -> None:
        self._models = models
        self.of = lru_cache(CACHED_SERIES)(self._read)
        self.ratio = lru_cache(CACHED_SUMMARIES)(self._ratio)
        self._distinct = lru_cache(CACHED_SUMMARIES)(self._find_distinct)

    def distance(self, series: Series, table: Table) -> float:
        """Returns the octaves from the table's dimensions to the nearest that the series has."""
        if not table.dimensions:
            return 0
        names, wanted = zip(*table.dimensions, strict=True)
        octaves = np.log2((1 + self._distinct(series, names)) / (1 + np.array(wanted)))
        return float(np.abs(octaves).sum(axis=1).min())

    def _read(self, series: Series) -> pd.DataFrame:
        """Returns a series' rows, with a column for each size and one for `latency`."""
        columns, latency_ms = self._models.rows_of(series)
        sizes = {size.name: columns[size.name] for size in op_of(series).sizes}
        return pd.DataFrame({**sizes, "latency": latency_ms}, dtype=np.float32)

    def _find_distinct(self, series: Series, names: tuple[str, ...]) -> Floats:
        return self.of(series)[list(names)].drop_duplicates().to_numpy(np.float64)

    def _ratio(self, first: Series, second: Series) -> float | None:
        """Returns the median of one series' latency over another's, or None if they share no shape."""
        rows = self.of(first)
        shared = rows.merge(self.of(second), on=list(rows.columns.drop("latency")))
        return float((shared["latency_x"] / shared["latency_y"]).median()) if len(shared) else None


@cached_with_owner(1)
def measured_shapes(models: Models) -> MeasuredShapes:
    """All tables share one, or each description of a device would hold megabytes of rows of its own."""
    return MeasuredShapes(models)


def candidates(stored: Sequence[Series], table: Table) -> list[Series]:
    """Returns those of an op's series that have the table's labels and kernel."""
    found = [series for series in stored if _is_usable(series, table)]
    for name, value in (*table.labels, *[("framework", table.framework)] * bool(table.framework)):
        found = matching(found, name, value)
    return found


def choose(
    found: Sequence[Series], table: Table, release: str | None, shapes: MeasuredShapes
) -> list[Series]:
    """Returns the series that answer. Several remain only where the engine picks its kernel by shape.

    `release` is preferred to a later version, which often holds only the few shapes that it added.
    Either yields to a version that has the model's very dimensions.
    """
    if not found:
        return []
    by_version, preferred = defaultdict(list), found
    for name, value in table.preferred:  # a better timing does not make up for other labels
        preferred = matching(preferred, name, value) or preferred
    for series in matching(found, "timing", min(values_of(preferred, "timing"), key=STEP_TIMINGS.index)):
        by_version[series.key.version, series.key.framework].append(series)
    usual = None
    for key in sorted(
        by_version, key=lambda key: (key[0] == release, newness(by_version[key])), reverse=True
    ):
        kernels = by_version[key]
        for name, value in table.preferred:
            kernels = matching(kernels, name, value) or kernels
        distances = [shapes.distance(series, table) for series in kernels]
        nearest = [series for series, each in zip(kernels, distances, strict=True) if each == min(distances)]
        if min(distances) == 0:
            return _fastest(nearest, shapes)
        usual = usual or nearest
    return _fastest(usual or [], shapes)


def is_far_slower(series: Series, table: Table, stored: Sequence[Series], shapes: MeasuredShapes) -> bool:
    """Says whether a series is far slower than every one of its release that has the table's baseline."""
    wanted = {name: series.key.fields[name] for name in ("framework", "version", "timing")}
    for name, value in (wanted | dict(series.key.labels) | dict(table.baseline)).items():
        stored = matching(stored, name, value)
    ratios = [ratio for other in stored if (ratio := shapes.ratio(series, other))]
    return min(ratios, default=0) > FAR_SLOWER


def releases_of(found: Sequence[Series]) -> list[str]:
    """Returns the series' versions, newest first."""
    return [each[-1].key.version for each in newest_first(found)]


def _is_usable(series: Series, table: Table) -> bool:
    if not table.takes_kernel(series.key.kernel_source):
        return False
    if (op := declared_ops().get(table.op_name)) and op.shares_name and op_of(series) is not op:
        return False
    return not table.is_difference or series.rows > series.unusable


def _fastest(kernels: list[Series], shapes: MeasuredShapes) -> list[Series]:
    """Drops the slower of any two kernels that were timed on the same shapes."""
    slower: set[int] = set()
    for first, second in combinations(kernels, 2):
        if slower.isdisjoint((first.id, second.id)) and (ratio := shapes.ratio(first, second)):
            slower.add(first.id if ratio > 1 else second.id)
    return [series for series in kernels if series.id not in slower]
