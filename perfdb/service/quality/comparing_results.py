"""Two results of `bench` on one load, metric by metric."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.formats.benchmarks.reading import results_in
from perfdb.formats.benchmarks.result import Result
from perfdb.formats.folders import read_start
from perfdb.formats.load_files import read_results
from perfdb.model.arrays import Floats
from perfdb.service.quality.shape_tables import FAILED, parse_threshold, threshold_warnings
from perfdb.service.quality.sides import SIDES
from perfdb.service.query.frames import stated, with_warnings
from perfdb.serving.workloads.workload import Metric

METRICS = (
    *(Metric(latency, percentile) for latency in ("ttft_ms", "tpot_ms") for percentile in (None, 50, 90, 99)),
    Metric("longest_gap_ms", 50),
    Metric("longest_gap_ms", 90),
    Metric("e2e_ms", None),
)
THRESHOLD = 0.05  # one server under one load differs by up to 4% from run to run
JITTER_MS = 2.0  # of a single reading on a busy host; TPOT is a mean of many
FALSE_ALARMS = 0.01  # of comparisons, over all their metrics
STRETCHES = 20  # of a run; neighbouring requests share their luck, so whole stretches are resampled
RESAMPLES = 200
FEWEST_REQUESTS = 4  # from which noise can be told
FAILURE_SIGMAS = 3  # by which the baseline's count of failures may grow by chance

# Between two runs of one load: a server may count a BOS, or end a few outputs early.
LENGTH_TOLERANCE = 0.02
ARRIVAL_TOLERANCE = 0.02  # of the load's span


def is_result(given: object) -> bool:
    """Whether it is a run with measured requests, as an object or a file."""
    try:
        _result(given, "a result")
    except PerfDBError:
        return False
    return True


def compare_results(sides: Sequence[object], fields: Mapping[str, Any]) -> pd.DataFrame:
    """Returns a row a metric, over the requests that both served, and one more if more of them failed."""
    query = stated(fields)
    threshold = parse_threshold(query.pop("threshold", THRESHOLD))
    if unknown := query.keys() - {"gate"}:
        raise PerfDBError(f"two results are compared whole; leave out {listing(map(shown, unknown))}")
    baseline, candidate = (_result(side, f"the {name}") for side, name in zip(sides, SIDES, strict=True))
    before, after = (result.log.requests for result in (baseline, candidate) if result.log)
    if differences := list(_load_differences(baseline, candidate, before, after)):
        raise PerfDBError(f"the two results are not of the same load: {listing(differences, separator='; ')}")
    served = before["ttft_ms"].notna() & after["ttft_ms"].notna()
    for log in (before, after):
        served &= ~log["warm_up"] if "warm_up" in log else True
    order = before.get("arrival_s", 0 * before["isl"])[served].sort_values(kind="stable").index
    rows = []
    for metric in METRICS:
        if metric.latency in before and metric.latency in after:
            pairs = pd.concat([log.loc[order, metric.latency] for log in (before, after)], axis=1).dropna()
            rows += [_row(metric, pairs.to_numpy(), threshold)] if len(pairs) else []
    failed_before, failed_after = (int(log["ttft_ms"].isna().sum()) for log in (before, after))
    counts = f"{failed_after:,} of {len(after):,} were not served, and {failed_before:,} in the baseline"
    warnings = threshold_warnings(threshold)
    if failed_after > failed_before + FAILURE_SIGMAS * math.sqrt(failed_before):
        rows.append({"metric": "requests", "verdict": FAILED, "status": counts})
    elif not rows:
        raise PerfDBError("no request was served in both results")
    elif failed_before or failed_after:
        warnings.append(f"of the candidate's requests, {counts}; all those are left out")
    columns = ["metric", "baseline_ms", "candidate_ms", "speedup", "verdict", "status"]
    return with_warnings(pd.DataFrame(rows, columns=columns), warnings)


def _result(given: object, name: str) -> Result:
    if isinstance(given, str | os.PathLike):
        found = read_results(read_start(Path(given).expanduser()), name := str(given))
    else:
        found = results_in(given, name)
    if len(found) > 1 or not (found[0].log and "ttft_ms" in found[0].log.requests):
        raise PerfDBError(f"{name} is not one run with each request's ttft_ms, as `perfdb bench --out` saves")
    return found[0]


def _load_differences(
    baseline: Result, candidate: Result, before: pd.DataFrame, after: pd.DataFrame
) -> Iterator[str]:
    if len(before) != len(after):
        yield f"they have {len(before):,} and {len(after):,} requests"
        return
    if baseline.concurrency != candidate.concurrency:
        yield f"their concurrency is {baseline.concurrency or 'none'} and {candidate.concurrency or 'none'}"
    elif not baseline.concurrency and "arrival_s" in before and "arrival_s" in after:
        one_s, other_s = (log["arrival_s"] - log["arrival_s"].min() for log in (before, after))
        if (one_s - other_s).abs().mean() > ARRIVAL_TOLERANCE * one_s.max() + JITTER_MS / 1000:
            yield "their requests arrive at other times"
    served = before["ttft_ms"].notna() & after["ttft_ms"].notna()
    for column in ("isl", "osl", "prefix_len"):
        one, other = (log.get(column, 0 * log["isl"])[served] for log in (before, after))
        if ((one - other).abs() - 1).clip(lower=0).sum() > LENGTH_TOLERANCE * one.sum():
            yield f"their requests differ in {column}"


def _row(metric: Metric, pairs: Floats, threshold: float) -> dict[str, Any]:
    """`pairs` has the baseline's and the candidate's latency of each request, in the order of arrival."""
    before_ms, after_ms = map(metric.of, pairs.T)
    change = abs(math.log(after_ms / before_ms))
    is_jitter = metric.latency != "tpot_ms" and abs(after_ms - before_ms) < JITTER_MS
    is_plain = metric.percentile == 50 and change >= math.log(2)  # a median that doubles needs no test
    if change <= math.log1p(threshold):
        verdict = "same"
    elif is_jitter or not (is_plain or change > _noise(metric, pairs)):
        verdict = "unclear"
    else:
        verdict = "slower" if after_ms > before_ms else "faster"
    name = metric.name.replace("LONGEST_GAP", "longest gap")
    row = {"metric": name, "baseline_ms": before_ms, "candidate_ms": after_ms}
    return row | {"speedup": before_ms / after_ms, "verdict": verdict}


def _noise(metric: Metric, pairs: Floats) -> float:
    """Returns the change in the metric's logarithm that chance explains, by a paired block bootstrap."""
    if len(pairs) < FEWEST_REQUESTS:
        return math.inf
    stretches = np.array_split(pairs, min(STRETCHES, len(pairs)))
    changes = []
    for picks in np.random.default_rng(0).integers(len(stretches), size=(RESAMPLES, len(stretches))):
        before_ms, after_ms = map(metric.of, np.concatenate([stretches[pick] for pick in picks]).T)
        changes.append(math.log(after_ms / before_ms))
    return float(stdtrit(len(stretches) - 1, 1 - FALSE_ALARMS / len(METRICS)) * np.std(changes))
