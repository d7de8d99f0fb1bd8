"""Which rows count: a function of the runs and their flags, whatever order the flags were set in.

The runs that are not retracted are replayed in the order of storing. Each row is judged once, with the first
run that holds it, against what counted before that run. A later run may confirm or supersede a row, and
may bear out the unit of a retracted run that held the row back.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfdb.core.records import ACTIVE, OK, RETRACTED, SUPERSEDED, UNCONFIRMED, SeriesKey
from perfdb.model.arrays import Floats, Mask, Rows
from perfdb.store import units
from perfdb.store.holdings import History, Holder, Holdings

TOO_FAST = "most of them beat the device's roofline"
OUTVOTED = "a later run and a retracted one are both faster by a unit-like factor"


class SeriesRows:
    """A series' history as arrays, with an entry for each row."""

    def __init__(self, history: History) -> None:
        rows = history.rows
        self.key, self.holders, self.shapes = history.key, history.holders, history.shapes
        self.stored: NDArray[Any] = rows["standing"].to_numpy(object)
        self.latency_ms: Floats = rows["latency_ms"].to_numpy()
        self.is_ok: Mask = (rows["status"] == OK).to_numpy()
        self.is_trial: Mask = rows["is_trial"].to_numpy()
        self.is_usable: Mask = self.is_ok & ~self.is_trial
        self.is_collected: Mask = rows["record_id"].notna().to_numpy()
        self.coordinates, self.shape_of_row = units.pooled_shapes(history.key, history.shapes)
        self._rows_by_part: dict[Any, Any] = rows["part_id"].groupby(rows["part_id"]).indices

    def held_by(self, holder: Holder) -> Rows:
        return np.concatenate([self._rows_by_part[part_id] for part_id in holder.part_ids])

    def usable_of(self, holder: Holder) -> Rows:
        held = self.held_by(holder)
        return np.sort(held[self.is_usable[held]])

    def mask_of(self, holders: Iterable[Holder]) -> Mask:
        """The rows that any of them holds."""
        is_held = np.zeros(len(self.stored), bool)
        for holder in holders:
            is_held[self.held_by(holder)] = True
        return is_held

    @cached_property
    def is_too_fast(self) -> Mask:
        return units.too_fast(self.key, self.shapes, self.latency_ms)


@dataclass(frozen=True)
class Settled:
    rows: SeriesRows
    standings: NDArray[Any]
    ratios: Floats  # of each row that was judged to the trusted ones before it; else NaN
    doubts: dict[str, str]  # by run: why all the rows that it brought to the series are unconfirmed


def settle(holdings: Holdings, changed: Mapping[int, SeriesKey], since: int) -> Iterator[Settled]:
    """Bring up to date the standings of these series, and of the later versions that are held against them.

    Rows of the runs before the position `since` keep their verdicts, if none of those runs is retracted. It
    yields the series given, and any other whose standings change.
    """
    waiting = dict(sorted(changed.items()))
    unvisited = set(changed)
    while waiting:
        series_id = next(iter(waiting))
        key = waiting.pop(series_id)
        history = holdings.history(series_id, key)
        if history.rows.empty:
            continue
        since = min([since, *(holder.position for holder in history.holders if holder.retracted)])
        settled = _Replay(holdings, series_id, SeriesRows(history)).run(since)
        if holdings.set_standings(series_id, history.rows, settled.standings) or series_id in unvisited:
            unvisited.discard(series_id)
            waiting |= holdings.later_versions(series_id, max(since, history.holders[0].position))
            yield settled


