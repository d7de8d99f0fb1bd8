"""From a query's fields to the requests that it means."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from perfdb.core.errors import PerfDBError, listing
from perfdb.core.fields import MAX_SIZE
from perfdb.core.limits import MAX_HASH_IDS, MAX_OUTPUT_TOKENS, MAX_REQUESTS
from perfdb.formats.arrivals import MAX_ARRIVAL_S
from perfdb.formats.hash_ids import check_hash_ids
from perfdb.formats.traces import Trace, as_trace, check_count, settled
from perfdb.model.arrays import Floats
from perfdb.service.capacity.fields import LoadFields
from perfdb.service.capacity.trace_workloads import workload_of_trace
from perfdb.serving.workloads.synthetic import REQUESTS_PER_CLIENT, arrivals, synthetic, with_turns
from perfdb.serving.workloads.workload import Ints, Workload

DEFAULT_REQUESTS = 1000  # as `vllm bench serve` sends
SESSION_LIVES = 5  # that a load at a rate lasts, so that most turns meet as many sessions as they would later
OF_TURNS = {"turn_isl", "delay_s"}
TRACE_ONLY = {"hash_block_size", "arrival_tick_s", "from_s", "until_s"}
SYNTHETIC_ONLY = {"isl", "osl", "range_ratio", "prefix_len", "num_prefixes", "turns", *OF_TURNS}


def workload_of(fields: LoadFields, num_requests: int | None = None) -> Workload:
    """Returns the trace in `requests`, or else a synthetic load, of `num_requests` if that is given."""
    if num_requests:
        fields = fields.model_copy(update={"num_requests": num_requests})
    if fields.requests_per_s and fields.sessions_per_s:
        raise PerfDBError("give requests_per_s, which counts every turn, or sessions_per_s, but not both")
    workload = _synthetic(fields) if fields.requests is None else _replayed(fields)
    if fields.rate_multiplier:
        workload = workload.faster(fields.rate_multiplier)
    sessions = workload.sessions
    if sessions and np.bincount(sessions.first, sessions.delay_s).max() > MAX_ARRIVAL_S:
        raise PerfDBError(f"a session's delays come to more than {MAX_ARRIVAL_S:g} s; delay_s is in seconds")
    if np.ptp(workload.arrival_s) > MAX_ARRIVAL_S:  # beyond this, a clock's rounding hides whole steps
        raise PerfDBError(f"the requests are spread over more than {MAX_ARRIVAL_S:g} s; raise their rate")
    check_size([workload])
    return workload


def has_open_length(fields: LoadFields) -> bool:
    """Tells whether it is a synthetic load at a rate, which lasts for as long as a verdict takes."""
    return fields.requests is None and not (fields.num_requests or fields.concurrency)


def check_size(workloads: Sequence[Workload]) -> None:
    prefixes = (prefix for workload in workloads for prefix in workload.prefixes or () if prefix)
    check_hash_ids(sum(len(prefix.segment_ids) for prefix in prefixes), "the load", MAX_HASH_IDS)
    output_tokens = sum(int(workload.osl.sum()) for workload in workloads)
    if output_tokens > MAX_OUTPUT_TOKENS:
        raise PerfDBError(
            f"the requests have {output_tokens:,} output tokens in all, and at most {MAX_OUTPUT_TOKENS:,} "
            "are simulated; give fewer with num_requests",
            "too_large",
        )


def _synthetic(fields: LoadFields) -> Workload:
    if not (fields.isl and fields.osl):
        raise PerfDBError("give a trace as requests, or isl and osl for a synthetic load")
    if not (fields.requests_per_s or fields.sessions_per_s or fields.concurrency):
        raise PerfDBError("a synthetic load needs requests_per_s, or concurrency for a closed loop")
    if unused := list(fields.model_dump(include=TRACE_ONLY, exclude_none=True)):
        raise PerfDBError(f"{listing(unused)} is for a trace; leave it out, or give the trace as requests")
    if (fields.prefix_len or 0) > fields.isl:
        raise PerfDBError(f"prefix_len is {fields.prefix_len}; it is part of isl, so at most {fields.isl}")
    if not fields.turns and (unused := list(fields.model_dump(include=OF_TURNS, exclude_none=True))):
        raise PerfDBError(f"{listing(unused)} is for sessions; give their number of turns as turns")
    turns = fields.turns or 1
    rate = fields.sessions_per_s or (fields.requests_per_s and fields.requests_per_s / turns)
    count = fields.num_requests or min(
        _usual_count(fields, turns, rate or 0), MAX_REQUESTS, max(2, MAX_OUTPUT_TOKENS // fields.osl)
    )
    check_count(max(count, turns), "the load")
    draws = fields.model_dump(include={"burstiness", "range_ratio", "seed"})
    shape = fields.model_dump(include={"concurrency", "prefix_len", "num_prefixes"}, exclude_none=True)
    workload = synthetic(
        fields.isl, fields.osl, math.ceil(count / turns), requests_per_s=rate, **shape, **draws
    )
    if turns == 1:
        return workload
    turn_isl = fields.turn_isl or max(1, fields.isl - (fields.prefix_len or 0))
    if (longest := fields.isl + (turns - 1) * (fields.osl + turn_isl)) > MAX_SIZE:
        raise PerfDBError(
            f"a session's last prompt would have {longest:,} tokens; give fewer turns", "too_large"
        )
    whole = with_turns(workload, turns, turn_isl, fields.osl, delay_s=fields.delay_s or 0, **draws)
    return whole.first(count)


def _usual_count(fields: LoadFields, turns: int, sessions_per_s: float) -> int:
    """Returns the requests of a number of whole sessions."""
    if fields.concurrency:
        return turns * fields.concurrency * REQUESTS_PER_CLIENT
    life_s = (turns - 1) * (fields.delay_s or 0)
    return turns * math.ceil(max(DEFAULT_REQUESTS / turns, SESSION_LIVES * life_s * sessions_per_s))


def _replayed(fields: LoadFields) -> Workload:
    """A rate rescales a trace's own times, and `concurrency` sets them aside."""
    if unused := list(fields.model_dump(include=SYNTHETIC_ONLY, exclude_defaults=True)):
        raise PerfDBError(f"{listing(unused)} is for a synthetic load; leave it out, or leave out requests")
    trace = trace_of(fields)
    workload = workload_of_trace(trace)
    if fields.num_requests:
        workload = workload.first(fields.num_requests)
    check_count(len(workload), "requests")
    starts = len(workload.starts)
    own_sessions_per_s = None if "own_clock" in trace.requests else workload.sessions_per_s
    if fields.sessions_per_s and own_sessions_per_s:
        workload = workload.faster(fields.sessions_per_s / own_sessions_per_s)
    elif fields.requests_per_s and workload.requests_per_s and own_sessions_per_s:
        workload = workload.faster(fields.requests_per_s / workload.requests_per_s)
    elif rate := fields.sessions_per_s or (fields.requests_per_s or 0) * (starts / len(workload)):
        workload = workload.starting_at(arrivals(starts, rate, fields.burstiness, fields.seed))
    elif fields.concurrency:
        workload = workload.starting_at(np.zeros(starts))
    elif "arrival_s" not in trace.requests:
        raise PerfDBError("the requests have no arrival_s; add it, or give requests_per_s or concurrency")
    return replace(workload, concurrency=fields.concurrency)


