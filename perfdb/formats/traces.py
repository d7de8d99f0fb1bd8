"""Request logs: perfdb's own columns, and those of Mooncake, Azure, BurstGPT and other tools."""

import re
from collections.abc import Collection, Iterator, Mapping, Sized
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import TypeAdapter

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import MAX_TEXT, Size
from perfdb.core.limits import MAX_JSON_VALUES, MAX_PROMPT_HASH_IDS, MAX_REQUESTS
from perfdb.core.values import parse_switch
from perfdb.formats.arrivals import NAMES_WITHOUT_UNIT, arrival_seconds
from perfdb.formats.cells import Source, floats, is_blank, map_cells, refuse_first, sizes, with_plain_header
from perfdb.formats.sections import column_name


class Dialect(NamedTuple):
    """The names of a log's lengths, and the unit of its `timestamp` where that is a number."""

    isl: str
    osl: str
    timestamp_unit_s: float | None = None


OWN = Dialect("isl", "osl")
DIALECTS = (
    OWN,
    Dialect("input_length", "output_length", 0.001),  # Mooncake
    Dialect("contexttokens", "generatedtokens"),  # Azure
    Dialect("context_tokens", "generated_tokens"),
    Dialect("request_tokens", "response_tokens", 1),  # BurstGPT
    Dialect("prompt_tokens", "completion_tokens"),  # the usage in OpenAI-style responses
    Dialect("prompt_tokens", "output_tokens"),  # as the explorer labels them
    Dialect("input_tokens", "output_tokens"),
    Dialect("input_len", "output_len"),  # as the engines' benchmarks name them
    Dialect("prompt_len", "output_len"),
    Dialect("num_prefill_tokens", "num_decode_tokens"),  # Vidur
)
ARRIVAL_UNITS_S = {"arrival_s": 1, "arrival_ms": 0.001, "arrived_at": 1} | dict.fromkeys(NAMES_WITHOUT_UNIT)
MEASURED = ("ttft_ms", "tpot_ms")
COLUMNS = dict.fromkeys(["arrival_s", *(name for d in DIALECTS for name in (d.isl, d.osl)), *ARRIVAL_UNITS_S])
# These tell of a run that was measured, and are no part of its load.
OF_A_RUN = (
    *MEASURED,
    "e2e_ms",
    "longest_gap_ms",
    "cached_tokens",
    "warm_up",
    "error",
    "concurrency",
    "paced",
)
OPTIONAL = ("prefix_id", "prefix_len", "hash_ids", *OF_A_RUN)
NO_ERROR = ("nan", "none", "null", "<na>", "na", "n/a", "#n/a", "-", "false", "0", "0.0")

_HASH_ID_GAP = re.compile(r"[\s,;\[\]()]+")
_IDS = TypeAdapter(tuple[int, ...])


class Trace(NamedTuple):
    """It holds checked requests under perfdb's names.

    The columns are isl and osl, and any of arrival_s, prefix_id (codes; -1 for none) with prefix_len,
    and hash_ids. The log of a run may also have those of OF_A_RUN, where a blank error means none.
    """

    requests: pd.DataFrame
    warnings: list[str]

    def to_json(self) -> dict[str, list[Any]]:
        """Lists it by column, which is a third the size. `as_log` reads it back."""
        columns = {str(name): column.tolist() for name, column in self.requests.items()}
        if "prefix_id" in columns:
            columns["prefix_id"] = [code if code >= 0 else None for code in columns["prefix_id"]]
        return columns | {"warnings": self.warnings}


def as_trace(requests: object, name: str) -> Trace:
    return load_of(as_log(requests, name), name)


def load_of(log: Trace, name: str) -> Trace:
    """Leaves out of a log the failed requests that have no tokens, and what was measured of the others."""
    table = log.requests
    is_empty = (table["isl"] == 0) | (table["osl"] == 0)
    if is_empty.all():
        raise PerfDBError(f"{name} holds only failed requests, which have no tokens")
    warning = f"{is_empty.sum()} of {len(table)} requests have no tokens, and are left out as failed"
    table = table.loc[~is_empty, ~table.columns.isin(OF_A_RUN)].reset_index(drop=True)
    return Trace(table, log.warnings + [warning] * bool(is_empty.any()))


