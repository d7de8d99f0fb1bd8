"""A series' rows are combined by shape, and two such tables give a verdict on each shape."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.op import Op
from perfdb.core.ranking import LEAST_NOISE, SPREAD_SHARE
from perfdb.core.records import INVALID, OK, WRONG_RESULT, Series
from perfdb.model.arrays import Floats, Mask, Rows
from perfdb.model.latency.changes import verdicts
from perfdb.model.latency.coordinates import ExactIndex, coordinates_of, distinct
from perfdb.ops.stored import CODE
from perfdb.service.query.filter_values import SizeFilter
from perfdb.service.query.models import columns_of

THRESHOLD = 0.03  # two processes on one GPU differ by up to about 2%

Samples = tuple[pd.DataFrame, pd.DataFrame]  # a series' shapes and outcomes
FAILED, MISSING, FIXED = "failed", "missing", "fixed"
# If the baseline had the same, the shape is beyond the kernel or the device, and no change could pass it.
LIMITS = ("unsupported", "out_of_memory", INVALID)


@dataclass(frozen=True)
class ShapeTable:
    """An entry for each shape tried at the default config, in the order first tried."""

    coordinates: Floats
    sizes: pd.DataFrame
    latency_ms: Floats  # the median of its rows; NaN if none succeeded
    sigma: Floats  # the standard deviation of that median's logarithm; 0 where nothing shows it
    status: np.ndarray[Any, Any]  # a retry makes good any failure but a wrong result

    def __len__(self) -> int:
        return len(self.coordinates)

    def take(self, rows: Rows | Mask) -> "ShapeTable":
        arrays = (self.latency_ms[rows], self.sigma[rows], self.status[rows])
        return ShapeTable(self.coordinates[rows], self.sizes.iloc[rows], *arrays)

    @property
    def measured(self) -> "ShapeTable":
        return self.take(~np.isnan(self.latency_ms))

    def rows_in(self, other: "ShapeTable") -> Rows:
        """Where each of its shapes is in the other table, or -1."""
        rows = np.full(len(self), -1)
        if len(self) and len(other):
            ours, theirs = ExactIndex(other.coordinates).find(self.coordinates)
            rows[ours] = theirs
        return rows


def shape_table(op: Op, series: Series, samples: Samples, filters: Mapping[str, SizeFilter]) -> ShapeTable:
    shapes, outcomes = samples
    if missing := [size.name for size in op.sizes if size.name not in shapes]:
        raise PerfDBError(
            f"one of the series has no {listing(missing)}, so they share no shapes", "not_found"
        )
    wanted = ~outcomes["is_trial"].to_numpy(bool) & ~_failed_in_earlier_code(outcomes)
    for name, sizes in filters.items():
        wanted &= sizes.allows(shapes[name].to_numpy())
    shapes, outcomes = shapes[wanted], outcomes[wanted]
    coordinates = coordinates_of(op.with_all_axes, columns_of(series, shapes), len(shapes))
    shape_of_row, _ = pd.factorize(distinct(coordinates)[1])
    first_rows = np.unique(shape_of_row, return_index=True)[1]
    is_ok = (outcomes["status"] == OK).to_numpy()
    latency_ms = pd.Series(np.where(is_ok, outcomes["latency_ms"].to_numpy(np.float64), np.nan))
    medians = latency_ms.groupby(shape_of_row).median().to_numpy()
    statuses = outcomes["status"].to_numpy(object)
    status = np.where(np.isnan(medians), statuses[first_rows], OK)
    status[shape_of_row[statuses == WRONG_RESULT]] = WRONG_RESULT
    spreads = pd.to_numeric(_detail(outcomes, "spread"), errors="coerce").astype(np.float64)
    sigma = _sigma(latency_ms, spreads.where(is_ok), shape_of_row)
    sizes_of_shapes = shapes[[size.name for size in op.sizes]].iloc[first_rows]
    return ShapeTable(np.ascontiguousarray(coordinates[first_rows]), sizes_of_shapes, medians, sigma, status)


def no_shapes(op: Op) -> ShapeTable:
    sizes = pd.DataFrame(columns=[size.name for size in op.sizes], dtype="int64")
    return ShapeTable(np.empty((0, 1)), sizes, np.empty(0), np.empty(0), np.empty(0, object))


def _failed_in_earlier_code(outcomes: pd.DataFrame) -> Mask:
    """Code that never worked may be mended and measured again under the same label."""
    codes = _detail(outcomes, CODE).tolist()
    is_earlier = np.array([code != codes[-1] for code in codes], bool)
    return np.asarray(is_earlier & (outcomes["status"] != OK).to_numpy(bool))


def _detail(outcomes: pd.DataFrame, name: str) -> pd.Series:
    """None where a row lacks it."""
    key = json.dumps(name)
    texts = outcomes["details"].tolist()
    values = [json.loads(text).get(name) if isinstance(text, str) and key in text else None for text in texts]
    return pd.Series(values, dtype=object)


def _sigma(latency_ms: pd.Series, spreads: pd.Series, shape_of_row: Rows) -> Floats:
    """From the spread of each shape's samples, and from the repeats of all shapes, pooled."""
    logs = pd.Series(np.log(latency_ms)).groupby(shape_of_row)
    counts, spread = logs.count().clip(lower=1), spreads.groupby(shape_of_row).median()
    between_repeats = math.sqrt((logs.var() * (counts - 1)).sum() / max((counts - 1).sum(), 1))
    sigma = np.fmax(max(LEAST_NOISE, between_repeats), SPREAD_SHARE * spread) / np.sqrt(counts)
    return np.where((counts > 1) | spread.notna(), sigma, 0.0)


