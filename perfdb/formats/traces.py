"""Request logs: perfdb's own columns, and those of Mooncake, Azure, BurstGPT and other tools."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import TypeAdapter

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import Size
from perfdb.core.limits import MAX_REQUESTS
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
OPTIONAL = ("prefix_id", "prefix_len", "hash_ids", *MEASURED, "warm_up")

_IDS = TypeAdapter(tuple[int, ...])


class Trace(NamedTuple):
    """Checked requests under perfdb's names.

    The columns are isl and osl, and any of arrival_s, prefix_id (codes; -1 for none) with prefix_len,
    hash_ids, ttft_ms, tpot_ms and warm_up.
    """

    requests: pd.DataFrame
    warnings: list[str]
    concurrency: int | None = None  # the clients of the closed loop that a measured run was

    def to_json(self) -> dict[str, Any]:
        """By column, which is a third the size. `as_trace` reads it back."""
        columns = {str(name): column.tolist() for name, column in self.requests.items()}
        if "prefix_id" in columns:
            columns["prefix_id"] = [code if code >= 0 else None for code in columns["prefix_id"]]
        columns["warnings"] = self.warnings
        return {"requests": columns, "concurrency": self.concurrency} if self.concurrency else columns


def logged_run(result: Mapping[str, Any], name: str) -> Trace:
    """Reads `{"requests": ..., "concurrency": 16}`."""
    clients = result.get("concurrency")
    concurrency = None if clients is None else Size(f"the concurrency of {name}").parse(clients)
    return as_trace(result["requests"], name)._replace(concurrency=concurrency)


def as_trace(requests: object, name: str) -> Trace:
    """Of a frame, a list of mappings, or a mapping of columns."""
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
    trace = trace_of(requests.set_axis(pd.RangeIndex(1, len(requests) + 1)), Source(name, "request"))
    return Trace(trace.requests, warnings + trace.warnings)


def frame_of_objects(objects: Collection[Mapping[Any, Any]]) -> pd.DataFrame:
    """Few of the other keys are kept, to be named in a refusal: each takes a cell for every request."""
    keys = dict.fromkeys(key for each in objects for key in each)
    known = {*COLUMNS, *OPTIONAL}
    kept = sorted(keys, key=lambda key: column_name(key) not in known)[: len(known)]
    return pd.DataFrame({key: pd.Series([each.get(key) for each in objects], dtype=object) for key in kept})


def trace_of(given: pd.DataFrame, source: Source) -> Trace:
    check_count(len(given), source.name)
    given = given.dropna(how="all")
    if given.empty:
        raise PerfDBError(f"{source.name} holds no requests")
    frame = with_plain_header(given, source)
    dialect = _dialect(frame, source)
    warnings: list[str] = []
    # Another tool's log records a failed request with no tokens. In perfdb's own columns that is a mistake.
    least = 1 if dialect == OWN else 0
    columns: dict[str, Any] = {
        name: sizes(frame[column], Size(column, minimum=least), source)
        for name, column in (("isl", dialect.isl), ("osl", dialect.osl))
    }
    if arrival := next((name for name in ARRIVAL_UNITS_S if name in frame), None):
        unit_s = ARRIVAL_UNITS_S[arrival] or dialect.timestamp_unit_s
        columns["arrival_s"] = arrival_seconds(frame[arrival], unit_s, source, warnings)
    columns |= _prefixes(frame, columns["isl"], source)
    columns |= {name: _latencies(frame[name], source) for name in MEASURED if name in frame}
    if "warm_up" in frame:
        columns["warm_up"] = map_cells(
            frame["warm_up"], lambda cell: parse_switch("warm_up", cell or False), source, bool
        )
    requests = pd.DataFrame(columns)
    failed = (requests.isl == 0) | (requests.osl == 0)
    if failed.all():
        raise PerfDBError(f"{source.name} holds only failed requests, which have no tokens")
    if failed.any():
        warnings.append(
            f"{failed.sum()} of {len(failed)} requests have no tokens, and are left out as failed"
        )
    return Trace(requests[~failed].reset_index(drop=True), warnings)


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
        cells = frame["hash_ids"].items()
        columns["hash_ids"] = pd.Series(
            [_hash_ids(cell, place, source) for place, cell in cells], dtype=object
        )
    if ("prefix_id" in frame) != ("prefix_len" in frame):
        raise PerfDBError(f"{source.name} needs both prefix_id and prefix_len, or neither")
    if "prefix_id" in frame:
        lengths = sizes(frame["prefix_len"], Size("prefix_len", default=0, minimum=0), source)
        names = map_cells(
            frame["prefix_id"], lambda cell: cell if cell is None else str(cell).strip(), source, object
        )
        columns |= {"prefix_id": pd.factorize(names)[0], "prefix_len": np.minimum(lengths, isl)}
    return columns


def _hash_ids(cell: Any, place: object, source: Source) -> tuple[int, ...]:
    """A list, or the text of one, as a CSV holds it."""
    if is_blank(cell):
        return ()
    if isinstance(cell, str):
        cell = re.findall(r"[^\s,;\[\]()]+", cell)
    try:
        return _IDS.validate_python(cell.tolist() if isinstance(cell, np.ndarray) else cell)
    except ValueError:
        raise source.error(place, f"hash_ids is {shown(cell)}; it must be a list of whole numbers") from None


def _latencies(column: pd.Series, source: Source) -> NDArray[np.float64]:
    """Clients write 0 for a latency that they could not measure."""
    values = floats(column, source)
    refuse_first(column, (values < 0) | np.isinf(values), "a latency of 0 or more", source)
    return np.where(values > 0, values, np.nan)
