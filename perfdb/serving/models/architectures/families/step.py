"""Step-3.5 and 3.7: sliding-window layers that may have more heads, and experts with a shared one."""

from dataclasses import replace

from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Layers
from perfdb.serving.models.architectures.families.common import (
    FULL,
    attention,
    expert_layers,
    experts,
    feed_forward,
    paired,
    windowed,
)


def _expert_layers(config: Config) -> list[bool]:
    """The checkpoints' own configs list them in one string, with commas."""
    if not config.has("moe_layers_enum"):
        return expert_layers(config)
    listed = set(str(config.fields["moe_layers_enum"]).strip("[]").replace(" ", "").split(","))
    return [str(layer) in listed for layer in config.layers]


def step(config: Config) -> Layers:
    mixers = windowed(config, attention(config, norms_heads=True), [FULL] * len(config.layers))
    stated = config.section("attention_other_setting").optional("num_attention_heads")
    if heads := config.optional("num_sliding_attention_heads") or stated:
        mixers = [replace(each, heads=heads) if each.window else each for each in mixers]
    sparse = experts(config, "moe", config.optional("share_expert_dim"), "share_expert")
    return paired(mixers, feed_forward(config, sparse, _expert_layers(config)))


FAMILIES = (Family(("Step3p5ForCausalLM", "step3p5", "Step3p7FlashForCausalLM", "step3p7"), step),)