def changes(baseline: ShapeTable, candidate: ShapeTable, threshold: float) -> pd.DataFrame:
    """A row for each shape with a latency in both: its sizes, both latencies, the speed-up and a verdict."""
    baseline, candidate = baseline.measured, candidate.measured
    rows = baseline.rows_in(candidate)
    before, after = baseline.take(rows >= 0), candidate.take(rows[rows >= 0])
    log_ratios, sigmas = np.log(after.latency_ms / before.latency_ms), np.hypot(before.sigma, after.sigma)
    return before.sizes.reset_index(drop=True).assign(
        baseline_ms=before.latency_ms,
        candidate_ms=after.latency_ms,
        speedup=np.exp(-log_ratios),
        verdict=verdicts(np.log2(before.coordinates), log_ratios, sigmas, threshold) if len(before) else "",
    )


def shown_sizes(op: Op, shapes: pd.DataFrame) -> list[str]:
    """Those that an export would hold."""
    return [s.name for s in op.sizes if s.in_source or (shapes[s.name] != s.default).any()]


def parse_threshold(value: Any) -> float:
    try:
        if 0 <= float(value) < math.inf:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise PerfDBError(f"threshold is {shown(value)}; it must be a fraction such as 0.05")


def threshold_warnings(threshold: float) -> list[str]:
    """One that was meant as a percentage would pass nearly anything."""
    if threshold < 1:
        return []
    return [f"threshold is a fraction, so {threshold:g} passes any change of under {threshold:.0%}"]


def gate_rows(baseline: ShapeTable, candidate: ShapeTable, threshold: float) -> pd.DataFrame:
    """The rows of `changes`, and one for each failed, missing or fixed shape. `status` names a failure."""
    failed = candidate.take(candidate.status != OK)
    rows = failed.rows_in(baseline)
    # Row -1, of a shape that the baseline lacks, takes what is appended.
    before_ms, before = np.append(baseline.latency_ms, np.nan)[rows], np.append(baseline.status, "")[rows]
    is_old_limit = (failed.status == before) & np.isin(before, LIMITS)
    missing = baseline.measured.take(baseline.measured.rows_in(candidate) < 0)
    was_failing = baseline.take(np.isnan(baseline.latency_ms))
    working = candidate.take(candidate.status == OK)
    fixed = working.take(working.rows_in(was_failing) >= 0)
    found = [
        changes(baseline, working, threshold),
        failed.sizes.assign(baseline_ms=before_ms, verdict=FAILED, status=failed.status)[~is_old_limit],
        missing.sizes.assign(baseline_ms=missing.latency_ms, verdict=MISSING),
        fixed.sizes.assign(candidate_ms=fixed.latency_ms, verdict=FIXED),
    ]
    table = pd.concat([each for each in found if len(each)] or found[:1], ignore_index=True)
    return table.reindex(columns=[*found[0].columns, "status"])


def left_out(rows: pd.DataFrame) -> Iterator[str]:
    """Warnings that stand for rows of `gate_rows` that a result lacks."""
    if len(failed := rows[rows["verdict"] == FAILED]):
        yield f"{len(failed)} shapes failed in the candidate, and are left out: {listing(failed['status'])}"
    if count := (rows["verdict"] == MISSING).sum():
        yield f"the candidate lacks {count} of the baseline's shapes, which are left out"
    if count := (rows["verdict"] == FIXED).sum():
        yield f"{count} shapes failed only in the baseline, and are left out"
