"""Qwen2 and Qwen3, dense or with experts, and the text of their vision models."""

from perfdb.serving.models.architectures.blocks.attention import Attention
from perfdb.serving.models.architectures.blocks.block import Block
from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Fields, Layers
from perfdb.serving.models.architectures.families.common import (
    FP8_BLOCK,
    FULL,
    SLIDING,
    attention,
    decoder,
    experts,
    feed_forward,
    mlp,
    paired,
    windowed,
)


def _attention(config: Config, norms_heads: bool) -> list[Attention]:
    """If a window is in use, the layers from max_window_layers on have it."""
    full = attention(config, norms_heads)
    if not config.flag("use_sliding_window"):
        return [full] * len(config.layers)
    first = config.optional("max_window_layers")
    return windowed(config, full, [SLIDING if layer >= first else FULL for layer in config.layers])


def with_experts(config: Config) -> list[Block]:
    """Qwen counts the period of its expert layers from layer 1."""
    period, never = (
        config.size("decoder_sparse_step", default=1),
        set(config.whole_numbers("mlp_only_layers")),
    )
    sparse = experts(config, "mlp", config.optional("shared_expert_intermediate_size"), "shared_expert")
    return feed_forward(config, sparse, [(n + 1) % period == 0 and n not in never for n in config.layers])


def qwen2(config: Config) -> Layers:
    return paired(_attention(config, norms_heads=False), [mlp(config)] * len(config.layers))


def qwen2_moe(config: Config) -> Layers:
    return paired(_attention(config, norms_heads=False), with_experts(config))


def qwen3(config: Config) -> Layers:
    return paired(_attention(config, norms_heads=True), [mlp(config)] * len(config.layers))


def qwen3_moe(config: Config) -> Layers:
    return paired(_attention(config, norms_heads=True), with_experts(config))


def _qwen3(model_type: str, layers: int, hidden: int, heads: int, kv_heads: int) -> Fields:
    sizes = decoder(model_type, layers=layers, hidden=hidden, heads=heads, vocabulary=151936, context=40960)
    return {**sizes, "num_key_value_heads": kv_heads, "head_dim": 128}


_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8}
_8B = {**_qwen3("qwen3", layers=36, hidden=4096, heads=32, kv_heads=8), "intermediate_size": 12288}
_32B = {**_qwen3("qwen3", layers=64, hidden=5120, heads=64, kv_heads=8), "intermediate_size": 25600}
_30B = {
    **_qwen3("qwen3_moe", layers=48, hidden=2048, heads=32, kv_heads=4),
    **_EXPERTS,
    "moe_intermediate_size": 768,
}
_235B = {
    "intermediate_size": 12288,
    **_qwen3("qwen3_moe", layers=94, hidden=4096, heads=64, kv_heads=4),
    **_EXPERTS,
    "moe_intermediate_size": 1536,
}
_CODER = {
    **_qwen3("qwen3_moe", layers=62, hidden=6144, heads=96, kv_heads=8),
    "max_position_embeddings": 262144,
    "num_experts": 160,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2560,
}

FAMILIES = (
    Family(
        ("Qwen2ForCausalLM", "qwen2", "Qwen2_5_VLForConditionalGeneration", "MiMoForCausalLM", "mimo"), qwen2
    ),
    Family(("Qwen2MoeForCausalLM", "qwen2_moe"), qwen2_moe),
    Family(
        ("Qwen3ForCausalLM", "qwen3", "Qwen3VLForConditionalGeneration", "qwen3_vl_text"),
        qwen3,
        {"Qwen/Qwen3-8B": _8B, "Qwen/Qwen3-32B": _32B, "Qwen/Qwen3-32B-FP8": {**_32B, **FP8_BLOCK}},
    ),
    Family(
        ("Qwen3MoeForCausalLM", "qwen3_moe", "Qwen3VLMoeForConditionalGeneration", "qwen3_vl_moe_text"),
        qwen3_moe,
        {
            "Qwen/Qwen3-30B-A3B": _30B,
            "Qwen/Qwen3-30B-A3B-FP8": {**_30B, **FP8_BLOCK},
            "Qwen/Qwen3-235B-A22B": _235B,
            "Qwen/Qwen3-235B-A22B-FP8": {**_235B, **FP8_BLOCK},
            "Qwen/Qwen3-Coder-480B-A35B-Instruct": _CODER,
        },
    ),
)