def as_log(requests: object, name: str) -> Trace:
    """Checks a frame, a list of mappings or a mapping of columns, and keeps its failed requests."""
    if isinstance(requests, Trace):
        return requests
    warnings: list[str] = []
    if isinstance(requests, list | tuple) and all(isinstance(request, Mapping) for request in requests):
        check_count(len(requests), name)
        requests = frame_of_objects(requests)
    elif isinstance(requests, Mapping) and all(map(pd.api.types.is_list_like, requests.values())):
        columns = {key: list(column) for key, column in requests.items()}
        warnings = [str(warning) for warning in columns.pop("warnings", [])]
        if len(set(map(len, columns.values()))) > 1:
            raise PerfDBError(f"the columns of {name} differ in length")
        requests = pd.DataFrame({key: pd.Series(column, dtype=object) for key, column in columns.items()})
    if not isinstance(requests, pd.DataFrame):
        raise PerfDBError(
            f"{name} is {shown(requests)}; it must be a list of objects, each with arrival_s, isl and osl "
            "(a server reads no path)"
        )
    if column_name(requests.index.name) in ARRIVAL_UNITS_S and requests.index.name not in requests:
        requests = requests.reset_index()
    trace = log_of(requests.set_axis(pd.RangeIndex(1, len(requests) + 1)), Source(name, "request"))
    return Trace(trace.requests, warnings + trace.warnings)


def frame_of_objects(objects: Collection[Mapping[Any, Any]]) -> pd.DataFrame:
    """Few of the other keys are kept, to be named in a refusal: each takes a cell for every request."""
    keys = dict.fromkeys(key for each in objects for key in each)
    known = {*COLUMNS, *OPTIONAL}
    kept = sorted(keys, key=lambda key: column_name(key) not in known)[: len(known)]
    return pd.DataFrame({key: pd.Series([each.get(key) for each in objects], dtype=object) for key in kept})


def log_of(given: pd.DataFrame, source: Source) -> Trace:
    check_count(len(given), source.name)
    frame = with_plain_header(given.dropna(how="all"), source)
    arrival = next((name for name in ARRIVAL_UNITS_S if name in frame), None)
    errors = map_cells(frame["error"].astype(str), _error, source, object) if "error" in frame else None
    if arrival and errors is not None:
        was_sent = (errors == "") | ~frame[arrival].map(is_blank).to_numpy(bool)
        frame, errors = frame[was_sent], errors[was_sent]
    if frame.empty:
        raise PerfDBError(f"{source.name} holds no requests")
    dialect = _dialect(frame, source)
    warnings: list[str] = []
    columns: dict[str, Any] = {
        name: _lengths(frame[column], dialect, errors, source)
        for name, column in (("isl", dialect.isl), ("osl", dialect.osl))
    }
    if arrival:
        unit_s = ARRIVAL_UNITS_S[arrival] or dialect.timestamp_unit_s
        columns["arrival_s"] = arrival_seconds(frame[arrival], unit_s, source, warnings)
    columns |= _prefixes(frame, columns["isl"], source) | _measured(frame, source)
    is_empty = (columns["isl"] == 0) | (columns["osl"] == 0)
    if errors is not None or is_empty.any():
        errors = np.full(len(frame), "", object) if errors is None else errors
        columns["error"] = np.where(is_empty & (errors == ""), "no tokens", errors)
    return Trace(pd.DataFrame(columns), warnings)


def _error(cell: str | None) -> str:
    return "" if cell is None or cell.strip().casefold() in NO_ERROR else cell[:MAX_TEXT]


def _lengths(
    column: pd.Series, dialect: Dialect, errors: NDArray[Any] | None, source: Source
) -> NDArray[np.int64]:
    """Other tools log a failed request with no tokens. In perfdb's columns, only one with an error may."""
    has_failed = np.zeros(len(column), bool) if errors is None else errors != ""
    lengths, name = np.zeros(len(column), np.int64), str(column.name)
    lengths[~has_failed] = sizes(column[~has_failed], Size(name, minimum=int(dialect == OWN)), source)
    lengths[has_failed] = _counts(column[has_failed], source)
    return lengths


