"""The narrow float formats that a `quant_method` names outright, as DeepSeek's, Qwen's and OpenAI's do."""

from dataclasses import replace
from typing import Literal

from pydantic import AliasChoices, Field

from perfdb.serving.models.checkpoints import weight_formats as formats
from perfdb.serving.models.checkpoints.methods.compressed_tensors import Scheme, cache_dtype
from perfdb.serving.models.checkpoints.methods.modelopt import Algorithm, layer_rules
from perfdb.serving.models.checkpoints.quantization import Quantization, Rule, named_rule
from perfdb.serving.models.checkpoints.sections import Section, Side
from perfdb.serving.models.checkpoints.weight_formats import UNQUANTIZED, WeightFormat

# Under these methods the experts are in 4 bits, and the dense layers are not.
_EXPERTS = {"mxfp4": formats.MXFP4, "w4afp8": formats.INT4_FP8}
_DENSE = {
    "fbgemm_fp8": formats.FP8_PER_CHANNEL,
    "mxfp8": formats.MXFP8,
    "nvfp4": formats.NVFP4,
    "mxfp4": UNQUANTIZED,
    "w4afp8": formats.FP8_BLOCK,
}


class FloatMethod(Section):
    quant_method: str
    activation_scheme: Literal["dynamic", "static"] = "dynamic"
    weight_block_size: tuple[Side, Side] | None = None
    modules_to_not_convert: list[str] = Field([])
    ignored_layers: list[str] = Field([])
    expert_dtype: str = Field("", validation_alias=AliasChoices("expert_dtype", "store_dtype"))
    # ModelOpt adds these two when it narrows the experts of an FP8 checkpoint. What it then lists under
    # `ignore` stays in FP8.
    quantized_layers: dict[str, Algorithm] = Field({})
    moe_quant_algo: str | None = None
    kv_cache_scheme: str | Scheme | None = Field(
        None, validation_alias=AliasChoices("kv_cache_scheme", "kv_cache_quant_algo")
    )

    def quantization(self) -> Quantization:
        rules = layer_rules(self.quantized_layers)
        rules.append(named_rule(UNQUANTIZED, self.modules_to_not_convert + self.ignored_layers))
        if experts := self._expert_format():
            rules.append(Rule(experts, roles=("experts",)))
        rules.append(Rule(self._dense_format()))
        # AutoFP8 says only that the cache's scales are stored.
        cache = "fp8" if self.kv_cache_scheme == "static" else cache_dtype(self.kv_cache_scheme)
        return Quantization(tuple(rules), cache)

    def _expert_format(self) -> WeightFormat | None:
        if self.moe_quant_algo:
            return Algorithm(quant_algo=self.moe_quant_algo).weight_format()
        return formats.MXFP4 if self.expert_dtype in ("fp4", "mxfp4") else _EXPERTS.get(self.quant_method)

    def _dense_format(self) -> WeightFormat:
        if self.quant_method in _DENSE:
            return _DENSE[self.quant_method]
        if self.weight_block_size:
            return replace(formats.FP8_BLOCK, block=self.weight_block_size)
        return formats.FP8_STATIC if self.activation_scheme == "static" else formats.FP8
