"""One group of replicas behind its router, as a workload meets it."""

from perfdb.core.errors import PerfDBError
from perfdb.core.limits import MAX_RANKS
from perfdb.model.arrays import Floats
from perfdb.serving.deployment import Deployment, ReplicaGroup
from perfdb.serving.engines.scheduling.request import Request
from perfdb.serving.simulator.best_hits import best_cached_blocks
from perfdb.serving.simulator.offloading import OffloadingServer
from perfdb.serving.simulator.prefixes import NOTHING, shared_spans
from perfdb.serving.simulator.routers import router_of
from perfdb.serving.simulator.server import Server
from perfdb.serving.simulator.step_log import Record, StepLog
from perfdb.serving.workloads.workload import Workload


class ServerPool:
    """Ranks step together only if they share experts. Otherwise each is a server of its own."""

    def __init__(
        self, deployment: Deployment, group: ReplicaGroup, workload: Workload, record: Record
    ) -> None:
        self.group, self.is_open_loop = group, bool(workload.requests_per_s)
        self.log = StepLog(group.settings, record)
        self._only_prefills = group is deployment.prefill
        lengths = workload.isl + workload.osl
        self._longest = int(lengths.max(initial=1, where=group.settings.accepts(lengths)))
        self.layout = group.cache_layout(self._longest)

        replica, settings = group.replica, group.settings
        ranks = group.simulated_ranks or replica.parallelism.attention_dp_size
        if group.count * ranks > MAX_RANKS:
            raise PerfDBError(
                f"{group.count} replicas of {ranks} attention ranks are more than the {MAX_RANKS:,} ranks "
                "that can be simulated; simulate a share of the replicas, with that share of the load",
                "too_large",
            )
        scheduler = group.engine.scheduler
        joined = ranks if replica.architecture.experts else 1
        self.servers = [
            self._new_server(number * joined // ranks, joined)
            for number in range(min(group.count * ranks // joined, len(workload)))
        ]
        self.ranks = [rank for server in self.servers for rank in server.ranks]
        # Most engines balance their own ranks by their load.
        is_balanced = group.count == 1 and deployment.router == "round_robin" and not scheduler.DEALS_IN_TURN
        router = "least_loaded" if is_balanced else deployment.router
        self.route = router_of(router, self.servers, settings.block_size, workload.sessions)
        self._shared = shared_spans(workload, settings.block_size) if settings.reuses(workload) else None
        self._shares_tokens = workload.shares_tokens

    def _new_server(self, number: int, joined_ranks: int) -> Server:
        group, layout, has_host_cache = self.group, self.layout, self.group.settings.has_host_cache
        ranks = [
            group.engine.scheduler(
                group.settings,
                layout.new_cache(),
                group.replica.parallelism,
                layout.new_host_cache() if has_host_cache else None,
            )
            for _ in range(joined_ranks)
        ]
        if has_host_cache:
            return OffloadingServer(number, ranks, group.step_model, self.log, layout)
        return Server(number, ranks, group.step_model, self.log)

    def best_cached_tokens(self, sent_ms: Floats) -> int | None:
        """Returns the hits of an endless cache, or None if the engine forgoes those that there could be."""
        if self._shared is None:
            return None if self._shares_tokens else 0
        return best_cached_blocks(self._shared, sent_ms) * self.group.settings.block_size

    def request(self, index: int, isl: int, osl: int) -> Request | None:
        """Returns None if the engine rejects it, or it would not fit even in an empty cache."""
        if isl + osl > self._longest:
            return None
        osl, layout = 1 if self._only_prefills else osl, self.layout
        request = Request(index, isl, osl, *(self._shared[index] if self._shared else NOTHING))
        if not layout.is_uniform:
            request.fixed_blocks, request.prefill_blocks = (
                layout.fixed_blocks(isl + osl),
                layout.prefill_blocks(isl),
            )
        return (
            request if self.ranks[0].full_blocks(request) + request.prefill_blocks <= layout.blocks else None
        )
