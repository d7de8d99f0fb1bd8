"""One shape on every device, engine and version, fastest first."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from perfdb.core.devices import DEVICES, find_device
from perfdb.core.errors import PerfDBError, listing
from perfdb.core.fields import parse_text
from perfdb.core.names import BORROW, DEFAULT_DTYPE, SERIES_FIELDS, TIMINGS, is_dtype, match_key, standard
from perfdb.core.records import Series
from perfdb.core.results import Prediction, Progress
from perfdb.core.values import parse_switch
from perfdb.formats.files import parse_json
from perfdb.service.prediction.predict import predict
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.filters import filter_series, values_named, whole_series, with_rows
from perfdb.service.query.frames import CONTRADICTED, stated, with_warnings
from perfdb.service.query.models import Models
from perfdb.service.query.outliers import OUTLIER_ROWS, is_outlier
from perfdb.service.query.resolve import ABSENT, matching, values_of, with_size

MOST_SERIES = 500  # each may have to be fitted


class Entrant(NamedTuple):
    fields: dict[str, str]  # as `predict` takes them, without a kernel
    kernels: list[str]


def rank(
    snapshot: Snapshot, models: Models, fields: Mapping[str, Any], progress: Progress | None = None
) -> pd.DataFrame:
    """Each row is what `predict` answers for its series."""
    query = stated(fields)
    filters = {name: query.pop(name) for name in _filter_names(snapshot, query)}
    if parse_switch(BORROW, query.get(BORROW, False)):
        entrants, warnings = _with_borrowers(snapshot, filters)
    else:
        found, warnings = _fitting(snapshot, filters)
        entrants = _entrants(found, filters)
    if (count := sum(len(entrant.kernels) for entrant in entrants)) > MOST_SERIES:
        raise PerfDBError(
            f"{count} series fit, and the limit is {MOST_SERIES}; narrow them by device or a label",
            "too_large",
        )
    labels = {name: ABSENT for entrant in entrants for name in entrant.fields if name not in SERIES_FIELDS}
    predictions, refusals = list[Prediction](), []
    for done, entrant in enumerate(entrants, start=1):
        try:
            predictions += _predictions(snapshot, models, query | labels, entrant, "kernel_source" in filters)
        except PerfDBError as error:
            refusals.append((entrant, error))
        if progress:
            progress(done, len(entrants))
    if not predictions:
        raise refusals[0][1]
    warnings += [f"{_place(entrant.fields)} is left out: {error}" for entrant, error in refusals]
    predictions = _without_contradicted(predictions, filters, warnings)
    return with_warnings(_table(predictions), list(dict.fromkeys(warnings)))


def _filter_names(snapshot: Snapshot, query: Mapping[str, Any]) -> list[str]:
    """The query's series fields, less those that are sizes of its op and labels only elsewhere."""
    fitting = filter_series(snapshot, {name: query.get(name) for name in ("op_name", "framework")}).series
    named = [name for name in query if name in snapshot.series_fields]
    return [name for name in named if name in SERIES_FIELDS or not with_size(fitting, name)]


def _fitting(snapshot: Snapshot, filters: Mapping[str, Any]) -> tuple[list[Series], list[str]]:
    found, _, warnings = with_rows(snapshot, whole_series(snapshot, filters))
    if len(op_names := values_of(found, "op_name")) > 1:
        raise PerfDBError(f"a ranking is of one op_name, and these fit: {listing(op_names, 30)}", "ambiguous")
    return _at_default_dtypes(_without_outliers(found, filters, warnings), filters, warnings), warnings


def _without_outliers(found: list[Series], filters: Mapping[str, Any], warnings: list[str]) -> list[Series]:
    """Each series is held against those of its device and engine, and of its value of any field named."""
    groups = defaultdict(list)
    for series in found:
        groups[*(series.key.match_keys.get(name) for name in ("device", "framework", *filters))].append(
            series
        )
    unfit = [s for group in groups.values() for s in group if not s.is_collected and is_outlier(s, group)]
    if unfit:
        places = listing((_place(series.key.fields) for series in unfit), 5)
        warnings.append(f"series of fewer than {OUTLIER_ROWS} rows are left out unless named: of {places}")
    return [series for series in found if series not in unfit]


def _without_contradicted(
    predictions: list[Prediction], filters: Mapping[str, Any], warnings: list[str]
) -> list[Prediction]:
    """An answer that is contradicted at this shape gives way to a sound version's on its device."""

    def is_contradicted(prediction: Prediction) -> bool:
        return any(warning.startswith(CONTRADICTED) for warning in prediction.warnings)

    def place(prediction: Prediction) -> frozenset[tuple[str, str]]:
        is_open = {"version", "kernel_source", "timing"}.difference(filters).__contains__
        return frozenset(
            (name, match_key(name, v)) for name, v in prediction.series.items() if not is_open(name)
        )

    sound = {place(each) for each in predictions if not is_contradicted(each)}
    unfit = [each for each in predictions if is_contradicted(each) and place(each) in sound]
    warnings += [f"{_place(each.series)} is left out unless named: {CONTRADICTED}" for each in unfit]
    return [each for each in predictions if each not in unfit]


