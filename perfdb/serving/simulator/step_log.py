"""What the steps of one group of replicas did: in total, and on request step by step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from perfdb.core.errors import PerfDBError
from perfdb.core.limits import MAX_RECORDED_STEPS
from perfdb.serving.engines.scheduling.request import Batch
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.simulator.runs import StepRun

# What to keep besides the totals: a row for each step, or the span and the batches of each run of like steps.
Record = Literal["steps", "runs"] | None


class StepRow(NamedTuple):
    """Counts are of all the attention ranks that step together."""

    start_ms: float
    replica: int
    tokens: int
    requests: int
    prompt_tokens: int
    decodes: int
    latency_ms: float


@dataclass(slots=True)
class Totals:
    """Over steps of one kind. Counts are those of each step's busiest attention rank."""

    steps: int = 0
    latency_ms: float = 0
    gpu_ms: float = 0
    decodes: int = 0
    context_tokens: float = 0
    chunks: int = 0
    prompt_tokens: int = 0
    cached_tokens: float = 0  # before each chunk, weighted by its new tokens
    prompts: int = 0  # whose last chunk ran


class StepLog:
    def __init__(self, settings: EngineSettings, record: Record) -> None:
        self.decode, self.prefill = Totals(), Totals()
        self.rows: list[StepRow] | None = [] if record == "steps" else None
        self.runs: list[tuple[float, float, Sequence[Batch]]] | None = [] if record == "runs" else None
        self.end_ms = 0.0  # of about the last step
        self._settings = settings

    def add(self, replica: int, run: StepRun, end_ms: float, batches: Sequence[Batch]) -> None:
        batch, steps, self.end_ms = batches[0], run.steps, end_ms
        if len(batches) > 1:
            batch = max(batches, key=lambda each: (each.prompt_tokens, each.decodes))
        totals = self.prefill if batch.chunks else self.decode
        totals.steps += steps
        totals.latency_ms += end_ms - run.begin_ms
        totals.gpu_ms += steps * run.time.gpu_ms
        totals.decodes += steps * batch.decodes
        totals.context_tokens += steps * batch.context_tokens
        if batch.chunks:
            totals.chunks += len(batch.chunks)
            totals.prompt_tokens += batch.prompt_tokens
            for new, cached in batch.chunks:
                totals.cached_tokens += new * cached
            totals.prompts += len(batch.starting)
        elif steps > 1:
            repeats = steps * (steps - 1) / 2
            totals.gpu_ms += repeats * run.time.growth_ms
            totals.context_tokens += repeats * batch.decodes * self._settings.acceptance_length
        if self.runs is not None:
            self.runs.append((run.begin_ms, end_ms, batches))
        if self.rows is not None:
            self._record(self.rows, replica, run, batches)

    def _record(self, rows: list[StepRow], replica: int, run: StepRun, batches: Sequence[Batch]) -> None:
        if len(rows) + run.steps > MAX_RECORDED_STEPS:
            raise PerfDBError(
                f"the simulation has more than the {MAX_RECORDED_STEPS:,} steps that can be recorded; "
                "leave out record_steps, or give fewer requests with num_requests",
                "too_large",
            )
        decodes = sum(batch.decodes for batch in batches)
        prompt_tokens = sum(batch.prompt_tokens for batch in batches)
        tokens = prompt_tokens + decodes * (self._settings.speculative_tokens + 1)
        requests = decodes + sum(len(batch.chunks) for batch in batches)
        start_ms = run.begin_ms
        for step in range(1, run.steps + 1):
            end_ms = run.end_ms(step)
            rows.append(
                StepRow(start_ms, replica, tokens, requests, prompt_tokens, decodes, end_ms - start_ms)
            )
            start_ms = end_ms
