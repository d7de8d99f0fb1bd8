"""Kimi-K2, which has DeepSeek-V3's layers, and Kimi-Linear and K3, which mostly have linear attention."""

from dataclasses import replace

from perfdb.serving.models.architectures.blocks.linear_attention import KimiDeltaAttention
from perfdb.serving.models.architectures.blocks.residuals import AttentionResiduals
from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Layers
from perfdb.serving.models.architectures.families.common import (
    decoder,
    expert_layers,
    experts,
    feed_forward,
    modelopt,
    paired,
    vision,
)
from perfdb.serving.models.architectures.families.deepseek import V3, deepseek, latent_attention


def kimi_linear(config: Config) -> Layers:
    stated = config.section("linear_attn_config")
    heads, head_dim = stated.size("num_heads"), stated.size("head_dim")
    linear = KimiDeltaAttention(
        hidden=config.hidden,
        key_heads=heads,
        value_heads=heads,
        key_dim=head_dim,
        value_dim=head_dim,
        conv_width=stated.size("short_conv_kernel_size", default=4),
        has_full_rank_gate=stated.flag("use_full_rank_gate"),
    )
    latent = replace(latent_attention(config), gates_output=config.flag("mla_use_output_gate"))
    linear_layers = set(stated.whole_numbers("kda_layers"))  # counted from 1
    mixers = [linear if layer + 1 in linear_layers else latent for layer in config.layers]
    sparse = replace(experts(config, "block_sparse_moe"), latent=config.optional("routed_expert_hidden_size"))
    layers = paired(mixers, feed_forward(config, sparse, expert_layers(config)))
    if span := config.optional("attn_res_block_size"):
        residuals = AttentionResiduals(hidden=config.hidden, mean_outputs=1 + len(layers) / span / 2)
        return [(residuals, *blocks) for blocks in layers]
    return layers


_K2 = {
    **V3,
    **decoder("kimi_k2", layers=61, hidden=7168, heads=64, vocabulary=163840, context=131072),
    "first_k_dense_replace": 1,
    "n_routed_experts": 384,
    "num_nextn_predict_layers": 0,
}
_INT4_EXPERTS = {
    "quant_method": "compressed-tensors",
    "format": "pack-quantized",
    "config_groups": {
        "experts": {
            "targets": ["Linear"],
            "weights": {
                "type": "int",
                "num_bits": 4,
                "strategy": "group",
                "group_size": 32,
                "symmetric": True,
            },
        }
    },
    "ignore": ["lm_head", "self_attn", "shared_experts", "model.layers.0"],
}
_K2_5 = {**_K2, **vision(layers=27, hidden=1152, width=4304), "max_position_embeddings": 262144}

FAMILIES = (
    Family(
        ("KimiK25ForConditionalGeneration", "kimi_k2"),
        deepseek,
        {
            "moonshotai/Kimi-K2-Instruct": _K2,
            "moonshotai/Kimi-K2.5": _K2_5 | {"quantization_config": _INT4_EXPERTS},
            "nvidia/Kimi-K2.5-NVFP4": {**_K2_5, **modelopt("NVFP4", "self_attn")},
        },
    ),
    Family(
        ("KimiLinearForCausalLM", "kimi_linear", "KimiK3ForConditionalGeneration"),
        kimi_linear,
        is_rotary=False,
    ),
)
