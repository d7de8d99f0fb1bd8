"""Finding the region of a series that its siblings and the roofline contradict.

A slow kernel is no fault of its table: engines ship kernels that are five times slower than their rivals'.
So being slow is not enough, and a region must be one of these:

- A plateau: far slower than the other engines, and level where their latency grows. Such rows timed the host.
  The engine's other tables came from the same harness, so they cannot vouch for it.
- Stalls: far slower than the other engines, in a table that the same code on similar GPUs does not reproduce.
- An outlier: far from every sibling, the same kernel's other versions and GPUs included.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfdb.core.errors import listing
from perfdb.core.op import Columns, Op
from perfdb.model.arrays import Floats, Mask
from perfdb.model.latency.coordinates import NearestIndex, kd_tree, log_coordinates_of
from perfdb.model.latency.repeats import DISAGREEMENT, robust_sd
from perfdb.model.siblings.comparison import LAUNCH_MS, Comparison, Sibling

METHOD = "siblings-2"  # raise it when this package's rules change, so that stored findings are made again

FAR = 3.0  # times a sibling's latency, or the roofline's; sound tables of one op mostly agree within 1.5
# An outlier must be further, since nothing else gives it away. If only one other engine says so, that
# engine may just have a much better kernel: in NVIDIA's tables, rivals often differ by 10 times.
OUTLIER, OUTLIER_TO_ONE_ENGINE = 4.0, 20.0
NEIGHBOURS = 8  # most of which must be suspect too, or the shape is a spike and no region
MIN_SHAPES, MIN_SHARE = 8, 0.02  # of a region, and of the shapes compared
MAX_PLATEAU_SPREAD = 0.5  # of the siblings' spread over the same shapes, in log latency
MIN_SIBLING_SPREAD = 0.2  # with less, they are level too
MIN_REPEATS = 2  # on similar GPUs, that differ from a stalled table; one alone might be the table at fault
MAX_REPEAT_SPREAD = np.log(1.5)  # a robust standard deviation, of the log ratio of two such tables
PLATEAU_HEIGHT = 2.0  # over its median; the host's time is noisy
# No more siblings are read once one of another engine bears out most shapes, or two a fair share.
MOST_SHAPES, FAIR_SHARE = 0.75, 0.25


@dataclass(frozen=True, eq=False)
class Contradiction:
    """Its arrays are empty for a sound series."""

    log_coordinates: Floats  # of the shapes compared
    ratios: Floats  # their latency over the siblings'; 1 outside the contradicted region
    siblings: NDArray[np.str_]  # their names
    is_plateau: bool

    def __bool__(self) -> bool:
        return len(self.ratios) > 0

    @property
    def witnesses(self) -> str:
        return listing(self.siblings, 3)

    @cached_property
    def summary(self) -> str:
        ratios = self.ratios[self.ratios != 1]
        cause = ", and do not grow with the work, as if bound by the host" if self.is_plateau else ""
        share, ratio = len(ratios) / len(self.ratios), np.median(ratios)
        return f"{share:.0%} of them take about {ratio:.3g} times as long as those of {self.witnesses}{cause}"

    def ratios_at(self, op: Op, columns: Columns, count: int) -> Floats:
        """That of the nearest shape compared."""
        _, nearest = self._index.find(log_coordinates_of(op.with_all_axes, columns, count))
        return self.ratios[nearest]

    @cached_property
    def _index(self) -> NearestIndex:
        return NearestIndex(self.log_coordinates)


SOUND = Contradiction(np.empty((0, 0)), np.empty(0), np.empty(0, np.str_), is_plateau=False)


def find_contradiction(comparison: Comparison, siblings: Sequence[Sibling]) -> Contradiction:
    """Adds siblings to the comparison until it is clear."""
    for sibling in siblings:
        comparison.add(sibling)
        if not sibling.is_same_engine and _is_borne_out(comparison):
            return SOUND
    if not comparison.has_roofline:
        return _plateau(comparison)
    return _plateau(comparison) or _stalls(comparison) or _outliers(comparison)


def _is_borne_out(comparison: Comparison) -> bool:
    rivals = [sibling for sibling in comparison.siblings if not sibling.is_same_engine]
    table = comparison.table(rivals)
    if _is_compared(table).mean() < (FAIR_SHARE if len(rivals) > 1 else MOST_SHAPES):
        return False
    is_suspect = _is_too_slow(comparison, table, FAR) | _is_too_fast(comparison, table, FAR)
    return not _region(comparison, table, is_suspect).any()


def _plateau(comparison: Comparison) -> Contradiction:
    accusers = [sibling for sibling in comparison.siblings if sibling.can_accuse]
    witnesses = [sibling for sibling in accusers if not sibling.is_same_engine] or accusers
    latency_ms, table = comparison.shapes.latency_ms, comparison.table(witnesses)
    core = _region(comparison, table, _is_too_slow(comparison, table, FAR))
    if not core.any():
        return SOUND
    expected_ms = _median_ms(comparison, witnesses)
    own_spread, their_spread = _spread(latency_ms[core]), _spread(expected_ms[core])
    if their_spread < MIN_SIBLING_SPREAD or own_spread > MAX_PLATEAU_SPREAD * their_spread:
        return SOUND
    # The plateau reaches on to where the siblings' latency rises to meet it.
    is_level = latency_ms < PLATEAU_HEIGHT * np.median(latency_ms[core])
    region = core | (is_level & (latency_ms > DISAGREEMENT * expected_ms))
    return _contradiction(comparison, witnesses, region, expected_ms, is_plateau=True)


def _stalls(comparison: Comparison) -> Contradiction:
    repeats = [theirs_ms for sibling, theirs_ms in comparison.siblings.items() if sibling.is_repeat]
    ratios = (comparison.shapes.latency_ms / theirs_ms for theirs_ms in repeats)
    spreads = [_spread(ratio[~np.isnan(ratio)]) for ratio in ratios]
    if len(spreads) < MIN_REPEATS or min(spreads) <= MAX_REPEAT_SPREAD:
        return SOUND
    witnesses = [each for each in comparison.siblings if each.can_accuse and not each.is_same_engine]
    table = comparison.table(witnesses)
    region = _region(comparison, table, _is_too_slow(comparison, table, FAR))
    return _contradiction(comparison, witnesses, region, _median_ms(comparison, witnesses), is_plateau=False)


def _outliers(comparison: Comparison) -> Contradiction:
    accusers = [sibling for sibling in comparison.siblings if sibling.can_accuse]

    def measured_by(siblings: Iterable[Sibling]) -> Mask:
        return _is_compared(comparison.table(siblings))

    engines = {sibling.engine for sibling in accusers}
    engine_counts = sum(measured_by(s for s in accusers if s.engine == engine) for engine in engines)
    is_sure = (engine_counts > 1) | measured_by(sibling for sibling in accusers if sibling.is_same_kernel)
    factors = np.where(is_sure, OUTLIER, OUTLIER_TO_ONE_ENGINE)
    table = comparison.table(comparison.siblings)
    is_suspect = _is_too_slow(comparison, table, factors) | _is_too_fast(comparison, table, factors)
    accusing = comparison.table(accusers)
    region = _region(comparison, accusing, is_suspect & _is_compared(accusing))
    nearest_ms = comparison.shapes.latency_ms.clip(np.fmin.reduce(accusing), np.fmax.reduce(accusing))
    return _contradiction(comparison, accusers, region, nearest_ms, is_plateau=False)


def _is_too_slow(comparison: Comparison, table: Floats, factor: Floats | float) -> Mask:
    latency_ms, least_ms = comparison.shapes.latency_ms, comparison.roofline_ms + LAUNCH_MS
    return np.asarray((latency_ms > factor * np.fmax.reduce(table)) & (latency_ms > FAR * least_ms))


def _is_too_fast(comparison: Comparison, table: Floats, factor: Floats | float) -> Mask:
    """Warm caches and low precision beat the roofline too, so it must be beaten by half the factor."""
    scaled_ms = comparison.shapes.latency_ms * factor
    return np.asarray((scaled_ms < np.fmin.reduce(table)) & (scaled_ms / 2 < comparison.roofline_ms))


def _is_compared(table: Floats) -> Mask:
    return np.asarray(~np.isnan(table).all(axis=0))


def _region(comparison: Comparison, table: Floats, is_suspect: Mask) -> Mask:
    """The suspects that lie among other suspects, and those next to them; none, if they are few."""
    compared, region = np.flatnonzero(_is_compared(table)), np.zeros(len(is_suspect), bool)
    fewest = max(MIN_SHAPES, MIN_SHARE * len(compared))
    if is_suspect.sum() < fewest:
        return region
    log_coordinates, suspects = np.log2(comparison.shapes.coordinates), np.flatnonzero(is_suspect)
    tree = kd_tree(log_coordinates[compared])
    neighbours = compared[tree.query(log_coordinates[suspects], k=min(NEIGHBOURS + 1, len(compared)))[1]]
    region[suspects] = is_suspect[neighbours].mean(axis=1) > 0.5
    is_enough = region.sum() >= fewest
    region[suspects] = region[neighbours].any(axis=1) & is_enough
    return region


def _median_ms(comparison: Comparison, witnesses: Sequence[Sibling]) -> Floats:
    """Of the witnesses on the same device; where there are none, of all."""
    on_device = pd.DataFrame(comparison.table(s for s in witnesses if s.is_same_device)).median()
    return on_device.fillna(pd.DataFrame(comparison.table(witnesses)).median()).to_numpy()


def _spread(latency_ms: Floats) -> float:
    return robust_sd(np.log(latency_ms / np.median(latency_ms)))


def _contradiction(
    comparison: Comparison, witnesses: Sequence[Sibling], region: Mask, expected_ms: Floats, is_plateau: bool
) -> Contradiction:
    if not region.any():
        return SOUND
    ratios = comparison.shapes.latency_ms / expected_ms
    is_compared = ~np.isnan(ratios)
    named = [sibling for sibling in witnesses if sibling.is_same_device] or witnesses
    return Contradiction(
        log_coordinates=np.log2(comparison.shapes.coordinates[is_compared]),
        ratios=np.where(region, ratios, 1.0)[is_compared],
        siblings=np.array([sibling.name for sibling in named]),
        is_plateau=is_plateau,
    )
