"""The tables of one device and engine, with other devices' rows where its own are missing or few."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

from perfdb.core.devices import Device
from perfdb.core.errors import listing
from perfdb.core.records import Series
from perfdb.model.arrays import Floats
from perfdb.model.borrowing.blend import ENOUGH_SHAPES
from perfdb.model.latency.roofline import arithmetic_of, has_hardware
from perfdb.ops import op_of
from perfdb.service.borrowing.borrower import Borrower
from perfdb.service.borrowing.lenders import SOFTWARE_FIELDS, Transfer, by_device, lendable, nearest_lenders
from perfdb.service.capacity.missing_tables import Scope, table_name
from perfdb.service.capacity.tables import MAX_CHOICES, DeviceTables
from perfdb.service.query.answers import Refused
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.devices import described_device
from perfdb.service.query.models import Models
from perfdb.service.query.resolve import Choice
from perfdb.serving.cost.costs import NO_SERIES
from perfdb.serving.cost.steps import needed_tables, stand_in_warnings
from perfdb.serving.models.kernel_calls.calls import Table, Timings
from perfdb.serving.models.replica import Replica

MIN_LENDER_RATIO = 4  # a table of few rows borrows if its nearest lender has this many times as many


class BorrowedTables(DeviceTables):
    def __init__(self, snapshot: Snapshot, models: Models, scope: Scope) -> None:
        super().__init__(snapshot, models, scope)
        self._all_models = models
        self._borrower = lru_cache(MAX_CHOICES)(self._new_borrower)
        self._of_lender = lru_cache(None)(lambda scope: DeviceTables(snapshot, models, scope))
        self._ids: dict[str, int] = {}  # of the series that the device lacks, by their identity
        if self.release is None and (gemm := self._borrower(Table("gemm"))):
            self.release = gemm.transfer.series.key.version

    def improves_on(self, own: DeviceTables, replica: Replica) -> bool:
        """Says whether borrowing helps. If not, the device is priced just as it is without `borrow`."""
        if any(self._borrower(table) or not own.has(table) for table in needed_tables(replica, own)):
            return True
        stand_ins = stand_in_warnings(replica, own)
        return bool(stand_ins and stand_ins - stand_in_warnings(replica, self))

    def summary(self, replica: Replica) -> str:
        """Says in words which tables are borrowed, and from which devices."""
        transfers = {t: each.transfer for t in needed_tables(replica, self) if (each := self._borrower(t))}
        if not transfers:
            return ""
        lenders = listing(
            lender.device.name for transfer in transfers.values() for lender in transfer.lenders
        )
        return (
            f"{self._scope.device.name} has few or no {self._scope.framework} rows of "
            f"{listing(map(table_name, transfers))}; they are borrowed from {lenders}, "
            "and the intervals are wider"
        )

    def warnings(self, table: Table) -> Sequence[str]:
        if borrower := self._borrower(table):
            return [*self._stand_ins(table), *borrower.screened.warnings]
        return super().warnings(table)

    def predict(self, table: Table, shapes: Mapping[str, Floats]) -> Timings:
        if (borrower := self._borrower(table)) is None:
            return super().predict(table, shapes)
        sizes, count = self._sizes(borrower.transfer.op, shapes)
        parts = []
        for part in borrower.answer(self._models, sizes, count):
            if isinstance(part, Refused):  # the device's own kernels share shapes
                return super().predict(table, shapes)
            parts.append(part if part.series.rows else part._replace(series=self._numbered(part.series)))
        return self._timings(parts, count)

    def _hint(self, missing: Sequence[Table]) -> str:
        return f"no other {str(self._scope.device.kind).upper()} can lend them"

    def _numbered(self, series: Series) -> Series:
        return replace(series, id=self._ids.setdefault(series.key.identity, NO_SERIES - 1 - len(self._ids)))

    def _choose(self, table: Table) -> list[Series]:
        """Where the device has none, the nearest lender's series tell of a table's shapes."""
        borrower = self._borrower(table)
        own = super()._choose(table)
        return own if own or not borrower else list(borrower.transfer.lenders[0].choice.versions[0])

    def _new_borrower(self, table: Table) -> Borrower | None:
        own, device = super()._choose(table), self._scope.device
        rows = sum(series.rows for series in own)
        if rows >= ENOUGH_SHAPES or not (choices := self._lenders_choices(table, own)):
            return None
        main = max(own, key=lambda series: series.rows, default=None)
        wanted = {name: main.key.fields[name] for name in SOFTWARE_FIELDS} if main else {}
        lenders = nearest_lenders(self._snapshot, device, choices, wanted)
        if MIN_LENDER_RATIO * rows > lenders[0].main.rows:
            return None
        own_choice = Choice(op_of(main), (tuple(own),), ()) if main else None
        return Borrower(self._snapshot, self._all_models, Transfer.of(device, lenders, wanted, own_choice))

    def _lenders_choices(self, table: Table, own: Sequence[Series]) -> list[Choice]:
        """Each lender answers as it would for itself. Those with the model's very dimensions come first."""
        scope = self._scope._replace(version=None if own else self._scope.version, release=None)
        each_tables = (self._of_lender(scope._replace(device=device)) for device in self._others)
        found = [(tables, kernels) for tables in each_tables if (kernels := tables.kernels(table))]
        if own:
            found = [(tables, kernels) for tables, kernels in found if _are_alike(own[0], kernels[0])]
        elif found and _is_widened(table, found[0][1][0], scope.device):
            return []
        found = [(tables, kernels) for tables, kernels in found if scope.of_engine(kernels)] or found
        found = [(tables, kernels) for tables, kernels in found if tables.has_dimensions(table)] or found
        return [Choice(op_of(kernels[0]), (tuple(kernels),), ()) for _, kernels in found]

    @cached_property
    def _others(self) -> list[Device]:
        series = lendable(self._snapshot, self._scope.device, self._snapshot.series)
        return [described_device(each[0].key.device, self._snapshot) for each in by_device(series)]


def _are_alike(a: Series, b: Series) -> bool:
    return all(
        a.key.match_keys[name] == b.key.match_keys.get(name) for name in ("framework", *dict(a.key.labels))
    )


def _is_widened(table: Table, series: Series, device: Device) -> bool:
    """Says whether the device lacks this arithmetic, so that the tables of wider kernels stand in."""
    arithmetic = arithmetic_of(op_of(series), dict(table.labels))
    return bool(device.bf16_tflops) and not has_hardware(device, arithmetic)
