"""How long a step takes on the GPUs and on the host, given the batch of each attention rank."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from perfdb.serving.cost.costs import Costs
from perfdb.serving.cost.overheads import Overheads
from perfdb.serving.cost.step_cost import StepCost
from perfdb.serving.engines.scheduling.request import Batch
from perfdb.serving.engines.settings import EngineSettings


class StepTime(NamedTuple):
    gpu_ms: float
    host_ms: float  # scheduling and preparing, before the first kernel
    launch_ms: float  # launching kernel by kernel, while the GPU runs them; 0 under a CUDA graph
    growth_ms: float = 0  # of gpu_ms with each repeat of a step of decodes, as their contexts grow
    linear_steps: float = 1  # the steps for which that growth holds

    def pace_ms(self, overlap: bool) -> float:
        """From one such step to the next, in a long row of them."""
        return max(self.gpu_ms + (0 if overlap else self.host_ms), self.host_ms + self.launch_ms)


class StepModel:
    """All that the simulator knows of cost. Attention ranks wait for the slowest.

    With pipeline parallelism a step is one turn of the pipeline: the batch is split into a microbatch a
    stage, and takes as long as the largest of them takes to pass all the stages.
    """

    def __init__(self, cost: StepCost, settings: EngineSettings, overheads: Overheads) -> None:
        self._cost, self._settings, self.overheads = cost, settings, overheads
        self.tables = cost.tables
        replica = cost.replica
        self._stages = replica.parallelism.pp_size
        self._query_tokens = settings.speculative_tokens + 1
        self.sync_ms = (
            replica.collectives_per_step * math.log2(replica.joined_gpus) * overheads.sync_us / 1000
        )
        self._launch_ms = replica.layers * overheads.launch_ms
        self._launch_ms += replica.expert_layers * overheads.expert_launch_ms
        self._decode_times: dict[int, tuple[float, float]] = {}

    def with_overheads(self, overheads: Overheads) -> "StepModel":
        return StepModel(self._cost, self._settings, overheads)

    def explain(self, batch: Batch) -> Costs:
        """Returns the kernels of one microbatch with equal chunks, priced from the tables themselves."""
        return self._cost.explain(batch)

    def time(self, batches: Sequence[Batch]) -> StepTime:
        decodes = sequences = prompt_tokens = 0
        attention_ms, slope, length = 0.0, 0.0, math.inf
        for batch in batches:
            sequences = max(sequences, batch.decodes + len(batch.chunks))
            prompt_tokens += batch.prompt_tokens
            if batch.decodes:
                microbatch = -(-batch.decodes // self._stages)
                decodes = max(decodes, microbatch)
                line = self._cost.decodes.line(microbatch, batch.context_tokens / batch.decodes)
                length = min(length, line.length)
                if line.value >= attention_ms:
                    attention_ms, slope = line.value, line.slope
        overheads = self.overheads
        host_ms = overheads.step_ms + sequences * overheads.sequence_us / 1000
        tokens_ms, launch_ms = self._decode_times.get(decodes) or self._time_decodes(decodes)
        gpu_ms = overheads.decode_scale * tokens_ms + overheads.attention_scale * attention_ms
        gpu_ms += overheads.gap_ms + self.sync_ms
        if prompt_tokens:
            whole_ms, launch_ms = self._time_prompts(batches)
            added_ms = max(0, whole_ms - tokens_ms)
            return StepTime(gpu_ms + overheads.prefill_scale * added_ms, host_ms, launch_ms)
        tokens_a_step = self._settings.acceptance_length
        growth_ms = overheads.attention_scale * slope * tokens_a_step
        return StepTime(gpu_ms, host_ms, launch_ms, growth_ms, length // tokens_a_step + 1)

    def _time_decodes(self, decodes: int) -> tuple[float, float]:
        """The kernels other than attention, and their launch. With no decodes, the weights are still read."""
        tokens = max(1, decodes * self._query_tokens)
        padded, launch_ms = self._launched(tokens, self._settings.max_graph_tokens)
        times = self._cost.decode_tokens[padded] + self._cost.logits[tokens], launch_ms
        self._decode_times[decodes] = times
        return times

    def _time_prompts(self, batches: Sequence[Batch]) -> tuple[float, float]:
        """Of a step with prompts: all kernels but the decodes' attention, and their launch."""
        cost, stages = self._cost, self._stages
        most_tokens = all_tokens = 0
        attention_ms = logits_ms = 0.0
        for batch in batches:
            tokens = -(-batch.decodes // stages) * self._query_tokens
            if batch.chunks:
                prompt_tokens = batch.prompt_tokens if stages == 1 else self._largest_microbatch(batch)
                share = prompt_tokens / batch.prompt_tokens
                attention_ms = max(attention_ms, share * cost.prompts_ms(batch.chunks))
                logits_ms = max(logits_ms, cost.logits[tokens + -(-len(batch.chunks) // stages)])
                tokens += prompt_tokens
            most_tokens = max(most_tokens, tokens)
            all_tokens += tokens
        padded, launch_ms = self._launched(most_tokens, self._settings.max_graph_prompt_tokens)
        tokens_ms = cost.prefill_tokens[padded]
        if len(batches) > 1 and launch_ms:  # a graph pads every rank to the busiest
            mean_tokens = -(-all_tokens // len(batches))
            tokens_ms += cost.pooled_prefill_tokens[mean_tokens] - cost.pooled_prefill_tokens[padded]
        return tokens_ms + attention_ms + logits_ms, launch_ms

    def _largest_microbatch(self, batch: Batch) -> int:
        """Its prompt tokens. A chunk is split only if it exceeds one microbatch's budget."""
        longest = min(max(new for new, _ in batch.chunks), self._settings.max_num_batched_tokens)
        return max(longest, -(-batch.prompt_tokens // self._stages))

    def _launched(self, tokens: int, max_graph_tokens: int) -> tuple[int, float]:
        if tokens <= max_graph_tokens:
            return self._settings.padded(tokens), 0
        return tokens, self._launch_ms
