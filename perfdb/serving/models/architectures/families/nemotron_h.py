"""Nemotron-H and Nemotron 3: each layer is one block of Mamba, attention, an MLP or experts, with no gate."""

from dataclasses import replace

from perfdb.serving.models.architectures.blocks.attention import Attention
from perfdb.serving.models.architectures.blocks.experts import Experts
from perfdb.serving.models.architectures.blocks.mamba import Mamba
from perfdb.serving.models.architectures.blocks.mlp import Mlp
from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Layers
from perfdb.serving.models.architectures.families.common import (
    attention,
    decoder,
    experts,
    mlp,
    state_dtype,
)

KINDS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}


def _mamba(config: Config) -> Mamba:
    return Mamba(
        hidden=config.hidden,
        heads=config.size("mamba_num_heads"),
        head_dim=config.size("mamba_head_dim"),
        state_dim=config.size("ssm_state_size"),
        groups=config.size("n_groups", "mamba_n_groups"),
        conv_width=config.size("conv_kernel", default=4),
        chunk=config.size("chunk_size", default=128),
        state_dtype=state_dtype(config),
    )


def _attention(config: Config) -> Attention:
    return replace(attention(config), module="mixer")


def _mlp(config: Config) -> Mlp:
    return replace(mlp(config), module="mixer", is_gated=False)


def _experts(config: Config) -> Experts:
    block = experts(config, "mixer", config.optional("moe_shared_expert_intermediate_size"))
    shared = block.shared and replace(block.shared, is_gated=False)
    return replace(block, is_gated=False, shared=shared, latent=config.optional("moe_latent_size"))


def nemotron_h(config: Config) -> Layers:
    """Newer configs list their layers by name, and may leave out their number."""
    kinds = config.entries("layers_block_type")
    if not kinds:
        pattern = str(config.fields.get("hybrid_override_pattern") or "")
        kinds = [KINDS.get(letter, letter) for letter in config.covering("hybrid_override_pattern", pattern)]
    listed = Config({"num_hidden_layers": len(kinds), "list of layers": kinds})
    kinds = listed.per_layer("list of layers", list(KINDS.values()))
    readers = {"mamba": _mamba, "attention": _attention, "mlp": _mlp, "moe": _experts}
    blocks = {kind: read(config) for kind, read in readers.items() if kind in kinds}
    return [(blocks[kind],) for kind in kinds]


_NANO = {
    **decoder("nemotron_h", layers=52, hidden=2688, heads=32, vocabulary=131072, context=262144),
    "hybrid_override_pattern": "MEMEM*E" * 5 + "MEMEMEM*E" + "MEMEMEME",
    "num_key_value_heads": 2,
    "head_dim": 128,
    "mamba_num_heads": 64,
    "mamba_head_dim": 64,
    "ssm_state_size": 128,
    "n_groups": 8,
    "mamba_ssm_cache_dtype": "float32",
    "n_routed_experts": 128,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 1856,
    "moe_shared_expert_intermediate_size": 3712,
}
_SUPER = _NANO | {
    "num_hidden_layers": 88,
    "hidden_size": 4096,
    "hybrid_override_pattern": "MEMEMEM*E" * 3 + "MEMEMEMEM*E" * 4 + "MEMEMEM*E" + "MEMEMEME",
    "mamba_num_heads": 128,
    "n_routed_experts": 512,
    "num_experts_per_tok": 22,
    "moe_latent_size": 1024,
    "moe_intermediate_size": 2688,
    "moe_shared_expert_intermediate_size": 5376,
    "num_nextn_predict_layers": 1,
}

FAMILIES = (
    Family(
        ("NemotronHForCausalLM", "nemotron_h"),
        nemotron_h,
        {
            "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": _NANO,
            "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-BF16": _SUPER,
        },
        is_rotary=False,
    ),
)
