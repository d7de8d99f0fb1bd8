"""Gemma 2 to 4: mostly sliding-window layers, with a norm on both sides of every block."""

from dataclasses import replace

from perfdb.serving.models.architectures.blocks.block import Block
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
    vision,
    windowed,
)


def _kinds(config: Config) -> list[str]:
    period = config.size("sliding_window_pattern", "_sliding_window_pattern", default=6)
    return [SLIDING if (layer + 1) % period else FULL for layer in config.layers]


def _dense(config: Config, norms_heads: bool) -> Layers:
    mixers = windowed(config, replace(attention(config, norms_heads), norms=2), _kinds(config))
    return paired(mixers, [replace(mlp(config), norms=2)] * len(config.layers))


def gemma2(config: Config) -> Layers:
    return _dense(config, norms_heads=False)


def gemma3(config: Config) -> Layers:
    return _dense(config, norms_heads=True)


def gemma4(config: Config) -> Layers:
    """Its full layers have heads of their own. Where keys serve as values, engines still hold both."""
    config.refuse("num_kv_shared_layers", "sharing a cache among layers")
    config.refuse("hidden_size_per_layer_input", "an embedding for each layer")
    local = replace(attention(config, norms_heads=True), norms=2)
    head_dim = config.size("global_head_dim", default=local.head_dim)
    kv_heads = config.size("num_global_key_value_heads", default=local.kv_heads)
    full = replace(local, head_dim=head_dim, value_dim=head_dim, kv_heads=kv_heads)
    mixers = [each if each.window else full for each in windowed(config, local, _kinds(config))]
    block: Block = replace(mlp(config), norms=2)
    if config.flag("enable_moe_block"):  # the dense block then runs beside the experts, as a shared one does
        shared = replace(mlp(config), name="shared_expert")
        block = replace(experts(config, "moe"), shared=shared, norms=5)
    return paired(mixers, [block] * len(config.layers))


_DEFAULTS = {"tie_word_embeddings": True, "head_dim": 256, "sliding_window": 4096}
_GEMMA_3_DEFAULTS = _DEFAULTS | {"num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 262208}
_VISION = vision(layers=27, hidden=1152, width=4304)
_3_27B = {
    **decoder("gemma3_text", layers=62, hidden=5376, heads=32, vocabulary=262208, context=131072),
    **_VISION,
    "num_key_value_heads": 16,
    "head_dim": 128,
    "sliding_window": 1024,
    "intermediate_size": 21504,
}
_4_31B = {
    **decoder("gemma4_text", layers=60, hidden=5376, heads=32, vocabulary=262144, context=262144),
    **_VISION,
    "num_key_value_heads": 16,
    "num_global_key_value_heads": 4,
    "global_head_dim": 512,
    "sliding_window": 1024,
    "intermediate_size": 21504,
}
_4_26B = {
    **_4_31B,
    **decoder("gemma4_text", layers=30, hidden=2816, heads=16, vocabulary=262144, context=262144),
    "num_key_value_heads": 8,
    "num_global_key_value_heads": 2,
    "intermediate_size": 2112,
    "enable_moe_block": True,
    "num_experts": 128,
    "top_k_experts": 8,
    "moe_intermediate_size": 704,
}

FAMILIES = (
    Family(("Gemma2ForCausalLM", "gemma2"), gemma2, defaults=_DEFAULTS | {"sliding_window_pattern": 2}),
    Family(
        ("Gemma3ForCausalLM", "Gemma3ForConditionalGeneration", "gemma3_text"),
        gemma3,
        {"google/gemma-3-27b-it": _3_27B},
        _GEMMA_3_DEFAULTS,
    ),
    Family(
        ("Gemma4ForCausalLM", "Gemma4ForConditionalGeneration", "gemma4_text"),
        gemma4,
        {
            "google/gemma-4-31B-it": _4_31B,
            "google/gemma-4-26B-A4B": _4_26B,
            "google/gemma-4-26B-A4B-it": _4_26B,
        },
        _DEFAULTS,
    ),
)
