"""From a log of requests, in any of the known dialects, to checked columns under perfdb's names."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfdb.core import limits
from perfdb.core.errors import PerfDBError, shown
from perfdb.core.fields import MAX_TEXT, Size
from perfdb.core.limits import MAX_REQUESTS
from perfdb.core.values import parse_switch
from perfdb.formats import turns
from perfdb.formats.agent_sessions import requests_of_sessions
from perfdb.formats.arrivals import ARRIVAL_NAMES, read_arrivals, read_durations
from perfdb.formats.cells import Source, floats, is_filled, map_cells, refuse_first, sizes, with_plain_header
from perfdb.formats.dialects import (
    AGENT,
    DIALECTS,
    KNOWN,
    MEASURED,
    MOONCAKE,
    OF_A_RUN,
    OWN,
    Dialect,
    dialect_of,
)
from perfdb.formats.hash_ids import block_sizes, read_hashes
from perfdb.formats.sections import column_name
from perfdb.formats.ticks import check_ticks, spread_over_ticks, tick_of

MIN_SUMMED_ROWS = 4  # fewer may add up to the next by chance
IN_AN_INDEX = (*ARRIVAL_NAMES, "session_id")
NO_ERROR = ("nan", "none", "null", "<na>", "na", "n/a", "#n/a", "-", "false", "0", "0.0")


class Trace(NamedTuple):
    """It holds checked requests under perfdb's names.

    The columns are isl and osl, and any of arrival_s with arrival_tick_s, session_id (None for none) with
    delay_s, prefix_id (codes; -1 for none) with prefix_len, and hash_ids (tuples) with hash_block_size (0 if
    unknown). A later turn may lack its arrival_s or its delay_s, which is then NaN. With own_clock, sessions
    were recorded apart, so their starts tell no rate. The log of a run may also have the columns of
    OF_A_RUN, where a blank error means none.
    """

    requests: pd.DataFrame
    warnings: list[str]

    def to_json(self) -> dict[str, list[Any]]:
        """Lists it by column, which is a third the size. `as_log` reads it back."""
        columns = {str(name): column.tolist() for name, column in self.requests.items()}
        for name in {"arrival_s", "delay_s"} & set(columns):
            columns[name] = np.where(self.requests[name].isna(), np.array(None), self.requests[name]).tolist()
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
    table = table.loc[:, ~table.columns.isin(OF_A_RUN)]
    if not is_empty.any():
        return Trace(table, log.warnings)
    return Trace(turns.without_turns(table, is_empty).reset_index(drop=True), [*log.warnings, warning])


def settled(
    trace: Trace, hash_block_size: int | None = None, arrival_tick_s: float | None = None, seed: int = 0
) -> Trace:
    """Gives each hash its size, and spreads the requests of a coarse clock. A query may state both.

    A trace that is settled stays as it is.
    """
    table, warnings = trace.requests, list(trace.warnings)
    if "hash_ids" in table:
        table = table.assign(hash_block_size=block_sizes(table, hash_block_size, warnings))
    found_s = float(table["arrival_tick_s"].max()) if "arrival_tick_s" in table else 0
    if (tick_s := found_s if arrival_tick_s is None else arrival_tick_s) and "arrival_s" in table:
        arrival_s = table["arrival_s"].to_numpy(copy=True)
        is_timed = ~np.isnan(arrival_s)
        if arrival_tick_s is None:
            check_ticks(arrival_s[is_timed], tick_s)
        arrival_s[is_timed] = spread_over_ticks(arrival_s[is_timed], tick_s, seed)
        table = table.assign(arrival_s=arrival_s)
        warnings.append(
            f"the requests' clock ticks every {tick_s:,g} s, which is coarser than their gaps, so each is "
            "spread over its tick; if they were sent in bursts, give arrival_tick_s as 0"
        )
    return Trace(table.drop(columns="arrival_tick_s", errors="ignore"), warnings)


def as_log(requests: object, name: str) -> Trace:
    """Checks a frame, a list of mappings, a mapping of columns or an agent's session, with its failures."""
    if isinstance(requests, Trace):
        return requests
    warnings: list[str] = []
    if isinstance(requests, Mapping) and "requests" in requests:
        requests = [requests]
    if isinstance(requests, list | tuple) and all(isinstance(request, Mapping) for request in requests):
        check_log_count(len(requests), name)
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
    levels = [level for level in requests.index.names if column_name(level) in IN_AN_INDEX]
    requests = requests.reset_index([level for level in levels if level not in requests])
    trace = log_of(requests.set_axis(pd.RangeIndex(1, len(requests) + 1)), Source(name, "request"))
    return Trace(trace.requests, warnings + trace.warnings)


