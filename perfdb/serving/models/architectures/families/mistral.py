"""Mistral, Mixtral and Phi-3, whose layers all have a sliding window if the config states one."""

from perfdb.serving.models.architectures.blocks.attention import Attention
from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Layers
from perfdb.serving.models.architectures.families.common import (
    FULL,
    SLIDING,
    attention,
    decoder,
    experts,
    mlp,
    paired,
    windowed,
)


def _attention(config: Config) -> list[Attention]:
    kind = SLIDING if config.flag("use_sliding_window", True) else FULL
    return windowed(config, attention(config), [kind] * len(config.layers))


def mistral(config: Config) -> Layers:
    return paired(_attention(config), [mlp(config)] * len(config.layers))


def mixtral(config: Config) -> Layers:
    return paired(_attention(config), [experts(config, "block_sparse_moe")] * len(config.layers))


_8X7B = {
    **decoder("mixtral", layers=32, hidden=4096, heads=32, vocabulary=32000, context=32768),
    "num_key_value_heads": 8,
    "intermediate_size": 14336,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
}
_8X22B = {
    **_8X7B,
    **decoder("mixtral", layers=56, hidden=6144, heads=48, vocabulary=32000, context=65536),
    "intermediate_size": 16384,
}

FAMILIES = (
    Family(
        ("MistralForCausalLM", "mistral", "MinistralForCausalLM", "ministral", "Phi3ForCausalLM", "phi3"),
        mistral,
    ),
    Family(
        ("MixtralForCausalLM", "mixtral"),
        mixtral,
        {"mistralai/Mixtral-8x7B-v0.1": _8X7B, "mistralai/Mixtral-8x22B-v0.1": _8X22B},
    ),
)
