"""GPTQ, in config.json or in quantize_config.json."""

from pydantic import Field

from perfdb.serving.models.checkpoints.modules import REGEX_PREFIX, Modules
from perfdb.serving.models.checkpoints.quantization import LAYER_ROLES, Quantization, Rule, named_rule
from perfdb.serving.models.checkpoints.sections import MAX_RULES, Bits, GroupSize, Section
from perfdb.serving.models.checkpoints.weight_formats import UNQUANTIZED, USUAL_GROUP, WeightFormat, integers

EXCLUDING, OVERRIDING = "-:", "+:"  # how a regex in `dynamic` begins; the second may be left out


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
