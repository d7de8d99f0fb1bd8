"""Two series, two runs or two files, shape by shape."""

import os
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.op import TOTAL_HEADS, Op
from perfdb.core.records import Series, notices_of
from perfdb.core.values import parse_switch
from perfdb.service.data.exporting import tidy
from perfdb.service.prediction.fallbacks import sound_choice
from perfdb.service.quality.pairing import RUN, Collection, file_collection, narrowed, pair_series
from perfdb.service.quality.shape_tables import (
    FAILED,
    FIXED,
    MISSING,
    THRESHOLD,
    gate_rows,
    left_out,
    no_shapes,
    parse_threshold,
    shape_table,
    shown_sizes,
    threshold_warnings,
)
from perfdb.service.quality.sides import SIDES, side_fields
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.filter_values import SizeFilter, filter_texts
from perfdb.service.query.filters import unmatched_sizes
from perfdb.service.query.frames import stated, with_warnings
from perfdb.service.query.models import Models
from perfdb.service.query.resolve import ambiguous
from perfdb.store.store import Store

RESULT_COLUMNS = ("baseline_ms", "candidate_ms", "speedup", "verdict", "status")

PathLike = str | os.PathLike[str]


class Options(NamedTuple):
    threshold: float
    gate: bool

    @classmethod
    def taken_from(cls, query: dict[str, Any]) -> "Options":
        threshold = parse_threshold(query.pop("threshold", THRESHOLD))
        return cls(threshold, parse_switch("gate", query.pop("gate", False)))


def compare(store: Store, snapshot: Snapshot, models: Models, fields: Mapping[str, Any]) -> pd.DataFrame:
    """The query's other fields hold for both sides, and its sizes are filters."""
    query = stated(fields)
    options = Options.taken_from(query)
    sides = [side_fields(name, query.pop(name, None)) for name in SIDES]
    if not any(RUN in side for side in sides):
        return _compare_series(store, snapshot, models, query, sides, options)
    if not all(RUN in side for side in sides):
        raise PerfDBError("a run is compared with another run; name one on both sides")
    if sides[0] == sides[1]:
        raise PerfDBError("baseline and candidate are the same run")
    runs = [_run_collection(store, str(side.pop(RUN))) for side in sides]
    return _compare_collections(runs, query, sides, options, [])


def compare_files(paths: Sequence[PathLike], fields: Mapping[str, Any]) -> pd.DataFrame:
    """Of the baseline and the candidate, which may be one file if `fields` sets them apart."""
    query, warnings = stated(fields), list[str]()
    options = Options.taken_from(query)
    sides = [side_fields(name, query.pop(name)) if name in query else {} for name in SIDES]
    runs = [str(side.pop(RUN)) if RUN in side else None for side in sides]
    files = [file_collection(path, run, warnings) for path, run in zip(paths, runs, strict=True)]
    return _compare_collections(files, query, sides, options, warnings)


def _compare_series(
    store: Store,
    snapshot: Snapshot,
    models: Models,
    query: dict[str, Any],
    sides: list[dict[str, Any]],
    options: Options,
) -> pd.DataFrame:
    op, baseline, warnings = _series(snapshot, models, query | sides[0], with_failures=False)
    other_op, candidate, more = _series(snapshot, models, query | sides[1], with_failures=options.gate)
    if op.name != other_op.name:
        raise PerfDBError(f"{op.name} and {other_op.name} are different ops, and share no shapes")
    if baseline == candidate:
        raise PerfDBError("baseline and candidate are the same series")
    _refuse_sizes_in(sides, op.field_names - {*baseline.key.fields, *(label.name for label in op.labels)})
    if TOTAL_HEADS.name in query:
        raise PerfDBError(f"shapes cannot be filtered by {TOTAL_HEADS.name}; filter by num_heads and tp_size")
    query = op.without_lists(query)
    texts = filter_texts({size.name: query.get(size.name) for size in op.sizes})
    sizes = {name: SizeFilter.parse(name, each) for name, each in texts.items()}
    with store.read() as reader:
        tables = [shape_table(op, each, reader.samples(each.id), sizes) for each in (baseline, candidate)]
    rows = gate_rows(tables[0], tables[1], options.threshold)
    rows = rows[[*shown_sizes(op, rows), *RESULT_COLUMNS]]
    # Another device's or engine's sweep is no copy of the baseline's, and owes it no shapes.
    is_successor = all(
        baseline.key.match_keys[n] == candidate.key.match_keys[n] for n in ("device", "framework")
    )
    warnings += more + threshold_warnings(options.threshold) + notices_of([baseline, candidate])
    kept = ((FAILED, FIXED, MISSING) if is_successor else (FAILED, FIXED)) if options.gate else ()
    return _result(rows, kept, sizes, warnings)


