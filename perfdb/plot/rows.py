"""The rows of the one series that a plot's fields mean."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from perfdb.core.bench import Point
from perfdb.core.errors import PerfDBError, listing
from perfdb.core.lengths import LISTS
from perfdb.core.names import SERIES_FIELDS
from perfdb.core.op import TOTAL_HEADS, Op
from perfdb.core.ragged import SPREAD_NAMES, is_ragged
from perfdb.core.records import OK, Series, SeriesKey, to_json
from perfdb.core.sharing import PREFIX_LEN, UNSHARED
from perfdb.ops import op_of, op_with, ops_named
from perfdb.ops.stored import DECLARATION
from perfdb.plot.slices import Sizes
from perfdb.plot.style import Json, settings
from perfdb.service.connection import Connection
from perfdb.service.query.resolve import ABSENT, ambiguous, choose, narrow, series_of_op


@dataclass(frozen=True)
class Rows(Sizes):
    """Each frame has every size, and latency. `frame` gives the axes: it is `equal`, unless that is empty."""

    key: SeriesKey
    filters: dict[str, str]  # that pick this series and no other
    op: Op
    equal: pd.DataFrame
    ragged: pd.DataFrame  # these lie on no line or grid of the equal lengths

    @property
    def warnings(self) -> list[str]:
        return list(self.key.notices)

    def held_note(self, held: Mapping[str, int]) -> str:
        defaults = {size.name: size.default for size in self.op.sizes}
        return settings({self.title(name): value for name, value in held.items() if value != defaults[name]})

    def ragged_note(self, noun: str) -> str:
        count = len(self.ragged.drop_duplicates([size.name for size in self.op.sizes]))
        return f"not drawn: {noun} at {count:,} ragged shapes, which have no one length" if count else ""

    def view(self, held: Mapping[str, int], rows: pd.DataFrame | None = None, **options: Any) -> Json:
        return super().view(held, rows, series=self.key.fields, **options)


def load_rows(db: Connection, query: Mapping[str, Any], trials: bool = False) -> Rows:
    kind = "trials" if trials else "rows"
    listed = _listed(db, query.get("op_name"), kind)
    key, picking = _resolve(listed, query, kind)
    with_more = (each.key for each in listed if key.match_keys.items() <= each.key.match_keys.items())
    filters = {name: ABSENT for other in with_more for name in other.fields} | key.fields
    stored = db.measurements(details=trials, **filters)
    stored = stored[stored["is_trial"] & (stored["status"] == OK)] if trials else stored
    stored = stored[stored["latency"].between(0, float("inf"), inclusive="neither")]
    columns = list(stored.columns)
    own_columns = [name for name in columns[: columns.index("latency")] if name not in key.fields]
    op = _op_to_plot(db, key, filters, own_columns)
    op.refuse_unknown(name for name in query if name not in picking and str(query[name]) != ABSENT)
    folds, idle = _layout(op, key)
    frame = tabulate(stored, op, key, folds)
    equal, ragged = by_raggedness(frame)
    ignored = {*folds, *SPREAD_NAMES, *(name for name in idle if not _matters(name, op, key, frame))}
    given = _given(op, query, folds)
    if op.sharing and (given.get(PREFIX_LEN.name) or frame[PREFIX_LEN.name].any()):
        ignored -= set(UNSHARED)
    axes = [size.name for size in op.sizes if size.name not in ignored]
    docs = {size.name: size.doc for size in op.sizes}
    return Rows(equal if len(equal) else ragged, axes, folds, given, docs, key, filters, op, equal, ragged)


def by_raggedness(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of equal lengths, and the ragged ones."""
    has_spread = pd.Series(is_ragged(dict(frame)), frame.index)
    return frame[~has_spread], frame[has_spread]


def tabulate(stored: pd.DataFrame, op: Op, key: SeriesKey, folds: Mapping[str, str]) -> pd.DataFrame:
    """The rows' sizes as a plot runs along them, and their latency."""
    sizes = stored.reindex(columns=[size.name for size in op.sizes])
    frame = sizes.fillna({size.name: size.default or 0 for size in op.sizes}).astype("int64")
    if op.complete and len(frame):
        shapes = frame.drop_duplicates()
        stated = [_as_stated(op, dict(key.labels), shape) for shape in shapes.to_dict("records")]
        frame = (
            pd.DataFrame(stated).iloc[frame.groupby(list(frame), sort=False).ngroup()].set_axis(frame.index)
        )
    for name, into in folds.items():
        frame[into] += frame[name]
        frame[name] = 0
    return frame.assign(latency=stored["latency"].astype(float))


def _as_stated(op: Op, labels: Point, shape: dict[Any, int]) -> dict[str, int]:
    """Without the sizes that follow from the others, so that they can follow a line too."""
    for size in op.sizes:
        if op.complete and size.default == 0 != shape[size.name]:
            with suppress(PerfDBError):
                if op.complete(labels | shape | {size.name: 0})[size.name] == shape[size.name]:
                    shape = shape | {size.name: 0}
    return shape


