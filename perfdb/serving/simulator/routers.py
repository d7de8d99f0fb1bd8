"""Which replica gets a request."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle

import numpy as np

from perfdb.serving.deployment import Router
from perfdb.serving.engines.scheduling.request import Request, Span
from perfdb.serving.simulator.server import Server
from perfdb.serving.workloads.workload import Ints

# As in SGLang's router, a short match is ignored, and so is a match on a replica far busier than the idlest.
LEAST_MATCH = 0.3  # of a prompt
LOAD_RATIO, LOAD_SLACK = 1.5, 8
LOAD_UNIT = 2**32  # more than the requests that a server can be sent
MANY_HOLDERS = 16  # of one prefix; it then pays to keep them as an array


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


class CacheAware(LeastLoaded):
    """It remembers where it sent each prefix, and does not hear of evictions."""

    def __init__(self, servers: Sequence[Server], block_size: int) -> None:
        super().__init__(servers)
        self._block_size = block_size
        self._holders: defaultdict[Span, dict[int, None]] = defaultdict(dict)
        self._arrays: dict[Span, Ints] = {}

    def _choose(self, request: Request) -> int:
        chosen = super()._choose(request)
        most_load = LOAD_RATIO * self._servers[chosen].load + LOAD_SLACK
        for span in reversed(request.shared):
            if span.end * self._block_size < LEAST_MATCH * request.isl:
                break
            if span in self._holders and self._servers[idlest := self._idlest_holder(span)].load <= most_load:
                chosen = idlest
                break
        for span in request.shared:
            self._holders[span][chosen] = None
        return chosen

    def _idlest_holder(self, span: Span) -> int:
        holders = self._holders[span]
        if len(holders) < MANY_HOLDERS:
            return min(holders, key=self._loads.item)
        if len(places := self._arrays.get(span, np.zeros(0, np.int64))) < len(holders):
            places = self._arrays[span] = np.fromiter(holders, np.int64)
        return int(places[self._loads.take(places).argmin()])


def router_of(name: Router, servers: Sequence[Server], block_size: int) -> RoundRobin | LeastLoaded:
    if name == "round_robin" or len(servers) == 1:
        return RoundRobin(servers)
    return LeastLoaded(servers) if name == "least_loaded" else CacheAware(servers, block_size)
