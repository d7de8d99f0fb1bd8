"""AWQ and GPTQ, which store weights as integers, in config.json or in a side file."""

from pydantic import AliasChoices, Field

from perfdb.serving.models.checkpoints.modules import REGEX_PREFIX, Modules
from perfdb.serving.models.checkpoints.quantization import LAYER_ROLES, Quantization, Rule, named_rule
from perfdb.serving.models.checkpoints.sections import MAX_RULES, Bits, GroupSize, Section
from perfdb.serving.models.checkpoints.weight_formats import UNQUANTIZED, USUAL_GROUP, WeightFormat, integers

EXCLUDING, OVERRIDING = "-:", "+:"  # how a regex in `dynamic` begins; the second may be left out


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


class Precision(Section):
    bits: Bits = 4
    group_size: GroupSize = USUAL_GROUP
    sym: bool = True

    def weight_format(self) -> WeightFormat:
        return integers(self.bits, self.group_size, zero_points=not self.sym)


class Gptq(Precision):
    lm_head: bool = False
    dynamic: dict[str, Precision | None] = Field({}, max_length=MAX_RULES)
    modules_in_block_to_quantize: list[str | list[str]] = Field([])
    modules_to_not_convert: list[str] = Field([])

    def quantization(self) -> Quantization:
        roles = (*LAYER_ROLES, "logits") if self.lm_head else LAYER_ROLES
        rules = [named_rule(UNQUANTIZED, self.modules_to_not_convert)]
        for pattern, override in self.dynamic.items():
            changed = self.model_copy(update=override.model_dump(exclude_unset=True) if override else {})
            stored = UNQUANTIZED if pattern.startswith(EXCLUDING) else changed.weight_format()
            source = pattern.removeprefix(EXCLUDING).removeprefix(OVERRIDING)
            rules.append(Rule(stored, Modules.of([REGEX_PREFIX + source]), roles))
        groups = ([each] if isinstance(each, str) else each for each in self.modules_in_block_to_quantize)
        listed = [name for group in groups for name in group]
        rules.append(Rule(self.weight_format(), Modules.of(listed) if listed else None))
        if self.lm_head:
            rules.append(Rule(self.weight_format(), roles=("logits",)))
        return Quantization(tuple(rules))
