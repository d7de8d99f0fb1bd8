"""Qwen3.5, Qwen3.6 and Qwen3-Next: linear attention, with gated full attention every few layers."""

from dataclasses import replace

from perfdb.serving.models.architectures.blocks.block import Block
from perfdb.serving.models.architectures.blocks.linear_attention import GatedDeltaNet
from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Fields, Layers
from perfdb.serving.models.architectures.families.common import (
    FULL,
    attention,
    decoder,
    mlp,
    modelopt,
    paired,
    state_dtype,
    vision,
)
from perfdb.serving.models.architectures.families.qwen import with_experts

LINEAR = "linear_attention"


def _mixers(config: Config) -> list[Block]:
    full = replace(attention(config, norms_heads=True), gates_output=config.flag("attn_output_gate", True))
    linear = GatedDeltaNet(
        hidden=config.hidden,
        key_heads=config.size("linear_num_key_heads"),
        value_heads=config.size("linear_num_value_heads"),
        key_dim=config.size("linear_key_head_dim"),
        value_dim=config.size("linear_value_head_dim"),
        conv_width=config.size("linear_conv_kernel_dim", default=4),
        state_dtype=state_dtype(config),
    )
    period = config.size("full_attention_interval", default=4)
    usual = [LINEAR if (layer + 1) % period else FULL for layer in config.layers]
    return [
        full if kind == FULL else linear for kind in config.per_layer("layer_types", (FULL, LINEAR), usual)
    ]


def dense(config: Config) -> Layers:
    return paired(_mixers(config), [mlp(config)] * len(config.layers))


def sparse(config: Config) -> Layers:
    return paired(_mixers(config), with_experts(config))


def _model(model_type: str, layers: int, hidden: int, heads: int, kv_heads: int, linear_heads: int) -> Fields:
    return {
        **decoder(model_type, layers=layers, hidden=hidden, heads=heads, vocabulary=248320, context=262144),
        **vision(layers=27, hidden=1152, width=4304),
        "num_key_value_heads": kv_heads,
        "head_dim": 256,
        "partial_rotary_factor": 0.25,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": linear_heads,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "mtp_num_hidden_layers": 1,
    }


def _sparse(
    layers: int, hidden: int, heads: int, linear_heads: int, count: int, topk: int, width: int
) -> Fields:
    return {
        **_model("qwen3_5_moe_text", layers, hidden, heads, 2, linear_heads),
        "num_experts": count,
        "num_experts_per_tok": topk,
        "moe_intermediate_size": width,
        "shared_expert_intermediate_size": width,
    }


_27B = {
    **_model("qwen3_5_text", layers=64, hidden=5120, heads=24, kv_heads=4, linear_heads=48),
    "intermediate_size": 17408,
}
_35B = _sparse(layers=40, hidden=2048, heads=16, linear_heads=32, count=256, topk=8, width=512)
_122B = _sparse(layers=48, hidden=3072, heads=32, linear_heads=64, count=256, topk=8, width=1024)
_397B = _sparse(layers=60, hidden=4096, heads=32, linear_heads=64, count=512, topk=10, width=1024)

FAMILIES = (
    Family(
        ("Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM", "qwen3_5_text"),
        dense,
        {"Qwen/Qwen3.5-27B": _27B},
    ),
    Family(
        ("Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeForCausalLM", "qwen3_5_moe_text"),
        sparse,
        {
            "Qwen/Qwen3.5-35B-A3B": _35B,
            "Qwen/Qwen3.5-122B-A10B": _122B,
            "Qwen/Qwen3.5-397B-A17B": _397B,
            "nvidia/Qwen3.5-397B-A17B-NVFP4": {
                **_397B,
                **modelopt("NVFP4", "linear_attn", "self_attn", "shared_expert"),
            },
        },
    ),
    Family(("Qwen3NextForCausalLM", "qwen3_next"), sparse),
)
