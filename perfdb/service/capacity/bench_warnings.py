"""What a user must know before trusting a measured run."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from perfdb.collect.server.about import Counters
from perfdb.collect.server.recording import CUT_OFF, NOT_SENT, OUT_OF_SOCKETS, Recording
from perfdb.core.capacity import Simulation
from perfdb.core.errors import listing
from perfdb.core.plans import rounded

# A shared host stalls any process now and then. Beyond these, the client has changed the results.
LATE_MS = 50.0  # at the 99th percentile of an open loop's requests
BEHIND_S, BEHIND_SHARE = 0.3, 0.1  # of a run
OTHERS_SHARE = 0.02  # of the tokens that the server handled
MERGED_SHARE = 0.05  # of the tokens
CACHE_TOLERANCE = 0.1  # between the server's cache and the simulated one; the other settings must be equal


def failure_warnings(recording: Recording) -> Iterator[str]:
    for cause, count in recording.failures.items():
        first = next(answer for answer in recording.answers if answer.cause == cause)
        yield f"{count:,} of {len(recording.answers):,} requests failed with {first.error}"


def stop_warnings(recording: Recording) -> Iterator[str]:
    causes = [answer.cause for answer in recording.answers]
    if recording.interrupted:
        yield (
            f"the run was interrupted: {causes.count(CUT_OFF):,} requests were cut off and "
            f"{causes.count(NOT_SENT):,} not sent, so the slowest may be missing from the latencies"
        )


def client_warnings(recording: Recording) -> Iterator[str]:
    workload, signs = recording.workload, []
    late_ms = float(np.nanpercentile(recording.late_ms, 99))
    if not workload.concurrency and late_ms > LATE_MS:
        signs.append(f"it sent requests {rounded(late_ms)} ms late, at the 99th percentile")
    duration_s = np.nanmax([answer.ended_s for answer in recording.answers])
    if recording.behind_s > max(BEHIND_S, BEHIND_SHARE * duration_s):
        signs.append(
            f"it was behind its streams for {rounded(recording.behind_s)} of {rounded(duration_s)} s"
        )
    if OUT_OF_SOCKETS in recording.failures:
        signs.append("it ran out of sockets")
    if signs:
        yield (
            f"the client was itself the limit: {', and '.join(signs)}; "
            f"give it more processes than {recording.processes}, or a host with idle cores"
        )


def traffic_warnings(recording: Recording, counted: Counters | None) -> Iterator[str]:
    if counted and (share := counted.share_of_others(recording)) > OTHERS_SHARE:
        yield f"the server had other traffic: {share:.0%} of the tokens that it counted were not of this run"


def token_warnings(recording: Recording) -> Iterator[str]:
    workload, served = recording.workload, ~np.isnan(recording.e2e_ms)
    if other := np.count_nonzero(recording.osl != workload.osl):
        yield (
            f"{other:,} outputs did not have the length asked for, as when a server lacks ignore_eos: "
            f"{recording.osl[served].sum():,} tokens came, of {workload.osl[served].sum():,}"
        )
    if other := np.count_nonzero(recording.isl != workload.isl):
        yield f"the server counted {other:,} prompts as of other lengths than were sent; isl is its count"
    if uncounted := sum(not (answer.is_counted or answer.cause) for answer in recording.answers):
        yield f"the server did not count the tokens of {uncounted:,} answers, so each chunk was taken as one"
    gaps_ms = recording.gaps.values_ms
    if (merged := np.count_nonzero(gaps_ms == 0)) > MERGED_SHARE * len(gaps_ms):
        yield f"{merged / len(gaps_ms):.0%} of the tokens came with the one before, and have a gap of 0"


def turn_warnings(recording: Recording) -> Iterator[str]:
    workload = recording.workload
    previous = workload.previous_turn
    continued = [recording.answers[row] for row in previous[workload.kept_tokens > workload.isl[previous]]]
    if untold := sum(not (answer.is_repeatable or answer.cause) for answer in continued):
        yield (
            f"the server did not tell the very tokens of {untold:,} answers, so other tokens stood for them "
            "in the next turn: its cache could hit the earlier prompts, but not those outputs"
        )


def prediction_warnings(
    settings: Mapping[str, Any], sent_text: bool, predicted: Simulation | None
) -> Iterator[str]:
    if predicted and not (sent_text or "token_ids" in predicted.deployment):
        yield "prompts had to be sent as ids, but the prediction counts tokenizing them; give token_ids"
    simulated = {"host_cache_gib": 0, **predicted.deployment} if predicted else {}
    if differences := [
        f"{name}={value} and not {simulated[name]}"
        for name, value in settings.items()
        if not _agree(name, value, simulated.get(name, value))
    ]:
        yield f"the prediction is of other settings than the server's, which has {listing(differences)}"


def _agree(name: str, told: Any, simulated: Any) -> bool:
    if name in ("kv_cache_tokens", "host_cache_gib"):
        return math.isclose(told, simulated, rel_tol=CACHE_TOLERANCE)
    return bool(told == simulated)
