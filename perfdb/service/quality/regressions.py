"""What became slower between two versions of an engine, over all ops and devices."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfdb.core.errors import Code, PerfDBError, listing, shown
from perfdb.core.fields import parse_text
from perfdb.core.op import Op
from perfdb.core.records import OK, Series, notices_of
from perfdb.core.results import Progress
from perfdb.model.latency.repeats import DISAGREEMENT
from perfdb.ops import op_of
from perfdb.service.quality.shape_tables import (
    THRESHOLD,
    ShapeTable,
    changes,
    parse_threshold,
    shape_table,
    shown_sizes,
    threshold_warnings,
)
from perfdb.service.quality.sides import SIDES
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.filter_values import SizeFilter
from perfdb.service.query.filters import filter_series, unmatched_sizes, with_rows
from perfdb.service.query.frames import stated, with_warnings
from perfdb.service.query.models import Models
from perfdb.service.query.resolve import matching, values_of
from perfdb.store.store import Store

FIELD_COLUMNS = ("op_name", "device", "timing", "baseline_kernel_source", "kernel_source")
RESULT_COLUMNS = (
    *("shapes", "slower", "faster", "slowdown", "speedup"),
    *("worst_slowdown", "worst_shape", "baseline_ms", "candidate_ms", "warnings"),
)


class Kernel(NamedTuple):
    series: Series
    table: ShapeTable


def regressions(
    store: Store,
    snapshot: Snapshot,
    models: Models,
    fields: Mapping[str, Any],
    progress: Progress | None = None,
) -> pd.DataFrame:
    """A row for each pair of series with a shape that became slower, worst first."""
    filters = stated(fields)
    threshold = parse_threshold(filters.pop("threshold", THRESHOLD))
    versions = [filters.pop(side, None) for side in SIDES]
    if "version" in filters:
        raise PerfDBError("give the two versions as baseline and candidate, and not as version")
    found, sizes, warnings = with_rows(snapshot, filter_series(snapshot, filters))
    warnings += threshold_warnings(threshold)
    groups = _groups(*_versions(found, *versions), warnings)
    rows, unmatched, compared = list[dict[str, Any]](), dict(sizes), 0
    for done, sides in enumerate(groups, start=1):
        op = op_of(sides[0][0])
        old, new = ([_read(store, op, series, sizes) for series in side] for side in sides)
        for kernel in old + new:
            unmatched = {name: left.without(kernel.table.sizes[name]) for name, left in unmatched.items()}
        for baseline, candidate in _pairs(old, new):
            shapes = changes(baseline.table, candidate.table, threshold)
            compared += len(shapes)
            if (shapes["verdict"] == "slower").any():
                row = _summary(op, baseline.series, candidate.series, shapes)
                doubts = _doubts(snapshot, models, baseline, candidate, row["slowdown"])
                rows.append(row | {"warnings": list(doubts)})
        warnings += _failures(old, new)
        if progress:
            progress(done, len(groups))
    if groups and not compared:
        warnings.append("nothing was compared: the two versions share no shape that fits the filters")
    notices = notices_of(series for sides in groups for side in sides for series in side)
    rows.sort(key=lambda row: -row["slowdown"])
    columns = dict.fromkeys([*FIELD_COLUMNS, *(n for row in rows for n in row if n not in RESULT_COLUMNS)])
    table = pd.DataFrame(rows, columns=[*columns, *RESULT_COLUMNS])
    return with_warnings(table, warnings + unmatched_sizes(unmatched) + notices)


def _versions(found: Sequence[Series], *versions: Any) -> tuple[list[Series], list[Series]]:
    """The series of each. The framework may be omitted if only one has both versions."""
    sides = []
    for side, version in zip(SIDES, versions, strict=True):
        text = version and parse_text(side, version).removeprefix("version=")
        sides.append(matching(found, "version", text) if text else [])
        if not sides[-1]:
            held = listing(sorted(f"{s.key.match_keys['framework']} {s.key.version}" for s in found), 40)
            given = f"is {shown(text)}" if text else "is missing"
            code: Code = "not_found" if text else "invalid_input"
            raise PerfDBError(f"{side} {given}; it must be a version with rows: {held}", code)
    old, new = sides
    if old == new:
        raise PerfDBError("baseline and candidate are the same version")
    frameworks = [name for name in values_of(old, "framework") if matching(new, "framework", name)]
    if not frameworks:
        raise PerfDBError("the two versions are of different frameworks; `compare` takes those", "not_found")
    if len(frameworks) > 1:
        raise PerfDBError(
            f"several engines have both versions; choose a framework: {listing(frameworks)}", "ambiguous"
        )
    return matching(old, "framework", frameworks[0]), matching(new, "framework", frameworks[0])


def _groups(old: list[Series], new: list[Series], warnings: list[str]) -> list[list[list[Series]]]:
    """Both versions' kernels, for each op, device, timing and labels that both have."""
    groups: dict[Any, list[list[Series]]] = defaultdict(lambda: [[], []])
    for side, of_version in enumerate((old, new)):
        for series in of_version:
            key = series.key.match_keys | {"version": "", "kernel_source": ""}
            sizes = frozenset(size.name for size in op_of(series).sizes)
            groups[frozenset(key.items()), sizes][side].append(series)
    paired = [sides for sides in groups.values() if all(sides)]
    if not paired:
        devices = [listing(values_of(side, "device")) for side in (old, new)]
        warnings.append(
            "nothing was compared: the two versions have no op, device and labels in common; "
            f"the baseline has rows on {devices[0]}, and the candidate on {devices[1]}"
        )
    elif alone := [series for before, after in groups.values() if not after for series in before]:
        warnings.append(
            f"{len(alone)} of the baseline's {len(old)} series are not compared, since the candidate has no "
            f"rows of their op, device and labels: those of {listing(values_of(alone, 'op_name'), 6)}"
        )
    return paired


