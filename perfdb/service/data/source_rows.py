"""Stored rows as a frame in the source schema. It is built by column, since they may have many parts."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfdb.core.records import OK, UNCONFIRMED
from perfdb.model.arrays import Rows
from perfdb.store.rows import StoredPart, decode_shapes

DETAIL_COLUMNS = ("status", "is_trial", "config", "details", "run")

Columns = Iterator[tuple[str, Any]]  # each is blank in the rows that lack it


def source_frame(
    rows: pd.DataFrame, parts_by_id: Mapping[int, StoredPart], header: Sequence[str], details: bool
) -> pd.DataFrame:
    rows = rows.reset_index(drop=True)
    part_of_row, part_ids = pd.factorize(rows["part_id"].to_numpy())
    parts = [parts_by_id[part_id] for part_id in part_ids.tolist()]
    columns: dict[str, Any] = {"latency": rows["latency_ms"]}
    for found in (_sizes, _spellings, _extras):
        for name, column in found(rows, parts, part_of_row):
            if name in columns:  # one op's size may be another's label
                column = pd.Series(columns[name], dtype=object).fillna(pd.Series(column, dtype=object))
            columns[name] = column
    if details:
        columns |= _details(rows, parts, part_of_row)
    return pd.DataFrame({name: columns.get(name, np.nan) for name in header}, rows.index)


def _sizes(rows: pd.DataFrame, parts: list[StoredPart], part_of_row: Rows) -> Columns:
    """Nullable, so that sizes stay whole where another op's rows leave them blank."""
    layouts, encoded = defaultdict(list), rows["shape"].to_numpy()
    for place, part in enumerate(parts):
        layouts[part.size_names, part.op_name].append(place)
    sizes: dict[str, Rows] = defaultdict(lambda: np.full(len(rows), -1))
    for layout, places in layouts.items():
        of_layout = np.isin(part_of_row, places)
        for name, values in decode_shapes(encoded[of_layout].tolist(), *layout).items():
            sizes[name][of_layout] = values
    return ((name, pd.arrays.IntegerArray(values, values < 0)) for name, values in sizes.items())


def _spellings(rows: pd.DataFrame, parts: list[StoredPart], part_of_row: Rows) -> Columns:
    for name, column in pd.DataFrame([part.spelling for part in parts]).items():
        yield str(name), column.array.take(part_of_row)


def _extras(rows: pd.DataFrame, parts: list[StoredPart], part_of_row: Rows) -> Columns:
    """The columns that a file had and its op has not."""
    has_extras = np.array(
        [bool({*part.header} - {*part.size_names, *part.spelling, "latency"}) for part in parts]
    )
    texts = rows["details"][has_extras[part_of_row]]
    kept = pd.DataFrame([json.loads(text)["columns"] for text in texts], texts.index).reindex(rows.index)
    return ((str(name), column) for name, column in kept.items())


def _details(rows: pd.DataFrame, parts: list[StoredPart], part_of_row: Rows) -> dict[str, Any]:
    is_unconfirmed = np.array([part.standing == UNCONFIRMED for part in parts])[part_of_row]
    return {
        "status": rows["status"].mask(is_unconfirmed & (rows["status"] == OK), UNCONFIRMED),
        "is_trial": rows["is_trial"],
        **{name: rows[name].map(json.loads, na_action="ignore") for name in ("config", "details")},
        "run": pd.Series([part.run_id for part in parts]).array.take(part_of_row),
    }
