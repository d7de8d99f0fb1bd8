"""Formulas for a replica under even load. They only guide: every answer comes from a simulation."""

from perfdb.serving.deployment import ReplicaGroup
from perfdb.serving.engines.scheduling.request import Batch
from perfdb.serving.workloads.workload import Workload

BATCH_GROWTH = 1.2


class Steady:
    """Counts are those of one attention rank, and all ranks do alike."""

    def __init__(self, group: ReplicaGroup) -> None:
        self._settings = group.settings
        self._budget = group.settings.max_num_batched_tokens * group.replica.parallelism.pp_size
        self._step_model = group.step_model

    def token_ms(self, decodes: int, context_length: float) -> float:
        """The time for each token of so many requests, when no prompt interrupts them."""
        return self._step_ms(Batch(decodes, decodes * context_length)) / self._settings.acceptance_length

    def prefill_ms(self, isl: int, prompts: int = 1, decodes: int = 0, context_length: float = 0) -> float:
        """The steps that prefill so many prompts together, beside these decodes."""
        steps = -(-prompts * isl // self._budget)
        new = -(-isl // steps)
        chunks = [(new, max(0, isl - new) // 2)] * prompts
        return steps * self._step_ms(Batch(decodes, decodes * context_length, chunks, prompts * new))

    def cycle_ms(self, isl: int, osl: int, running: int) -> float:
        """The time to serve each of the running requests once, if their prompts are evenly spread."""
        context_length = isl + osl / 2
        token_ms = self.token_ms(running, context_length)
        prompts = max(1, min(running // osl, self._budget // isl))
        added_ms = self.prefill_ms(isl, prompts)
        if self._settings.mixed_chunk:
            shared_ms = -(-isl // self._budget) * token_ms * self._settings.acceptance_length
            added_ms = self.prefill_ms(isl, prompts, running, context_length) - shared_ms
        return (osl - 1) * token_ms + running / prompts * max(0, added_ms) + token_ms

    def _step_ms(self, batch: Batch) -> float:
        return self._step_model.time([batch]).pace_ms(self._settings.overlap_scheduling)


def requests_in_flight(group: ReplicaGroup, workload: Workload) -> float:
    """Returns how many requests the group's replicas run at the workload's rate, or at most can."""
    isl, osl = round(float(workload.isl.mean())), round(float(workload.osl.mean()))
    steady, ranks = Steady(group), group.count * group.replica.parallelism.attention_dp_size
    most, running = min(group.settings.max_num_seqs, group.capacity(isl + osl // 2)), 1
    while running < most:
        if group.settings.role == "decode":
            life_ms = osl * steady.token_ms(running, isl + osl / 2)
        else:
            life_ms = steady.cycle_ms(isl, osl, running)
        if (in_flight := (workload.requests_per_s or 0) * life_ms / 1000) <= ranks * running:
            return in_flight
        running = int(BATCH_GROWTH * running) + 1
    return ranks * most
