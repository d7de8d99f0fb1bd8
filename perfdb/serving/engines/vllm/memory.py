"""How vLLM sizes its cache."""

from functools import cached_property

from perfdb.serving.engines.memory import ACTIVATION_BYTES, CONTEXT_GIB, PLAIN_BYTES_A_LOGIT, Footprint
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.models.replica import GIB, Replica

PROFILED_BYTES_A_LOGIT = 14  # to size its cache, vLLM also draws top-k and top-p for every sequence
SORTING_BYTES_A_LOGIT = 38  # before 0.17 that sorted every row; from two logs of gpt-oss-120b on an H100
GRAPH_GIB_A_LAYER = 0.14 / 1024  # in each graph; logs of two models give 0.13 and 0.15 MiB
SECOND_RUNNER_MODELS = ("llama", "mistral", "qwen3", "qwen2_moe", "deepseek_v2", "granitemoe")


def has_second_runner(replica: Replica, settings: EngineSettings) -> bool:
    is_early = replica.architecture.model_type in SECOND_RUNNER_MODELS
    return settings.is_since("0.24" if is_early else "0.35")


def is_text_only(replica: Replica, settings: EngineSettings) -> bool:
    """Only text is priced, so the command keeps vLLM from loading and profiling a model's encoders."""
    return bool(replica.architecture.encoder_parameters) and settings.is_since("0.24")


class VllmMemory(Footprint):
    """--gpu-memory-utilization is the share for weights, cache, and the workspace that a trial step shows."""

    @property
    def _has_light_profile(self) -> bool:
        """The second model runner of these releases tries only its plain sampler, and counts no graphs."""
        return has_second_runner(self.replica, self.settings) and not self.settings.is_since("0.35")

    @property
    def _counts_graphs(self) -> bool:
        return self.settings.is_since("0.21") and not self._has_light_profile

    @cached_property
    def weights_gib(self) -> float:
        if not is_text_only(self.replica, self.settings):
            return super().weights_gib
        encoders = (
            stored.bytes(each.n, each.k) for each, stored in self.replica.weights() if each.role == "encoder"
        )
        return super().weights_gib - sum(encoders) / GIB

    @property
    def compiling_bytes(self) -> float:
        """In the logs of first starts, which compile, the peak is at least the embedding table's size."""
        if not self.settings.is_since("0.24") or self.settings.is_since("0.35"):
            return 0
        model = self.replica.architecture
        return model.vocabulary * model.hidden * ACTIVATION_BYTES / self.replica.parallelism.tp_size

    @property
    def graphs_gib(self) -> float:
        """Each size has a graph in pieces, and a whole one if decodes reach it. They share activations."""
        settings, tokens = self.settings, self.settings.max_graph_tokens
        decode_tokens = min(tokens, settings.max_num_seqs * (1 + settings.speculative_tokens))
        graphs = len(settings.graph_sizes(tokens)) + len(settings.graph_sizes(decode_tokens))
        layers = self.replica.layers / self.replica.parallelism.pp_size
        return GRAPH_GIB_A_LAYER * graphs * layers + tokens * self._mlp_token_bytes / GIB

    @property
    def uncounted_gib(self) -> float:
        return CONTEXT_GIB + (0 if self._counts_graphs else self.graphs_gib)

    @property
    def low_latency_tokens(self) -> int:
        return self.tokens

    def workspace_gib(self) -> float:
        """On several GPUs only the first runner's peak has been logged, so that larger one stands."""
        is_plain = self._has_light_profile and self.replica.parallelism.tp_size == 1
        profiled_bytes = PROFILED_BYTES_A_LOGIT if self.settings.is_since("0.17") else SORTING_BYTES_A_LOGIT
        bytes_a_logit = PLAIN_BYTES_A_LOGIT if is_plain else profiled_bytes
        graphs_gib = self.graphs_gib if self._counts_graphs else 0
        return (
            self.activations_gib(self.settings.max_num_seqs, bytes_a_logit) + self.libraries_gib + graphs_gib
        )

    def default_cache_gib(self) -> float:
        since = self.settings.is_since
        utilization = 1.0 if since("0.35") else 0.92 if since("0.21") else 0.9
        return utilization * self.memory_gib - self.weights_gib - self.workspace_gib()

    def flag_value(self, cache_gib: float) -> float:
        return (self.weights_gib + self.workspace_gib() + cache_gib) / self.memory_gib
