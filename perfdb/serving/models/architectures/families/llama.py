"""Llama 2 and 3, and the dense models that copy them."""

from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Layers
from perfdb.serving.models.architectures.families.common import attention, decoder, mlp, modelopt


def llama(config: Config) -> Layers:
    return [(attention(config), mlp(config))] * len(config.layers)


_8B = {
    **decoder("llama", layers=32, hidden=4096, heads=32, vocabulary=128256, context=131072),
    "num_key_value_heads": 8,
    "intermediate_size": 14336,
}
_70B = _8B | {
    "num_hidden_layers": 80,
    "hidden_size": 8192,
    "num_attention_heads": 64,
    "intermediate_size": 28672,
}
_405B = _8B | {
    "num_hidden_layers": 126,
    "hidden_size": 16384,
    "num_attention_heads": 128,
    "intermediate_size": 53248,
}

FAMILIES = (
    Family(
        ("LlamaForCausalLM", "llama", "GraniteForCausalLM", "granite"),
        llama,
        {
            "meta-llama/Llama-3.1-8B": _8B,
            "meta-llama/Llama-3.1-8B-Instruct": _8B,
            "nvidia/Llama-3.1-8B-Instruct-FP8": {**_8B, **modelopt("FP8")},
            "meta-llama/Llama-3.1-70B": _70B,
            "meta-llama/Llama-3.1-70B-Instruct": _70B,
            "nvidia/Llama-3.1-70B-Instruct-FP8": {**_70B, **modelopt("FP8")},
            "meta-llama/Llama-3.3-70B-Instruct": _70B,
            "meta-llama/Llama-3.1-405B": _405B,
            "meta-llama/Llama-3.1-405B-Instruct": _405B,
        },
    ),
)
