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
from perfdb.serving.calibration.loads import Limits, profile_loads

MEASURING_SHARE = 0.85  # of the time; the rest is for the fit
SHORTEST_LOAD_S = 0.5
SETTLE_S = 0.1  # for the server to end the requests that were cut off, and to count them
MAX_OTHERS_SHARE = 0.1  # of the tokens of a load; one with more of other clients' is not fitted
STALL = 2.5  # times a lone request's median gap between tokens; another's prompt has come between
MAX_STALLED_SHARE = 0.15  # of its gaps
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
        results = list(_results(client, limits, deadline, warnings, progress))
    if not results:
        raise PerfDBError(
            f"{client.url} sent no token in the time of a load. Nothing was stored", "unavailable"
        )
    return Profile(given | {"results": results}, list(dict.fromkeys(warnings)))


def _results(
    client: ServerClient, limits: Limits, deadline: float, warnings: list[str], progress: Progress | None
) -> Iterator[dict[str, Any]]:
    """A load that ends early leaves its time to the others. The first only warms the server up."""
    spoilt, counters, loads = [], client.counters(), profile_loads(limits)
    for done in range(len(loads)):
        if progress:
            progress(done, len(loads))
        load, share = loads[done], loads[done].time_share / sum(each.time_share for each in loads[done:])
        if (limit_s := share * (deadline - time.monotonic()) - SETTLE_S) < SHORTEST_LOAD_S:
            continue
        recording = client.run(load.workload, limit_s)
        if recording.interrupted:
            raise KeyboardInterrupt
        time.sleep(SETTLE_S)
        before, counters = counters, counters and client.counters()
        others = counters.since(before).share_of_others(recording) if before and counters else 0
        if longest := _longest_taken(recording):
            loads = profile_loads(limits := limits._replace(max_model_len=longest))
        if not done:
            continue
        if sign := _other_traffic(recording, others, has_counters=bool(counters)):
            spoilt.append(load.name)
            if len(spoilt) > MAX_SPOILT_LOADS or not counters:
                cause = f"{client.url} has other traffic: {sign}"
                raise PerfDBError(f"{cause}; profile it while it is idle. Nothing was stored", "unavailable")
        elif any(len(answer.token_s) for answer in recording.answers):
            warnings += bench_warnings.client_warnings(recording)
            clients = {"concurrency": load.workload.concurrency, "paced": True}
            yield {"name": load.name, "requests": _requests(recording)} | clients
        elif failure := next(bench_warnings.failure_warnings(recording), None):
            raise PerfDBError(f"in the load of {load.name}, {failure}. Nothing was stored", "unavailable")
    if spoilt:
        warnings.append(f"these loads met other traffic on the server, and are left out: {listing(spoilt)}")


def _longest_taken(recording: Recording) -> int | None:
    """Returns the longest request that the server took, if it refused only longer ones."""
    lengths = recording.workload.isl + recording.workload.osl
    refused = lengths[[answer.cause in REFUSED for answer in recording.answers]]
    taken = lengths[[len(answer.token_s) > 0 for answer in recording.answers]]
    return int(taken.max()) if len(refused) and len(taken) and taken.max() < refused.min() else None


def _other_traffic(recording: Recording, others: float, has_counters: bool) -> str | None:
    """Without counters, other clients show as stalls in the tokens of a request that should be alone."""
    if others > MAX_OTHERS_SHARE:
        return f"{others:.0%} of the tokens that it counted were not of the profile"
    gaps_ms = np.concatenate([each[each > 0][1:] for each in recording.gaps_ms])
    if has_counters or recording.workload.concurrency != 1 or not len(gaps_ms):
        return None
    stalled = np.mean(gaps_ms > STALL * np.median(gaps_ms))
    return f"{stalled:.0%} of a lone request's tokens were held up" if stalled > MAX_STALLED_SHARE else None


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
