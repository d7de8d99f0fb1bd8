"""One group of replicas behind its router, as a workload meets it."""

from perfdb.core.errors import PerfDBError
from perfdb.core.limits import MAX_RANKS
from perfdb.serving.deployment import Deployment, ReplicaGroup
from perfdb.serving.engines.scheduling.request import Request
from perfdb.serving.simulator.prefixes import shared_spans
from perfdb.serving.simulator.routers import router_of
from perfdb.serving.simulator.server import Server
from perfdb.serving.simulator.step_log import Record, StepLog
from perfdb.serving.workloads.workload import Workload


class ServerPool:
    """Ranks step together only if they share experts. Otherwise each is a server of its own."""

    def __init__(
        self, deployment: Deployment, group: ReplicaGroup, workload: Workload, record: Record
    ) -> None:
        self.group = group
        self.log = StepLog(group.settings, record)
        self._only_prefills = group is deployment.prefill
        self.layout = group.cache_layout(int((workload.isl + workload.osl).max()))

        replica, settings = group.replica, group.settings
        ranks = group.simulated_ranks or replica.parallelism.attention_dp_size
        if group.count * ranks > MAX_RANKS:
            raise PerfDBError(
                f"{group.count} replicas of {ranks} attention ranks are more than the {MAX_RANKS:,} ranks "
                "that can be simulated; simulate a share of the replicas, with that share of the load",
                "too_large",
            )
        joined = ranks if replica.architecture.experts else 1
        self.servers = [
            Server(
                number * joined // ranks,
                [group.scheduler(self.layout.blocks) for _ in range(joined)],
                group.step_model,
                self.log,
            )
            for number in range(min(group.count * ranks // joined, len(workload)))
        ]
        self.ranks = [rank for server in self.servers for rank in server.ranks]
        # An engine balances its own ranks by their load.
        router = (
            "least_loaded" if group.count == 1 and deployment.router == "round_robin" else deployment.router
        )
        self.route = router_of(router, self.servers, settings.block_size)
        self._shared = shared_spans(workload, settings.block_size) if settings.prefix_caching else None

    def request(self, index: int, isl: int, osl: int) -> Request | None:
        """None if it would not fit even in an empty cache."""
        osl = 1 if self._only_prefills else osl
        shared = self._shared[index] if self._shared else ()
        request = Request(index, isl, osl, shared, self.group.fixed_blocks(self.layout, isl + osl))
        return request if self.ranks[0].full_blocks(request) <= self.layout.blocks else None