def trace_of(fields: LoadFields) -> Trace:
    """A clock does not matter where the query sets its times aside, or draws others for want of a rate."""
    trace = as_trace(fields.requests, "requests")
    times_s = trace.requests.get("arrival_s", pd.Series([0]))
    has_rate = fields.requests_per_s or fields.sessions_per_s
    is_unused = times_s.min() == times_s.max() if has_rate else fields.concurrency
    trace = settled(trace, fields.hash_block_size, 0 if is_unused else fields.arrival_tick_s, fields.seed)
    if fields.from_s is None and fields.until_s is None:
        return trace
    rows = rows_within(times_of(trace), fields.from_s, fields.until_s)
    return trace._replace(requests=trace.requests.iloc[rows].reset_index(drop=True))


def times_of(trace: Trace) -> Floats:
    """Returns the seconds from the first request. A turn with no time has that of the one before."""
    table = trace.requests
    if "arrival_s" not in table:
        raise PerfDBError("from_s and until_s need the requests' times; add arrival_s")
    time_s = table["arrival_s"]
    if time_s.hasnans and "session_id" in table:
        time_s = time_s.fillna(time_s.groupby(table["session_id"]).ffill())
    return (time_s - float(time_s.min())).fillna(0).to_numpy(np.float64)


def rows_within(time_s: Floats, from_s: float | None, until_s: float | None) -> Ints:
    first_s, end_s = from_s or 0, math.inf if until_s is None else until_s
    if not len(rows := np.flatnonzero((time_s >= first_s) & (time_s < end_s))):
        raise PerfDBError(
            f"no request lies between from_s and until_s; the trace's are from 0 to {time_s.max():,.0f} s"
        )
    return rows
