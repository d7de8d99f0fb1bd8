"""A frame in the source schema, checked and parted into series."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfdb.core import limits
from perfdb.core.errors import PerfDBError, listing
from perfdb.core.names import SERIES_FIELDS, SOURCE_FIELDS, standard
from perfdb.core.op import Op
from perfdb.core.records import IMPLAUSIBLE, INVALID, OK, Run, SeriesKey, is_plausible, to_json
from perfdb.core.tables import Part, source_header
from perfdb.formats import cells
from perfdb.formats.cells import Source
from perfdb.formats.columns import is_result, op_from_columns, own_columns, with_latency
from perfdb.formats.unpacking import check_bytes, check_table
from perfdb.ops import op_of_table

REQUIRED = (*SOURCE_FIELDS, "latency")
ROWS_A_BATCH = 20_000


def parts_of(frame: pd.DataFrame, source: Source, run: Run, warnings: list[str]) -> Iterator[Part]:
    """`frame` has a plain header, and a unique index that rises through the file."""
    frame = with_latency(frame, source)
    if missing := [name for name in REQUIRED if name not in frame]:
        raise PerfDBError(
            f"{source.name}: the header lacks {listing(missing)}; it has {listing(frame, 30)}. "
            + _how_to_add(missing)
        )
    if "is_trial" in frame:
        raise PerfDBError(f"{source.name}: rows with details may be trials; export them without details")
    codes, op_names = pd.factorize(cells.texts(frame["op_name"], source))
    check_table(source.name, series=len(op_names))
    for code, op_name in enumerate(op_names):
        rows = frame[codes == code] if len(op_names) > 1 else frame
        # A file of several ops leaves blank the columns that an op lacks.
        rows = rows.drop(columns=[name for name in rows if name not in REQUIRED and _all_blank(rows[name])])
        op = op_of_table(op_name, own_columns(rows), source.kind) or op_from_columns(
            op_name, rows, source, warnings
        )
        yield from _parts(op, rows, source, run, warnings)


def _how_to_add(missing: list[str]) -> str:
    steps = []
    if fields := [name for name in missing if name != "latency"]:
        steps.append(f"add {listing(fields)}, to say in every row what was measured and where")
    if "latency" in missing:
        steps.append(
            "name the column of times latency_ms, latency_us or latency_s "
            "(where each kernel has its own column, give each its own rows, named in kernel_source)"
        )
    return "To import it, " + "; and ".join(steps)


def _all_blank(column: pd.Series) -> bool:
    return all(map(cells.is_blank, column))


def _parts(op: Op, rows: pd.DataFrame, source: Source, run: Run, warnings: list[str]) -> Iterator[Part]:
    lists = [lengths.name for lengths in op.lists if lengths.name in rows]
    if lists:
        rows = _with_described_lists(op, rows, source)
    needed = [f.name for f in op.labels if f.required] + [f.name for f in op.sizes if f.default is None]
    if missing := [name for name in needed if name not in rows]:
        raise source.error(rows.index[0], f"{op.name} rows need {listing(missing)}")
    own = {*SERIES_FIELDS, *(f.name for f in op.fields), "latency"}
    extras = [name for name in rows.columns if name not in own]
    if unknown := [name for name in extras if name not in lists and not is_result(name)]:
        warnings.append(f"{source.name}: {op.name} has no field {listing(unknown)}; kept, but not modelled")

    shapes = _shapes(op, rows, source)
    outcomes = _outcomes(rows, extras, source, warnings)
    spelled = _spelled_series(op, rows, source)
    groups = spelled.groupby(list(spelled), sort=False, observed=True).ngroup()
    check_table(source.name, series=groups.max() + 1)
    for places in groups.groupby(groups).indices.values():
        spelling = {str(name): value for name, value in spelled.iloc[places[0]].items() if value}
        series = SeriesKey.of(spelling | {"op_name": op.name})
        picked = slice(None) if len(places) == len(rows) else places  # a slice copies nothing
        header = source_header(op, series, shapes.iloc[picked], list(rows.columns))
        yield Part(run, series, spelling, header, shapes.iloc[picked], outcomes.iloc[picked])


def _with_described_lists(op: Op, rows: pd.DataFrame, source: Source) -> pd.DataFrame:
    """The rows with every size, where lists of lengths may have stood for some. The lists become text."""
    described = []
    for line, row in rows.to_dict("index").items():
        stated = {str(name): value for name, value in row.items() if not cells.is_blank(value)}
        try:
            listed = {
                f.name: ",".join(map(str, f.parse(stated[f.name]))) for f in op.lists if f.name in stated
            }
            described.append(op.parse_shape(stated) | listed)
        except PerfDBError as error:
            raise source.error(line, error) from None
    return rows.assign(**{str(name): column for name, column in pd.DataFrame(described, rows.index).items()})


def _spelled_series(op: Op, rows: pd.DataFrame, source: Source) -> pd.DataFrame:
    columns = {name: pd.Categorical(cells.texts(rows[name], source)) for name in SOURCE_FIELDS}
    for label in op.labels:
        if label.name in rows:
            columns[label.name] = pd.Categorical(cells.texts(rows[label.name], source, label.required))
    if "timing" in rows:
        columns["timing"] = pd.Categorical(cells.map_cells(rows["timing"], _timing, source, object))
    return pd.DataFrame(columns)


def _timing(value: object) -> str:
    timing = standard("timing", "unknown" if value is None else str(value).strip())
    return "" if timing == "unknown" else timing


def _shapes(op: Op, rows: pd.DataFrame, source: Source) -> pd.DataFrame:
    columns = {
        s.name: cells.sizes(rows[s.name], s, source) if s.name in rows else s.default for s in op.sizes
    }
    shapes = pd.DataFrame(columns, index=rows.index, dtype=np.int64, copy=False)
    for constraint in op.constraints:
        holds = np.asarray(constraint.holds({name: shapes[name].to_numpy() for name in columns}))
        if not holds.all():
            raise source.error(rows.index[int(holds.argmin())], constraint.message)
    return shapes


def _outcomes(rows: pd.DataFrame, extras: list[str], source: Source, warnings: list[str]) -> pd.DataFrame:
    latency = cells.floats(rows["latency"], source)
    phases = [name for name in extras if name.endswith("_us")]
    if phases and _is_in_microseconds(latency, rows[phases]):
        latency = latency / 1000
        warnings.append(f"{source.name}: latency is the sum of its _us columns; stored in milliseconds")
    usable = is_plausible(latency)
    if not usable.all():
        places = rows.index[~usable]
        warnings.append(
            f"{source.name}, {source.unit}{'s' * (len(places) > 1)} {listing(places, 50)}: {IMPLAUSIBLE}"
        )
    details = list(_details(rows[extras], source)) if extras else None
    columns = {"latency_ms": latency, "status": np.where(usable, OK, INVALID), "is_trial": False}
    return pd.DataFrame(columns | {"config": None, "record_id": None, "details": details}, index=rows.index)


def _details(extras: pd.DataFrame, source: Source) -> Iterator[str]:
    """Each row repeats the columns' names, so these can outgrow their file."""
    size, names = 0, list(extras)
    for start in range(0, len(extras), ROWS_A_BATCH):
        batch = extras.iloc[start : start + ROWS_A_BATCH]
        for row in zip(*(cells.map_cells(batch[name], _kept, source, object) for name in names), strict=True):
            text = to_json({"columns": dict(zip(names, row, strict=True))})
            size += len(text)
            check_bytes(size, source.name, limits.MAX_FILE_BYTES)
            yield text


def _is_in_microseconds(latency: NDArray[np.float64], phases_us: pd.DataFrame) -> bool:
    total_us = phases_us.apply(pd.to_numeric, errors="coerce").sum(axis=1).to_numpy(np.float64)
    return bool((np.isclose(latency, total_us, rtol=0.01) & (total_us > 0)).mean() > 0.5)


def _kept(value: Any) -> Any:
    return value if value is None or isinstance(value, bool | int | float) else str(value).strip()
