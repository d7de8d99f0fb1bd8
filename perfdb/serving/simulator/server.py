"""Attention ranks that step together, with the front end that feeds them."""

import heapq
import math
from dataclasses import dataclass

from perfdb.core.fields import MAX_SIZE
from perfdb.serving.cost.step_model import StepModel, StepTime
from perfdb.serving.engines.scheduling.request import Batch, Request
from perfdb.serving.engines.scheduling.scheduler import Scheduler
from perfdb.serving.simulator.runs import PromptStep, StepRun
from perfdb.serving.simulator.step_log import StepLog
from perfdb.serving.simulator.token_log import TokenLog


@dataclass(slots=True)
class Delivery:
    """The requests whose first token, and whose last, leave the engine at this time."""

    time_ms: float
    started: list[Request]
    finished: list[Request]


class Server:
    """It runs one batch, or one run of like batches, from each call of `wake` to the next."""

    def __init__(self, number: int, ranks: list[Scheduler], step_model: StepModel, log: StepLog) -> None:
        self.number, self.ranks = number, ranks
        self.wake_ms = math.inf
        self.load = 0  # requests that it has been sent and has not finished
        self.received = 0
        self._step_model, self._overheads, self._log = step_model, step_model.overheads, log
        self._overlap = ranks[0].settings.overlap_scheduling
        self._inbox: list[tuple[float, int, Request]] = []  # a heap, by when the scheduler can see each
        self._last_sent_ms = self._tokenized_ms = self._visible_ms = -math.inf
        self._gpu_free_ms = self._delivered_ms = -math.inf
        self._backlog_ms = 0.0  # by which the front end lags the engine; a new request waits as long
        self._run: StepRun | None = None
        self._busy: list[Scheduler] = []
        self._batches: list[Batch] = []
        self.token_logs = {rank: TokenLog() for rank in ranks}

    def receive(self, request: Request, sent_ms: float, is_batched: bool) -> None:
        """A client's request, which first passes the front end.

        With `is_batched`, requests sent at one instant are one call, and reach the scheduler together.
        """
        overheads = self._overheads
        accepting_ms = overheads.accept_ms + request.isl * overheads.tokenize_us / 1000
        heard_ms = min(sent_ms + self._backlog_ms, max(sent_ms, self._delivered_ms))
        self._tokenized_ms = max(self._tokenized_ms, heard_ms) + accepting_ms
        if not (is_batched and sent_ms == self._last_sent_ms):
            self._last_sent_ms, self._visible_ms = sent_ms, self._tokenized_ms + overheads.request_ms
        self.enqueue(request, self._visible_ms)

    def enqueue(self, request: Request, visible_ms: float) -> None:
        self.load += 1
        self.received += 1
        heapq.heappush(self._inbox, (visible_ms, self.received, request))
        if run := self._run:
            run.cut(visible_ms)
            self.wake_ms = run.ready_ms(run.steps)
        else:
            self.wake_ms = self._idle_until()

    def wake(self) -> Delivery:
        """Complete the last run, and begin the next."""
        now_ms = self.wake_ms
        last, last_busy, last_batches = self._run, self._busy, self._batches
        started, finished = self._complete(last) if last else ([], [])
        while self._inbox and self._inbox[0][0] <= now_ms:
            rank, request = self._next_rank(), heapq.heappop(self._inbox)[2]
            rank.waiting.append(request)
            self.token_logs[rank].requests.append(request.index)
        self._busy = [rank for rank in self.ranks if rank.running or rank.waiting or rank.loading]
        read_ms = self._gpu_free_ms
        run = self._run = self._begin(now_ms) if self._busy else None
        if run:
            self.wake_ms = run.ready_ms(run.steps)
            # The host reads a step's tokens only once it has launched the next.
            if self._overlap and run.launched_ms > read_ms:
                read_ms = run.launched_ms
        else:
            self.wake_ms = self._idle_until()
        if last:
            self._send_tokens(last, read_ms, last_busy, last_batches)
        for rank in self._busy:
            if rank.waiting and rank.has_preempted:
                self.token_logs[rank].note_preempted(rank.waiting)
        return Delivery(self._delivered_ms, started, finished)

    def _idle_until(self) -> float:
        return max(self._gpu_free_ms, self._inbox[0][0]) if self._inbox else math.inf

    def _begin(self, now_ms: float) -> StepRun | None:
        """Returns None if no rank has anything to compute yet."""
        self._batches = [rank.schedule() for rank in self._busy]
        return self._run_of(self._step_model.time(self._batches), now_ms, self._gpu_free_ms)

    def _run_of(self, time: StepTime, formed_ms: float, free_ms: float) -> StepRun:
        steps = MAX_SIZE
        for batch in self._batches:
            if batch.chunks:
                return PromptStep(time, formed_ms, free_ms, self._overlap)
            if not batch.repeats:
                steps = 1
        for rank in self._busy:
            if steps > 1 and (own := rank.repeatable_steps()) < steps:
                steps = own
        run = StepRun(time, formed_ms, free_ms, self._overlap, steps)
        if self._inbox:
            run.cut(self._inbox[0][0])
        return run

    def _complete(self, run: StepRun) -> tuple[list[Request], list[Request]]:
        self._gpu_free_ms = run.end_ms(run.steps)
        self._log.add(self.number, run, self._gpu_free_ms, self._batches)
        started, finished = self._busy[0].complete(run.steps)
        for rank in self._busy[1:]:
            more_started, more_finished = rank.complete(run.steps)
            started += more_started
            finished += more_finished
        self.load -= len(finished)
        return started, finished

    def _send_tokens(
        self, run: StepRun, read_ms: float, ranks: list[Scheduler], batches: list[Batch]
    ) -> None:
        """The front end detokenises and sends one token after another, so quick, large steps outrun it."""
        send_ms, free_ms, steps = run.time.send_ms, self._delivered_ms, run.steps
        sent_ms, queued_ms = read_ms + send_ms, free_ms + steps * send_ms
        first_ms = second_last_ms = last_ms = sent_ms if sent_ms > queued_ms else queued_ms
        if steps > 1:
            ended_ms = run.end_ms(1)
            first_ms = (ended_ms if ended_ms > free_ms else free_ms) + send_ms
            sent_ms, queued_ms = run.end_ms(steps - 1) + send_ms, first_ms + (steps - 2) * send_ms
            second_last_ms = sent_ms if sent_ms > queued_ms else queued_ms
            if second_last_ms + send_ms > last_ms:
                last_ms = second_last_ms + send_ms
        self._delivered_ms, self._backlog_ms = last_ms, last_ms - read_ms - send_ms
        for place, rank in enumerate(ranks):
            self.token_logs[rank].add(batches[place], steps, first_ms, second_last_ms, last_ms)

    def _next_rank(self) -> Scheduler:
        if len(self.ranks) == 1 or self.ranks[0].DEALS_IN_TURN:
            return self.ranks[(self.received - len(self._inbox)) % len(self.ranks)]
        return min(self.ranks, key=lambda rank: rank.running + len(rank.waiting) + rank.loading)
