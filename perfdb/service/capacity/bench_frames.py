"""The tables of a measured run. That of its requests holds all that a replay needs."""

from typing import Any

import numpy as np
import pandas as pd

from perfdb.collect.server.client import REFUSED
from perfdb.collect.server.recording import Recording
from perfdb.service.capacity.metrics import prefix_columns, requests_frame
from perfdb.serving.simulator.timeline import MOST_SAMPLES
from perfdb.serving.workloads.workload import Workload


def is_paced(workload: Workload) -> bool:
    return bool(workload.concurrency and np.ptp(workload.arrival_s))


def requests(recording: Recording) -> pd.DataFrame:
    """Has a simulation's columns, with NaN in those that a client cannot see, and more."""
    workload, answers = recording.workload, recording.answers
    sent_s = workload.arrival_s.min() + recording.sent_ms / 1000
    frame = requests_frame(workload, recording).fillna({"arrival_s": np.nanmax(sent_s)})
    loop: dict[str, Any] = {"concurrency": workload.concurrency} if workload.concurrency else {}
    return frame.assign(
        isl=recording.isl,
        cached_tokens=np.array([answer.cached_tokens for answer in answers], float),
        host_cached_tokens=np.nan,
        preemptions=np.nan,
        replica=np.nan,
        rejected=[answer.cause in REFUSED for answer in answers],
        error=pd.Series([answer.error for answer in answers], dtype=object),
        sent_s=sent_s,
        longest_gap_ms=[gaps_ms.max() if len(gaps_ms) else np.nan for gaps_ms in recording.gaps_ms],
        **prefix_columns(workload),
        **loop | ({"paced": True} if is_paced(workload) else {}),
    )


def timeline(recording: Recording) -> pd.DataFrame:
    """As the client sees it: a request waits until its first token, and runs until it ends."""
    sent = [answer for answer in recording.answers if answer.ended_s >= 0]
    sent_s, ended_s = [answer.sent_s for answer in sent], [answer.ended_s for answer in sent]
    first_s = [answer.token_s[0] if len(answer.token_s) else answer.ended_s for answer in sent]
    time_s = np.linspace(0, max(ended_s), MOST_SAMPLES)
    arrived, started, ended = (
        np.sort(each).searchsorted(time_s, "right") for each in (sent_s, first_s, ended_s)
    )
    return pd.DataFrame(
        {"time_s": time_s, "running": started - ended, "waiting": arrived - started, "cache_use": np.nan}
    )


def tokens(recording: Recording) -> pd.DataFrame:
    """Has the tokens that came before a failure too. `request` is a row of the requests."""
    counts = [len(answer.token_s) for answer in recording.answers]
    request = np.repeat(np.arange(len(counts)), counts)
    time_s = np.concatenate([answer.token_s for answer in recording.answers])
    gap_ms = np.where(np.diff(request, prepend=-1), np.nan, 1000 * np.diff(time_s, prepend=0))
    return pd.DataFrame({"request": request, "time_s": time_s, "gap_ms": gap_ms}, copy=False)
