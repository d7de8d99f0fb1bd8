"""DeepSeek-V2 to V3.2: MLA, in V3.2 with an indexer, and experts after a few dense layers."""

from dataclasses import replace

from perfdb.ops.mla.modules import MlaWidths
from perfdb.ops.sparse_layers.indexed import Indexer
from perfdb.serving.models.architectures.blocks.block import Block
from perfdb.serving.models.architectures.blocks.indexed_attention import IndexedAttention
from perfdb.serving.models.architectures.blocks.latent_attention import LatentAttention
from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Layers
from perfdb.serving.models.architectures.families.common import (
    FP8_BLOCK,
    decoder,
    expert_layers,
    experts,
    feed_forward,
    modelopt,
    paired,
)


def latent_attention(config: Config) -> LatentAttention:
    widths = MlaWidths(
        hidden=config.hidden,
        query_rank=config.optional("q_lora_rank"),
        latent=config.size("kv_lora_rank"),
        nope=config.size("qk_nope_head_dim"),
        rope=config.size("qk_rope_head_dim", minimum=0),
        value=config.size("v_head_dim"),
    )
    return LatentAttention(hidden=config.hidden, heads=config.size("num_attention_heads"), widths=widths)


def indexer(config: Config) -> Indexer:
    return Indexer(config.size("index_n_heads"), config.size("index_head_dim"), config.size("index_topk"))


def _reuses_index(config: Config) -> list[bool]:
    """GLM-5.2 runs an indexer only in its first layers and then in every few."""
    period, first = (
        config.size("index_topk_freq", default=1),
        config.size("index_skip_topk_offset", default=2, minimum=0),
    )
    usual = ["shared" if max(layer - first + 1, 0) % period else "full" for layer in config.layers]
    return [kind == "shared" for kind in config.per_layer("indexer_types", ("full", "shared"), usual)]


def deepseek(config: Config) -> Layers:
    """As in engines, index_topk makes the attention sparse, whatever the class."""
    latent = latent_attention(config)
    mixers: list[Block] = [latent] * len(config.layers)
    if config.has("index_topk"):
        indexed = IndexedAttention(
            hidden=latent.hidden, heads=latent.heads, widths=latent.widths, indexer=indexer(config)
        )
        mixers = [replace(indexed, reuses_index=reuses) for reuses in _reuses_index(config)]
    return paired(mixers, feed_forward(config, experts(config), expert_layers(config)))


V3 = {
    **decoder("deepseek_v3", layers=61, hidden=7168, heads=128, vocabulary=129280, context=163840),
    **FP8_BLOCK,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "intermediate_size": 18432,
    "first_k_dense_replace": 3,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "num_nextn_predict_layers": 1,
}
_V3_2 = V3 | {"model_type": "deepseek_v32", "index_n_heads": 64, "index_head_dim": 128, "index_topk": 2048}
LATENT_PROJECTIONS = ("q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj")

FAMILIES = (
    Family(("DeepseekV2ForCausalLM", "deepseek_v2"), deepseek),
    Family(
        ("DeepseekV3ForCausalLM", "deepseek_v3", "DeepseekV32ForCausalLM", "deepseek_v32"),
        deepseek,
        {
            "deepseek-ai/DeepSeek-V3": V3,
            "deepseek-ai/DeepSeek-V3.1": V3,
            "deepseek-ai/DeepSeek-R1": V3,
            "deepseek-ai/DeepSeek-R1-0528": V3,
            "nvidia/DeepSeek-V3.1-NVFP4": {**V3, **modelopt("NVFP4", *LATENT_PROJECTIONS, "model.layers.61")},
            "deepseek-ai/DeepSeek-V3.2": _V3_2,
        },
    ),
)
