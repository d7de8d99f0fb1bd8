"""From the `results` of a calibration to runs that can be replayed as they were, or else to a refusal."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from perfdb.core.errors import PerfDBError, shown
from perfdb.formats.benchmarks.reading import results_in
from perfdb.formats.benchmarks.result import STATISTIC, Lengths, Result, Summary
from perfdb.formats.dialects import MEASURED
from perfdb.formats.traces import Trace, check_count, settled
from perfdb.model.arrays import Floats
from perfdb.service.capacity.checkpoints import checkpoint_of
from perfdb.service.capacity.fields import MAX_RESULTS, CalibrateFields
from perfdb.service.capacity.trace_workloads import workload_of_trace
from perfdb.service.capacity.workloads import check_size
from perfdb.serving.models.served_names import is_alias, is_another_model
from perfdb.serving.workloads.synthetic import arrivals, ramped, synthetic
from perfdb.serving.workloads.workload import MeasuredRun, Metric

MAX_FAILED_SHARE = 0.25  # beyond this, what the server spent on failed requests would decide the fit
MIN_LATENCY_MS, MAX_LATENCY_MS = 1e-3, 1e8  # a microsecond, and more than a day
STOPPED = ("cut off", "not sent")  # as `bench` marks the requests that Ctrl-C ended, which have not failed
ABANDONED = re.compile(r"time[ds]?.?out|cancel|cut off", re.IGNORECASE)  # the server worked on these


def measured_runs(fields: CalibrateFields) -> list[MeasuredRun]:
    results = [run for n, given in enumerate(fields.results, 1) for run in results_in(given, f"result {n}")]
    if len(results) > MAX_RESULTS:
        raise PerfDBError(f"the results hold {len(results)} runs; give at most {MAX_RESULTS}", "too_large")
    check_count(sum(len(each.log.requests) if each.log else _count(each) for each in results), "results")
    runs = [_measured_run(result, fields) for result in results]
    check_size([run.workload for run in runs])
    return runs


def _measured_run(result: Result, fields: CalibrateFields) -> MeasuredRun:
    """Whatever a result lacks of its requests is drawn from its settings and its summary."""
    _check_model(result, fields)
    table = _logged(result.log) if result.log else _drawn(result, fields)
    has_times = "arrival_s" in table
    if result.unknown_timing and not has_times:
        raise PerfDBError(
            f"{result.name} cannot be replayed: its requests were sent by {result.unknown_timing}; "
            "save each request's time, or measure at a steady rate or concurrency"
        )
    if not (has_times or result.summary or result.concurrency):
        raise PerfDBError(f"{result.name} has no arrival_s; give each request's time, or a concurrency")
    table, warnings = _without_failures(table, result)
    table = _with_prefixes(table, result, fields)
    trace = Trace(table, [*(result.log.warnings if result.log else ()), *warnings])
    workload = workload_of_trace(settled(trace, arrival_tick_s=0) if result.concurrency else trace)

    is_paced = bool(result.requests_per_s or result.is_paced or result.unknown_timing)
    sent_s = table["arrival_s"].to_numpy() if _has_all_times(table) else None
    if result.requests_per_s and not has_times:
        workload = replace(workload, arrival_s=_arrivals(result, result.requests_per_s, len(table)))
    elif result.concurrency and not is_paced:  # each start was set by an earlier answer
        workload = replace(workload, arrival_s=np.zeros(len(table)))
    workload = replace(workload, concurrency=result.concurrency, is_benchmark=result.summary is not None)

    ttft_ms, tpot_ms = (_latencies(table, latency, result.name) for latency in MEASURED)
    summary = _statistics(result.summary, result.name, fields) if result.summary else {}
    run = MeasuredRun(
        result.name,
        workload,
        table["warm_up"].to_numpy(),
        ttft_ms,
        tpot_ms,
        acceptance_length=result.acceptance_length or None,
        sent_s=sent_s,
        token_ids="token_ids" in table and bool(table["token_ids"].all()),
    )
    metrics = [Metric(latency, percentile) for latency in MEASURED for percentile in (None, 50, 90, 99)]
    logged = {metric: value_ms for metric in metrics if (value_ms := run.measured(metric)) > 0}
    if not (logged or summary):
        where = " outside its warm_up" if table["warm_up"].any() else "; the run must stream"
        raise PerfDBError(f"{result.name} has no ttft_ms, tpot_ms or other measured TTFT or TPOT{where}")
    # Under drawn arrivals, only the statistics correspond.
    is_by_request = (has_times or not is_paced) and ("tpot_ms" in table or not summary)
    return (
        run
        if is_by_request and logged
        else replace(run, ttft_ms=None, tpot_ms=None, summary=summary | logged)
    )


def _check_model(result: Result, fields: CalibrateFields) -> None:
    """Sizes of one family share a tokenizer, so its name counts only where the model has an alias."""
    checkpoint = checkpoint_of(fields.model, fields.gemm_dtype, fields.moe_dtype)
    name = result.tokenizer if result.tokenizer and is_alias(result.model or "") else result.model
    if name and is_another_model(name, checkpoint):
        raise PerfDBError(
            f"{result.name} is a run of {shown(name)}, which is another model than the one given; "
            "give its model and types, or remove that name from the result if it was only an alias"
        )
    if (result.acceptance_length or 0) > 1 and not fields.speculative_tokens:
        raise PerfDBError(
            f"{result.name} is a run with speculative decoding, at {result.acceptance_length:.3g} tokens a "
            "step; give its speculative_tokens"
        )


def _count(result: Result) -> int:
    summary = result.summary
    if not summary:
        raise PerfDBError(f"{result.name} has neither requests nor a summary")
    return summary.warm_up + summary.completed + summary.cool_down


def _logged(log: Trace) -> pd.DataFrame:
    """Puts the requests in the order of sending, and works out TPOT from an end-to-end latency."""
    table = log.requests.copy()
    if "tpot_ms" not in table and {"ttft_ms", "e2e_ms"} <= set(table):
        tpot_ms = (table["e2e_ms"] - table["ttft_ms"]) / (table["osl"] - 1).where(table["osl"] > 1)
        table["tpot_ms"] = tpot_ms.where(tpot_ms > 0)
    table["warm_up"] = table.get("warm_up", False)
    return table.sort_values("arrival_s", kind="stable") if _has_all_times(table) else table


def _has_all_times(table: pd.DataFrame) -> bool:
    """A session's later turns may have delays alone."""
    return "arrival_s" in table and bool(table["arrival_s"].notna().all())


