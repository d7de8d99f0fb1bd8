"""From the `results` of a calibration to runs that can be replayed."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from perfdb.core.errors import PerfDBError, listing
from perfdb.core.fields import MAX_SIZE
from perfdb.formats.benchmarks import STATISTIC, Benchmark, benchmarks_of, is_benchmark
from perfdb.formats.traces import MEASURED, Trace, as_trace, check_count, logged_run
from perfdb.service.capacity.fields import CalibrateFields
from perfdb.service.capacity.workloads import check_tokens, workload_of_trace
from perfdb.serving.workloads.synthetic import arrivals, synthetic
from perfdb.serving.workloads.workload import MeasuredRun, Metric


def measured_runs(fields: CalibrateFields) -> list[MeasuredRun]:
    given = [run for number, result in enumerate(fields.results, 1) for run in runs_in(result, number)]
    runs = [
        _logged_run(run, f"result {number}") if isinstance(run, Trace) else _benchmark_run(run, fields)
        for number, run in enumerate(given, 1)
    ]
    check_count(sum(len(run.workload) for run in runs), "results")
    check_tokens(sum(int(run.workload.osl.sum()) for run in runs))
    return runs


def runs_in(result: object, number: int) -> list[Trace | Benchmark]:
    if isinstance(result, Benchmark):
        return [result]
    if isinstance(result, Mapping) and is_benchmark(result):
        return [*benchmarks_of(result, f"result {number}")]
    if isinstance(result, Mapping) and "requests" in result:
        return [logged_run(result, f"result {number}")]
    return [as_trace(result, f"result {number}")]


def _logged_run(trace: Trace, name: str) -> MeasuredRun:
    table = trace.requests
    needed = MEASURED if trace.concurrency else ("arrival_s", *MEASURED)
    if trace.concurrency and "arrival_s" in table:  # a closed loop sends its requests in their order
        table = table.sort_values("arrival_s", kind="stable", ignore_index=True)
    if missing := [column for column in needed if column not in table]:
        raise PerfDBError(
            f"{name} has no {listing(missing)}; each request needs its time and its measured latencies"
        )
    warm_up = table["warm_up"].to_numpy() if "warm_up" in table else np.zeros(len(table), bool)
    if table.loc[~warm_up, list(MEASURED)].isna().all(axis=None):
        raise PerfDBError(f"{name} has no measured request outside its warm_up")
    workload, sent_s = workload_of_trace(trace._replace(requests=table)), None
    if trace.concurrency:  # each start was set by an earlier answer
        sent_s = workload.arrival_s if "arrival_s" in table else None
        workload = replace(workload, arrival_s=np.zeros(len(table)), concurrency=trace.concurrency)
    ttft_ms, tpot_ms = (table[latency].to_numpy() for latency in MEASURED)
    return MeasuredRun(name, workload, warm_up, ttft_ms, tpot_ms, sent_s=sent_s)


def _benchmark_run(benchmark: Benchmark, fields: CalibrateFields) -> MeasuredRun:
    """Whatever the file lacks of its requests is made up from its settings and its totals."""
    trace, is_paced = benchmark.trace(), math.isfinite(benchmark.request_rate)
    if trace is None:
        check_count(benchmark.completed, benchmark.file)
        stated = "range_ratio" in fields.model_fields_set or benchmark.random_range_ratio is None
        ratio = fields.range_ratio if stated else benchmark.random_range_ratio or 0
        totals = (benchmark.total_input_tokens, benchmark.total_output_tokens)
        isl, osl = (min(MAX_SIZE, max(1, round(2 * t / benchmark.completed / (1 + ratio)))) for t in totals)
        workload = synthetic(isl, osl, benchmark.completed, range_ratio=ratio)
    else:
        workload = workload_of_trace(trace)
    has_times = trace is not None and "arrival_s" in trace.requests
    arrival_s = workload.arrival_s
    if is_paced and not has_times:
        arrival_s = arrivals(len(workload), benchmark.request_rate, benchmark.burstiness)
    elif benchmark.max_concurrency and not is_paced:  # each start was set by an earlier answer
        arrival_s = np.zeros(len(workload))
    run = MeasuredRun(
        benchmark.file,
        replace(workload, arrival_s=arrival_s, concurrency=benchmark.max_concurrency, is_benchmark=True),
        warm_up=np.zeros(len(workload), bool),
        summary=_summary(benchmark),
        acceptance_length=benchmark.accept_length or None,
    )
    if trace is None:
        return run
    run = replace(
        run, ttft_ms=trace.requests["ttft_ms"].to_numpy(), tpot_ms=trace.requests["tpot_ms"].to_numpy()
    )
    if is_paced and not has_times:  # under made-up arrivals, only the statistics correspond
        figures = [Metric(latency, percentile) for latency in MEASURED for percentile in (None, 50, 90, 99)]
        return replace(run, ttft_ms=None, tpot_ms=None, summary={f: run.measured(f) for f in figures})
    return run


def _summary(benchmark: Benchmark) -> dict[Metric, float]:
    summary = {}
    for name, value in benchmark.statistics_ms.items():
        if value and (parts := STATISTIC.fullmatch(name)):
            percentile = None if name.startswith("mean") else float(parts["percentile"] or 50)
            summary[Metric(parts["latency"], percentile)] = value
    return summary
