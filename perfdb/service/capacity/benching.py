"""`bench`: a workload sent to a running server, from the caller's own machine."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from perfdb.collect.server.about import Counters
from perfdb.collect.server.client import REFUSED, ServerClient
from perfdb.collect.server.recording import Recording
from perfdb.core.capacity import BenchResult, Simulation
from perfdb.core.errors import PerfDBError, listing
from perfdb.core.results import Progress
from perfdb.model.arrays import Floats
from perfdb.service.capacity import bench_frames, bench_warnings
from perfdb.service.capacity.fields import BenchFields, DeploymentFields, Query, ServerFields
from perfdb.service.capacity.files import with_files_read
from perfdb.service.capacity.metrics import Ranges, late_turn_warnings, metrics_of, overload_warnings
from perfdb.service.capacity.workloads import has_open_length, workload_of
from perfdb.service.query.frames import stated
from perfdb.serving.simulator.overload import is_unsettled
from perfdb.serving.workloads.workload import Metric

# With these alone there is nothing to simulate. `model` then names a served model, as in other clients.
NO_DEPLOYMENT = {"model", "range_ratio", "ignore_eos", "token_ids"}
STRETCHES = 10  # of a run; neighbouring requests share their luck, so a mean's error is that of stretches
COUNTED_SHARE = 0.9  # of a run's prompt tokens; counters that saw less are of one replica among several


def bench(query: Query, simulate: Callable[..., Simulation], progress: Progress | None = None) -> BenchResult:
    """`simulate` is a connection's. It is called first, so that a bad deployment costs the server nothing."""
    given = stated(query)
    has_deployment = any(name in DeploymentFields.model_fields for name in given.keys() - NO_DEPLOYMENT)
    name = given.get("model") if isinstance(given.get("model"), str) else None
    model = {"model": given.pop("model")} if "model" in given else {}
    given = with_files_read(given)
    fields = BenchFields.parse(given)
    workload = workload_of(fields)
    predicted = None
    if has_deployment:
        if missing := [each for each in ("model", "device", "framework") if each not in given | model]:
            raise PerfDBError(f"to simulate the deployment, bench needs {listing(missing)}")
        load = {key: value for key, value in given.items() if key not in ServerFields.model_fields}
        load |= {"num_requests": len(workload)} if has_open_length(fields) else {}
        predicted = simulate(**{"ignore_eos": True, **model, **load})
    with ServerClient(
        fields.url,
        fields.served_model or (None if has_deployment else name),
        model=name,
        timeout_s=fields.timeout,
        processes=fields.processes,
        ignore_eos=fields.ignore_eos is not False,
        token_ids=fields.token_ids,
    ) as client:
        settings = client.settings()
        client.warm_up(int(workload.isl.max()), workload.concurrency, bool(workload.kept_tokens.any()))
        before = client.counters()
        recording = client.run(workload, progress=progress)
        after = client.counters() if before and not recording.interrupted else None
    counted = after.since(before) if before and after else None
    return _result(client, settings, recording, counted, fields.limits, predicted)


def _result(
    client: ServerClient,
    settings: dict[str, Any],
    recording: Recording,
    counted: Counters | None,
    limits: Mapping[Metric, float],
    predicted: Simulation | None,
) -> BenchResult:
    workload, failures = recording.workload, recording.failures
    if np.isnan(recording.e2e_ms).all():
        causes = "; ".join(bench_warnings.failure_warnings(recording)) or "it was stopped too soon"
        raise PerfDBError(f"no request was completed: {causes}", "unavailable")
    by_time = np.argsort(recording.sent_ms)
    latencies = (recording.ttft_ms, recording.tpot_ms, recording.e2e_ms)
    metrics = metrics_of(workload, recording, limits, Ranges(*(_range(each[by_time]) for each in latencies)))
    client_warnings = list(bench_warnings.client_warnings(recording))
    traffic_warnings = list(bench_warnings.traffic_warnings(recording, counted))
    served_tokens = recording.isl[~np.isnan(recording.e2e_ms)].sum()
    if traffic_warnings or (counted and counted.prompt_tokens < COUNTED_SHARE * served_tokens):
        counted = None
    is_whole = not (failures or recording.interrupted)
    is_settled = metrics["overloaded"] or not is_unsettled(workload, recording)
    is_miss = metrics["overloaded"] or not (is_whole and all(check.is_met for check in metrics["limits"]))
    if metrics["overloaded"] or not is_settled:
        metrics["limits"] = [replace(check, is_met=False) for check in metrics["limits"]]
    return BenchResult(
        **metrics,
        url=client.url,
        model=client.served_model,
        deployment=settings,
        concurrency=workload.concurrency,
        paced=bench_frames.is_paced(workload),
        failed=sum(failures.values()),
        failures=failures,
        rejected=sum(failures.get(cause, 0) for cause in REFUSED),
        interrupted=recording.interrupted,
        meets_limits=not is_miss if limits and (is_miss or is_settled) else None,
        settled=is_settled,
        **_hit_rates(recording, counted),
        host_copy_gbps=counted.host_copy_gbps if counted else None,
        preemptions=counted.preemptions if counted else None,
        gpus=predicted.gpus if predicted else None,
        tokens_per_s_per_gpu=metrics["tokens_per_s"] / predicted.gpus if predicted else None,
        processes=recording.processes,
        token_ids=not client.sends_text,
        client_limited=bool(client_warnings),
        predicted=predicted,
        warnings=[
            *bench_warnings.failure_warnings(recording),
            *bench_warnings.stop_warnings(recording),
            *client_warnings,
            *traffic_warnings,
            *bench_warnings.token_warnings(recording),
            *bench_warnings.turn_warnings(recording),
            *overload_warnings(workload, recording),
            *late_turn_warnings(workload, recording),
            *workload.warnings,
            *bench_warnings.prediction_warnings(settings, client.sends_text, predicted),
        ],
        requests=bench_frames.requests(recording).assign(**{} if client.sends_text else {"token_ids": True}),
        timeline=bench_frames.timeline(recording),
        tokens=bench_frames.tokens(recording),
    )


def _range(values: Floats) -> tuple[float, float]:
    """Returns the 90% interval of the mean as ratios to it, by the method of batch means."""
    from scipy.special import stdtrit

    known = values[~np.isnan(values)]
    if len(known) < 2 or not known.any():
        return 1.0, 1.0
    means = [stretch.mean() for stretch in np.array_split(known, min(STRETCHES, len(known)))]
    deviation = np.std(means, ddof=1) / math.sqrt(len(means))
    error = float(stdtrit(len(means) - 1, 0.95) * deviation / known.mean())
    return max(0.0, 1 - error), 1 + error


def _hit_rates(recording: Recording, counted: Counters | None) -> dict[str, Any]:
    """Only the server's counters tell the tiers apart."""
    either = _cache_hit_rate(recording, counted)
    on_host = counted.host_cached_tokens / counted.prompt_tokens if counted else None
    return {
        "cache_hit_rate": either,
        "gpu_cache_hit_rate": None if either is None or on_host is None else max(0, either - on_host),
        "host_cache_hit_rate": on_host,
    }


def _cache_hit_rate(recording: Recording, counted: Counters | None) -> float | None:
    """SGLang leaves a count of 0 out of an answer."""
    served = ~np.isnan(recording.e2e_ms)
    cached = [answer.cached_tokens for answer in recording.answers if not answer.cause]
    if any(tokens is not None for tokens in cached):
        return sum(filter(None, cached)) / float(recording.isl[served].sum())
    return counted.cached_tokens / counted.prompt_tokens if counted else None