def _drawn(result: Result, fields: CalibrateFields) -> pd.DataFrame:
    """The query's `range_ratio` is the flag that the client was given, so it has that client's meaning."""
    summary, count = result.summary, _count(result)
    assert summary
    ratio = fields.range_ratio if "range_ratio" in fields.model_fields_set else result.range_ratio

    def longest_and_ratio(lengths: Lengths, prefix_len: int) -> tuple[int, float]:
        spread = lengths.spread or 0
        if ratio is not None and lengths.spread is None:  # a prefix is added to the part that varies
            spread = ratio if result.has_centred_range and ratio < 1 else (1 - ratio) / (1 + ratio)
            spread *= max(0, 1 - prefix_len / lengths.mean)
        return round(lengths.mean * (1 + spread)), (1 - spread) / (1 + spread)

    isl, isl_ratio = longest_and_ratio(summary.isl, result.prefix_len)
    osl, osl_ratio = longest_and_ratio(summary.osl, 0)
    place = np.arange(count) - summary.warm_up
    return pd.DataFrame(
        {
            "isl": synthetic(isl, osl, count, range_ratio=isl_ratio).isl,
            "osl": synthetic(isl, osl, count, range_ratio=osl_ratio).osl,
            "warm_up": (place < 0) | (place >= summary.completed),
        }
    )