class _Replay:
    def __init__(self, holdings: Holdings, series_id: int, rows: SeriesRows) -> None:
        self._holdings, self._series_id, self._rows = holdings, series_id, rows
        self._trusted = units.TrustedLatencies(rows.coordinates)
        self._ratios = np.full(len(rows.stored), np.nan)
        self._doubts: dict[str, str] = {}

    def run(self, since: int) -> Settled:
        rows, trusted = self._rows, self._trusted
        holders = [holder for holder in rows.holders if not holder.retracted]
        needs_no_check = ~rows.is_usable | rows.mask_of(holder for holder in holders if holder.confirmed)
        is_held, is_off, is_superseded = np.zeros((3, len(rows.stored)), bool)
        kinds = 2 * rows.shape_of_row + rows.is_trial  # only trials replace trials
        for holder in holders:
            own = rows.held_by(holder)
            brought = own[~is_held[own]]
            if len(checked := brought[~needs_no_check[brought]]):
                is_judged = holder.position < since
                is_off[checked] = (
                    rows.stored[checked] == UNCONFIRMED if is_judged else self._judge(holder)[checked]
                )
            entering = own if holder.supersedes else brought
            entering = entering[rows.is_ok[entering] & ~is_off[entering]]
            usable = entering[rows.is_usable[entering]]
            if holder.supersedes:
                is_superseded |= is_held & np.isin(kinds, kinds[entering])
                is_superseded[own] = False
                trusted.forget(rows.shape_of_row[usable])
            trusted.add(rows.shape_of_row[usable], rows.latency_ms[usable])
            is_held[own] = True
        standings = np.array([ACTIVE], object).repeat(len(is_held))  # np.full would make a string for each
        standings[is_superseded] = SUPERSEDED
        standings[is_off], standings[~is_held] = UNCONFIRMED, RETRACTED
        return Settled(rows, standings, self._ratios, self._doubts)

    def _judge(self, holder: Holder) -> Mask:
        """Which of the series' rows are the run's, and seem to be in another unit."""
        rows, own = self._rows, self._rows.usable_of(holder)
        is_off = np.zeros(len(rows.stored), bool)
        self._ratios[own] = ratios = self._trusted.ratios(rows.shape_of_row[own], rows.latency_ms[own])
        is_off[own] = units.in_another_unit(ratios)
        if not is_off[own].all() and (doubt := self._doubt(holder, own, holder.position)):
            is_off[own], self._doubts[holder.run_id] = True, doubt
        elif np.isnan(ratios).all() and self._is_outvoted(holder, own):
            is_off[own], self._doubts[holder.run_id] = True, OUTVOTED
        return is_off

    def _is_outvoted(self, holder: Holder, own: Rows) -> bool:
        """Whether an earlier run that is retracted, and a later one that is not, are both a unit faster.

        So retracting a good run does not hand the series to a wrong one, only because that came next. Slower
        runs prove nothing: the device's limits give seconds away, but a retracted run may be in microseconds.
        """
        rows = self._rows
        earlier = [each for each in rows.holders if each.retracted and each.position < holder.position]
        later = [each for each in rows.holders if not each.retracted and each.position > holder.position]

        def is_a_unit_faster(other: Holder) -> bool:
            theirs, latencies = rows.usable_of(other), units.TrustedLatencies(rows.coordinates)
            latencies.add(rows.shape_of_row[theirs], rows.latency_ms[theirs])
            ratios = latencies.ratios(rows.shape_of_row[own], rows.latency_ms[own])
            is_faster = units.is_most(ratios[np.isfinite(ratios)] >= units.UNIT_LIKE)
            return is_faster and not self._doubt(other, theirs, holder.position)

        return any(map(is_a_unit_faster, earlier)) and any(map(is_a_unit_faster, later))

    def _doubt(self, holder: Holder, own: Rows, position: int) -> str | None:
        """What speaks against a run's rows as a whole: the device, or the versions before `position`."""
        rows = self._rows
        if holder.too_fast or units.is_most(rows.is_too_fast[own]):
            return TOO_FAST
        if self._trusted or rows.is_collected[own].all():  # a collector has one unit, and kernels do change
            return None
        earlier = self._holdings.earlier_versions(self._series_id, position)
        return units.unlike_version(rows.key, rows.shapes.iloc[own], rows.latency_ms[own], earlier)
