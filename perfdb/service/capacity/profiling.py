"""`profile`: chosen loads sent to a running server from the caller's own machine, and then `calibrate`."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfdb.collect.server.client import REFUSED, ServerClient
from perfdb.collect.server.recording import CUT_OFF, NOT_SENT, Recording
from perfdb.core.capacity import Calibration
from perfdb.core.errors import PerfDBError, listing
from perfdb.core.results import Progress
from perfdb.service.capacity import bench_frames, bench_warnings
from perfdb.service.capacity.fields import ProfileFields, Query
from perfdb.service.capacity.files import with_files_read
from perfdb.serving.calibration.inference import token_budget
from perfdb.serving.calibration.loads import Limits, profile_loads, reloads
from perfdb.serving.workloads.workload import Workload

MEASURING_SHARE = 0.85  # of the time; the rest is for the fit
COPYING_SHARE = 0.12  # of it too, on a server with a host cache
SHORTEST_LOAD_S = 0.5
SENDING_SHARE, OVERRUN = 0.8, 1.6  # of a load's time: its last request is sent, and is cut off
COUNTING_S = 0.05  # for the server to count the last tokens
MAX_OTHERS_SHARE = 0.1  # of the tokens of a load; one with more of other clients' is not fitted
STALL = 2.5  # times a lone request's median gap between tokens; another's prompt has come between
MAX_STALLED = 0.1  # of its gaps
MAX_SPOILT_LOADS = 2

Describe = Callable[[Query], Mapping[str, Any]]
Calibrate = Callable[[Query, Progress | None], Calibration]


class Profile(NamedTuple):
    query: dict[str, Any]  # for `calibrate`
    warnings: list[str]


def profile(query: Query, describe: Describe, calibrate: Calibrate, progress: Progress | None) -> Calibration:
    measured = measure(query, describe, progress)
    calibration = calibrate(with_files_read(measured.query), None)
    return replace(calibration, warnings=[*measured.warnings, *calibration.warnings])


def measure(query: Query, describe: Describe, progress: Progress | None = None) -> Profile:
    """`describe` refuses what `calibrate` would, so that a mistake costs the server nothing."""
    given = with_files_read(query)
    fields = ProfileFields.parse(given)
    deadline = time.monotonic() + MEASURING_SHARE * fields.max_duration_s
    given = {name: value for name, value in given.items() if name not in ProfileFields.OF_THE_CLIENT}
    name = fields.model if isinstance(fields.model, str) else None
    timeout_s = min(fields.timeout, fields.max_duration_s / 2)
    with ServerClient(
        fields.url,
        fields.served_model,
        model=name,
        timeout_s=timeout_s,
        processes=fields.processes,
        token_ids=fields.token_ids,
    ) as client:
        told = client.settings()
        if told.get("framework", fields.framework) != fields.framework:
            told = {name: told[name] for name in ("max_model_len",) if name in told}
        warnings = [
            f"the server has {name}={value}, but {getattr(fields, name)} was given and is taken"
            for name, value in told.items()
            if name in given and getattr(fields, name) != value
        ]
        given = told | given | {"is_live": True}
        described = describe(given)
        limits = Limits(*(int(described[name]) for name in Limits._fields))
        limits = limits._replace(max_model_len=min(limits.max_model_len, client.max_model_len or 2**31))
        client.warm_up(longest_isl=0)
        given["token_ids"] = not client.sends_text
        # Of the engines, only vLLM counts the time of its copies.
        times_copies = "host_cache_gib" in told and described["framework"] == "vllm"
        left_s = COPYING_SHARE * fields.max_duration_s * times_copies
        recordings = dict(_recordings(client, limits, deadline - left_s, warnings, progress))
        if times_copies and "host_copy_gbps" not in given:
            given |= _copy_speed(client, limits, deadline, warnings)
    if not recordings:
        cause = f"{client.url} sent no token in the time of a load"
        raise PerfDBError(f"{cause}. Nothing was stored", "unavailable")
    budget = token_budget(
        (each.workload.isl, [answer.token_s for answer in each.answers]) for each in recordings.values()
    )
    if budget and "max_num_batched_tokens" not in given:
        given["max_num_batched_tokens"] = budget
        if budget != described["max_num_batched_tokens"]:
            warnings.append(f"the server does not tell its token budget; its steps took {budget:,} tokens")
    given["client_limited"] = any(any(bench_warnings.client_warnings(each)) for each in recordings.values())
    results = [
        {"name": name, "requests": _requests(each), "concurrency": each.workload.concurrency, "paced": True}
        for name, each in recordings.items()
    ]
    return Profile(given | {"results": results}, list(dict.fromkeys(warnings)))


def _recordings(
    client: ServerClient, limits: Limits, deadline: float, warnings: list[str], progress: Progress | None
) -> Iterator[tuple[str, Recording]]:
    """A load that ends early leaves its time to the others. The first only warms the server up."""
    spoilt, traffic, loads = [], _Traffic(client), profile_loads(limits)
    for done in range(len(loads)):
        if progress:
            progress(done, len(loads))
        load, share = loads[done], loads[done].time_share / sum(each.time_share for each in loads[done:])
        if (left_s := deadline - time.monotonic()) < SHORTEST_LOAD_S:
            break
        recording = _run(client, load.workload, max(SHORTEST_LOAD_S, share * left_s), deadline)
        sign = traffic.of_others(recording)
        if longest := _longest_taken(recording):
            loads = profile_loads(limits := limits._replace(max_model_len=longest))
        if not done:
            continue
        if sign:
            spoilt.append(load.name)
            if len(spoilt) > MAX_SPOILT_LOADS or not traffic.has_counters:
                cause = f"{client.url} has other traffic: {sign}"
                raise PerfDBError(f"{cause}; profile it while it is idle. Nothing was stored", "unavailable")
        elif any(len(answer.token_s) for answer in recording.answers):
            warnings += bench_warnings.client_warnings(recording)
            yield load.name, recording
        elif failure := next(bench_warnings.failure_warnings(recording), None):
            raise PerfDBError(f"in the load of {load.name}, {failure}. Nothing was stored", "unavailable")
    if spoilt:
        warnings.append(f"these loads met other traffic on the server, and are left out: {listing(spoilt)}")


def _copy_speed(
    client: ServerClient, limits: Limits, deadline: float, warnings: list[str]
) -> dict[str, float]:
    """Returns `host_copy_gbps`, if there is time to make the server load from its host cache."""
    before = client.counters()
    if client.run(reloads(limits), max(SHORTEST_LOAD_S, deadline - time.monotonic())).interrupted:
        raise KeyboardInterrupt
    time.sleep(COUNTING_S)
    if before and (after := client.counters()) and (gbps := after.since(before).host_copy_gbps):
        return {"host_copy_gbps": round(gbps, 2)}
    warnings.append("host_copy_gbps is not measured: nothing was loaded in time; raise max_duration_s")
    return {}


def _run(client: ServerClient, workload: Workload, limit_s: float, deadline: float) -> Recording:
    """Requests are let finish where there is time, since SGLang goes on with those that are cut off."""
    cut_off_s = min(OVERRUN * limit_s, deadline - time.monotonic())
    recording = client.run(workload, cut_off_s, last_send_s=SENDING_SHARE * limit_s)
    if recording.interrupted:
        raise KeyboardInterrupt
    if any(answer.cause == CUT_OFF for answer in recording.answers):  # one more ends about when those do
        last = Workload(np.zeros(1), np.array([1]), workload.osl.max(keepdims=True))
        if client.run(last, min(limit_s, max(0, deadline - time.monotonic()))).interrupted:
            raise KeyboardInterrupt
    return recording


class _Traffic:
    """Tells other clients' requests by the server's counters, or else by stalls in a lone request."""

    def __init__(self, client: ServerClient) -> None:
        self._client, self._counters = client, client.counters()
        self.has_counters = self._counters is not None

    def of_others(self, recording: Recording) -> str | None:
        """Returns the sign of other traffic since the last call, if there is one."""
        if self._counters is None:
            gaps_ms = np.concatenate([each[each > 0] for each in recording.gaps_ms])
            if recording.workload.concurrency != 1 or not len(gaps_ms):
                return None
            stalled = np.mean(gaps_ms > STALL * np.median(gaps_ms))
            return f"{stalled:.0%} of a lone request's tokens were held up" if stalled > MAX_STALLED else None
        time.sleep(COUNTING_S)
        before, self._counters = self._counters, self._client.counters() or self._counters
        counted = self._counters.since(before)
        if any(answer.cause == CUT_OFF for answer in recording.answers):
            counted = counted._replace(
                output_tokens=counted.output_tokens - int(recording.workload.osl.max())
            )
        share = counted.share_of_others(recording)
        return (
            f"{share:.0%} of the tokens that it counted were not ours" if share > MAX_OTHERS_SHARE else None
        )


def _longest_taken(recording: Recording) -> int | None:
    """Returns the longest request that the server took, if it refused only longer ones."""
    lengths = recording.workload.isl + recording.workload.osl
    refused = lengths[[answer.cause in REFUSED for answer in recording.answers]]
    taken = lengths[[len(answer.token_s) > 0 for answer in recording.answers]]
    return int(taken.max()) if len(refused) and len(taken) and taken.max() < refused.min() else None


def _requests(recording: Recording) -> pd.DataFrame:
    """A request that was cut off counts as one that ended with the tokens that it had."""
    answers = [
        replace(each, cause=None) if each.cause == CUT_OFF and len(each.token_s) else each
        for each in recording.answers
    ]
    frame = bench_frames.requests(replace(recording, answers=answers))
    causes = pd.Series([each.cause for each in answers], dtype=object)
    frame = frame.assign(warm_up=causes == CUT_OFF, error=frame["error"].mask(causes == CUT_OFF))
    kept = ("arrival_s", "isl", "osl", "ttft_ms", "tpot_ms", "prefix_id", "prefix_len", "error", "warm_up")
    return frame[~causes.isin([NOT_SENT, *REFUSED])].filter(kept)
