"""A server with a host cache, whose copies take time on each GPU's link to its host.

Each direction of a link carries one copy at a time, in the order of asking, while the GPU computes.
"""

import heapq
import math
from itertools import count
from typing import NamedTuple

from perfdb.serving.cost.step_model import StepModel, StepTime
from perfdb.serving.engines.cache import CacheLayout
from perfdb.serving.engines.scheduling.host_cache import HostCache
from perfdb.serving.engines.scheduling.request import Request
from perfdb.serving.engines.scheduling.scheduler import Scheduler
from perfdb.serving.simulator.runs import StepRun
from perfdb.serving.simulator.server import Server
from perfdb.serving.simulator.step_log import StepLog

# vLLM's blog post on its offloading connector measures 50 GB/s each way on an H100, whose link has 64.
LINK_EFFICIENCY = 50 / 64
EMPTY_STEP_MS = 1.15  # vLLM sleeps for a millisecond after a step that only asks after its copies


class Copy(NamedTuple):
    request: Request
    begin_ms: float
    end_ms: float


class HostLink:
    """That of one attention rank. Its GPUs copy their shares at once, each over a link of its own."""

    def __init__(self, layout: CacheLayout, host: HostCache) -> None:
        self.host, self._layout, self._token_bytes = host, layout, layout.state.token_bytes
        self._load_submit_ms, self._write_submit_ms = layout.submit_ms()
        peak_ms_a_byte = 1e-6 / layout.replica.device.host_link_gbps
        self._ms_a_byte = peak_ms_a_byte / LINK_EFFICIENCY
        if (
            measured := layout.settings.host_copy_gbps
        ):  # that is of a lone load, so it includes the submitting
            submit_ms_a_byte = self._load_submit_ms / layout.block_bytes
            self._ms_a_byte = max(1e-6 / measured - submit_ms_a_byte, min(peak_ms_a_byte, 1e-6 / measured))
        self._write_ms = layout.block_bytes * self._ms_a_byte
        self._loads_end_ms = self._writes_end_ms = -math.inf

    def load(self, asked_ms: float) -> tuple[float, list[Copy]]:
        """Loads what the host cache has been asked for. Returns the host's time to submit that, too."""
        submit_ms, copies, state = 0.0, [], self._layout.state
        for request, blocks, written_ms in self.host.loads:
            submit_ms += blocks * self._load_submit_ms
            begin_ms = max(asked_ms + submit_ms, self._loads_end_ms, written_ms)
            tokens = blocks * self._layout.settings.block_size
            size = tokens * self._token_bytes
            if not self._layout.is_uniform:
                size += state.window_bytes(tokens, 0) + state.recurrent_bytes
            self._loads_end_ms = begin_ms + size * self._ms_a_byte
            copies.append(Copy(request, begin_ms, self._loads_end_ms))
        self.host.loads.clear()
        return submit_ms, copies

    def write(self, computed_ms: float) -> float:
        """Writes what the host cache has taken in. Returns the host's time to submit that."""
        host, blocks = self.host, self.host.unwritten_blocks
        self._writes_end_ms = max(self._writes_end_ms, computed_ms) + blocks * self._write_ms
        for run in host.unwritten:
            run.written_ms = self._writes_end_ms
        host.unwritten.clear()
        host.unwritten_blocks = 0
        return blocks * self._write_submit_ms

    @property
    def room_ms(self) -> float:
        """Returns when less than a whole cache is left to write. No block is reused before it is written."""
        return self._writes_end_ms - self._layout.blocks * self._write_ms