def _listed(db: Connection, op_name: object, kind: str) -> list[Series]:
    """The op's series, if one of that very name has `kind`, which spares reading thousands; else all."""
    listed = db.series()
    of_op = listed[listed["op_name"] == str(op_name)]
    found = []
    # Of versions that are labels, the one that was first stored last counts as the newest.
    for place, row in enumerate((of_op if of_op[kind].any() else listed).to_dict("records")):
        key = SeriesKey.of({str(name): value for name, value in row.items() if isinstance(value, str)})
        found.append(Series(0, key, (), 0, row["rows"], row["trials"], 0, position=place))
    return found


def _resolve(listed: list[Series], query: Mapping[str, Any], kind: str) -> tuple[SeriesKey, set[str]]:
    """The series, and the names of the fields that picked it."""
    usable = [series for series in listed if getattr(series, kind)]
    found = series_of_op(usable, str(query["op_name"])) if "op_name" in query else usable
    if len({series.key.op_name for series in found}) != 1:
        held = listing(sorted(series.key.op_name for series in usable), 30) or "none"
        cure = "; `perfdb tune` makes trials" * (kind == "trials")
        raise PerfDBError(f"op_name must name an op that has {kind}: {held}{cure}", "not_found")
    fitting = narrow(found, {name: query[name] for name in SERIES_FIELDS if name in query})
    labels = {name for series in found for name in series.key.fields}
    # A label that only the op's other series have may be a size of these.
    elsewhere = labels - {name for series in fitting for name in series.key.fields}
    names = labels - {name for name in elsewhere if str(query.get(name)).isdigit()}
    kernels = choose(fitting, {name: query[name] for name in query if name in names}).versions[0]
    if len(kernels) > 1:
        raise ambiguous(kernels, ["kernel_source"])
    return kernels[0].key, names


def _layout(op: Op, key: SeriesKey) -> tuple[dict[str, str], list[str]]:
    """The folds, and the sizes that seem not to matter. Found by trying the op's `axes` on unlike sizes."""
    probe = {size.name: 2.0 * place + 11 for place, size in enumerate(op.sizes)}

    def is_same(**changes: float) -> bool:
        return op.coordinates(dict(key.labels) | probe | changes) == op.coordinates(dict(key.labels) | probe)

    idle = [s.name for s in op.sizes if s.default is not None and is_same(**{s.name: 1.0})]
    moving = [size for size in op.sizes if size.name not in idle]
    folds = {
        part.name: whole.name
        for part in moving
        for whole in moving
        if part.default == 0 and whole.default is None
        if is_same(**{part.name: 0.0, whole.name: probe[whole.name] + probe[part.name]})
    }
    return folds, idle


def _matters(name: str, op: Op, key: SeriesKey, frame: pd.DataFrame) -> bool:
    """For these rows. A sparsity pattern does, though not for a shape that states its count of pairs."""
    columns: dict[str, Any] = dict(key.labels) | {
        size.name: frame[size.name].to_numpy(float) for size in op.sizes
    }
    usual, changed = (op.coordinates(columns | {name: columns[name] + more}) for more in (0, 1))
    return not all(np.array_equal(usual[axis], changed[axis], equal_nan=True) for axis in usual)


def _given(op: Op, query: Mapping[str, Any], folds: Mapping[str, str]) -> dict[str, int]:
    given = {size.name: size.parse(query[size.name]) for size in op.sizes if size.name in query}
    if TOTAL_HEADS.name in query:
        raise PerfDBError("a plot takes num_heads, not total_heads")
    if ragged := [name for name in query if name in LISTS or (name in SPREAD_NAMES and given[name])]:
        raise PerfDBError(f"a plot draws batches of equal lengths, so it takes no {listing(ragged)}")
    for name, into in folds.items():
        if (added := given.pop(name, 0)) and into in given:
            given[into] += added
    return given


def _op_to_plot(db: Connection, key: SeriesKey, filters: Mapping[str, str], sizes: Sequence[str]) -> Op:
    """Returns the op, as the runs declare it if it is a user's own. `filters` pick the series' rows."""
    declared = {} if ops_named(key.op_name) else _declarations(db)
    if not declared:
        return op_with(key.op_name, dict(key.labels), sizes)
    own_runs = db.measurements(details=True, **filters)["run"].unique()
    declarations = tuple(to_json(declared[run]) for run in own_runs if run in declared)
    return op_of(Series(0, key, tuple(sizes), 0, 0, 0, 0, declarations=declarations))


def _declarations(db: Connection) -> dict[str, Any]:
    """By run. A server shows its runs only to a client with its token."""
    try:
        runs = db.runs().to_dict("records")
    except PerfDBError as error:
        if error.code not in ("unauthorized", "read_only"):
            raise
        return {}
    return {run["run"]: run["provenance"][DECLARATION] for run in runs if DECLARATION in run["provenance"]}
