"""The kernels of a simulation's mean step of each kind, priced from the tables themselves."""

from typing import NamedTuple

from perfdb.serving.cost.costs import Costs
from perfdb.serving.engines.scheduling.request import Batch
from perfdb.serving.models.kernel_calls.calls import Phase
from perfdb.serving.simulator.pool import ServerPool
from perfdb.serving.simulator.step_log import Totals


class MeanStep(NamedTuple):
    phase: Phase
    pool: ServerPool
    totals: Totals
    batch: Batch  # one microbatch
    costs: Costs  # of that


def mean_steps(pools: list[ServerPool]) -> list[MeanStep]:
    found = []
    for pool in pools:
        kinds: dict[Phase, Totals] = {"prefill": pool.log.prefill, "decode": pool.log.decode}
        for phase, totals in kinds.items():
            if totals.steps:
                batch = _mean_microbatch(totals, pool.group.replica.parallelism.pp_size)
                found.append(MeanStep(phase, pool, totals, batch, pool.group.step_model.explain(batch)))
    return found


def extrapolated_share(steps: list[MeanStep]) -> float:
    """Of all the time that the GPUs spent."""
    beyond_ms = sum(step.totals.gpu_ms * float(step.costs.extrapolated_share[0]) for step in steps)
    return beyond_ms / sum(step.totals.gpu_ms for step in steps)


def _mean_microbatch(totals: Totals, stages: int) -> Batch:
    microbatches = totals.steps * stages
    batch = Batch()
    if totals.decodes:
        batch.decodes = max(1, round(totals.decodes / microbatches))
        batch.context_tokens = batch.decodes * round(totals.context_tokens / totals.decodes)
    if totals.chunks:
        chunk = (
            round(totals.prompt_tokens / totals.chunks),
            round(totals.cached_tokens / totals.prompt_tokens),
        )
        batch.chunks = [chunk] * max(1, round(totals.chunks / microbatches))
        batch.prompt_tokens = len(batch.chunks) * chunk[0]
    return batch
