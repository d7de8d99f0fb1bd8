"""Which replica gets a request."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import cycle

from perfdb.serving.deployment import Router
from perfdb.serving.engines.scheduling.request import Request, Span
from perfdb.serving.simulator.server import Server

Route = Callable[[Request], Server]

# As in SGLang's router, a short match is ignored, and so is a match on a replica far busier than the idlest.
LEAST_MATCH = 0.3  # of a prompt
LOAD_RATIO, LOAD_SLACK = 1.5, 8


def router_of(name: Router, servers: Sequence[Server], block_size: int) -> Route:
    if name == "round_robin" or len(servers) == 1:
        turns = cycle(servers)
        return lambda request: next(turns)
    if name == "least_loaded":
        return lambda request: _least_loaded(servers)
    return CacheAware(servers, block_size)


def _least_loaded(servers: Sequence[Server]) -> Server:
    """Of those with the fewest unfinished requests, the one that has had the fewest."""
    return min(servers, key=lambda server: (server.load, server.received))


class CacheAware:
    """It remembers where it sent each prefix, and does not hear of evictions."""

    def __init__(self, servers: Sequence[Server], block_size: int) -> None:
        self._servers, self._block_size = servers, block_size
        self._sent_to: defaultdict[Span, dict[Server, None]] = defaultdict(dict)

    def __call__(self, request: Request) -> Server:
        chosen = _least_loaded(self._servers)
        most_load = LOAD_RATIO * chosen.load + LOAD_SLACK
        for span in reversed(request.shared):
            if span.end * self._block_size < LEAST_MATCH * request.isl:
                break
            if matches := [server for server in self._sent_to[span] if server.load <= most_load]:
                chosen = _least_loaded(matches)
                break
        for span in request.shared:
            self._sent_to[span][chosen] = None
        return chosen
