"""Blocks from the fields that most families spell alike, and helpers for stating a built-in model."""

from collections.abc import Sequence
from dataclasses import replace

from perfdb.serving.models.architectures.blocks.attention import Attention
from perfdb.serving.models.architectures.blocks.block import STATE_DTYPE, Block
from perfdb.serving.models.architectures.blocks.experts import Experts
from perfdb.serving.models.architectures.blocks.mlp import Mlp
from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Fields, Layers

FULL, SLIDING = "full_attention", "sliding_attention"
FP8_BLOCK: Fields = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}


def attention(config: Config, norms_heads: bool = False) -> Attention:
    heads = config.size("num_attention_heads")
    head_dim = config.size("head_dim", "attention_head_dim", default=config.hidden // heads or None)
    return Attention(
        hidden=config.hidden,
        heads=heads,
        kv_heads=config.size("num_key_value_heads", "num_attention_groups", default=heads),
        head_dim=head_dim,
        value_dim=config.size("v_head_dim", default=head_dim),
        norms_heads=norms_heads,
    )


def windowed(config: Config, full: Attention, kinds: Sequence[str]) -> list[Attention]:
    """Returns the attention of each layer. `kinds` holds where the config lists no layer_types."""
    sliding = replace(full, window=config.optional("sliding_window"))
    return [
        sliding if kind == SLIDING else full
        for kind in config.per_layer("layer_types", (FULL, SLIDING), kinds)
    ]


def mlp(config: Config, *names: str) -> Mlp:
    return Mlp(hidden=config.hidden, width=config.size(*names, "intermediate_size"))


def experts(
    config: Config,
    module: str = "mlp",
    shared_width: int | None = None,
    shared_module: str = "shared_experts",
) -> Experts:
    """Unless `shared_width` is given, the shared experts are as wide as the routed ones."""
    width = config.optional("moe_intermediate_size", "expert_intermediate_size") or config.size(
        "intermediate_size"
    )
    if shared_width is None:
        shared_width = width * config.optional("n_shared_experts", "num_shared_experts")
    shared = Mlp(
        hidden=config.hidden, width=shared_width, module=f"{module}.{shared_module}", name="shared_expert"
    )
    return Experts(
        hidden=config.hidden,
        module=module,
        count=config.size("num_experts", "n_routed_experts", "num_local_experts", "moe_num_experts"),
        topk=config.size("num_experts_per_tok", "num_experts_per_token", "top_k_experts", "moe_top_k"),
        width=width,
        shared=shared if shared_width else None,
    )


def state_dtype(config: Config) -> str:
    """Returns the type of a recurrent state. vLLM and SGLang each read a field of their own."""
    stated = config.fields.get("mamba_ssm_cache_dtype") or config.fields.get("mamba_ssm_dtype")
    return stated if stated in ("float16", "bfloat16") else STATE_DTYPE


def expert_layers(config: Config) -> list[bool]:
    """Says which layers have experts, by DeepSeek's fields or by a list of them."""
    if config.has("mlp_layer_types"):
        return [kind == "sparse" for kind in config.per_layer("mlp_layer_types", ("dense", "sparse"))]
    if isinstance(config.fields.get("moe_layer_freq"), list):
        return [bool(is_sparse) for is_sparse in config.per_layer("moe_layer_freq", (0, 1))]
    first, period = config.optional("first_k_dense_replace"), config.size("moe_layer_freq", default=1)
    return [layer >= first and layer % period == 0 for layer in config.layers]


def feed_forward(
    config: Config, sparse: Experts, is_sparse: Sequence[bool], *dense_names: str
) -> list[Block]:
    """A config whose layers all have experts need state no dense width."""
    dense = sparse if all(is_sparse) else mlp(config, *dense_names)
    return [sparse if each else dense for each in is_sparse]


def paired(mixers: Sequence[Block], feed_forwards: Sequence[Block]) -> Layers:
    return list(zip(mixers, feed_forwards, strict=True))


def decoder(
    model_type: str, *, layers: int, hidden: int, heads: int, vocabulary: int, context: int
) -> Fields:
    return {
        "model_type": model_type,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": context,
    }


def vision(*, layers: int, hidden: int, width: int) -> Fields:
    return {"vision_config": {"num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": width}}


def modelopt(algorithm: str, *unquantized: str) -> Fields:
    """Returns a quantisation config as NVIDIA publishes them, with an FP8 cache."""
    stated = {
        "quant_algo": algorithm,
        "kv_cache_quant_algo": "FP8",
        "exclude_modules": ["lm_head", *unquantized],
    }
    return {"quantization_config": {"quant_method": "modelopt", **stated}}
