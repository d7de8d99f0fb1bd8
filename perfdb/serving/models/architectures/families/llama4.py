"""Llama 4: chunked attention in three layers of four, and one routed expert beside a shared one."""

from dataclasses import replace

from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Layers
from perfdb.serving.models.architectures.families.common import (
    attention,
    decoder,
    experts,
    mlp,
    vision,
)


def llama4(config: Config) -> Layers:
    full = attention(config)
    chunk = config.optional("attention_chunk_size")
    chunked = replace(full, chunk=chunk, norms_heads=config.flag("use_qk_norm"))
    # The layers without rotary embedding see every token. The list holds 1 for the others.
    period = config.size("no_rope_layer_interval", default=4)
    is_chunked = [int((layer + 1) % period > 0) for layer in config.layers]
    if config.entries("no_rope_layers"):
        is_chunked = list(config.per_layer("no_rope_layers", (0, 1)))
    sparse = experts(config, "feed_forward", config.size("intermediate_size"), "shared_expert")
    dense = replace(mlp(config, "intermediate_size_mlp"), module="feed_forward")
    step = config.size("interleave_moe_layer_step", default=1)
    return [
        (chunked if is_chunked[layer] else full, dense if (layer + 1) % step else sparse)
        for layer in config.layers
    ]


_SCOUT = {
    **decoder("llama4_text", layers=48, hidden=5120, heads=40, vocabulary=202048, context=10485760),
    **vision(layers=34, hidden=1408, width=5632),
    "num_key_value_heads": 8,
    "head_dim": 128,
    "attention_chunk_size": 8192,
    "use_qk_norm": True,
    "intermediate_size": 8192,
    "intermediate_size_mlp": 16384,
    "num_local_experts": 16,
    "num_experts_per_tok": 1,
}
_MAVERICK = _SCOUT | {
    "max_position_embeddings": 1048576,
    "use_qk_norm": False,
    "num_local_experts": 128,
    "interleave_moe_layer_step": 2,
}

FAMILIES = (
    Family(
        ("Llama4ForConditionalGeneration", "Llama4ForCausalLM", "llama4", "llama4_text"),
        llama4,
        {
            "meta-llama/Llama-4-Scout-17B-16E-Instruct": _SCOUT,
            "meta-llama/Llama-4-Maverick-17B-128E-Instruct": _MAVERICK,
        },
    ),
)
