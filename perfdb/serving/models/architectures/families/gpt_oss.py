"""gpt-oss: a short sliding window in every other layer, and experts in all."""

from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Layers
from perfdb.serving.models.architectures.families.common import (
    FULL,
    SLIDING,
    attention,
    decoder,
    experts,
    paired,
    windowed,
)


def gpt_oss(config: Config) -> Layers:
    mixers = windowed(config, attention(config), [FULL if layer % 2 else SLIDING for layer in config.layers])
    return paired(mixers, [experts(config)] * len(config.layers))


_120B = {
    **decoder("gpt_oss", layers=36, hidden=2880, heads=64, vocabulary=201088, context=131072),
    "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": ["self_attn", "lm_head"]},
    "num_key_value_heads": 8,
    "head_dim": 64,
    "sliding_window": 128,
    "intermediate_size": 2880,
    "num_local_experts": 128,
    "num_experts_per_tok": 4,
}
_20B = _120B | {"num_hidden_layers": 24, "num_local_experts": 32}

FAMILIES = (
    Family(
        ("GptOssForCausalLM", "gpt_oss"), gpt_oss, {"openai/gpt-oss-120b": _120B, "openai/gpt-oss-20b": _20B}
    ),
)
