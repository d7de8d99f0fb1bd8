"""GLM-4.5 to 4.7 with grouped attention, and GLM-5 with DeepSeek's sparse attention."""

from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Layers
from perfdb.serving.models.architectures.families.common import (
    FP8_BLOCK,
    attention,
    decoder,
    expert_layers,
    experts,
    feed_forward,
    paired,
)
from perfdb.serving.models.architectures.families.deepseek import deepseek


def glm4(config: Config) -> Layers:
    mixers = [attention(config, config.flag("use_qk_norm"))] * len(config.layers)
    return paired(mixers, feed_forward(config, experts(config), expert_layers(config)))


_GLM_5 = {
    **decoder("glm_moe_dsa", layers=78, hidden=6144, heads=64, vocabulary=154880, context=202752),
    "q_lora_rank": 2048,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 192,
    "qk_rope_head_dim": 64,
    "v_head_dim": 256,
    "index_n_heads": 32,
    "index_head_dim": 128,
    "index_topk": 2048,
    "intermediate_size": 12288,
    "first_k_dense_replace": 3,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "num_nextn_predict_layers": 1,
}
_GLM_5_2 = _GLM_5 | {"max_position_embeddings": 1048576, "index_topk_freq": 4, "index_skip_topk_offset": 3}
_VERSIONS = {"5": _GLM_5, "5.1": _GLM_5, "5.2": _GLM_5_2, "5.3": _GLM_5_2}

FAMILIES = (
    Family(("Glm4MoeForCausalLM", "glm4_moe"), glm4),
    Family(
        ("GlmMoeDsaForCausalLM", "glm_moe_dsa", "Glm4MoeLiteForCausalLM", "glm4_moe_lite"),
        deepseek,
        {f"zai-org/GLM-{version}": config for version, config in _VERSIONS.items()}
        | {f"zai-org/GLM-{version}-FP8": {**config, **FP8_BLOCK} for version, config in _VERSIONS.items()},
    ),
)
