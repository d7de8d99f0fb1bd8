"""Recorded sessions of coding agents, in the format of Weka's kv-cache-tester: an object a session.

Its `requests` have a time `t` in seconds from the session's start, the tokens `in` and `out`, `hash_ids` and
perhaps a `think_time`. One of `type` subagent holds the requests of an agent that it started.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfdb.core.errors import PerfDBError, shown
from perfdb.formats.arrivals import read_durations
from perfdb.formats.cells import Source, is_blank

MAX_DEPTH = 20  # of agents that start agents

Row = dict[str, Any]


def requests_of_sessions(sessions: pd.DataFrame, source: Source) -> tuple[pd.DataFrame, Source]:
    """Returns a row a request, and the source in which its index is a place.

    Each agent is a session of its own. A turn is sent its `think_time` after the last answer. One that has
    none, or that waited for subagents, is sent at its recorded time. `hash_scope` numbers the recordings
    whose hashes mean nothing in another.
    """
    rows: list[Row] = []
    names: set[str] = set()
    for number, (place, session) in enumerate(
        zip(sessions.index, sessions.to_dict("records"), strict=True), 1
    ):
        name = str(number if is_blank(session.get("id")) else session["id"])
        name = f"{name} ({number})" if name in names else name
        names.add(name)
        shared = {
            "hash_block_size": session.get("block_size"),
            "hash_scope": 0 if session.get("hash_id_scope") == "global" else number,
        }
        where = f"{place}, request " if len(sessions) > 1 else ""
        rows += [row | shared for row in _rows(session["requests"], name, where, (), source)]
    if not rows:
        raise PerfDBError(f"{source.name} holds no requests")
    frame = pd.DataFrame(rows, dtype=object).set_index("place")
    source = source if len(sessions) > 1 else Source(source.name, "request")
    arrival_s = _arrivals(frame, source)
    is_delayed = frame["delay_s"].notna().to_numpy()
    frame = frame.drop(columns=["t", "spawns"]).assign(arrival_s=np.where(is_delayed, np.nan, arrival_s))
    return frame.assign(own_clock=True), source


def _rows(requests: Any, name: str, where: str, spawns: tuple[Any, ...], source: Source) -> Iterator[Row]:
    """`spawns` has the time at which this agent was started, and likewise each agent above it."""
    is_list = isinstance(requests, list | tuple | np.ndarray) and len(spawns) <= MAX_DEPTH
    if not (is_list and all(isinstance(request, Mapping) and "t" in request for request in requests)):
        raise PerfDBError(
            f"{source.name}: the requests of session {shown(name)} must be a list of objects, "
            "each with t, in and out"
        )
    follows_answer = False
    for number, request in enumerate(requests, 1):
        if request.get("type") == "subagent":
            inner = (request.get("requests"), f"{name}/{number}", f"{where}{number}.")
            yield from _rows(*inner, (*spawns, request.get("t")), source)
            follows_answer = False
            continue
        yield {key: request.get(key) for key in ("t", "in", "out", "hash_ids")} | {
            "place": f"{where}{number}",
            "session_id": name,
            "delay_s": request.get("think_time") if follows_answer else None,
            "spawns": spawns,
        }
        follows_answer = True


def _arrivals(frame: pd.DataFrame, source: Source) -> NDArray[np.float64]:
    """The tester counts a subagent's times from its start, and SemiAnalysis's copies from the session's.

    As in AIPerf, a log is of the first kind if any request would otherwise come before its agent's start.
    """
    time_s = read_durations(frame["t"], 1, source)
    is_inner = frame["spawns"].map(len).to_numpy() > 0
    if not is_inner.any():
        return time_s
    spawns = frame["spawns"][is_inner].explode().rename("the subagent's t")
    spawns_s = pd.Series(read_durations(spawns, 1, source), spawns.index).groupby(level=0, sort=False)
    if (time_s[is_inner] < spawns_s.last().to_numpy() - 1e-3).any():
        time_s[is_inner] += spawns_s.sum().to_numpy()
    return time_s
