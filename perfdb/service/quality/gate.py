"""A gate's shapes that have no speed-up: those that failed on either side, or that the candidate lacks."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from perfdb.core.errors import listing
from perfdb.core.records import INVALID, OK
from perfdb.service.quality.shape_tables import ShapeTable, changes

FAILED, MISSING, FIXED = "failed", "missing", "fixed"
# If the baseline had the same, the shape is beyond the kernel or the device, and no change could pass it.
LIMITS = ("unsupported", "out_of_memory", INVALID)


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
