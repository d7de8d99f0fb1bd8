"""The user's per-op tables for one device and engine."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from perfdb.core.names import BORROW_HINT
from perfdb.core.op import Op
from perfdb.core.records import Series, notices_of
from perfdb.model.arrays import Floats
from perfdb.ops import op_of
from perfdb.service.borrowing.lenders import lendable
from perfdb.service.capacity.missing_tables import Scope, refusal, table_name
from perfdb.service.capacity.table_choice import (
    candidates,
    choose,
    is_far_slower,
    measured_shapes,
    releases_of,
)
from perfdb.service.query.answers import Answers, Borrowed, answer_all
from perfdb.service.query.caching import cached_with_owner
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.models import Models, SoundModels
from perfdb.service.query.outliers import small_series_warning, without_outliers
from perfdb.service.query.resolve import Choice, matching
from perfdb.serving.cost.steps import needed_tables
from perfdb.serving.models.kernel_calls.calls import Amount, Table, Timings
from perfdb.serving.models.replica import Replica

CACHED_ENGINES = 64
MAX_CHOICES = 4096  # of one engine; clients' own configs could otherwise add to them without end

Kind = TypeVar("Kind", bound="DeviceTables")


class DeviceTables:
    """Tables come from one release, and from another only where that one lacks them."""

    def __init__(self, snapshot: Snapshot, models: Models, scope: Scope) -> None:
        self._snapshot, self._models, self._scope = snapshot, SoundModels(snapshot, models), scope
        self._by_op: defaultdict[str, list[Series]] = defaultdict(list)
        for series in matching(snapshot.series, "device", scope.device.name):
            if series.rows:
                self._by_op[series.key.op_name].append(series)
        self.releases = releases_of(without_outliers(scope.of_engine(self._by_op["gemm"])))
        self.release = scope.release or next(iter(self.releases), None)
        self._shapes = measured_shapes(models)
        self.kernels = lru_cache(MAX_CHOICES)(self._choose)
        self.used: dict[int, Series] = {}

    def has(self, table: Table) -> bool:
        return bool(self.kernels(table))

    def has_dimensions(self, table: Table) -> bool:
        return any(self._shapes.distance(series, table) == 0 for series in self.kernels(table))

    def kernel_names(self, table: Table) -> list[str]:
        return [series.key.kernel_source for series in self.kernels(table)]

    def largest(self, table: Table, size: str) -> int:
        return max((int(self._shapes.of(series)[size].max()) for series in self.kernels(table)), default=0)

    def require(self, tables: Sequence[Table]) -> None:
        if missing := [table for table in tables if not self.has(table)]:
            stored = self._by_op[missing[0].op_name]
            raise refusal(self._scope, missing, stored, self._snapshot.imported_files, self._hint(missing))

    def _hint(self, missing: Sequence[Table]) -> str:
        """Returns the advice to borrow, if that would help."""
        others = self._scope.of_engine(lendable(self._snapshot, self._scope.device, self._snapshot.series))
        ops = {table.op_name: [s for s in others if s.key.op_name == table.op_name] for table in missing}
        return BORROW_HINT if any(candidates(ops[table.op_name], table) for table in missing) else ""

    def flops(self, table: Table, shapes: Mapping[str, Amount]) -> Floats:
        series = self.kernels(table)[0]
        op = op_of(series)
        assert op.work is not None
        defaults = {size.name: size.default for size in op.sizes}
        return np.asarray(op.work({**defaults, **dict(series.key.labels), **shapes}).flops)

    def warnings(self, table: Table) -> Sequence[str]:
        kernels = self.kernels(table)
        return [
            *self._stand_ins(table),
            *self._small_series_warnings(table),
            *(
                f"{self._scope.framework} {self.release} has no rows of {table_name(table)} for this model; "
                f"those of {version} stand in"
                for version in self.other_releases(table)
            ),
            *filter(None, map(self._models.warning, kernels)),
            *notices_of(kernels),
        ]

    def other_releases(self, table: Table) -> list[str]:
        """Returns the engine's releases, other than the chosen one, whose rows answer for a table."""
        own = self._scope.of_engine(self.kernels(table)) if table.owner != "library" and self.release else []
        return [version for version in releases_of(own) if version != self.release]

    def predict(self, table: Table, shapes: Mapping[str, Floats]) -> Timings:
        kernels = tuple(self.kernels(table))
        sizes, count = self._sizes(op := op_of(kernels[0]), shapes)
        return self._timings(answer_all(self._models, Choice(op, (kernels,), ()), sizes, count), count)

    def _stand_ins(self, table: Table) -> list[str]:
        if not (kernels := self.kernels(table)):
            return []
        key, lacking = kernels[0].key, table_name(table)
        rows = f"{key.framework} {key.version}"
        if table.stands_for:
            lacking = f"{table.stands_for}, which it runs for {table_name(table._replace(framework=''))}"
            rows += f" ({key.kernel_source})"
        elif table.owner != "any_engine" or self._scope.of_engine(kernels[:1]):
            return []
        return [f"{self._scope.framework} has no rows of {lacking}; those of {rows} stand in"]

    def _small_series_warnings(self, table: Table) -> list[str]:
        """A small series that was chosen for having the model's very dimensions needs no warning."""
        largest = max(self.kernels(table), key=lambda series: series.rows)
        if table.dimensions and self.has_dimensions(table):
            return []
        warning = small_series_warning(
            largest, candidates(self._scope.of_engine(self._by_op[table.op_name]), table)
        )
        return [warning] if warning else []

    @staticmethod
    def _sizes(op: Op, shapes: Mapping[str, Floats]) -> tuple[dict[str, Floats], int]:
        """Returns the shapes' sizes with the op's defaults filled in, and the number of shapes."""
        count = len(next(iter(shapes.values())))
        defaults = {s.name: np.full(count, s.default, float) for s in op.sizes if s.name not in shapes}
        return defaults | {s.name: shapes[s.name] for s in op.sizes if s.name in shapes}, count

    def _timings(self, parts: Iterable[Answers | Borrowed], count: int) -> Timings:
        timings = Timings(np.zeros(count), np.zeros(count), np.zeros(count, int), np.zeros(count, int))
        for answers in parts:
            each, series = answers.estimates, answers.series
            self.used[series.id] = series
            values: tuple[Any, ...] = (
                each.latency_ms,
                (each.high_ms - each.low_ms) / 2,
                each.source,
                series.id,
            )
            for column, value in zip(timings, values, strict=True):
                column[answers.rows] = value
        return timings

    def _choose(self, table: Table) -> list[Series]:
        stored = self._by_op[table.op_name]
        if table.owner == "release":
            stored = [series for series in stored if series.key.version == self.release]
        if table.owner != "library" and (own := candidates(self._scope.of_engine(stored), table)):
            chosen = choose(without_outliers(own), table, self.release, self._shapes)
            if table.baseline and any(is_far_slower(each, table, stored, self._shapes) for each in chosen):
                return []
            return chosen
        if table.owner in ("release", "engine"):
            return []
        return choose(without_outliers(candidates(stored, table)), table, None, self._shapes)


def device_tables(snapshot: Snapshot, models: Models, *scope: Any) -> DeviceTables:
    return kept_tables(snapshot, DeviceTables, models, Scope(*scope))


def with_best_release(snapshot: Snapshot, models: Models, scope: Scope, replica: Replica) -> Scope:
    """Chooses the newest of the releases that leave the fewest of a replica's tables to other releases."""
    releases = device_tables(snapshot, models, *scope).releases
    if len(releases) < 2:
        return scope
    lacking: dict[Scope, int] = {}
    for each in (scope, *(scope._replace(release=older) for older in releases[1:])):
        tables = device_tables(snapshot, models, *each)
        lacking[each] = sum(bool(tables.other_releases(t)) for t in set(needed_tables(replica, tables)))
        if not lacking[each]:
            break
    return min(lacking, key=lacking.__getitem__)


@cached_with_owner(CACHED_ENGINES)
def kept_tables(snapshot: Snapshot, kind: type[Kind], models: Models, scope: Scope) -> Kind:
    """Keeps tables as long as the snapshot, since choosing series takes longer than an estimate."""
    return kind(snapshot, models, scope)