def frame_of_objects(objects: Collection[Mapping[Any, Any]]) -> pd.DataFrame:
    """Few of the other keys are kept, to be named in a refusal: each takes a cell for every request."""
    keys = dict.fromkeys(key for each in objects for key in each)
    kept = sorted(keys, key=lambda key: column_name(key) not in KNOWN)[: len(KNOWN)]
    return pd.DataFrame({key: pd.Series([each.get(key) for each in objects], dtype=object) for key in kept})


def log_of(given: pd.DataFrame, source: Source) -> Trace:
    frame, scopes = with_plain_header(given.dropna(how="all"), source), None
    if "requests" in frame and not any(dialect.isl in frame for dialect in DIALECTS):
        frame, source = requests_of_sessions(frame, source)
        scopes = frame.pop("hash_scope").to_numpy(np.int64)
    check_log_count(len(frame), source.name)
    arrival = next((name for name in (*ARRIVAL_NAMES, *["t"] * (AGENT.isl in frame)) if name in frame), None)
    errors = map_cells(frame["error"].astype(str), _error, source, object) if "error" in frame else None
    if arrival and errors is not None:
        was_sent = (errors == "") | is_filled(frame[arrival])
        frame, errors = frame[was_sent], errors[was_sent]
    if frame.empty:
        raise PerfDBError(f"{source.name} holds no requests")
    dialect = dialect_of(frame, source)
    columns: dict[str, Any] = {
        name: _lengths(frame[column], dialect, errors, source)
        for name, column in (("isl", dialect.isl), ("osl", dialect.osl))
    }
    _refuse_total(columns["isl"], columns["osl"], frame.index[-1], source)
    session_ids = turns.read_session_ids(frame, dialect, source)
    columns |= _times(frame, arrival, dialect, session_ids, source)
    if session_ids is not None:
        columns["session_id"] = pd.Series(session_ids, dtype=object)
    columns |= _prefixes(frame, columns["isl"], source) | _measured(frame, source)
    if "hash_ids" in frame:
        columns |= read_hashes(frame, columns["isl"], dialect, scopes, source)
    table, warnings = pd.DataFrame(columns, copy=False), list[str]()
    if session_ids is not None and dialect == MOONCAKE:
        table = turns.with_whole_prompts(table, frame, source, warnings)
    is_empty = (table["isl"] == 0) | (table["osl"] == 0)
    if errors is not None or is_empty.any():
        errors = np.full(len(frame), "", object) if errors is None else errors
        table["error"] = np.where(is_empty & (errors == ""), "no tokens", errors)
    return Trace(table if session_ids is None else turns.in_order_of_turns(table, warnings), warnings)


