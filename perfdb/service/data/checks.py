"""What an import warns of, beyond the form of its files."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from perfdb.core.errors import counted, listing
from perfdb.core.records import ACTIVE, RETRACTED, SUPERSEDED, UNCONFIRMED, is_plausible
from perfdb.core.tables import Part
from perfdb.model.arrays import Floats, Mask, Rows
from perfdb.model.latency.repeats import DISAGREEMENT
from perfdb.store.standings import Settled
from perfdb.store.units import factor_text, pooled_shapes
from perfdb.store.writer import Arrival

LEAST_SHIFT = 1.05  # separate processes on one GPU differ by 1-2%
SHIFTED_SHARE = 0.75  # of the shapes measured again, which must all have moved the same way
MIN_SHIFTED_SHAPES = 3


class Findings:
    """Of one file, gathered a series at a time."""

    def __init__(self, arrival: Arrival) -> None:
        self._arrival = arrival
        self._doubts: list[str] = []
        self._standings: Counter[str] = Counter()
        self._others_unconfirmed = 0
        self._unit_ratios: list[Floats] = []
        self._repeat_ratios = list(map(_repeat_ratios_within, arrival.new_series))
        self._shifts: list[str] = []

    def add(self, settled: Settled) -> None:
        """All the rows of the file's runs are judged, since a collector sends its run a record at a time."""
        rows, arrival = settled.rows, self._arrival
        is_given = rows.mask_of(holder for holder in rows.holders if holder.run_id in arrival.run_ids)
        self._standings.update(settled.standings[is_given].tolist())
        self._unit_ratios.append(settled.ratios[is_given & (settled.standings == UNCONFIRMED)])
        is_dropped = ~is_given & (rows.stored == ACTIVE) & (settled.standings == UNCONFIRMED)
        self._others_unconfirmed += int(is_dropped.sum())
        self._doubts += [doubt for run_id, doubt in settled.doubts.items() if run_id in arrival.run_ids]
        is_modelled = rows.is_usable & (settled.standings == ACTIVE)
        shapes, latency_ms = rows.shape_of_row[is_modelled], rows.latency_ms[is_modelled]
        self._repeat_ratios.append(_repeat_ratios(shapes, latency_ms, shapes[is_given[is_modelled]]))
        if shift := _shift(settled, is_modelled, arrival.run_ids):
            self._shifts.append(shift)

    def warnings(self) -> Iterator[str]:
        run = self._arrival.run_ids[0] if len(self._arrival.run_ids) == 1 else "RUN"
        for earlier in self._arrival.other_readings:
            yield (
                "this file was imported before and read differently, so its rows now count twice; "
                f"`perfdb retract {earlier}` leaves only this reading"
            )
        if too_fast := self._arrival.too_fast:
            yield f"{too_fast} rows beat the device's roofline; is latency in milliseconds?"
        if count := self._standings[UNCONFIRMED]:
            rows, factor = counted(count, "row"), factor_text(np.concatenate(self._unit_ratios))
            if self._doubts:
                cause, cure = f"{rows} may be in another unit: {listing(self._doubts, 3, '; ')}", ""
            else:
                cause = f"{rows} contradict{'s' * (count == 1)} stored ones by {factor}"
                cure = ", or until the earlier run is retracted"
            yield (
                f"{cause}; is latency in milliseconds? Kept, but left out of models until "
                f"`perfdb confirm {run}`{cure}"
            )
        if count := self._others_unconfirmed:
            yield (
                f"{counted(count, 'row')} of other runs left the models, being off by a unit-like "
                f"factor; if this file is the wrong one, `perfdb retract {run}` brings them back"
            )
        ratios = np.concatenate([np.empty(0), *self._repeat_ratios])
        if disagreeing := (ratios > DISAGREEMENT).sum():
            yield (
                f"rows of one series disagree by up to {ratios.max():.1f} times, at "
                f"{disagreeing} of {len(ratios)} shapes; their median answers, and `perfdb audit` lists them"
            )
        if self._shifts:
            yield (
                f"latency has shifted since it was last measured: {listing(self._shifts, 3, '; ')}. "
                f"Old and new rows both count until `perfdb supersede {run}`"
            )
        for standing, cause in (
            (SUPERSEDED, "a later run supersedes them"),
            (RETRACTED, "their run is retracted"),
        ):
            if count := self._standings[standing]:
                yield f"{count} of its rows will stay out of answers, since {cause}"


def _repeat_ratios(shape_of_row: Rows, latency_ms: Floats, given_shapes: Rows) -> Floats:
    """The slowest row over the fastest, at each of the given shapes."""
    least_ms, most_ms = np.full((2, shape_of_row.max(initial=0) + 1), np.nan)
    np.fmin.at(least_ms, shape_of_row, latency_ms)
    np.fmax.at(most_ms, shape_of_row, latency_ms)
    ratios: Floats = most_ms / least_ms
    return ratios[np.flatnonzero(np.bincount(given_shapes))]


def _repeat_ratios_within(parts: list[Part]) -> Floats:
    latency_ms = np.concatenate([part.outcomes["latency_ms"] for part in parts])
    _, shape_of_row = pooled_shapes(parts[0].series, pd.concat([part.shapes for part in parts]).fillna(0))
    is_usable = is_plausible(latency_ms)
    return _repeat_ratios(shape_of_row[is_usable], latency_ms[is_usable], shape_of_row[is_usable])


def _shift(settled: Settled, is_modelled: Mask, run_ids: list[str]) -> str | None:
    """How the rows that the last of these runs brought differ from the latest before them at each shape."""
    rows = settled.rows
    holders = [holder for holder in rows.holders if not holder.retracted]
    last = max((place for place, holder in enumerate(holders) if holder.run_id in run_ids), default=0)
    if not last:
        return None
    is_own, is_earlier = rows.mask_of([holders[last]]), rows.mask_of(holders[:last])
    old, new = (
        pd.Series(rows.latency_ms[picked]).groupby(rows.shape_of_row[picked])
        for picked in (is_modelled & is_earlier, is_modelled & is_own & ~is_earlier)
    )
    ratios = (new.median() / old.last()).dropna().to_numpy()
    moved = max((ratios >= LEAST_SHIFT).sum(), (ratios <= 1 / LEAST_SHIFT).sum())
    if moved < max(MIN_SHIFTED_SHAPES, SHIFTED_SHARE * len(ratios)):
        return None
    ratio, key = float(np.median(ratios)), rows.key
    change = f"{abs(ratio - 1):.0%} {'slower' if ratio > 1 else 'faster'}"
    return (
        f"{key.op_name} of {key.framework} {key.version} on {key.device} is {change} at {len(ratios)} shapes"
    )
