"""One group of replicas behind its router, as a workload meets it."""

from perfdb.core.errors import PerfDBError
from perfdb.core.limits import MAX_RANKS
from perfdb.serving.deployment import Deployment, ReplicaGroup
from perfdb.serving.engines.scheduling.request import Request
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
            Server(
                number * joined // ranks,
                [scheduler(settings, self.layout.new_cache(), replica.parallelism) for _ in range(joined)],
                group.step_model,
                self.log,
            )
            for number in range(min(group.count * ranks // joined, len(workload)))
        ]
        self.ranks = [rank for server in self.servers for rank in server.ranks]
        # Most engines balance their own ranks by their load.
        is_balanced = group.count == 1 and deployment.router == "round_robin" and not scheduler.DEALS_IN_TURN
        router = "least_loaded" if is_balanced else deployment.router
        self.route = router_of(router, self.servers, settings.block_size, workload.sessions)
        self._shared = shared_spans(workload, settings.block_size) if settings.prefix_caching else None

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