def _times(
    frame: pd.DataFrame,
    arrival: str | None,
    dialect: Dialect,
    session_ids: NDArray[np.object_] | None,
    source: Source,
) -> dict[str, Any]:
    """Returns the columns arrival_s, arrival_tick_s, own_clock and delay_s, as far as the log has them."""
    columns: dict[str, Any] = {}
    is_timed = np.full(len(frame), arrival is not None)
    if session_ids is not None:
        is_later = turns.previous_turns(session_ids) >= 0
        has_time = is_filled(frame[arrival]) if arrival else is_timed
        delay_s = turns.read_delays(frame, dialect, is_later, has_time, source)
        is_timed = is_timed & (has_time | np.isnan(delay_s))
        if not np.isnan(delay_s).all():
            columns["delay_s"] = delay_s
    if arrival:
        is_certain = dialect != MOONCAKE or "delay" in frame  # only AIPerf's files have that
        times = read_arrivals(frame[arrival][is_timed], dialect.time_unit_s, is_certain, source)
        columns["arrival_s"] = np.full(len(frame), np.nan)
        columns["arrival_s"][is_timed] = times.seconds
        if "own_clock" in frame and _switches(frame["own_clock"], source).all():
            columns["own_clock"] = True
        elif "arrival_tick_s" in frame and len(stated := frame["arrival_tick_s"].dropna()):
            columns["arrival_tick_s"] = read_durations(stated, 1, source).max()
        elif tick_s := tick_of(times.origin_s + times.seconds):
            columns["arrival_tick_s"] = tick_s
    return columns


def _error(cell: str | None) -> str:
    return "" if cell is None or cell.strip().casefold() in NO_ERROR else cell[:MAX_TEXT]


def _lengths(
    column: pd.Series, dialect: Dialect, errors: NDArray[Any] | None, source: Source
) -> NDArray[np.int64]:
    """Other tools log a failed request with no tokens. In perfdb's columns, only one with an error may."""
    size = Size(str(column.name), minimum=int(dialect == OWN))
    if errors is None:
        return sizes(column, size, source)
    lengths, has_failed = np.zeros(len(column), np.int64), errors != ""
    lengths[~has_failed] = sizes(column[~has_failed], size, source)
    lengths[has_failed] = _counts(column[has_failed], source)
    return lengths


def _refuse_total(isl: NDArray[np.int64], osl: NDArray[np.int64], last: object, source: Source) -> None:
    if len(isl) > MIN_SUMMED_ROWS and all(0 < tokens[-1] == tokens[:-1].sum() for tokens in (isl, osl)):
        raise source.error(last, "its tokens are the sums of all the others, so it is a total; remove it")


def _measured(frame: pd.DataFrame, source: Source) -> dict[str, Any]:
    columns: dict[str, Any] = {name: _latencies(frame[name], source) for name in MEASURED if name in frame}
    if "warm_up" in frame:
        columns["warm_up"] = _switches(frame["warm_up"], source)
    readers = {"e2e_ms": _latencies, "cached_tokens": _counts, "concurrency": _counts, "paced": _switches}
    for name, read in (readers | {"longest_gap_ms": _latencies, "token_ids": _switches}).items():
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
            "choose a part with from_s and until_s, or take its start with num_requests",
            "too_large",
        )


def check_log_count(requests: int, name: str) -> None:
    if requests > limits.MAX_TRACE_REQUESTS:
        raise PerfDBError(
            f"{name} has over {limits.MAX_TRACE_REQUESTS:,} requests, the most in one trace; "
            "split it, or take its start with num_requests",
            "too_large",
        )


def _prefixes(frame: pd.DataFrame, isl: NDArray[np.int64], source: Source) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    if ("prefix_id" in frame) != ("prefix_len" in frame):
        raise PerfDBError(f"{source.name} needs both prefix_id and prefix_len, or neither")
    if "prefix_id" in frame:
        lengths = _counts(frame["prefix_len"].where(is_filled(frame["prefix_len"])), source)
        names = map_cells(
            frame["prefix_id"], lambda cell: cell if cell is None else str(cell).strip(), source, object
        )
        columns |= {"prefix_id": pd.factorize(names)[0], "prefix_len": np.minimum(lengths, isl)}
    return columns


def _latencies(column: pd.Series, source: Source) -> NDArray[np.float64]:
    """Clients write 0 for a latency that they could not measure."""
    values = floats(column, source)
    refuse_first(column, (values < 0) | np.isinf(values), "a latency of 0 or more", source)
    return np.where(values > 0, values, np.nan)
