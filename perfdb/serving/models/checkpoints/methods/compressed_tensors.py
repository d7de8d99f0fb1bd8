"""The compressed-tensors format, which llm-compressor writes."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from perfdb.core.errors import PerfDBError
from perfdb.core.fields import parse_text
from perfdb.core.names import standard
from perfdb.serving.models.checkpoints import weight_formats as formats
from perfdb.serving.models.checkpoints.quantization import (
    LAYER_ROLES,
    Quantization,
    Rule,
    WeightRole,
    named_rule,
)
from perfdb.serving.models.checkpoints.sections import MAX_RULES, Bits, GroupSize, Section, Side
from perfdb.serving.models.checkpoints.weight_formats import UNQUANTIZED, WHOLE, WeightFormat

# A target is a module's path, a regex for paths, or one of these classes of module.
CLASSES: dict[str, tuple[WeightRole, ...]] = {
    "FusedMoE": ("experts",),
    "RoutedExperts": ("experts",),
    "Linear": LAYER_ROLES,
    "Embedding": ("embedding",),
    "ParallelLMHead": ("logits",),
}
SPARSE = "the checkpoint's weights are sparse; their memory and time are counted as if they were dense"


def _sides(value: Any) -> Any:
    """Older configs write a block as 128x128."""
    return value.split("x") if isinstance(value, str) else value


class Scheme(Section):
    """A scheme says how one kind of tensor is quantised."""

    num_bits: Bits = 8
    type: Literal["int", "float"] = "int"
    symmetric: bool = True
    strategy: Literal["tensor", "channel", "group", "tensor_group", "block", "token", "attn_head"] | None = (
        None
    )
    group_size: GroupSize = 0
    block_structure: Annotated[tuple[Side, Side], BeforeValidator(_sides)] | None = None
    dynamic: bool | Literal["local"] = False

    @property
    def block(self) -> tuple[int, int]:
        if self.block_structure or self.strategy == "block":
            return self.block_structure or formats.FP8_BLOCK.block
        if self.group_size > 0:
            return (1, self.group_size)
        return (1, WHOLE) if self.strategy == "channel" or self.group_size else (WHOLE, WHOLE)


def cache_dtype(declared: str | Scheme | None) -> str | None:
    if isinstance(declared, Scheme):
        if declared.num_bits >= UNQUANTIZED.bits:
            return None
        declared = f"{'fp' if declared.type == 'float' else 'int'}{declared.num_bits}"
    if not declared or declared.casefold() in ("none", "auto"):
        return None
    dtype = standard("kv_cache_dtype", parse_text("the checkpoint's cache type", declared))
    return {"fp4": formats.NVFP4.dtype, "fp8_e5m2": formats.FP8.dtype}.get(dtype, dtype)


class Group(Section):
    targets: list[str] = Field(["Linear"])
    weights: Scheme | None = None
    input_activations: Scheme | None = None

    def weight_format(self) -> WeightFormat:
        weights, inputs = self.weights, self.input_activations
        if weights is None or weights.num_bits >= UNQUANTIZED.bits:
            return UNQUANTIZED
        if inputs and inputs.num_bits >= UNQUANTIZED.bits:
            inputs = None
        return _float_format(weights, inputs) if weights.type == "float" else _integer_format(weights, inputs)


def _float_format(weights: Scheme, inputs: Scheme | None) -> WeightFormat:
    if weights.num_bits == 4:
        if weights.block == formats.MXFP4.block:
            return formats.MXFP4_FP8 if inputs else formats.MXFP4
        return formats.NVFP4 if inputs else formats.NVFP4_WEIGHT_ONLY
    if weights.num_bits != 8:
        raise PerfDBError(
            f"the checkpoint has {weights.num_bits}-bit floats, and perfdb reads those of 4 and 8 bits; "
            "give gemm_dtype to say what the weights are",
            "unsupported",
        )
    if weights.block == formats.MXFP8.block:
        return replace(formats.MXFP8, weight_only=not inputs)
    usual = formats.FP8_BLOCK if weights.block[1] else formats.FP8
    is_static = inputs is not None and not inputs.dynamic
    return replace(usual, block=weights.block, static_scales=is_static, weight_only=not inputs)


def _integer_format(weights: Scheme, inputs: Scheme | None) -> WeightFormat:
    stored = replace(
        formats.integers(weights.num_bits, zero_points=not weights.symmetric), block=weights.block
    )
    if inputs is None:
        return stored
    usual = formats.INT8_INT8 if weights.num_bits > 4 else formats.INT4_FP8
    return replace(stored, dtype=usual.dtype, static_scales=not inputs.dynamic, weight_only=False)


class Sparsity(Section):
    format: str = "dense"


class CompressedTensors(Section):
    config_groups: dict[str, Group] = Field({}, max_length=MAX_RULES)
    ignore: list[str] = Field([])
    kv_cache_scheme: Scheme | None = None
    sparsity_config: Sparsity = Sparsity()

    def quantization(self) -> Quantization:
        """A group that names a module wins over one that names its class."""
        if not (self.config_groups or self.kv_cache_scheme or self.sparsity_config.format != "dense"):
            raise PerfDBError(
                "the checkpoint's compressed-tensors config has no config_groups; "
                "give gemm_dtype to say what the weights are",
                "unsupported",
            )
        groups = [group for group in self.config_groups.values() if group.weights]
        rules = [named_rule(UNQUANTIZED, self.ignore)]
        for group in groups:
            if paths := [target for target in group.targets if target not in CLASSES]:
                rules.append(named_rule(group.weight_format(), paths))
        for name, roles in CLASSES.items():
            rules += [Rule(group.weight_format(), roles=roles) for group in groups if name in group.targets]
        warnings = () if self.sparsity_config.format == "dense" else (SPARSE,)
        return Quantization(tuple(rules), cache_dtype(self.kv_cache_scheme), warnings)
