"""MiniMax-M2 with full attention, and M3 with block-sparse attention."""

from dataclasses import replace

from perfdb.serving.models.architectures.blocks.attention import Attention
from perfdb.serving.models.architectures.blocks.block_sparse_attention import BlockSparseAttention
from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Layers
from perfdb.serving.models.architectures.families.common import (
    FP8_BLOCK,
    attention,
    decoder,
    expert_layers,
    experts,
    feed_forward,
    modelopt,
    paired,
)


def m2(config: Config) -> Layers:
    """Queries and keys are normalised over all heads together, which takes an all-reduce of its own."""
    has_norms = config.flag("use_qk_norm", True)
    mixer = replace(attention(config, has_norms), collectives=1 + has_norms)
    sparse = experts(config, "block_sparse_moe", config.optional("shared_intermediate_size"))
    return [(mixer, sparse)] * len(config.layers)


def _mixers(config: Config) -> list[Attention]:
    full = replace(
        attention(config, config.flag("use_qk_norm", True)), gates_output=config.flag("attention_output_gate")
    )
    stated = config.section("sparse_attention_config")
    if not stated.flag("use_sparse_attention"):
        return [full] * len(config.layers)
    selected_tokens = stated.size("sparse_topk_blocks") * stated.size("sparse_block_size")
    sparse = BlockSparseAttention(
        **vars(full), index_dim=stated.size("sparse_index_dim"), selected_tokens=selected_tokens
    )
    is_sparse = config.covering("sparse_attention_freq", stated.whole_numbers("sparse_attention_freq"))
    return [sparse if each else full for each in is_sparse]


def m3(config: Config) -> Layers:
    sparse = experts(config, "block_sparse_moe", config.optional("shared_intermediate_size"))
    return paired(
        _mixers(config), feed_forward(config, sparse, expert_layers(config), "dense_intermediate_size")
    )


_M2 = {
    **decoder("minimax_m2", layers=62, hidden=3072, heads=48, vocabulary=200064, context=196608),
    **FP8_BLOCK,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "rotary_dim": 64,
    "intermediate_size": 1536,
    "num_local_experts": 256,
    "num_experts_per_tok": 8,
    "num_mtp_modules": 3,
}
_M3 = {
    **decoder("minimax_m3", layers=60, hidden=6144, heads=64, vocabulary=200064, context=1048576),
    "num_key_value_heads": 4,
    "head_dim": 128,
    "rotary_dim": 64,
    "sparse_attention_config": {
        "use_sparse_attention": True,
        "sparse_attention_freq": [0] * 3 + [1] * 57,
        "sparse_index_dim": 128,
        "sparse_topk_blocks": 16,
        "sparse_block_size": 128,
    },
    "first_k_dense_replace": 3,
    "dense_intermediate_size": 12288,
    "intermediate_size": 3072,
    "shared_intermediate_size": 3072,
    "num_local_experts": 128,
    "num_experts_per_tok": 4,
    "num_nextn_predict_layers": 1,
}

FAMILIES = (
    Family(
        ("MiniMaxM2ForCausalLM", "minimax_m2"),
        m2,
        {
            "MiniMaxAI/MiniMax-M2.5": _M2,
            "nvidia/MiniMax-M2.5-NVFP4": {**_M2, **modelopt("NVFP4", "self_attn")},
            "MiniMaxAI/MiniMax-M2.7": _M2 | {"max_position_embeddings": 204800},
        },
    ),
    Family(
        (
            "MiniMaxM3ForCausalLM",
            "MiniMaxM3SparseForCausalLM",
            "MiniMaxM3SparseForConditionalGeneration",
            "minimax_m3",
        ),
        m3,
        {"MiniMaxAI/MiniMax-M3": _M3},
    ),
)
