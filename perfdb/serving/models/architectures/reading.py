"""From a config.json to an architecture."""

from collections.abc import Mapping
from typing import Any

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.serving.models.architectures.architecture import Architecture, grouped
from perfdb.serving.models.architectures.blocks.attention import Attention
from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, families
from perfdb.serving.models.checkpoints.context import context_length

GENERATING_HEADS = ("ForCausalLM", "ForConditionalGeneration")
ENCODERS = ("vision_config", "audio_config")
USUAL_MLP_RATIO = 4
MERGED_PATCHES = 4  # most projectors join two by two patches into a token


def architecture_of(fields: Mapping[str, Any]) -> Architecture:
    """Reads a config. A multimodal one gives its text model, with the encoders' weights."""
    outer = Config(fields)
    text_fields = outer.section("text_config").fields or fields
    family = _family(text_fields, fields)
    stated = {name: value for name, value in text_fields.items() if value is not None}
    text = Config({**family.defaults, **stated})
    layers = family.layers(text)
    groups = grouped(layers)
    if not any(block.mixes_tokens for block, _ in groups):
        raise PerfDBError("none of the config's layers has attention or a recurrence")
    is_tied = text.flag("tie_word_embeddings", outer.flag("tie_word_embeddings"))
    head_dim = next((block.head_dim for block, _ in groups if isinstance(block, Attention)), 0)
    return Architecture(
        layers=len(layers),
        hidden=text.hidden,
        vocabulary=text.size("vocab_size"),
        groups=groups,
        tied_embeddings=is_tied,
        draft_layers=text.optional("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules"),
        encoder_parameters=sum(_encoder_parameters(outer.section(name), text.hidden) for name in ENCODERS),
        rotary_entries=context_length(text_fields) * _rotary_dim(text, head_dim) * family.is_rotary,
        model_type=str(text_fields.get("model_type") or fields.get("model_type") or ""),
        context_length=context_length({**fields, **text_fields}),
    )


def _family(*configs: Mapping[str, Any]) -> Family:
    """As in engines, a stated class decides, for a model_type may be that of a fine-tune or another head."""
    classes = [name for config in configs if (name := _class_name(config))]
    types = [str(config["model_type"]) for config in configs if config.get("model_type")]
    if not classes + types:
        raise PerfDBError(
            "the config has neither `architectures` nor `model_type`; is it a model's config.json?"
        )
    # A multimodal wrapper of any name may hold a text model that is known.
    is_wrapper = configs[0] is not configs[-1] and not _class_name(configs[0])
    by_name = {name: family for family in families() for name in family.names}
    for name in classes + types * (is_wrapper or not classes):
        if name in by_name:
            return by_name[name]
    known = sorted(name for name in by_name if name.endswith(GENERATING_HEADS))
    raise PerfDBError(
        f"the architecture {shown((classes + types)[0])} is not supported; these are: {listing(known, 60)}",
        "unsupported",
    )


def _class_name(config: Mapping[str, Any]) -> str:
    named = config.get("architectures")
    return str(named[0] if isinstance(named, list) and named else named or "")


def _rotary_dim(text: Config, head_dim: int) -> int:
    share = text.section("rope_parameters").number("partial_rotary_factor", 1, most=1)
    rotated = int(head_dim * text.number("partial_rotary_factor", share, most=1))
    return text.optional("qk_rope_head_dim", "rotary_dim") or rotated


def _encoder_parameters(encoder: Config, text_hidden: int) -> int:
    """Counts a plain transformer and a two-layer projector, which is within a tenth of published sizes."""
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
