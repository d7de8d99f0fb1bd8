"""Rows that look wrong: spikes, repeats that disagree, and rows that the roofline or siblings contradict."""

import math
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby, repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfdb.core.devices import find_device
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.names import SERIES_FIELDS
from perfdb.core.op import Columns
from perfdb.core.records import Series, notices_of
from perfdb.core.results import Progress
from perfdb.core.values import parse_switch
from perfdb.model.arrays import Floats, Mask
from perfdb.model.latency.repeats import DISAGREEMENT, combine_repeats
from perfdb.model.latency.roofline import beats_roofline, floor_ms
from perfdb.model.siblings.contradictions import SOUND, Contradiction
from perfdb.ops import op_of
from perfdb.service.data.exporting import tidy
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.contradictions import RememberedRows
from perfdb.service.query.filter_values import filter_texts, split_list
from perfdb.service.query.filters import whole_series, with_rows
from perfdb.service.query.frames import stated, with_warnings
from perfdb.service.query.listing import too_many_to_fit
from perfdb.service.query.models import Models, usable_rows
from perfdb.store.store import Store

SPIKE, DISAGREE = "spike", "repeats disagree"
TOO_FAST, CONTRADICTED = "faster than the roofline", "contradicted by siblings"
REASONS = (SPIKE, DISAGREE, TOO_FAST, CONTRADICTED)
MOST_SERIES, MOST_ROWS = 200, 1_000_000  # in which to look for spikes, which fits each series
FINDING_COLUMNS = ("latency", "expected_ms", "reason")
SUMMARY_COLUMNS = ("reason", "findings", "rows", "ratio", "evidence")


class Check(NamedTuple):
    """Of each of a series' rows."""

    reason: str
    is_suspect: Mask
    expected_ms: Floats
    evidence: str | None = None


def audit(
    store: Store,
    snapshot: Snapshot,
    models: Models,
    fields: Mapping[str, Any],
    progress: Progress | None = None,
    most_findings: float = math.inf,
) -> pd.DataFrame:
    """A row a finding, where `expected_ms` is what it was held against; or a row a series and reason.

    `most_findings` limits only an audit of more series than can be fitted.
    """
    filters = stated(fields)
    describe = _summary if parse_switch("summary", filters.pop("summary", False)) else _rows
    asked = _reasons(filters.pop("reason", None))
    chosen, _, warnings = with_rows(snapshot, whole_series(snapshot, filters))
    reasons, excess = set(asked or REASONS), too_many_to_fit(chosen, MOST_SERIES, MOST_ROWS)
    if excess and SPIKE in asked:
        raise PerfDBError(f"finding spikes fits each series: {excess}", "too_large")
    if excess and not asked:
        reasons.remove(SPIKE)
        warnings.append(f"spikes were not looked for, since that fits each series: {excess}")
    found, count = dict[Series, list[pd.DataFrame]](), 0
    for done, (series, read_rows) in enumerate(_by_siblings(chosen), start=1):
        rows = read_rows(store, series)
        contradiction = (
            models.contradictions.of(snapshot, series, read_rows) if CONTRADICTED in reasons else SOUND
        )
        checks = _checks(models, series, *rows, contradiction, reasons)
        found[series] = [describe(series, *rows, check) for check in checks if check.is_suspect.any()]
        if (count := count + sum(map(len, found[series]))) > most_findings and excess:
            raise PerfDBError(
                f"there are over {most_findings} findings; ask for their summary, or narrow the series",
                "too_large",
            )
        if progress:
            progress(done, len(chosen))
    # Many ops' fields run to a hundred columns, so a wide audit has only those of the series with findings.
    listed = [series for series in chosen if found[series] or not excess]
    table = _table(listed, [rows for series in listed for rows in found[series]], describe is _summary)
    return with_warnings(table, warnings + notices_of(chosen))