def _read(store: Store, op: Op, series: Series, sizes: Mapping[str, SizeFilter]) -> Kernel:
    with store.read() as reader:
        return Kernel(series, shape_table(op, series, reader.samples(series.id), sizes))


def _pairs(old: list[Kernel], new: list[Kernel]) -> Iterator[tuple[Kernel, Kernel]]:
    """A shape is held against the same kernel. If that lacks it, then against those that took it over."""

    def namesakes(kernel: Kernel, others: list[Kernel]) -> list[Kernel]:
        name = kernel.series.key.match_keys["kernel_source"]
        return [other for other in others if other.series.key.match_keys["kernel_source"] == name]

    def left_over(kernel: Kernel, others: list[Kernel]) -> Kernel:
        for other in namesakes(kernel, others):
            return Kernel(kernel.series, kernel.table.take(kernel.table.rows_in(other.table) < 0))
        return kernel

    yield from ((kernel, other) for kernel in old for other in namesakes(kernel, new))
    for before, after in product([left_over(k, new) for k in old], [left_over(k, old) for k in new]):
        if not namesakes(before, [after]):
            yield before, after


def _summary(op: Op, baseline: Series, candidate: Series, shapes: pd.DataFrame) -> dict[str, Any]:
    log_ratios, is_slower = -np.log(shapes["speedup"]), shapes["verdict"] == "slower"
    worst = shapes.loc[[shapes["speedup"][is_slower].idxmin()]]
    fields = {
        name: value for name, value in candidate.key.fields.items() if name not in ("framework", "version")
    }
    return fields | {
        "baseline_kernel_source": baseline.key.kernel_source,
        "shapes": len(shapes),
        "slower": int(is_slower.sum()),
        "faster": int((shapes["verdict"] == "faster").sum()),
        "slowdown": float(np.exp((log_ratios * is_slower).mean())),
        "speedup": float(np.exp(-log_ratios.mean())),
        "worst_slowdown": 1 / worst["speedup"].item(),
        "worst_shape": {name: worst[name].item() for name in shown_sizes(op, worst)},
        "baseline_ms": worst["baseline_ms"].item(),
        "candidate_ms": worst["candidate_ms"].item(),
    }


def _doubts(
    snapshot: Snapshot, models: Models, baseline: Kernel, candidate: Kernel, slowdown: float
) -> Iterator[str]:
    """A large change may be the fault of a table. Siblings are slow to read, so small ones go unchecked."""
    for side, kernel in zip(SIDES, (baseline, candidate), strict=True) if slowdown > DISAGREEMENT else ():
        if contradiction := models.contradictions.of(snapshot, kernel.series):
            yield f"the {side}'s rows are contradicted: {contradiction.summary}"


def _failures(old: list[Kernel], new: list[Kernel]) -> Iterator[str]:
    for series, table in new:
        failed = table.take(table.status != OK)
        if count := np.any([failed.rows_in(before.table.measured) >= 0 for before in old], axis=0).sum():
            key = series.key
            kind = " ".join([key.op_name, *(value for _, value in key.labels)])
            yield (
                f"{count} shapes of {kind} by {key.kernel_source} on {key.device} fail in the candidate "
                f"({listing(failed.status)}); `compare` names them"
            )