def _with_borrowers(snapshot: Snapshot, filters: Mapping[str, Any]) -> tuple[list[Entrant], list[str]]:
    """Each device also enters with the engines and labels that only other devices have rows of."""
    found, warnings = _fitting(snapshot, {**filters, "device": None})
    if "device" in filters:
        devices = values_named(snapshot, "device", filters["device"])
    else:
        has_nvidia = any(find_device(series.key.device).sm_version for series in found)
        devices = [*values_of(found, "device"), *(d.name for d in DEVICES if d.sm_version and has_nvidia)]
    entrants, named = [], [name for name in ("version", "kernel_source", "timing") if name in filters]
    asked_of = partial(_engine_and_labels, more=named)
    for name, device in dict(map(_name_and_query, devices)).items():
        own = matching(found, "device", name)
        entrants += _entrants(own, filters)
        if "device" in filters or find_device(name).sm_version:
            has_own = set(map(asked_of, own))
            lent = {asked_of(series): series for series in found if asked_of(series) not in has_own}
            entrants += [Entrant(_borrowed_fields(like, named, device), []) for like in lent.values()]
    return entrants, warnings


def _borrowed_fields(like: Series, named: Sequence[str], device: str) -> dict[str, str]:
    fields = {name: like.key.fields[name] for name in ("op_name", "framework", *named)}
    return fields | dict(like.key.labels) | {"device": device}


def _name_and_query(device: str) -> tuple[str, str]:
    """A device's name in one spelling, and what `predict` takes for it: a name, or a description in JSON."""
    if not device.startswith("{"):
        return match_key("device", device), standard("device", device)
    name = parse_json(device.encode(errors="replace"), "device").get("name")
    return match_key("device", parse_text("a device's name", name)), device


def _engine_and_labels(series: Series, more: Sequence[str] = ()) -> frozenset[tuple[str, str]]:
    names = ("framework", *dict(series.key.labels), *more)
    return frozenset((name, series.key.match_keys[name]) for name in names)


def _at_default_dtypes(found: list[Series], filters: Mapping[str, Any], warnings: list[str]) -> list[Series]:
    """A rival that has only other dtypes is named in `warnings`."""
    labels = dict.fromkeys(name for series in found for name, _ in series.key.labels)
    for name in (name for name in labels if is_dtype(name) and name not in filters):
        kept = matching(found, name, DEFAULT_DTYPE) or found
        places = {_place(series.key.fields) for series in kept}
        if lost := [series for series in found if _place(series.key.fields) not in places]:
            left_out = listing((_place(series.key.fields) for series in lost), 5)
            warnings.append(
                f"{name} was omitted, so it is {DEFAULT_DTYPE}; that leaves out "
                f"{left_out}, whose rows have {listing(values_of(lost, name))}"
            )
        found = kept
    return found


def _entrants(found: Sequence[Series], filters: Mapping[str, Any]) -> list[Entrant]:
    """One for the series that differ only in their kernel. Unless timings are named, each has its first."""
    apart = ["device", "version", "timing"] if "timing" in filters else ["device", "version"]
    groups = defaultdict(list)
    for series in found:
        groups[_engine_and_labels(series), *(series.key.match_keys[name] for name in apart)].append(series)
    entrants, left_open = [], {"kernel_source"} if "timing" in filters else {"kernel_source", "timing"}
    for group in groups.values():
        timed = matching(group, "timing", min(values_of(group, "timing"), key=TIMINGS.index))
        fields = {name: value for name, value in timed[0].key.fields.items() if name not in left_open}
        entrants.append(Entrant(fields, values_of(timed, "kernel_source")))
    return entrants


def _predictions(
    snapshot: Snapshot, models: Models, query: Mapping[str, Any], entrant: Entrant, are_kernels_named: bool
) -> list[Prediction]:
    """One, if the engine picks among its kernels by shape; else one for each kernel."""
    query = {**query, **entrant.fields}
    if not (are_kernels_named and entrant.kernels):
        try:
            return [predict(snapshot, models, query)]
        except PerfDBError as error:
            if error.code != "ambiguous" or not entrant.kernels:
                raise
    return [predict(snapshot, models, query | {"kernel_source": kernel}) for kernel in entrant.kernels]


def _table(predictions: list[Prediction]) -> pd.DataFrame:
    ranked = sorted(predictions, key=lambda prediction: prediction.latency_ms)
    best, fields = ranked[0], dict.fromkeys([*SERIES_FIELDS, *(name for p in ranked for name in p.series)])
    return pd.DataFrame(
        {
            "rank": position,
            **{name: each.series.get(name) for name in fields},
            "latency_ms": each.latency_ms,
            "low_ms": each.low_ms,
            "high_ms": each.high_ms,
            "source": each.source,
            "slowdown": each.latency_ms / best.latency_ms,
            "ties_best": each.low_ms <= best.high_ms,
            "warnings": each.warnings,
        }
        for position, each in enumerate(ranked, start=1)
    )


def _place(fields: Mapping[str, str]) -> str:
    engine = " ".join(fields[name] for name in ("framework", "version") if name in fields)
    return f"{engine} on {fields['device']}"
