"""The size of a multimodal model's encoders."""

from perfdb.serving.models.architectures.config import Config

SECTIONS = ("vision_config", "audio_config")
USUAL_MLP_RATIO = 4
MERGED_PATCHES = 4  # most projectors join two by two patches into a token


def encoder_parameters(config: Config, text_hidden: int) -> int:
    return sum(_parameters(config.section(name), text_hidden) for name in SECTIONS)


def _parameters(encoder: Config, text_hidden: int) -> int:
    """A plain transformer and a two-layer projector. That is within about a tenth for the published ones."""
    hidden = encoder.optional("vt_hidden_size", "embed_dim", "hidden_size", "width", "d_model")
    layers = encoder.optional(
        "vt_num_hidden_layers", "num_hidden_layers", "depth", "layers", "encoder_layers"
    )
    width = encoder.optional("vt_intermediate_size", "intermediate_size") or USUAL_MLP_RATIO * hidden
    attention = encoder.optional("qkv_hidden_size") or hidden
    mlp_matrices = 3 if encoder.fields.get("hidden_act") == "silu" else 2
    merged = MERGED_PATCHES * hidden
    projectors = 1 + len(encoder.entries("deepstack_visual_indexes"))
    return layers * hidden * (4 * attention + mlp_matrices * width) + projectors * merged * (
        merged + text_hidden
    )