def _by_siblings(chosen: list[Series]) -> Iterator[tuple[Series, RememberedRows]]:
    """Those of one op and labels come in a row, and share what is read."""

    def kind(series: Series) -> tuple[str, list[tuple[str, str]]]:
        return series.key.op_name, sorted(series.key.labels)

    for _, siblings in groupby(sorted(chosen, key=kind), key=kind):
        yield from zip(siblings, repeat(RememberedRows(usable_rows)))


def _reasons(value: Any) -> list[str]:
    """Each may be cut to its first word."""
    by_word = {reason.split()[0]: reason for reason in REASONS} | {reason: reason for reason in REASONS}
    texts = filter_texts({"reason": value}).get("reason", [])
    asked = [item.casefold() for text in texts for item in split_list("reason", text)]
    if unknown := [item for item in asked if item not in by_word]:
        raise PerfDBError(f"reason is {shown(unknown[0])}; it must be one of {listing(REASONS)}")
    return [by_word[item] for item in asked]


def _checks(
    models: Models,
    series: Series,
    columns: Columns,
    latency_ms: Floats,
    contradiction: Contradiction,
    reasons: Collection[str],
) -> Iterator[Check]:
    op, count = op_of(series), len(latency_ms)
    shapes = combine_repeats(op.with_all_axes, columns, latency_ms)
    median_ms = shapes.latency_ms[shapes.of_row]
    if SPIKE in reasons:
        estimates = models.of(series).predict(columns, count)
        is_far = np.abs(np.log(latency_ms / estimates.latency_ms)) > np.log(DISAGREEMENT)
        yield Check(SPIKE, (estimates.spike_ms > 0) & is_far, estimates.latency_ms)
    if DISAGREE in reasons:
        yield Check(DISAGREE, shapes.repeat_ratio[shapes.of_row] > DISAGREEMENT, median_ms)
    if TOO_FAST in reasons and op.work:
        work, device = op.work(columns), find_device(series.key.device)
        yield Check(
            TOO_FAST, beats_roofline(latency_ms, work, device), np.full(count, floor_ms(work, device))
        )
    if contradiction:
        ratios = contradiction.ratios_at(op, columns, count)
        yield Check(CONTRADICTED, ratios != 1, median_ms / ratios, contradiction.summary)


def _rows(series: Series, columns: Columns, latency_ms: Floats, check: Check) -> pd.DataFrame:
    sizes = [size.name for size in op_of(series).sizes]
    rows = pd.DataFrame({name: columns[name] for name in sizes} | {"latency": latency_ms})
    rows = rows.assign(expected_ms=check.expected_ms)[check.is_suspect]
    return rows.astype(dict.fromkeys(sizes, "Int64")).assign(**series.key.fields, reason=check.reason)


def _summary(series: Series, columns: Columns, latency_ms: Floats, check: Check) -> pd.DataFrame:
    """`ratio` is the typical gap between a finding and what was expected, in either direction."""
    gaps = np.abs(np.log(latency_ms[check.is_suspect] / check.expected_ms[check.is_suspect]))
    values = (check.reason, len(gaps), len(latency_ms), float(np.exp(np.median(gaps))), check.evidence)
    return pd.DataFrame([series.key.fields | dict(zip(SUMMARY_COLUMNS, values, strict=True))])


def _table(chosen: list[Series], found: list[pd.DataFrame], is_summary: bool) -> pd.DataFrame:
    fields = [*SERIES_FIELDS, *(name for series in chosen for name in series.key.fields)]
    sizes = (size.name for series in chosen for size in op_of(series).sizes)
    header = [*fields, *SUMMARY_COLUMNS] if is_summary else [*fields, *sizes, *FINDING_COLUMNS]
    table = pd.concat(found or [pd.DataFrame()], ignore_index=True).reindex(columns=[*dict.fromkeys(header)])
    return (
        table.sort_values("findings", ascending=False, kind="stable", ignore_index=True)
        if is_summary
        else tidy(table)
    )