def _measured(frame: pd.DataFrame, source: Source) -> dict[str, Any]:
    columns: dict[str, Any] = {name: _latencies(frame[name], source) for name in MEASURED if name in frame}
    if "warm_up" in frame:
        columns["warm_up"] = _switches(frame["warm_up"], source)
    readers = {"e2e_ms": _latencies, "cached_tokens": _counts, "concurrency": _counts, "paced": _switches}
    for name, read in (readers | {"longest_gap_ms": _latencies}).items():
        if name in frame and not frame[name].isna().all():
            with suppress(PerfDBError):  # another tool's column of that name means something else
                columns[name] = read(frame[name], source)
    return columns


def _counts(column: pd.Series, source: Source) -> NDArray[Any]:
    return sizes(column, Size(str(column.name), default=0, minimum=0), source)


def _switches(column: pd.Series, source: Source) -> NDArray[Any]:
    return map_cells(column, lambda cell: parse_switch(str(column.name), cell or False), source, bool)


def check_count(requests: int, name: str) -> None:
    if requests > MAX_REQUESTS:
        raise PerfDBError(
            f"{name} has over {MAX_REQUESTS:,} requests, the most in one workload; "
            "keep its busiest part, or take its start with num_requests",
            "too_large",
        )


def _dialect(frame: pd.DataFrame, source: Source) -> Dialect:
    closest = max(DIALECTS, key=lambda dialect: (dialect.isl in frame) + (dialect.osl in frame))
    if missing := [name for name in (closest.isl, closest.osl) if name not in frame]:
        raise PerfDBError(
            f"{source.name} has no column {' or '.join(missing)}, only {listing(map(shown, frame.columns))}; "
            "a request needs arrival_s, isl and osl, or the columns of a Mooncake, Azure or BurstGPT trace"
        )
    return closest


def _prefixes(frame: pd.DataFrame, isl: NDArray[np.int64], source: Source) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    if "hash_ids" in frame:
        columns["hash_ids"] = pd.Series(list(_hash_id_lists(frame["hash_ids"], source)), dtype=object)
    if ("prefix_id" in frame) != ("prefix_len" in frame):
        raise PerfDBError(f"{source.name} needs both prefix_id and prefix_len, or neither")
    if "prefix_id" in frame:
        lengths = sizes(frame["prefix_len"], Size("prefix_len", default=0, minimum=0), source)
        names = map_cells(
            frame["prefix_id"], lambda cell: cell if cell is None else str(cell).strip(), source, object
        )
        columns |= {"prefix_id": pd.factorize(names)[0], "prefix_len": np.minimum(lengths, isl)}
    return columns


def _hash_id_lists(column: pd.Series, source: Source) -> Iterator[tuple[int, ...]]:
    total = 0
    for place, cell in column.items():
        hash_ids = _hash_ids(cell, place, source)
        check_hash_ids(total := total + len(hash_ids), source.name, MAX_JSON_VALUES)
        yield hash_ids


def check_hash_ids(count: int, name: str, limit: int) -> None:
    if count > limit:
        raise PerfDBError(f"{name} has over {limit:,} hash_ids, which is too many; give fewer", "too_large")


def _hash_ids(cell: Any, place: object, source: Source) -> tuple[int, ...]:
    """Reads a list, or the text of one, as a CSV holds it."""
    if is_blank(cell):
        return ()
    if isinstance(cell, str):
        cell = _HASH_ID_GAP.split(cell.strip(" ,;[]()\t\r\n"), MAX_PROMPT_HASH_IDS)
        cell = cell if cell != [""] else []
    if isinstance(cell, Sized):
        check_hash_ids(len(cell), f"{source.name}, {source.unit} {place}", MAX_PROMPT_HASH_IDS)
    try:
        return _IDS.validate_python(cell.tolist() if isinstance(cell, np.ndarray) else cell)
    except ValueError:
        raise source.error(place, f"hash_ids is {shown(cell)}; it must be a list of whole numbers") from None


def _latencies(column: pd.Series, source: Source) -> NDArray[np.float64]:
    """Clients write 0 for a latency that they could not measure."""
    values = floats(column, source)
    refuse_first(column, (values < 0) | np.isinf(values), "a latency of 0 or more", source)
    return np.where(values > 0, values, np.nan)
