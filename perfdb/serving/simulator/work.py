"""A bound on the work of a simulation, and on that of all the simulations of one call.

No limit on the fields can give one, since preemptions, long prefixes and many attention ranks each multiply
the work. So it is counted as it is done, in batches of one attention rank. No clock is read, and so a query
always gets the same verdict.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice

from perfdb.core.errors import PerfDBError
from perfdb.core.limits import (
    BASE_BATCHES,
    BASE_PROMPT_STEPS,
    BATCHES_A_REQUEST,
    MAX_BATCHES,
    MAX_CALL_BATCHES,
    MAX_PROMPT_STEPS,
    PROMPT_STEPS_A_REQUEST,
)
from perfdb.serving.engines.scheduling.scheduler import Scheduler
from perfdb.serving.simulator.pool import ServerPool
from perfdb.serving.simulator.server import Server
from perfdb.serving.workloads.workload import Workload

SAMPLE_EVERY = 31  # wakings of a server; a prime, so as not to fall in step with a pattern of them
# Each of these costs about as much as forming one batch.
IDLE_RANKS = 10  # that a server looks at
SPANS = 16  # of a shared prefix, that a cache walks
SCANNED_REQUESTS = 32  # that a scheduler goes through
SET_UP_REQUESTS = 4  # of a load, however soon its run ends
PROJECT_AFTER = 0.02  # of a limit; by then the pace so far tells the whole, to within the next factor
PROJECTION_ERROR = 1.5


@dataclass
class Budget:
    prompt_steps: int  # of each simulation
    batches: int  # of each simulation
    spent: float = 0  # by all of them


@dataclass
class Work:
    most: float
    batches: float = 0


_budget: ContextVar[Budget | None] = ContextVar("budget", default=None)
_work: ContextVar[Work | None] = ContextVar("work", default=None)


@contextmanager
def metered(most: float = math.inf) -> Iterator[Work]:
    """Adds up the work of the simulations that run within it, and refuses them once that is over `most`."""
    token = _work.set(work := Work(most))
    try:
        yield work
    finally:
        _work.reset(token)


def check_call(batches: float) -> None:
    """Refuses a call whose simulations have taken so much work in all."""
    if batches > MAX_CALL_BATCHES:
        raise PerfDBError(
            f"the simulations of this call would take over {MAX_CALL_BATCHES:,} batches in all; "
            "give fewer requests, devices or engines",
            "too_large",
        )


@contextmanager
def shared_budget(prompt_steps: int, batches: int) -> Iterator[None]:
    """The simulations that run within it each have these limits, and together that of one call."""
    token = _budget.set(Budget(min(prompt_steps, MAX_PROMPT_STEPS), batches))
    try:
        yield
    finally:
        _budget.reset(token)


def _budget_of(requests: int) -> Budget:
    return Budget(
        min(MAX_PROMPT_STEPS, BASE_PROMPT_STEPS + PROMPT_STEPS_A_REQUEST * requests),
        min(MAX_BATCHES, BASE_BATCHES + BATCHES_A_REQUEST * requests),
    )


class Meter:
    """It counts one simulation's work, and refuses as soon as it can tell that a limit would be passed."""

    def __init__(self, pools: Sequence[ServerPool], workload: Workload) -> None:
        self._budget = _budget.get() or _budget_of(len(workload))
        self._pools, self._requests, self._output_tokens = pools, len(workload), int(workload.osl.sum())
        self._spent, self._work = 0.0, _work.get() or Work(math.inf)
        self._work.batches += len(workload) / SET_UP_REQUESTS
        settings, ranks = pools[0].group.settings, [len(pool.servers[0].ranks) for pool in pools]
        cache_tokens, self._token_budget = (
            pools[0].layout.blocks * settings.block_size,
            settings.max_num_batched_tokens,
        )
        # What a turn repeats is taken to be cached, and counts as recomputed where it is not.
        new_tokens = workload.isl - workload.repeated_tokens * settings.reuses(workload)
        self._prompt_tokens = int(new_tokens[workload.isl <= cache_tokens].sum())
        self._check_prompts(self._prompt_tokens)
        self._prompt_batches = ranks[0] * self._prompt_tokens / self._token_budget
        if len(workload) * max(ranks) > IDLE_RANKS * self._budget.batches:
            raise self._refusal()  # each request is dealt to the idlest rank

    def sample(self, server: Server, done: int) -> None:
        """Takes this waking of a server to be like the last SAMPLE_EVERY. So many requests are `done`."""
        batches = 0.0
        for rank in server.ranks:
            for request in rank.chunked:
                self._check_prompts(request.isl + request.generated - request.computed)
            batches += SAMPLE_EVERY * _batches(rank) + rank.scanned / SCANNED_REQUESTS
            rank.scanned = 0
        self._spent += batches
        self._budget.spent += batches
        self._work.batches += batches
        share = max(PROJECT_AFTER, PROJECTION_ERROR * self._progress(done))
        recomputed = sum(pool.log.prefill.prompt_tokens for pool in self._pools) - self._prompt_tokens
        self._check_prompts(int(recomputed / share))
        if max(self._spent, (self._spent - self._prompt_batches) / share) > self._budget.batches:
            raise self._refusal()
        if self._work.batches > self._work.most:
            raise self._refusal()
        check_call(self._budget.spent)

    def _progress(self, done: int) -> float:
        """Returns the share of the run that is over, erring high. The log counts a step's busiest rank."""
        pool = self._pools[-1]
        decodes = (pool.log.decode.decodes + pool.log.prefill.decodes) * len(pool.servers[0].ranks)
        return max(
            done / self._requests, decodes * pool.group.settings.acceptance_length / self._output_tokens
        )

    def _check_prompts(self, tokens: int) -> None:
        """Unlike decodes, the steps of a prompt cannot be jumped over."""
        if (steps := tokens // self._token_budget) > self._budget.prompt_steps:
            raise PerfDBError(
                f"the prompts, with those recomputed after a preemption, take at least {steps:,} steps of "
                f"{self._token_budget:,} tokens, which does not fit the limit of "
                f"{self._budget.prompt_steps:,}; give fewer requests, or a larger max_num_batched_tokens",
                "too_large",
            )

    def _refusal(self) -> PerfDBError:
        return PerfDBError(
            f"these {self._requests:,} requests would take over {self._budget.batches:,} batches to "
            "simulate; give fewer with num_requests. Many attention ranks, a small token budget, "
            "long shared prefixes and preemptions all add batches",
            "too_large",
        )


def _batches(rank: Scheduler) -> float:
    spans = sum(len(request.shared) for request in (*rank.chunked, *islice(rank.waiting, 1)))
    is_busy = rank.running or rank.waiting
    return (1 if is_busy else 1 / IDLE_RANKS) + spans / SPANS
