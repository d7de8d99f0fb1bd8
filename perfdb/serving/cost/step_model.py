"""How long a step takes on the GPUs and on the host, given the batch of each attention rank."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from perfdb.serving.cost.correction import Correction
from perfdb.serving.cost.costs import Costs
from perfdb.serving.cost.step_cost import StepCost
from perfdb.serving.engines.scheduling.request import Batch
from perfdb.serving.engines.settings import EngineSettings

# FlashAttention sizes its tiles for the longest query of a step. Up to this length, they still suit decodes.
DECODE_TILE_TOKENS = 16


class StepTime(NamedTuple):
    gpu_ms: float
    host_ms: float  # scheduling and preparing, before the first kernel
    launch_ms: float  # launching kernel by kernel, while the GPU runs them; 0 under one CUDA graph
    send_ms: float  # from reading the step's tokens to having sent them
    growth_ms: float = 0  # of gpu_ms with each repeat of a step of decodes, as their contexts grow
    linear_steps: float = 1  # the steps for which that growth holds
    queued_ms: float = math.inf  # the GPU's time on as many kernels as CUDA's queue holds

    def pace_ms(self, overlap: bool) -> float:
        """Returns the time from one such step's tokens to the next's, in a long row of them."""
        return max(
            self.gpu_ms + (0 if overlap else self.host_ms), self.host_ms + self.launch_ms, self.send_ms
        )


class StepModel:
    """All that the simulator knows of cost: a prior's kernel times, under a correction.

    A step is launched in one of three ways. Decodes alone are one CUDA graph. A small step with a prompt runs
    piecewise graphs, between which the host launches attention. A larger step is launched kernel by kernel.

    Attention ranks wait for the slowest. With pipeline parallelism a step is one turn of the pipeline: the
    batch is split into a microbatch a stage, and takes as long as the largest takes to pass all the stages.
    """

    def __init__(self, cost: StepCost, settings: EngineSettings, correction: Correction) -> None:
        self._cost, self._settings, self.correction = cost, settings, correction
        self.overheads, self._curves = overheads, _ = correction
        self.tables, replica = cost.tables, cost.replica
        self.overlaps, self._stages = settings.overlap_scheduling, replica.parallelism.pp_size
        self._query_tokens, self._tokens_a_step = settings.speculative_tokens + 1, settings.acceptance_length
        doublings = math.log2(replica.joined_gpus)
        self.sync_ms = replica.collectives_per_step * doublings * overheads.sync_us / 1000
        self._fixed_ms = overheads.gap_ms + self.sync_ms
        self._eager_ms = replica.layers * overheads.launch_ms
        self._eager_ms += replica.expert_layers * overheads.expert_launch_ms
        self._piecewise_ms = replica.layers * overheads.piecewise_launch_ms
        self._recurrent_ms = replica.architecture.recurrent_layers * overheads.recurrent_launch_ms
        self._decode_times: dict[int, tuple[float, float]] = {}

    def corrected(self, correction: Correction) -> "StepModel":
        return StepModel(self._cost, self._settings, correction)

    def explain(self, batch: Batch) -> Costs:
        """Returns the kernels of one microbatch with equal chunks, as the prior prices them."""
        return self._cost.explain(batch)

    def time(self, batches: Sequence[Batch]) -> StepTime:
        """This runs for every batch, so comparisons stand in for calls of `max`."""
        overheads = self.overheads
        decodes = sequences = prompt_tokens = 0
        attention_ms, slope, length = 0.0, 0.0, math.inf
        for batch in batches:
            if (count := batch.decodes + len(batch.chunks)) > sequences:
                sequences = count
            prompt_tokens += batch.prompt_tokens
            if batch.decodes:
                if (microbatch := -(-batch.decodes // self._stages)) > decodes:
                    decodes = microbatch
                context = batch.context_tokens
                if batch.shared_tokens:
                    context -= self._saved_tokens(batch, microbatch)
                value, growth, reach = self._cost.decodes.line(microbatch, context / batch.decodes)
                scale = overheads.attention_scale * self._curves.attention.at(context)
                if reach < length:
                    length = reach
                if scale * value >= attention_ms:
                    attention_ms, slope = scale * value, scale * growth
        host_ms = overheads.step_ms + sequences * overheads.sequence_us / 1000
        send_ms = sequences * overheads.send_us / 1000
        if prompt_tokens:
            gpu_ms, launch_ms = self._time_prompts(batches)
            gpu_ms += attention_ms * (overheads.mixed_scale if _has_long_chunk(batches) else 1)
            gpu_ms += self._fixed_ms
            queued_ms = gpu_ms * overheads.launch_lead_ms / launch_ms if launch_ms else math.inf
            return StepTime(gpu_ms, host_ms, launch_ms, send_ms, 0, 1, queued_ms)
        gpu_ms, launch_ms = self._decode_times.get(decodes) or self._time_decodes(decodes)
        gpu_ms += attention_ms + self._fixed_ms
        tokens = self._tokens_a_step
        return StepTime(gpu_ms, host_ms, launch_ms, send_ms, slope * tokens, length // tokens + 1)

    @property
    def has_measured_sharing(self) -> bool:
        return self._cost.has_measured_sharing

    def _saved_tokens(self, batch: Batch, microbatch: int) -> float:
        """Returns how much shorter the unshared contexts are that would take as long as the batch's.

        Any kernel finds repeated keys in L2 in good part. Where its rows have measured sharing, they are
        asked for the equal groups that have as many distinct and repeated tokens as the batch.
        """
        cached = batch.context_tokens - batch.decodes
        if not (self._cost.has_measured_sharing and batch.prefix_tokens):
            return (1 - self.overheads.shared_scale) * min(batch.shared_tokens, cached)
        in_prefixes = batch.shared_tokens + batch.prefix_tokens
        prefix_len = max(1, min(in_prefixes, cached) / batch.decodes)
        group_size = max(1, min(in_prefixes / batch.prefix_tokens / self._stages, microbatch))
        return batch.decodes * (prefix_len - self._cost.prefix_cost(microbatch, prefix_len, group_size))

    def _time_decodes(self, decodes: int) -> tuple[float, float]:
        """Returns the time of the kernels other than attention, and that of their launch."""
        tokens = max(1, decodes * self._query_tokens)
        has_graph = tokens <= self._settings.max_graph_tokens
        padded = self._settings.padded(tokens) if has_graph else tokens
        scale = self.overheads.decode_scale * self._curves.decode.at(padded)
        gpu_ms = scale * (self._cost.decode_tokens[padded] + self._cost.logits[tokens])
        times = self._decode_times[decodes] = gpu_ms, 0 if has_graph else self._eager_ms
        return times

    def _time_prompts(self, batches: Sequence[Batch]) -> tuple[float, float]:
        """Returns the time of all kernels but the decodes' attention, and that of their launch."""
        cost, stages, overheads = self._cost, self._stages, self.overheads
        most_tokens = all_tokens = 0
        attention_ms = logits_ms = 0.0
        for batch in batches:
            tokens = -(-batch.decodes // stages) * self._query_tokens
            if batch.chunks:
                prompt_tokens = batch.prompt_tokens if stages == 1 else self._largest_microbatch(batch)
                share = prompt_tokens / batch.prompt_tokens
                factor = self._curves.prompt_attention.at(batch.prompt_tokens / len(batch.chunks))
                if (own_ms := factor * share * cost.prompts_ms(batch.chunks)) > attention_ms:
                    attention_ms = own_ms
                if (own_ms := cost.logits[tokens + -(-len(batch.chunks) // stages)]) > logits_ms:
                    logits_ms = own_ms
                tokens += prompt_tokens
            if tokens > most_tokens:
                most_tokens = tokens
            all_tokens += tokens
        has_graphs = most_tokens <= self._settings.max_graph_prompt_tokens
        padded = self._settings.padded(most_tokens) if has_graphs else most_tokens
        tokens_ms = cost.prefill_tokens[padded] + logits_ms
        if len(batches) > 1 and not has_graphs:  # a graph pads every rank to the busiest
            mean_tokens = -(-all_tokens // len(batches))
            tokens_ms += cost.pooled_prefill_tokens[mean_tokens] - cost.pooled_prefill_tokens[padded]
        gpu_ms = overheads.prefill_scale * self._curves.prefill.at(padded) * tokens_ms
        gpu_ms += overheads.prompt_attention_scale * attention_ms
        return gpu_ms, self._recurrent_ms + (self._piecewise_ms if has_graphs else self._eager_ms)

    def _largest_microbatch(self, batch: Batch) -> int:
        """Returns its prompt tokens. A chunk is split only if it exceeds one microbatch's budget."""
        longest = min(max(new for new, _ in batch.chunks), self._settings.max_num_batched_tokens)
        return max(longest, -(-batch.prompt_tokens // self._stages))


def _has_long_chunk(batches: Sequence[Batch]) -> bool:
    for batch in batches:
        for new, _ in batch.chunks:
            if new > DECODE_TILE_TOKENS:
                return True
    return False
