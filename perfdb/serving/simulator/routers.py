"""Which replica gets a request."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from perfdb.serving.deployment import Router
from perfdb.serving.engines.scheduling.request import Request, Span
from perfdb.serving.simulator.server import Server
from perfdb.serving.workloads.workload import Sessions

# The defaults of sglang-router 0.3.2: cache_threshold, balance_abs_threshold and balance_rel_threshold.
LEAST_MATCH = 0.3  # of a prompt
LOAD_GAP, LOAD_RATIO = 64, 1.5
LOAD_UNIT = 2**32  # more than the requests that a server can be sent


class RoundRobin:
    def __init__(self, servers: Sequence[Server]) -> None:
        self._turns = cycle(servers)

    def __call__(self, request: Request) -> Server:
        return next(self._turns)

    def note_finished(self, server: Server, requests: int) -> None:
        """It takes no account of load."""


class LeastLoaded:
    """Of the servers with the fewest unfinished requests, it picks the one that has had the fewest.

    Both counts are one number in an array, so that thousands of servers are searched in a microsecond or two.
    """

    def __init__(self, servers: Sequence[Server]) -> None:
        self._servers, self._places = servers, {server: place for place, server in enumerate(servers)}
        self._loads = np.zeros(len(servers), np.int64)

    def __call__(self, request: Request) -> Server:
        place = self._choose(request)
        self._loads[place] += LOAD_UNIT + 1
        return self._servers[place]

    def note_finished(self, server: Server, requests: int) -> None:
        self._loads[self._places[server]] -= requests * LOAD_UNIT

    def _choose(self, request: Request) -> int:
        return int(self._loads.argmin())


class SessionAffinity(LeastLoaded):
    """A session stays on the server that was the least loaded at its first turn, however busy that gets."""

    def __init__(self, servers: Sequence[Server], sessions: Sessions) -> None:
        super().__init__(servers)
        self._session = sessions.number
        self._homes: dict[int, int] = {}

    def _choose(self, request: Request) -> int:
        if (session := self._session.item(request.index)) not in self._homes:
            self._homes[session] = super()._choose(request)
        return self._homes[session]


class CacheAware(LeastLoaded):
    """As SGLang's router, it picks the server that was first sent the longest match, unless loads are uneven.

    It knows only the prompts that it has sent, and hears neither of their outputs nor of evictions.
    """

    def __init__(self, servers: Sequence[Server], block_size: int) -> None:
        super().__init__(servers)
        self._block_size = block_size
        self._sent: dict[Span, tuple[int, int]] = {}  # the block that prompts have reached, and where to

    def _choose(self, request: Request) -> int:
        chosen = super()._choose(request)
        fewest, most = self._loads.item(chosen) // LOAD_UNIT, int(self._loads.max()) // LOAD_UNIT
        blocks, place = next(filter(None, map(self._sent.get, reversed(request.shared))), (0, chosen))
        is_uneven = most - fewest > LOAD_GAP and most > LOAD_RATIO * fewest
        if blocks * self._block_size > LEAST_MATCH * request.isl and not is_uneven:
            chosen = place
        prompt_end = min(request.shared_end, request.isl // self._block_size)
        for span in reversed(request.shared):
            if (end := min(span.end, prompt_end)) > max(blocks, span.start):
                self._sent[span] = end, chosen
        return chosen


def router_of(
    name: Router, servers: Sequence[Server], block_size: int, sessions: Sessions | None = None
) -> RoundRobin | LeastLoaded:
    if name == "round_robin" or len(servers) == 1:
        return RoundRobin(servers)
    if name == "cache_aware":
        return CacheAware(servers, block_size)
    return (
        SessionAffinity(servers, sessions)
        if name == "session_affinity" and sessions
        else LeastLoaded(servers)
    )