def _without_failures(table: pd.DataFrame, result: Result) -> tuple[pd.DataFrame, list[str]]:
    """A request that was turned away cost the server nothing. One that the client gave up is not fitted."""
    errors = table["error"] if "error" in table else pd.Series("", table.index)
    has_failed = (errors != "").to_numpy()
    if has_failed.all():
        raise PerfDBError(f"all the requests of {result.name} failed, the first with {shown(errors.iloc[0])}")
    served, unlogged = int((~has_failed).sum()), result.summary.failed if result.summary else 0
    is_fault = has_failed & ~errors.isin(STOPPED).to_numpy()
    failed = int(is_fault.sum()) or unlogged
    # Those after the last that succeeded, as when a run is stopped, hardly met the others.
    among = int(is_fault[: np.flatnonzero(~has_failed)[-1]].sum()) if has_failed.any() else unlogged
    count = f"{failed} of the {failed + served} requests of {result.name} failed"
    if among > MAX_FAILED_SHARE * (among + served):
        raise PerfDBError(f"{count}, so its load is not known; measure a load that the server can carry")
    is_abandoned = errors.str.contains(ABANDONED) & (table["isl"] > 0) & (table["osl"] > 0)
    table = table.assign(warm_up=table["warm_up"] | is_abandoned)[~has_failed | is_abandoned]
    return table.reset_index(drop=True), [f"{count}, and only the others are fitted"] * bool(failed)


def _with_prefixes(table: pd.DataFrame, result: Result, fields: CalibrateFields) -> pd.DataFrame:
    """Cached tokens are replayed as one prefix that all share, which leaves each prompt the same work."""
    if {"prefix_id", "hash_ids", "session_id"} & set(table):
        return table
    if "cached_tokens" in table or result.cache_hit_rate is not None:
        cached = table.get("cached_tokens", table["isl"] * (result.cache_hit_rate or 0)).round().astype(int)
        if cached.any() and fields.prefix_caching is False:
            raise PerfDBError(f"{result.name} reports hits in the prefix cache, but prefix_caching is off")
        return table.assign(prefix_id=0, prefix_len=np.minimum(cached, table["isl"]))
    if result.unknown_sharing and fields.prefix_caching is not False:
        raise PerfDBError(
            f"{result.name} cannot be replayed: it does not say how much the prefix cache saved on "
            f"{result.unknown_sharing}; have the client report cached tokens, or measure without that cache"
        )
    prefix_ids = np.random.default_rng(0).permutation(len(table)) % result.num_prefixes
    return table.assign(prefix_id=prefix_ids, prefix_len=np.minimum(result.prefix_len, table["isl"]))


def _arrivals(result: Result, rate: float, count: int) -> Floats:
    """The requests that failed took their share of the rate."""
    failed = result.summary.failed if result.summary else 0
    sent = len(result.log.requests) if result.log and "error" in result.log.requests else count + failed
    arrival_s = arrivals(count, rate * count / sent, result.burstiness)
    if not result.ramp:
        return arrival_s
    return ramped(arrival_s, result.ramp.end_requests_per_s / rate, result.ramp.is_exponential)


def _latencies(table: pd.DataFrame, latency: str, name: str) -> Floats:
    """Tokens that come in one chunk give a request a TPOT of next to nothing, which is no measurement."""
    values_ms = table[latency].to_numpy(float) if latency in table else np.full(len(table), np.nan)
    for value_ms in (Metric(latency, 50).of(values_ms), Metric(latency, 100).of(values_ms)):
        if not np.isnan(value_ms):
            _check_latency(value_ms, latency, name)
    return np.where(values_ms >= MIN_LATENCY_MS, values_ms, np.nan)


def _statistics(summary: Summary, name: str, fields: CalibrateFields) -> dict[Metric, float]:
    """Gaps and end-to-end latencies stand in for a missing TPOT. Clients count the gaps of drafts unalike."""
    latencies = [*MEASURED]
    if not summary.latencies_ms.get("tpot_ms"):
        latencies += ["e2e_ms"] if fields.speculative_tokens else ["itl_ms", "e2e_ms"]
    found = {}
    for latency in latencies:
        for statistic, value_ms in summary.latencies_ms.get(latency, {}).items():
            parts = STATISTIC.fullmatch(statistic)
            percentile = (
                None if statistic in ("mean", "avg") else float((parts and parts["percentile"]) or 50)
            )
            if percentile is None or percentile >= 50:  # lower ones may be of tokens that came together
                _check_latency(value_ms, f"{statistic} {latency}", name)
                found[Metric(latency, percentile)] = value_ms
    return found


def _check_latency(value_ms: float, what: str, name: str) -> None:
    if not MIN_LATENCY_MS <= value_ms <= MAX_LATENCY_MS:
        raise PerfDBError(
            f"{name} has a {what} of {value_ms:g}, which no server has; "
            f"a latency is in ms, from {MIN_LATENCY_MS:g} to {MAX_LATENCY_MS:g}"
        )
