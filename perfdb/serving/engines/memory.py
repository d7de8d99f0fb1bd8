"""How a GPU's memory is divided among weights, workspace and cache."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.models.replica import GIB, Replica

ACTIVATION_BYTES = 2
PLAIN_BYTES_A_LOGIT = 6  # in 16 and in 32 bits
LARGEST_GRAPH = 512  # sequences

# The next three are from the start-up logs of vLLM 0.19 on H100s.
LIBRARIES_GIB = 0.25  # kernels and handles that cuBLAS and the attention library load
COMMUNICATION_GIB = 1.85  # buffers of NCCL and of the engine's own all-reduce, for two GPUs or more
STEP_BUFFERS_GIB = 0.12  # inputs, block tables and cuBLAS's workspace

CONTEXT_GIB = 0.5  # CUDA's own, taken before an engine starts to count
ALL_TO_ALL_GIB = 2.0  # the least that DeepEP's buffers take, as SGLang reserves for them
LOW_LATENCY_BUFFERS = 4  # two to send and two to receive, each with every token's room for every expert
MOST_LOW_LATENCY_TOKENS = 1024  # of a rank in a step
GRAPHS_GIB_A_LAYER = 1 / 64  # over all captured batch sizes; public logs give 0.3 to 1.7 GiB a model
LIVE_HIDDEN_STATES = 4  # while an MLP runs: the residual, its norm, and a layer's input and output
MXFP4_HIDDEN_TILE, MXFP4_WIDTH_TILE = 256, 128  # the kernels for such experts pad them to whole tiles


@dataclass(frozen=True)
class MemoryBudget:
    weights_gib: float
    workspace_gib: float  # activations, CUDA graphs, and the buffers of libraries and collectives
    usable_gib: float  # for weights, workspace and cache together
    memory_fraction: float  # the same, as a share of the GPU's memory
    flag_value: float  # of the engine's own memory setting, each of which is a share of something else

    @property
    def cache_room_gib(self) -> float:
        """It is negative if the weights and workspace alone do not fit."""
        return self.usable_gib - self.weights_gib - self.workspace_gib


class Footprint(ABC):
    """What one GPU of a replica holds besides its cache. Each engine counts it in its own way."""

    def __init__(self, replica: Replica, settings: EngineSettings) -> None:
        self.replica, self.settings = replica, settings
        self.tokens = settings.max_num_batched_tokens

    @abstractmethod
    def default_cache_gib(self) -> float:
        """Returns the room that the engine's default leaves for the cache."""

    @abstractmethod
    def flag_value(self, cache_gib: float) -> float:
        """Returns the value of the engine's own memory setting that gives this cache."""

    def workspace_gib(self) -> float:
        sampled = min(self.settings.max_num_seqs, LARGEST_GRAPH)
        return self.activations_gib(sampled, PLAIN_BYTES_A_LOGIT) + self.libraries_gib + self.graphs_gib

    def budget(self) -> MemoryBudget:
        workspace_gib = self.workspace_gib()
        fixed_gib = self.weights_gib + workspace_gib
        if fraction := self.settings.memory_fraction:
            usable_gib = fraction * self.memory_gib
        else:
            usable_gib = fixed_gib + self.default_cache_gib()
        usable_gib = max(0, min(usable_gib, self.memory_gib - self.uncounted_gib))
        flag_value = self.flag_value(usable_gib - fixed_gib)
        return MemoryBudget(
            self.weights_gib, workspace_gib, usable_gib, usable_gib / self.memory_gib, flag_value
        )

    @property
    def memory_gib(self) -> float:
        return self.replica.device.memory_gib or 0

    @cached_property
    def weights_gib(self) -> float:
        held = 0.0
        for weight, stored in self.replica.weights():
            is_padded = weight.role == "experts" and "mxfp4" in stored.dtype
            copies = weight.matrices * (self._mxfp4_padding if is_padded else 1)
            held += copies * stored.bytes(weight.n, weight.k)
        return held / GIB

    @property
    def libraries_gib(self) -> float:
        """Returns what libraries allocate for themselves, unseen by PyTorch."""
        is_joined = self.replica.joined_gpus > 1 or self.replica.parallelism.pp_size > 1
        return LIBRARIES_GIB + (COMMUNICATION_GIB if is_joined else 0) + self._all_to_all_gib

    @property
    def compiling_bytes(self) -> float:
        """Returns the peak of compiling the model, where the engine counts that as a step's."""
        return 0

    @property
    def uncounted_gib(self) -> float:
        """Returns what the engine needs outside its share of the memory."""
        return CONTEXT_GIB

    @property
    def low_latency_tokens(self) -> int:
        """Returns the most tokens of a rank that DeepEP's low-latency kernels are set up for."""
        return 0

    @property
    def _all_to_all_gib(self) -> float:
        model = self.replica.architecture
        if not (model.experts and self.replica.uses_all_to_all):
            return 0
        tokens = 0 if self.settings.role == "prefill" else self.low_latency_tokens
        buffer_bytes = tokens * model.experts.count * model.hidden * ACTIVATION_BYTES
        return max(ALL_TO_ALL_GIB, LOW_LATENCY_BUFFERS * buffer_bytes / GIB)

    @property
    def graphs_gib(self) -> float:
        return GRAPHS_GIB_A_LAYER * self.replica.layers / self.replica.parallelism.pp_size

    def activations_gib(self, sampled: int, bytes_a_logit: int) -> float:
        """Returns the peak of a full step. It comes in an MLP or in the sampler, which never run together."""
        model = self.replica.architecture
        hidden_state = self.tokens * model.hidden * ACTIVATION_BYTES
        in_mlp = self.tokens * self._mlp_token_bytes
        in_sampler = hidden_state + min(sampled, self.tokens) * model.vocabulary * bytes_a_logit
        return (
            STEP_BUFFERS_GIB
            + (max(in_mlp, in_sampler, self.compiling_bytes) + self._expert_buffer_bytes) / GIB
        )

    @property
    def _mlp_token_bytes(self) -> float:
        """Besides the hidden states, an MLP holds its gate, its input and their product."""
        model = self.replica.architecture
        width = model.mlp_width / self.replica.parallelism.tp_size
        return (LIVE_HIDDEN_STATES * model.hidden + 3 * width) * ACTIVATION_BYTES

    @property
    def _expert_width(self) -> float:
        experts = self.replica.architecture.experts
        return experts.width / self.replica.parallelism.moe_tp_size if experts else 0

    @property
    def _expert_buffer_bytes(self) -> float:
        """Fused experts keep two buffers, with a row for each token and expert that it goes to."""
        model = self.replica.architecture
        row = max(2 * self._expert_width, model.hidden) + max(self._expert_width, model.hidden)
        return self.tokens * model.experts.topk * row * ACTIVATION_BYTES if model.experts else 0

    @property
    def _mxfp4_padding(self) -> float:
        sides = (
            (self.replica.architecture.hidden, MXFP4_HIDDEN_TILE),
            (self._expert_width, MXFP4_WIDTH_TILE),
        )
        return math.prod(math.ceil(size / tile) * tile / size for size, tile in sides)
