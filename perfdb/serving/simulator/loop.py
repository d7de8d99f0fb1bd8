"""The event loop: clients send requests, and servers wake to form their next batch."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from perfdb.model.arrays import Floats
from perfdb.serving.deployment import Deployment
from perfdb.serving.engines.scheduling.request import Request
from perfdb.serving.simulator.pool import ServerPool
from perfdb.serving.simulator.server import Delivery, Server
from perfdb.serving.simulator.step_log import Record
from perfdb.serving.simulator.timeline import Sample, Timeline
from perfdb.serving.simulator.token_log import TokenLog
from perfdb.serving.simulator.work import SAMPLE_EVERY, Meter
from perfdb.serving.workloads.gaps import Gaps
from perfdb.serving.workloads.latencies import Latencies
from perfdb.serving.workloads.workload import Ints, Workload

Progress = Callable[[int, int], None]  # told the requests done, and how many there are

HANDSHAKE_MS = 1.0  # the two sides agree on the blocks before any is sent; assumed, not measured
PROGRESS_EVERY = 1024  # requests
WATCHES, FEWEST_BETWEEN_WATCHES = 12, 24  # in a run; requests
SEND, WAKE = 0, 1  # a request that is sent at the instant when a server wakes goes first


@dataclass(frozen=True, eq=False)
class Outcome(Latencies):
    """A request that was not served is one that can never fit."""

    sent_ms: Floats
    ttft_ms: Floats
    tpot_ms: Floats
    e2e_ms: Floats
    cached_tokens: Ints  # in either tier
    host_cached_tokens: Ints
    preemptions: Ints
    replica: Ints  # that gave its last token, or -1
    pools: list[ServerPool]
    timeline: list[Sample]
    osl: Ints

    @cached_property
    def gaps(self) -> Gaps:
        """With speculation a step yields several tokens at once, and all but the first have no gap."""
        of_steps = Gaps.joined([log.gaps() for log in self._token_logs])
        later_tokens = np.sum(self.osl - 1, where=~np.isnan(self.e2e_ms))
        return Gaps.joined([of_steps, Gaps(np.zeros(1), np.array([later_tokens - of_steps.counts.sum()]))])

    def long_gaps(self, limit_ms: float) -> Floats:
        long_gaps = np.zeros(len(self.osl))
        first_ms, last_ms = self.sent_ms + self.ttft_ms, self.sent_ms + self.e2e_ms
        for log in self._token_logs:
            log.count_long_gaps(limit_ms, first_ms, last_ms, long_gaps)
        return long_gaps

    @property
    def _token_logs(self) -> list[TokenLog]:
        return [log for server in self.pools[-1].servers for log in server.token_logs.values()]


def run(
    deployment: Deployment,
    workload: Workload,
    record: Record = None,
    progress: Progress | None = None,
    watch: Callable[[Outcome, float], None] | None = None,
) -> Outcome:
    """`watch` is now and then shown the outcome so far and the time in ms. It may raise, to end the run."""
    return _Loop(deployment, workload, record, progress).run(watch)


class _Loop:
    def __init__(
        self, deployment: Deployment, workload: Workload, record: Record, progress: Progress | None
    ) -> None:
        self._deployment, self._workload, self._progress = deployment, workload, progress
        self.pools = [ServerPool(deployment, group, workload, record) for group in deployment.groups]
        self._timeline = Timeline([rank for pool in self.pools for rank in pool.ranks])
        self._events: list[tuple[float, int, int, Server | None, ServerPool | None]] = []
        self._serial = count()

        size = len(workload)
        self._isl, self._osl = workload.isl.tolist(), workload.osl.tolist()
        self._arrival_ms = (1000 * (workload.arrival_s - workload.arrival_s.min())).tolist()
        self._unsent = iter(workload.starts.tolist())
        self._is_first, self._next_turn = workload.is_first_turn.tolist(), workload.next_turn.tolist()
        self._delay_ms = (1000 * workload.delays_s).tolist()
        self._sent_ms, self._first_ms, self._last_ms = ([math.nan] * size for _ in range(3))
        self._cached_tokens, self._preemptions, self._replica = [0] * size, [0] * size, [-1] * size
        self._host_cached_tokens = [0] * size
        self._to_decode: dict[int, Request] = {}  # of each request that is in the prefill pool
        self._done = 0
        self._send_us = deployment.overheads.send_us
        self._meter = Meter(self.pools, workload)

    def run(self, watch: Callable[[Outcome, float], None] | None) -> Outcome:
        for _ in range(min(self._workload.concurrency or 1, len(self._workload))):
            self._send_next(0)
        events, timeline, wakings = self._events, self._timeline, 0
        sent, watch_every = 0, max(FEWEST_BETWEEN_WATCHES, len(self._workload) // WATCHES)
        while events:
            now_ms, _, index, server, pool = heapq.heappop(events)
            if now_ms >= timeline.next_ms:
                timeline.sample_until(now_ms)
            if server is None or pool is None:
                self._send(index, now_ms)
                if watch and (sent := sent + 1) % watch_every == 0:
                    watch(self._outcome(), now_ms)
            elif server.wake_ms == now_ms:  # else a request has since moved its waking
                delivery = server.wake()
                self._expect(server, pool)
                if delivery.started or delivery.finished:
                    self._deliver(delivery, server, pool)
                if (wakings := wakings + 1) % SAMPLE_EVERY == 0:
                    self._meter.sample(server, self._done)
        return self._outcome()

    def _send_next(self, earliest_ms: float) -> None:
        if (index := next(self._unsent, None)) is not None:
            self._send_at(index, earliest_ms)

    def _send_at(self, index: int, free_ms: float) -> None:
        due_ms = max(free_ms + self._delay_ms[index], self._arrival_ms[index])
        heapq.heappush(self._events, (due_ms, SEND, index, None, None))

    def _send(self, index: int, now_ms: float) -> None:
        self._sent_ms[index] = now_ms
        is_timed = self._is_first[index] and not self._workload.concurrency
        if is_timed:
            self._send_next(now_ms)
        isl, osl, pool = self._isl[index], self._osl[index], self.pools[0]
        request = pool.request(index, isl, osl)
        if request and self._deployment.prefill and osl > 1:
            if decoding := self.pools[1].request(index, isl, osl):
                self._to_decode[index] = decoding
            else:
                request = None
        if request:
            server = pool.route(request)
            wake_ms = server.wake_ms
            server.receive(request, now_ms, is_batched=is_timed)
            if server.wake_ms != wake_ms:
                self._expect(server, pool)
        else:
            self._answer(index, now_ms)

    def _expect(self, server: Server, pool: ServerPool) -> None:
        if server.wake_ms < math.inf:
            heapq.heappush(self._events, (server.wake_ms, WAKE, next(self._serial), server, pool))

    def _deliver(self, delivery: Delivery, server: Server, pool: ServerPool) -> None:
        """A disaggregated request's first token reaches its client from the replica that decodes it."""
        if delivery.finished:
            pool.route.note_finished(server, len(delivery.finished))
        for request in delivery.started:
            self._first_ms[request.index] = delivery.time_ms
        for request in delivery.finished:
            index = request.index
            self._preemptions[index] += request.preemptions
            if pool is self.pools[0]:
                self._cached_tokens[index] = request.cached_tokens or 0
                self._host_cached_tokens[index] = request.host_cached_tokens
            if decoding := self._to_decode.pop(index, None):
                self._transfer(decoding, delivery.time_ms)
            else:
                # Tokens that the host reads together are still sent one after another.
                sending_ms = (request.osl - 1) * self._send_us / 1000
                self._last_ms[index] = max(delivery.time_ms, self._first_ms[index] + sending_ms)
                self._replica[index] = server.number
                self._answer(index, self._last_ms[index])

    def _transfer(self, request: Request, now_ms: float) -> None:
        request.is_transferred = True
        server = self.pools[1].route(request)
        server.enqueue(request, now_ms + _transfer_ms(self._deployment, request.isl))
        self._expect(server, self.pools[1])

    def _answer(self, index: int, now_ms: float) -> None:
        """A session goes on after a turn that was rejected, as if that had been answered at once."""
        if (turn := self._next_turn[index]) >= 0:
            self._send_at(turn, now_ms)
        elif self._workload.concurrency:
            self._send_next(now_ms)
        self._done += 1
        if self._progress and (self._done % PROGRESS_EVERY == 0 or self._done == len(self._isl)):
            self._progress(self._done, len(self._isl))

    def _outcome(self) -> Outcome:
        sent_ms, first_ms, last_ms = map(np.array, (self._sent_ms, self._first_ms, self._last_ms))
        later_tokens = np.where(self._workload.osl > 1, self._workload.osl - 1, np.nan)
        return Outcome(
            sent_ms,
            first_ms - sent_ms,
            (last_ms - first_ms) / later_tokens,
            last_ms - sent_ms,
            np.array(self._cached_tokens),
            np.array(self._host_cached_tokens),
            np.array(self._preemptions),
            np.array(self._replica),
            self.pools,
            self._timeline.samples,
            self._workload.osl,
        )


def _transfer_ms(deployment: Deployment, tokens: int) -> float:
    """Returns the time to send a prompt's cache from a replica that prefills to one that decodes.

    Each GPU sends or receives its own share at once, so the side with the larger share sets the time.
    Pools that fit in one domain of the fast link use it, and others the network. Transfers do not contend.
    """
    device, other = deployment.main.replica.device, deployment.groups[0].replica.device
    is_linked = device == other and deployment.gpus <= device.link_domain_gpus
    gbps = device.link_gbps if is_linked else min(device.network_gbps, other.network_gbps)
    share_bytes = max(group.replica.state_bytes(tokens) for group in deployment.groups)
    return HANDSHAKE_MS + share_bytes / (gbps * 1e6)
