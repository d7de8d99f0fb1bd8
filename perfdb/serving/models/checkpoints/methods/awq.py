"""AWQ, in config.json or in quant_config.json."""

from pydantic import AliasChoices, Field

from perfdb.serving.models.checkpoints.quantization import Quantization, Rule, named_rule
from perfdb.serving.models.checkpoints.sections import Bits, GroupSize, Section
from perfdb.serving.models.checkpoints.weight_formats import UNQUANTIZED, USUAL_GROUP, integers


class Awq(Section):
    bits: Bits = Field(4, validation_alias=AliasChoices("bits", "w_bit"))
    group_size: GroupSize = Field(USUAL_GROUP, validation_alias=AliasChoices("group_size", "q_group_size"))
    zero_point: bool = True
    lm_head: bool = False
    modules_to_not_convert: list[str] = Field([])

    def quantization(self) -> Quantization:
        stored = integers(self.bits, self.group_size, self.zero_point)
        output = [Rule(stored, roles=("logits",))] if self.lm_head else []
        return Quantization((named_rule(UNQUANTIZED, self.modules_to_not_convert), Rule(stored), *output))
