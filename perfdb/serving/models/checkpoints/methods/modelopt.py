"""NVIDIA's Model Optimizer, in hf_quant_config.json or in config.json."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from pydantic import AliasChoices, Field

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.serving.models.checkpoints import weight_formats as formats
from perfdb.serving.models.checkpoints.methods.compressed_tensors import Scheme, cache_dtype
from perfdb.serving.models.checkpoints.quantization import Quantization, Rule, named_rule
from perfdb.serving.models.checkpoints.sections import GroupSize, Section
from perfdb.serving.models.checkpoints.weight_formats import UNQUANTIZED, WeightFormat

MIXED = "MIXED_PRECISION"
ALGORITHMS = {
    "NONE": UNQUANTIZED,
    "FP8": formats.FP8_STATIC,
    "FP8_PER_CHANNEL_PER_TOKEN": formats.FP8_PER_CHANNEL,
    "FP8_PB_WO": formats.FP8_BLOCK,  # despite the name, engines quantise its activations too
    "FP8_BLOCK_SCALES": formats.FP8_BLOCK,
    "MXFP8": formats.MXFP8,
    "NVFP4": formats.NVFP4,
    "NVFP4_AWQ": formats.NVFP4,
    "W4A16_NVFP4": formats.NVFP4_WEIGHT_ONLY,
    "W4A8_NVFP4_FP8": replace(formats.NVFP4, dtype="w4a8_nvfp4_fp8"),
    "MXFP4": formats.MXFP4,
    "W4A16_MXFP4": formats.MXFP4,
    "W4A8_MXFP4_FP8": formats.MXFP4_FP8,
    "W4A8_MXFP4_MXFP8": formats.MXFP4_FP8,
    "W4A16": formats.integers(4, formats.WHOLE),
    "W4A16_AWQ": formats.INT4,
    "W4A16_GPTQ": formats.INT4,
    "W4A8_AWQ": formats.INT4_FP8,
    "W8A16": formats.INT8,
    "INT8_PB_WO": formats.integers(8),
    "W8A8_SQ_PER_CHANNEL": formats.INT8_INT8,
}


class Algorithm(Section):
    quant_algo: str = "NONE"
    group_size: GroupSize = 0
    has_zero_point: bool = False

    def weight_format(self) -> WeightFormat:
        usual = ALGORITHMS.get(self.quant_algo.upper())
        if usual is None:
            raise PerfDBError(
                f"the checkpoint's quant_algo is {shown(self.quant_algo)}, and perfdb reads "
                f"{listing([*ALGORITHMS, MIXED], 30)}; give gemm_dtype to say what the weights are",
                "unsupported",
            )
        outputs, inputs = usual.block
        block = (1, self.group_size) if outputs == 1 and inputs and self.group_size > 0 else usual.block
        return replace(usual, block=block, scale_bits=usual.scale_bits + usual.bits * self.has_zero_point)


def layer_rules(quantized_layers: Mapping[str, Algorithm]) -> list[Rule]:
    """Returns one rule for each format, since a large model lists tens of thousands of modules."""
    paths = defaultdict(list)
    for path, algorithm in quantized_layers.items():
        paths[algorithm].append(path)
    return [named_rule(algorithm.weight_format(), listed) for algorithm, listed in paths.items()]


class ModelOpt(Algorithm):
    exclude_modules: list[str] = Field([], validation_alias=AliasChoices("ignore", "exclude_modules"))
    quantized_layers: dict[str, Algorithm] = Field({})
    moe_quant_algo: str | None = None
    kv_cache_quant_algo: str | None = None
    kv_cache_scheme: str | Scheme | None = None

    def quantization(self) -> Quantization:
        rules = [named_rule(UNQUANTIZED, self.exclude_modules), *layer_rules(self.quantized_layers)]
        if self.quant_algo.upper() != MIXED:
            if self.moe_quant_algo:
                rules.append(
                    Rule(Algorithm(quant_algo=self.moe_quant_algo).weight_format(), roles=("experts",))
                )
            rules.append(Rule(self.weight_format()))
        elif not self.quantized_layers:
            raise PerfDBError(
                f"the checkpoint's quant_algo is {MIXED}, but it has no quantized_layers; "
                "give gemm_dtype to say what the weights are",
                "unsupported",
            )
        return Quantization(tuple(rules), cache_dtype(self.kv_cache_scheme or self.kv_cache_quant_algo))
