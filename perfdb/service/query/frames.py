"""Queries and results as frames, the same for a database and for a server."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfdb.core.errors import PerfDBError, listing
from perfdb.core.names import SERIES_FIELDS
from perfdb.core.provenance import NOTICES
from perfdb.core.results import PREDICTION_SOURCES, PerfDBWarning, Prediction
from perfdb.formats.cells import is_blank
from perfdb.formats.sections import column_name

NUMBER_COLUMNS = ("latency_ms", "low_ms", "high_ms")
# How the gravest of a prediction's warnings begin. A frame of answers counts these, and drops the others.
CONTRADICTED, FAILED = "the series' rows are contradicted here", "the shape failed when it was measured"
GRAVEST = (CONTRADICTED, FAILED, *NOTICES)


def stated(query: Mapping[str, Any]) -> dict[str, Any]:
    """A field that is None or blank counts as omitted."""
    return {
        name: value
        for name, value in query.items()
        if type(value) is int or (value.strip() if type(value) is str else not is_blank(value))
    }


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
    numbers = np.array([[getattr(result, name, np.nan) for result in results] for name in NUMBER_COLUMNS])
    sources = [PREDICTION_SOURCES.index(r.source) if isinstance(r, Prediction) else -1 for r in results]
    errors = {row: str(result) for row, result in enumerate(results) if isinstance(result, PerfDBError)}
    said = [(row, text) for row, result in enumerate(results) for text in getattr(result, "warnings", ())]
    doubted = {doubt: [row for row, text in said if text.startswith(doubt)] for doubt in GRAVEST}
    return with_columns(queries, numbers, np.array(sources, np.intp), errors, doubted)


def with_columns(
    queries: pd.DataFrame,
    numbers: NDArray[np.float64],
    sources: NDArray[np.intp],
    errors: Mapping[int, str],
    doubted: Mapping[str, Sequence[int]],
) -> pd.DataFrame:
    """`sources` are indices into PREDICTION_SOURCES, or -1; `errors` are by row.

    `doubted` has the rows that each of the gravest warnings applies to.
    """
    refusals = np.full(len(queries), -1)
    refusals[list(errors)] = np.arange(len(errors))
    answers = queries.assign(
        **dict(zip(NUMBER_COLUMNS, numbers, strict=True)),
        source=pd.Series(PREDICTION_SOURCES, dtype=str).array.take(sources, allow_fill=True),
        error=pd.Series(list(errors.values()), dtype=str).array.take(refusals, allow_fill=True),
    )
    answers.attrs.pop("warnings", None)  # the queries may be another call's result
    messages = [
        f"for {len(rows)} of the queries, the first at index {queries.index[min(rows)]}, {doubt}"
        + ("" if doubt in NOTICES else "; `predict` says more of each")
        for doubt, rows in doubted.items()
        if rows
    ]
    return with_warnings(answers, messages)


def series_frame(series: list[dict[str, Any]]) -> pd.DataFrame:
    counts = ["rows", "trials", "unusable"]
    fields = dict.fromkeys(
        [*SERIES_FIELDS, *(name for entry in series for name in entry if name not in counts)]
    )
    return pd.DataFrame(series, columns=[*fields, *counts])


def with_warnings(frame: pd.DataFrame, messages: Sequence[str]) -> pd.DataFrame:
    """What a result says of itself as a whole goes in its `attrs`."""
    if messages:
        frame.attrs["warnings"] = list(messages)
    return frame


def warnings_in(frame: pd.DataFrame) -> list[str]:
    return list(frame.attrs.get("warnings", ()))


def warned(frame: pd.DataFrame, messages: Sequence[str] = ()) -> pd.DataFrame:
    """For a connection's method to return: its caller gets the frame's warnings as Python's own."""
    for message in warnings_in(with_warnings(frame, [*messages, *warnings_in(frame)])):
        warnings.warn(message, PerfDBWarning, stacklevel=3)
    return frame
