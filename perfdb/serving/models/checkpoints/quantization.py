"""Which format each weight of a checkpoint has."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

from perfdb.serving.models.checkpoints.modules import MatchingClock, Modules
from perfdb.serving.models.checkpoints.weight_formats import UNQUANTIZED, WeightFormat, named_format

# "dense" is any other matrix of a layer, and "plain" is what nobody quantises: norms, biases and the like.
WeightRole = Literal["dense", "experts", "router", "embedding", "logits", "encoder", "plain"]
LAYER_ROLES: tuple[WeightRole, ...] = ("dense", "experts")


class Rule(NamedTuple):
    """The weights of these roles have this format: those in `modules`, or without that all of them."""

    format: WeightFormat
    modules: Modules | None = None
    roles: tuple[WeightRole, ...] = LAYER_ROLES


def named_rule(weight_format: WeightFormat, entries: list[str]) -> Rule:
    """The output layer and the embedding stay in 16 bits unless a config names them, as it may here."""
    return Rule(weight_format, Modules.of(entries), (*LAYER_ROLES, "logits", "embedding"))


@dataclass(frozen=True)
class Quantization:
    """The first rule that covers a weight gives its format. One that none covers is in 16 bits."""

    rules: tuple[Rule, ...] = ()
    kv_cache_dtype: str | None = None  # as the checkpoint declares it
    warnings: tuple[str, ...] = ()
    _clock: MatchingClock = field(default_factory=MatchingClock, init=False, compare=False, repr=False)

    def format_of(self, role: WeightRole, module: str, layer: int | None = None) -> WeightFormat:
        """`module` is a path within the layer, such as self_attn.q_proj, or a whole one, such as lm_head."""
        path = module if layer is None else f"model.layers.{layer}.{module}"
        if (role, path) not in self._found:
            covering = (rule.format for rule in self.rules if self._covers(rule, role, path))
            self._found[role, path] = next(covering, UNQUANTIZED)
        return self._found[role, path]

    @property
    def names_quantized_modules(self) -> bool:
        return any(rule.format.bits < UNQUANTIZED.bits for rule in self.rules if rule.modules)

    def overridden(self, gemm_dtype: str | None, moe_dtype: str | None) -> Self:
        """Applies a user's types for dense layers and experts. Experts follow `gemm_dtype` by default.

        A quantised type that the checkpoint already has there only restates it, and changes nothing.
        """
        experts = []
        if moe_dtype and not self._restates(moe_dtype, ("experts",)):
            experts = [Rule(named_format(moe_dtype), roles=("experts",))]
        if not gemm_dtype or self._restates(gemm_dtype, LAYER_ROLES):
            return replace(self, rules=(*experts, *self.rules))
        if moe_dtype and not experts:
            experts = [rule._replace(roles=("experts",)) for rule in self.rules if "experts" in rule.roles]
        return replace(self, rules=(*experts, Rule(named_format(gemm_dtype))))

    def _restates(self, dtype: str, roles: tuple[WeightRole, ...]) -> bool:
        """Only the first rule that covers all of a role counts, since it hides the later ones."""
        wanted = named_format(dtype)
        for role in roles:
            for rule in (rule for rule in self.rules if role in rule.roles):
                is_same = (
                    rule.format.dtype == wanted.dtype and rule.format.static_scales >= wanted.static_scales
                )
                if is_same and rule.format != UNQUANTIZED:
                    return True
                if rule.modules is None:
                    break
        return False

    def _covers(self, rule: Rule, role: WeightRole, path: str) -> bool:
        return role in rule.roles and (rule.modules is None or self._clock.includes(rule.modules, path))

    @cached_property
    def _found(self) -> dict[tuple[WeightRole, str], WeightFormat]:
        return {}
