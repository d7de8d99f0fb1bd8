"""MiMo-V2: sliding-window layers with heads of their own, and values narrower than keys."""

from dataclasses import replace

from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Layers
from perfdb.serving.models.architectures.families.common import (
    attention,
    expert_layers,
    experts,
    feed_forward,
    paired,
)


def mimo_v2(config: Config) -> Layers:
    full = attention(config)
    sliding = replace(
        full,
        heads=config.size("swa_num_attention_heads", default=full.heads),
        kv_heads=config.size("swa_num_key_value_heads", default=full.kv_heads),
        head_dim=config.size("swa_head_dim", default=full.head_dim),
        value_dim=config.size("swa_v_head_dim", default=full.value_dim),
        window=config.size("sliding_window_size", "sliding_window"),
    )
    mixers = [sliding if each else full for each in config.per_layer("hybrid_layer_pattern", (0, 1))]
    return paired(mixers, feed_forward(config, experts(config), expert_layers(config)))


FAMILIES = (Family(("MiMoV2FlashForCausalLM", "mimo_v2_flash"), mimo_v2),)
