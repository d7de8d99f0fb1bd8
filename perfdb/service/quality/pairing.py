"""Two collections, each a file or a run, with each series of one held against its like in the other."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.op import Op
from perfdb.core.records import OK, Series
from perfdb.core.tables import Part
from perfdb.formats.files import read_file
from perfdb.formats.folders import read_bytes
from perfdb.ops import op_of
from perfdb.service.quality.shape_tables import Samples
from perfdb.service.query.filter_values import SizeFilter
from perfdb.service.query.filters import filter_among
from perfdb.service.query.resolve import values_of

RUN = "run"  # a side's field, that names one
SETTING_FIELDS = ("device", "timing")  # a change between series that differ in these is not the kernel's
KERNEL_FIELDS = ("framework", "kernel_source")


class Collection(NamedTuple):
    name: str
    series: list[Series]  # the last measured last
    read: Callable[[Series], Samples]


class Pair(NamedTuple):
    fields: dict[str, str]  # by which the two were paired
    op: Op
    baseline: Series | None
    candidate: Series | None


def file_collection(path: str | os.PathLike[str], run: str | None, warnings: list[str]) -> Collection:
    """Of any file of rows that can be imported; with `run`, only that run's rows."""
    contents = read_file(read_bytes(Path(path).expanduser()), str(path))
    warnings += contents.warnings
    parts = [part for part in contents.parts if run is None or part.run.id == run]
    if run and not parts:
        held = listing((part.run.id for part in contents.parts), 10)
        raise PerfDBError(f"{path} has no run {shown(run)}; it has {held or 'none'}", "not_found")
    by_series: dict[str, list[Part]] = {}
    for part in sorted(parts, key=lambda part: str(part.run.provenance.get("started", ""))):
        by_series[part.series.identity] = [*by_series.pop(part.series.identity, []), part]
    samples = [_samples(each) for each in by_series.values()]
    series = [_series(index, each[0], samples[index]) for index, each in enumerate(by_series.values())]
    return Collection(str(path), series, lambda wanted: samples[wanted.id])


def _samples(parts: Sequence[Part]) -> Samples:
    shapes = pd.concat([part.shapes for part in parts], ignore_index=True).fillna(0).astype("int64")
    return shapes, pd.concat([part.outcomes for part in parts], ignore_index=True)


def _series(index: int, part: Part, samples: Samples) -> Series:
    shapes, outcomes = samples
    is_ok, is_trial = outcomes["status"] == OK, outcomes["is_trial"].astype(bool)
    rows, trials, unusable = (int(mask.sum()) for mask in (is_ok & ~is_trial, is_ok & is_trial, ~is_ok))
    return Series(index, part.series, tuple(shapes.columns), 0, rows, trials, unusable)


def narrowed(
    whole: Collection, filters: Mapping[str, Any], warnings: list[str]
) -> tuple[Collection, dict[str, SizeFilter]]:
    """The series that fit and were tried at the default config, and the filters that are on sizes."""
    if not (tried := [series for series in whole.series if series.rows or series.unusable]):
        raise PerfDBError(f"{whole.name} has no rows at the default config", "not_found")
    found, sizes, unmatched = filter_among(tried, filters)
    if not found:
        raise PerfDBError(f"in {whole.name}, {'; '.join(unmatched)}", "not_found")
    warnings += [f"in {whole.name}, {message}" for message in unmatched]
    return whole._replace(series=found), sizes


def pair_series(
    baseline: Collection, candidate: Collection, set_apart: Sequence[str], warnings: list[str]
) -> list[Pair]:
    """By op and labels, but for the fields that are meant to differ.

    Device, timing and kernel count too, where a collection has several.
    """
    sides = (baseline, candidate)
    varying = [
        name
        for name in (*SETTING_FIELDS, *KERNEL_FIELDS)
        if any(len(values_of(like, name)) > 1 for side in sides for like in _grouped(side, (), ()).values())
    ]
    old, new = (dict(_last_versions(side, varying, set_apart, warnings)) for side in sides)
    pairs = [
        Pair(
            {name: series.key.fields[name] for name in series.key.fields if name in dict(key)},
            op_of(series),
            old.get(key),
            new.get(key),
        )
        for key, series in (old | new).items()
    ]
    for name in (name for name in SETTING_FIELDS if name not in set_apart):
        values = [values_of([one, other], name) for _, _, one, other in pairs if one and other]
        if unlike := [" and ".join(each) for each in values if len(each) > 1]:
            warnings.append(f"the two sides differ in {name}: {listing(unlike, 3, '; ')}")
    before, after = ({name for series in side.series for name, _ in series.key.labels} for side in sides)
    if before != after and any(pair.candidate is None for pair in pairs):
        warnings.append(f"only one side has the label {listing(sorted(before ^ after))}")
    return pairs


def _grouped(side: Collection, fields: Sequence[str], set_apart: Sequence[str]) -> Mapping[Any, list[Series]]:
    groups = defaultdict(list)
    for series in side.series:
        names = {"op_name", *fields, *dict(series.key.labels)}.difference(set_apart)
        groups[frozenset((name, series.key.match_keys[name]) for name in names)].append(series)
    return groups


def _last_versions(
    side: Collection, fields: Sequence[str], set_apart: Sequence[str], warnings: list[str]
) -> Iterator[tuple[Any, Series]]:
    """Only the version last measured counts: an older one's rows must not stand in for those it lacks."""
    groups = _grouped(side, fields, set_apart)
    last = {_kernel(series): series.key.version for series in side.series}
    if earlier := [s.key.version for s in side.series if s.key.version != last[_kernel(s)]]:
        warnings.append(
            f"{side.name} holds several versions; {listing(last.values())}, measured last, is compared, "
            f"and not {listing(earlier)}"
        )
    for key, like in groups.items():
        current = [series for series in like if series.key.version == last[_kernel(series)]]
        if len(current) > 1:
            names = [name for name in set_apart if len(values_of(current, name)) > 1]
            raise PerfDBError(f"several series of {side.name} fit; name its {listing(names)}", "ambiguous")
        yield from ((key, series) for series in current)


def _kernel(series: Series) -> tuple[str, ...]:
    return tuple(series.key.match_keys[name] for name in ("op_name", *SETTING_FIELDS, *KERNEL_FIELDS))
