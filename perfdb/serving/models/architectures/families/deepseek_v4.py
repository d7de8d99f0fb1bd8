"""DeepSeek-V4: compressed attention, experts in every layer, and several residual streams."""

from dataclasses import replace

from perfdb.ops.sparse_layers.compressed import CompressedWidths
from perfdb.serving.models.architectures.blocks.compressed_attention import CompressedAttention
from perfdb.serving.models.architectures.blocks.residuals import HyperConnections
from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Layers
from perfdb.serving.models.architectures.families.common import (
    FP8_BLOCK,
    decoder,
    experts,
)
from perfdb.serving.models.architectures.families.deepseek import indexer


def deepseek_v4(config: Config) -> Layers:
    widths = CompressedWidths(
        hidden=config.hidden,
        query_rank=config.size("q_lora_rank"),
        head_dim=config.size("head_dim"),
        rope=config.size("qk_rope_head_dim"),
        output_rank=config.size("o_lora_rank"),
        window=config.size("sliding_window"),
        indexer=indexer(config),
    )
    window_only = CompressedAttention(
        hidden=config.hidden,
        heads=config.size("num_attention_heads"),
        output_groups=config.size("o_groups"),
        widths=widths,
        ratio=0,
    )
    streams = HyperConnections(
        hidden=config.hidden,
        streams=config.size("hc_mult"),
        iterations=config.size("hc_sinkhorn_iters", default=20),
    )
    sparse = experts(config, "ffn")
    ratios = config.covering("compress_ratios", config.whole_numbers("compress_ratios"))
    return [(streams, replace(window_only, ratio=ratio), sparse) for ratio in ratios]


_FLASH = {
    **decoder("deepseek_v4", layers=43, hidden=4096, heads=64, vocabulary=129280, context=1048576),
    **FP8_BLOCK,
    "expert_dtype": "fp4",
    "head_dim": 512,
    "qk_rope_head_dim": 64,
    "q_lora_rank": 1024,
    "o_lora_rank": 1024,
    "o_groups": 8,
    "sliding_window": 128,
    "compress_ratios": [0, 0, *[4, 128] * 20, 4],
    "index_n_heads": 64,
    "index_head_dim": 128,
    "index_topk": 512,
    "hc_mult": 4,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 2048,
    "num_nextn_predict_layers": 1,
}
_PRO = {
    **_FLASH,
    **decoder("deepseek_v4", layers=61, hidden=7168, heads=128, vocabulary=129280, context=1048576),
    "q_lora_rank": 1536,
    "o_groups": 16,
    "compress_ratios": [128, 128, *[4, 128] * 29, 4],
    "index_topk": 1024,
    "n_routed_experts": 384,
    "moe_intermediate_size": 3072,
}

FAMILIES = (
    Family(
        ("DeepseekV4ForCausalLM", "deepseek_v4"),
        deepseek_v4,
        {"deepseek-ai/DeepSeek-V4-Flash": _FLASH, "deepseek-ai/DeepSeek-V4-Pro": _PRO},
    ),
)
