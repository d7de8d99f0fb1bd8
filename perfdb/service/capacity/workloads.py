"""From a query's fields to the requests that it means."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from perfdb.core.errors import PerfDBError, listing
from perfdb.core.limits import MAX_HASH_IDS, MAX_OUTPUT_TOKENS, MAX_REQUESTS
from perfdb.formats.arrivals import MAX_ARRIVAL_S
from perfdb.formats.traces import Trace, as_trace, check_count, check_hash_ids
from perfdb.service.capacity.fields import LoadFields
from perfdb.serving.workloads.synthetic import REQUESTS_PER_CLIENT, arrivals, synthetic
from perfdb.serving.workloads.workload import (
    HASH_BLOCK_TOKENS,
    Prefix,
    Workload,
    shared_start,
)

DEFAULT_REQUESTS = 1000  # as `vllm bench serve` sends
SYNTHETIC_ONLY = {"isl", "osl", "range_ratio", "prefix_len", "num_prefixes"}


def workload_of(fields: LoadFields) -> Workload:
    """Returns the trace in `requests`, or else a synthetic load."""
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
    if not (fields.requests_per_s or fields.concurrency):
        raise PerfDBError("a synthetic load needs requests_per_s, or concurrency for a closed loop")
    if (fields.prefix_len or 0) > fields.isl:
        raise PerfDBError(f"prefix_len is {fields.prefix_len}; it is part of isl, so at most {fields.isl}")
    usual = REQUESTS_PER_CLIENT * fields.concurrency if fields.concurrency else DEFAULT_REQUESTS
    count = fields.num_requests or min(usual, MAX_REQUESTS)
    check_count(count, "the load")
    shape = {
        "requests_per_s",
        "concurrency",
        "burstiness",
        "range_ratio",
        "prefix_len",
        "num_prefixes",
        "seed",
    }
    return synthetic(fields.isl, fields.osl, count, **fields.model_dump(include=shape, exclude_none=True))


def _replayed(fields: LoadFields) -> Workload:
    """`requests_per_s` rescales a trace's own times, and `concurrency` sets them aside."""
    if unused := list(fields.model_dump(include=SYNTHETIC_ONLY, exclude_defaults=True)):
        raise PerfDBError(f"{listing(unused)} is for a synthetic load; leave it out, or leave out requests")
    trace = as_trace(fields.requests, "requests")
    workload = replace(workload_of_trace(trace), concurrency=fields.concurrency)
    if fields.num_requests:
        workload = workload.first(fields.num_requests)
    own_rate = replace(workload, concurrency=None).requests_per_s
    if fields.requests_per_s and own_rate:
        return workload.faster(fields.requests_per_s / own_rate)
    if fields.requests_per_s:
        return replace(
            workload, arrival_s=arrivals(len(workload), fields.requests_per_s, fields.burstiness, fields.seed)
        )
    if fields.concurrency:
        return replace(workload, arrival_s=np.zeros(len(workload)))
    if "arrival_s" not in trace.requests:
        raise PerfDBError("the requests have no arrival_s; add it, or give requests_per_s or concurrency")
    return workload


def workload_of_trace(trace: Trace) -> Workload:
    table = trace.requests
    arrival_s = table["arrival_s"].to_numpy() if "arrival_s" in table else np.zeros(len(table))
    isl, osl = table["isl"].to_numpy(), table["osl"].to_numpy()
    return Workload(arrival_s, isl, osl, _prefixes(table), warnings=tuple(trace.warnings))


def _prefixes(table: pd.DataFrame) -> tuple[Prefix | None, ...] | None:
    prefixes: list[Prefix | None] = [None] * len(table)
    if "prefix_id" in table:
        pairs = zip(table["prefix_id"].tolist(), table["prefix_len"].tolist(), strict=True)
        prefixes = [shared_start(code, tokens) if code >= 0 and tokens else None for code, tokens in pairs]
    if "hash_ids" in table:
        if any(prefixes) and table["hash_ids"].map(len).any():
            raise PerfDBError("the requests have both hash_ids and prefix_id; keep one of them")
        for row, (hash_ids, isl) in enumerate(zip(table["hash_ids"], table["isl"].tolist(), strict=True)):
            if hash_ids:
                prefixes[row] = Prefix(
                    hash_ids, HASH_BLOCK_TOKENS, min(isl, len(hash_ids) * HASH_BLOCK_TOKENS)
                )
    return tuple(prefixes) if any(prefixes) else None
