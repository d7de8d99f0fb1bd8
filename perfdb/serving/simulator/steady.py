"""Formulas for a replica under even load. They only prune a search: every answer comes from a simulation."""

from perfdb.serving.deployment import ReplicaGroup
from perfdb.serving.engines.scheduling.request import Batch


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
