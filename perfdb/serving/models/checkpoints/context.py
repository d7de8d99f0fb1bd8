"""The longest sequence that a config allows."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AliasChoices, Field

from perfdb.serving.models.checkpoints.sections import Section

Length = Annotated[int, Field(ge=0, le=2**63)]

# Under these, max_position_embeddings already is the extended length.
_ALREADY_EXTENDED = ("default", "llama3", "longrope", "su", "mrope")


class Rope(Section):
    rope_type: str = Field("default", validation_alias=AliasChoices("rope_type", "type"))
    factor: float = Field(1, gt=0, le=2**20)
    original_max_position_embeddings: Length = 0

    def extended(self, positions: int) -> int:
        """YaRN stretches the original length. Some configs then state the result, and others do not."""
        if self.rope_type in _ALREADY_EXTENDED:
            return positions
        return max(positions, int(self.factor * (self.original_max_position_embeddings or positions)))


class Positions(Section):
    model_type: str = ""
    max_position_embeddings: Length = Field(
        0,
        validation_alias=AliasChoices("max_position_embeddings", "max_seq_len", "seq_length", "n_positions"),
    )


def context_length(text_config: Mapping[str, Any]) -> int:
    """Returns the tokens allowed after any scaling of the rotary embedding, or 0 if none are stated."""
    stated = Positions.parse(text_config, "the config")
    positions = stated.max_position_embeddings
    if stated.model_type.startswith("gemma3"):  # its linear factor is already in the stated length
        return positions
    return max((rope.extended(positions) for rope in _ropes(text_config)), default=positions)


def _ropes(text_config: Mapping[str, Any]) -> list[Rope]:
    """Transformers 5 renamed the field, and lets each type of layer have its own."""
    found = []
    for name in ("rope_scaling", "rope_parameters"):
        if isinstance(stated := text_config.get(name), Mapping):
            by_layer_type = [each for each in stated.values() if isinstance(each, Mapping)]
            found += [Rope.parse(each, f"the config's {name}") for each in by_layer_type or [stated]]
    return found
