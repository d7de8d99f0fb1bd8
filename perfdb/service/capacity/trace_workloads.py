"""From a trace's columns to a workload, with its prefixes and sessions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from perfdb.core.errors import PerfDBError, shown
from perfdb.formats.traces import Trace, settled
from perfdb.serving.workloads.workload import Prefix, Sessions, Workload, shared_start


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
    warnings = list(workload.warnings)
    if is_short.any():
        warnings.append(
            f"{is_short.sum():,} of {(~is_first).sum():,} later turns have an isl below the prompt and "
            "output before them, although isl is a turn's whole prompt: one that is longer than that prompt "
            "continues it without the output, and any other starts anew"
        )
    is_load = "arrival_s" in table and "ttft_ms" not in table  # a measured run is replayed at its times
    if is_load and (both := (table["arrival_s"].notna() & ~np.isnan(delay_s)).sum()):
        warnings.append(
            f"{both:,} later turns have both a time and a delay, and are sent after the delay; "
            "to send them at their times, leave delay_s blank"
        )
    return replace(workload, warnings=tuple(warnings))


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