class OffloadingServer(Server):
    """A step waits for its prompts' loads layer by layer, unless the engine loads ahead.

    One that does asks after its loads once it has launched a step, and hears the answer with that step's
    tokens. With overlap it has by then formed the next batch, so a load ends two batches before it is used.
    """

    def __init__(
        self, number: int, ranks: list[Scheduler], step_model: StepModel, log: StepLog, layout: CacheLayout
    ) -> None:
        super().__init__(number, ranks, step_model, log)
        self._links = {rank: HostLink(layout, rank.host) for rank in ranks if rank.host}
        self._layers = layout.replica.layers
        self._loads: list[tuple[float, int, Scheduler, Request]] = []  # a heap of those ahead, by their ends
        self._serial = count()
        self._submit_ms = 0.0  # for the last step's writes, which the next step submits
        self._room_ms = -math.inf
        self._launching_ms = 0.0  # from forming a step of the run to asking after the loads
        self._asked_ms = self._heard_ms = -math.inf  # the last asking, and the last that has been answered
        self._retry_ms = math.inf  # when to form another batch, after an empty one

    def _begin(self, now_ms: float) -> StepRun | None:
        lag, loads = int(self._overlap), self._loads
        if not self._run:  # empty steps have since submitted the writes, and asked after the loads
            self._submit_ms, self._asked_ms = 0, now_ms - EMPTY_STEP_MS
            self._heard_ms = self._asked_ms - lag * EMPTY_STEP_MS
        while loads and loads[0][0] <= self._heard_ms:
            _, _, rank, request = heapq.heappop(loads)
            rank.finish_load(request)
        batches = self._batches = [rank.schedule() for rank in self._busy]
        time = None
        for batch in batches:
            if batch.decodes or batch.chunks:
                time = self._step_model.time(batches)
                break
        submitted_ms, free_ms = self._submit_copies(now_ms, time)
        if time is None:
            has_preempted = any(batch.has_preempted for batch in batches)
            heard_ms = loads[0][0] + (1.5 + lag) * EMPTY_STEP_MS if loads and not has_preempted else now_ms
            self._retry_ms = max(submitted_ms + EMPTY_STEP_MS, heard_ms)
            return None
        run, self._retry_ms = self._run_of(time, submitted_ms, free_ms), math.inf
        self._launching_ms = run.launched_ms - submitted_ms
        if loads and run.steps > 1:
            if loads[0][0] <= run.launched_ms:
                run.steps = 1 + lag * (loads[0][0] > self._asked_ms)
            else:
                run.cut(loads[0][0] - self._launching_ms, more_steps=1 + lag)
        return run

    def _submit_copies(self, now_ms: float, time: StepTime | None) -> tuple[float, float]:
        """Returns when the host is done with that, and from when the GPU can run the step with no pause."""
        now_ms, self._submit_ms = now_ms + self._submit_ms, 0
        submitted_ms, free_ms = now_ms, max(self._gpu_free_ms, self._room_ms)
        for rank in self._busy:
            if not (link := self._links[rank]).host.loads:
                continue
            preparing_ms = time.host_ms if time else 0  # the batch's inputs go first
            submit_ms, copies = link.load(now_ms + preparing_ms)
            submitted_ms = max(submitted_ms, now_ms + submit_ms)
            if rank.LOADS_AHEAD:
                for request, _, end_ms in copies:
                    heapq.heappush(self._loads, (end_ms, next(self._serial), rank, request))
            elif time:  # the first layer waits for its blocks, and so does the last
                begin_ms, end_ms, share = copies[0].begin_ms, copies[-1].end_ms, 1 / self._layers
                first_layer_ms = begin_ms + share * (end_ms - begin_ms)
                free_ms = max(free_ms, first_layer_ms, end_ms - (1 - share) * time.gpu_ms)
        return submitted_ms, free_ms

    def _complete(self, run: StepRun) -> tuple[list[Request], list[Request]]:
        done, steps = super()._complete(run), run.steps
        before_ms, self._asked_ms = self._asked_ms, run.launched_ms
        if steps > 1:
            before_ms = run.ready_ms(steps - 2) + self._launching_ms if steps > 2 else run.launched_ms
            self._asked_ms = run.ready_ms(steps - 1) + self._launching_ms
        self._heard_ms = before_ms if self._overlap else self._asked_ms
        for rank in self._busy:
            if (link := self._links[rank]).host.unwritten_blocks:
                self._submit_ms = max(self._submit_ms, link.write(self._gpu_free_ms))
                self._room_ms = max(self._room_ms, link.room_ms)
        return done

    def _idle_until(self) -> float:
        return min(super()._idle_until(), max(self._gpu_free_ms, self._retry_ms))
