"""What each series' siblings say against it: found on first use, stored, and kept in memory."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from perfdb.core.op import Columns, Op
from perfdb.core.records import Series
from perfdb.model.arrays import Floats, from_bytes, to_bytes
from perfdb.model.siblings.comparison import Comparison, Sibling, choose_siblings
from perfdb.model.siblings.contradictions import METHOD, MIN_SHAPES, SOUND, Contradiction, find_contradiction
from perfdb.ops import op_of
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.fits import Fits
from perfdb.store.store import Store

ReadRows = Callable[[Store, Series], tuple[Columns, Floats]]


class HeldFinding(NamedTuple):
    snapshot_revision: int  # at which it was last known to be current
    revisions: list[tuple[int, int]]  # the id and revision of the series, and of each sibling
    contradiction: Contradiction


class RememberedRows:
    """Reads each series once, for checking many that are each other's siblings."""

    def __init__(self, read_rows: ReadRows) -> None:
        self._read_rows = read_rows
        self._rows: dict[Series, tuple[Columns, Floats]] = {}

    def __call__(self, store: Store, series: Series) -> tuple[Columns, Floats]:
        if series not in self._rows:
            self._rows[series] = self._read_rows(store, series)
        return self._rows[series]


class Contradictions:
    def __init__(self, fits: Fits, read_rows: ReadRows) -> None:
        self._fits, self._read_rows = fits, read_rows
        self._held: dict[int, HeldFinding] = {}

    def holds(self, snapshot: Snapshot, series: Series) -> bool:
        """Whether `of` would return without touching the database."""
        held = self._held.get(series.id)
        return held is not None and held.snapshot_revision == snapshot.revision

    def of(self, snapshot: Snapshot, series: Series, read_rows: ReadRows | None = None) -> Contradiction:
        """It is false if the series is sound, or has no siblings to tell."""
        held = self._held.get(series.id)
        if held is None or held.snapshot_revision != snapshot.revision:
            op = op_of(series)
            candidates = [other for other in snapshot.with_labels_of(series) if _is_comparable(other, op)]
            siblings = choose_siblings(op, series, candidates) if series in candidates else []
            revisions = [(each.id, each.revision) for each in (series, *(s.series for s in siblings))]
            is_current = held is not None and held.revisions == revisions
            found = (
                held.contradiction
                if held and is_current
                else self._find(series, siblings, revisions, read_rows)
            )
            held = self._held[series.id] = HeldFinding(snapshot.revision, revisions, found)
        return held.contradiction

    def _find(
        self,
        series: Series,
        siblings: list[Sibling],
        revisions: list[tuple[int, int]],
        read_rows: ReadRows | None,
    ) -> Contradiction:
        if not any(sibling.can_accuse for sibling in siblings):
            return SOUND
        method = f"{METHOD}-{self._fits.fingerprint(series, revisions)}"
        compare = partial(_compare, series, siblings, read_rows or self._read_rows)
        return from_bytes(Contradiction, self._fits.read_or_fit(series, method, compare))


def _compare(series: Series, siblings: list[Sibling], read_rows: ReadRows, store: Store) -> bytes:
    comparison = Comparison(op_of(series), series, partial(read_rows, store))
    return to_bytes(find_contradiction(comparison, siblings))


def _is_comparable(series: Series, op: Op) -> bool:
    """Tables of an op that nobody declared may differ in their columns."""
    required = {size.name for size in op.sizes if size.default is None}
    return series.rows >= MIN_SHAPES and op_of(series).sizes == op.sizes and required <= {*series.size_names}
