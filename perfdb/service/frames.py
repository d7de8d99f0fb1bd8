"""Queries and results as frames, the same for a database and for a server."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from perfdb.core.errors import PerfDBError, listing
from perfdb.core.names import SERIES_FIELDS
from perfdb.core.results import Prediction
from perfdb.formats.cells import is_blank
from perfdb.formats.delimited import column_name

NUMBER_COLUMNS = ("latency_ms", "low_ms", "high_ms")


def stated(query: Mapping[str, Any]) -> dict[str, Any]:
    """A field that is None or blank counts as omitted."""
    return {name: value for name, value in query.items() if type(value) is int or not is_blank(value)}


def plain_queries(queries: pd.DataFrame) -> pd.DataFrame:
    """The frame with its columns named as fields are."""
    if not isinstance(queries, pd.DataFrame):
        raise PerfDBError(f"expected a pandas DataFrame of queries, not {type(queries).__name__}")
    names = pd.Index([column_name(name) for name in queries.columns])
    if repeated := [name for name in names[names.duplicated()] if name]:
        raise PerfDBError(f"the queries have more than one column named {listing(repeated)}")
    return queries.set_axis(names, axis="columns").loc[:, names != ""]


def frame_queries(queries: pd.DataFrame) -> list[dict[str, Any]]:
    plain = plain_queries(queries)
    return [dict(zip(plain.columns, row, strict=True)) for row in plain.astype(object).to_numpy().tolist()]


def with_results(queries: pd.DataFrame, results: Sequence[Prediction | PerfDBError]) -> pd.DataFrame:
    answered = queries.copy()
    for name in NUMBER_COLUMNS:
        answered[name] = pd.array([getattr(result, name, None) for result in results], dtype="float64")
    answered["source"] = [getattr(result, "source", None) for result in results]
    answered["error"] = [str(result) if isinstance(result, PerfDBError) else None for result in results]
    return answered


def series_frame(series: list[dict[str, Any]]) -> pd.DataFrame:
    counts = ["rows", "trials", "unusable"]
    fields = dict.fromkeys(
        [*SERIES_FIELDS, *(name for entry in series for name in entry if name not in counts)]
    )
    return pd.DataFrame(series, columns=[*fields, *counts])
