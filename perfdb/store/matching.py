"""Finding the stored rows that arriving ones are copies of.

Each function gives those stored rows, with their `id` as a column, indexed by the places of their copies.
"""

from typing import Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from perfdb.core.records import OK, RETRACTED, is_plausible
from perfdb.store.holdings import History
from perfdb.store.row_index import Numbers
from perfdb.store.schema import measurements, parts
from perfdb.store.units import numbered_pairs

IDS_A_QUERY = 5000
COLUMNS = ["id", "part_id", "status", "is_trial", "standing"]
# Excel writes nine decimals or ten digits to a CSV file, and 15 digits to a workbook. No timer is so fine.
ROUNDING = 1e-9  # in ms, and above 1 ms as a share
LARGEST_ROUNDING = 1e-5  # as a share, which keeps the shortest latencies apart


def same_records(connection: sa.Connection, record_ids: pd.Series) -> pd.DataFrame:
    row = measurements.c
    found: list[Any] = []
    query = sa.select(row.record_id, row.id, row.part_id, row.status, row.is_trial, parts.c.standing)
    for start in range(0, len(record_ids), IDS_A_QUERY):
        asked = row.record_id.in_(record_ids.iloc[start : start + IDS_A_QUERY].tolist())
        found += connection.execute(query.where(asked, parts.c.id == row.part_id)).all()
    stored = pd.DataFrame(found, columns=["record_id", *COLUMNS]).set_index("record_id")
    known = record_ids[record_ids.isin(stored.index)]
    return stored.loc[known].set_axis(known.index)


def same_values(history: History, shapes: pd.DataFrame, latency_ms: pd.Series) -> pd.DataFrame:
    """The nth arriving row with a certain shape and latency is the nth stored one, retracted ones last.

    It works a column at a time, since a copy of both tables would double an import's memory.
    """
    rows = history.rows
    places = np.flatnonzero(~rows["is_trial"] & (rows["record_id"].isna() | (rows["status"] == OK)))
    places = places[np.argsort((rows["standing"] == RETRACTED).to_numpy()[places], kind="stable")]
    stored = len(places)  # in each array below, the arriving rows follow the stored ones
    shape = np.zeros(stored + len(shapes), np.int64)
    for name in dict.fromkeys([*history.shapes, *shapes]):
        shape = numbered_pairs(
            shape, np.concatenate([_sizes(history.shapes, name)[places], _sizes(shapes, name)])
        )
    both_ms = np.concatenate([rows["latency_ms"].to_numpy()[places], latency_ms])
    value = numbered_pairs(shape, both_ms)
    is_new = np.bincount(value[:stored], minlength=len(value))[value] == 0
    is_near = is_plausible(both_ms) & np.isin(shape, shape[is_new])
    calls = pd.DataFrame({"shape": shape[is_near], "latency_ms": both_ms[is_near]}, np.flatnonzero(is_near))
    twins = _rounded_twins(calls[is_new[is_near]], calls[calls.index < stored])
    value[twins.index] = value[twins]
    theirs, ours = (pd.Index(_counted(each, len(value))) for each in (value[:stored], value[stored:]))
    found = theirs.get_indexer(ours)
    copied: pd.DataFrame = rows[COLUMNS[1:]].iloc[places[found[found >= 0]]]
    return copied.reset_index().set_axis(shapes.index[found >= 0])


def _sizes(shapes: pd.DataFrame, name: str) -> Numbers:
    return shapes[name].to_numpy(np.int64, na_value=0) if name in shapes else np.zeros(len(shapes), np.int64)


def _counted(values: Numbers, most: int) -> Numbers:
    """A number for each value and count of equal ones before it."""
    return values * most + pd.Series(values).groupby(values).cumcount().to_numpy(np.int64)


def _rounded_twins(arriving: pd.DataFrame, stored: pd.DataFrame) -> pd.Series:
    """The index of the stored row of its shape, for each arriving one that differs from it by rounding."""
    ours, theirs = (calls.sort_values("latency_ms") for calls in (arriving, stored))
    theirs = theirs.assign(stored_ms=theirs["latency_ms"], twin=theirs.index)
    nearest = pd.merge_asof(ours, theirs, on="latency_ms", by="shape", direction="nearest").set_axis(
        ours.index
    )
    stored_ms = nearest["stored_ms"]
    allowed_ms = np.minimum(ROUNDING * stored_ms.clip(lower=1), LARGEST_ROUNDING * stored_ms)
    twins: pd.Series = nearest["twin"][(stored_ms - nearest["latency_ms"]).abs() <= allowed_ms]
    return twins.astype(np.int64)