def _refuse_sizes_in(sides: list[dict[str, Any]], size_names: Container[str]) -> None:
    if named := [name for own in sides for name in own if name in size_names]:
        raise PerfDBError(f"{named[0]} is a size, which filters both sides; give it outside them")


def _series(
    snapshot: Snapshot, models: Models, query: Mapping[str, Any], with_failures: bool
) -> tuple[Op, Series, list[str]]:
    """A side's op and series, and the warnings of any series passed over for it."""
    choice = snapshot.choice(query, with_failures=with_failures)
    choice = choice if with_failures else sound_choice(snapshot, models, choice)  # a gate judges the newest
    choice.op.refuse_unknown(query)
    if len(choice.versions[0]) > 1:
        raise ambiguous(choice.versions[0], ["kernel_source"])
    [series] = choice.versions[0]
    return choice.op, series, choice.passed_over_for(series)


def _run_collection(store: Store, run: str) -> Collection:
    def read(series: Series) -> tuple[pd.DataFrame, pd.DataFrame]:
        with store.read() as reader:
            return reader.samples(series.id, run)

    with store.read() as reader:
        if not (series := reader.series(run)):
            raise PerfDBError(
                f"no run with rows has the id {shown(run)}; `perfdb runs` lists them", "not_found"
            )
    return Collection(f"run {run}", series, read)


def _compare_collections(
    wholes: list[Collection],
    query: dict[str, Any],
    sides: list[dict[str, Any]],
    options: Options,
    warnings: list[str],
) -> pd.DataFrame:
    """Each row also has the fields of its series that tell it from the other pairs."""
    (baseline, sizes), (candidate, candidate_sizes) = (
        narrowed(whole, query | own, warnings) for whole, own in zip(wholes, sides, strict=True)
    )
    set_apart = list(dict.fromkeys(name for own in sides for name in own))
    _refuse_sizes_in(sides, sizes | candidate_sizes)
    warnings += threshold_warnings(options.threshold) + notices_of([*baseline.series, *candidate.series])
    parts, field_names, size_names = [], dict[str, None](), dict[str, None]()
    for fields, op, old, new in pair_series(baseline, candidate, set_apart, warnings):
        tables = [
            shape_table(op, series, side.read(series), sizes) if series else no_shapes(op)
            for side, series in ((baseline, old), (candidate, new))
        ]
        rows = gate_rows(tables[0], tables[1], options.threshold)
        field_names |= dict.fromkeys(fields)
        size_names |= dict.fromkeys(shown_sizes(op, rows))
        parts.append(rows.astype({size.name: "Int64" for size in op.sizes}).assign(**fields))
    if both := field_names.keys() & size_names.keys():
        raise PerfDBError(
            f"{listing(sorted(both))} is a label on one side and a size on the other; "
            "only a collector file says which whole numbers are labels, so compare two of those"
        )
    rows = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
    rows = tidy(rows.reindex(columns=[*field_names, *size_names, *RESULT_COLUMNS]))
    return _result(rows, (FAILED, FIXED, MISSING) if options.gate else (), sizes, warnings)


def _result(
    rows: pd.DataFrame, gate_verdicts: Sequence[str], sizes: Mapping[str, SizeFilter], warnings: list[str]
) -> pd.DataFrame:
    """Shapes with no speed-up stay rows if they have one of `gate_verdicts`, and else become warnings."""
    is_kept = rows["speedup"].notna() | rows["verdict"].isin(gate_verdicts)
    warnings = [*warnings, *left_out(rows[~is_kept])]
    if not is_kept.any():
        cause = "; ".join(warnings) or "collect one's sweep for the other"
        raise PerfDBError(f"the two sides share no shapes; {cause}", "not_found")
    warnings += unmatched_sizes(
        {name: each.without(rows[name]) for name, each in sizes.items() if name in rows}
    )
    kept = rows[is_kept].reset_index(drop=True)
    return with_warnings(kept if gate_verdicts else kept.drop(columns="status"), warnings)
