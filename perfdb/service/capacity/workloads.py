"""From a query's fields to the requests that it means."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import MAX_SIZE
from perfdb.core.limits import MAX_HASH_IDS, MAX_OUTPUT_TOKENS, MAX_REQUESTS
from perfdb.formats.arrivals import MAX_ARRIVAL_S
from perfdb.formats.hash_ids import check_hash_ids
from perfdb.formats.traces import Trace, as_trace, check_count, settled
from perfdb.service.capacity.fields import LoadFields
from perfdb.serving.workloads.synthetic import REQUESTS_PER_CLIENT, arrivals, synthetic, with_turns
from perfdb.serving.workloads.workload import Prefix, Sessions, Workload, shared_start

DEFAULT_REQUESTS = 1000  # as `vllm bench serve` sends
SESSIONS_PER_CLIENT = 3
SESSION_LIVES = 8  # that a load at a rate lasts, so that most turns meet as many sessions as they would later
OF_TURNS = {"turn_isl", "delay_s"}
TRACE_ONLY = {"hash_block_size", "arrival_tick_s"}
SYNTHETIC_ONLY = {"isl", "osl", "range_ratio", "prefix_len", "num_prefixes", "turns", *OF_TURNS}


def workload_of(fields: LoadFields) -> Workload:
    """Returns the trace in `requests`, or else a synthetic load."""
    if fields.requests_per_s and fields.sessions_per_s:
        raise PerfDBError("give requests_per_s, which counts every turn, or sessions_per_s, but not both")
    workload = _synthetic(fields) if fields.requests is None else _replayed(fields)
    if fields.rate_multiplier:
        workload = workload.faster(fields.rate_multiplier)
    if np.ptp(workload.arrival_s) > MAX_ARRIVAL_S:  # beyond this, a clock's rounding hides whole steps
        raise PerfDBError(f"the requests are spread over more than {MAX_ARRIVAL_S:g} s; raise their rate")
    check_size([workload])
    return workload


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
    count = fields.num_requests or min(_usual_count(fields, turns, rate or 0), MAX_REQUESTS)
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
    return with_turns(workload, turns, turn_isl, fields.osl, delay_s=fields.delay_s or 0, **draws).first(
        count
    )


def _usual_count(fields: LoadFields, turns: int, sessions_per_s: float) -> int:
    """Returns the requests of a number of whole sessions."""
    if fields.concurrency:
        return turns * fields.concurrency * max(math.ceil(REQUESTS_PER_CLIENT / turns), SESSIONS_PER_CLIENT)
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
    return settled(trace, fields.hash_block_size, 0 if is_unused else fields.arrival_tick_s, fields.seed)


def workload_of_trace(trace: Trace) -> Workload:
    trace = settled(trace)
    table = trace.requests
    arrival_s = table["arrival_s"].to_numpy() if "arrival_s" in table else np.zeros(len(table))
    isl, osl = table["isl"].to_numpy(), table["osl"].to_numpy()
    workload = Workload(arrival_s, isl, osl, _prefixes(table), warnings=tuple(trace.warnings))
    has_sessions = "session_id" in table and table["session_id"].notna().any()
    return _in_sessions(workload, table) if has_sessions else workload


def _in_sessions(workload: Workload, table: pd.DataFrame) -> Workload:
    """A later turn that has both a delay and a time, as those of a saved run have, keeps to its delay."""
    labels = table["session_id"].to_numpy(object)
    codes = pd.factorize(labels)[0]
    number = np.where(codes < 0, len(table) + np.arange(len(table)), codes)
    delay_s = table["delay_s"].to_numpy(float) if "delay_s" in table else np.full(len(table), np.nan)
    is_first = ~pd.Series(number).duplicated().to_numpy()
    if (is_untimed := is_first & np.isnan(workload.arrival_s)).any():
        raise PerfDBError(
            f"the first turn of session {shown(labels[is_untimed][0])} has no arrival_s; add it"
        )
    own_s = np.where(
        (is_first | np.isnan(delay_s)) & ~np.isnan(workload.arrival_s), workload.arrival_s, -np.inf
    )
    sessions = Sessions(number, np.where(is_first, 0, np.nan_to_num(delay_s)), labels)
    workload = replace(
        workload,
        arrival_s=pd.Series(own_s).groupby(number).cummax().to_numpy(),
        prefixes=workload.prefixes and _lasting(workload.prefixes, workload, sessions),
        sessions=sessions,
    )
    is_short = ~is_first & (workload.isl < (workload.isl + workload.osl)[sessions.previous])
    if workload.prefixes:
        is_short &= [not (prefix and prefix.is_hashed) for prefix in workload.prefixes]
    warning = (
        f"{is_short.sum():,} of {(~is_first).sum():,} later turns have an isl below the prompt and output "
        "before them, although isl is a turn's whole prompt: one that is longer than that prompt continues "
        "it without the output, and any other starts anew"
    )
    return replace(workload, warnings=workload.warnings + (warning,) * bool(is_short.any()))


def _lasting(
    prefixes: Sequence[Prefix | None], workload: Workload, sessions: Sessions
) -> tuple[Prefix | None, ...]:
    """A session's prefix_id holds for its later turns too, which matters to those that start anew."""
    found = list(prefixes)
    for row, (previous, isl) in enumerate(
        zip(sessions.previous.tolist(), workload.isl.tolist(), strict=True)
    ):
        if not found[row] and previous >= 0 and (before := found[previous]) and not before.is_hashed:
            found[row] = before if before.tokens <= isl else shared_start(before.segment_ids[0], isl)
    return tuple(found)


def _prefixes(table: pd.DataFrame) -> tuple[Prefix | None, ...] | None:
    prefixes: list[Prefix | None] = [None] * len(table)
    if "prefix_id" in table:
        pairs = zip(table["prefix_id"].tolist(), table["prefix_len"].tolist(), strict=True)
        prefixes = [shared_start(code, tokens) if code >= 0 and tokens else None for code, tokens in pairs]
    if "hash_ids" in table:
        if any(prefixes) and table["hash_ids"].map(len).any():
            raise PerfDBError("the requests have both hash_ids and prefix_id; keep one of them")
        hashes = zip(*(table[name].tolist() for name in ("hash_ids", "hash_block_size", "isl")), strict=True)
        for row, (hash_ids, block_size, isl) in enumerate(hashes):
            if hash_ids:
                prefixes[row] = Prefix(hash_ids, block_size, min(isl, len(hash_ids) * block_size))
    return tuple(prefixes) if any(prefixes) else None
