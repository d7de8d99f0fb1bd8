"""A checkpoint, from the files that lie beside its weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from perfdb.core.errors import PerfDBError, shown
from perfdb.serving.models.checkpoints.context import context_length
from perfdb.serving.models.checkpoints.methods import read_quantization
from perfdb.serving.models.checkpoints.quantization import Quantization

Config = Mapping[str, Any]

CONFIG_FILE = "config.json"
# Where exporters state the quantisation if config.json does not, and the method that each file implies.
SIDE_FILES = {"hf_quant_config.json": "modelopt", "quant_config.json": "awq", "quantize_config.json": "gptq"}


@dataclass(frozen=True, eq=False)
class Checkpoint:
    name: str
    config: Config  # the whole config.json
    quantization: Quantization
    context_length: int  # in tokens; 0 if the config states none


def read_checkpoint(
    name: str, files: Config, gemm_dtype: str | None = None, moe_dtype: str | None = None
) -> Checkpoint:
    """`files` maps a folder's file names to their content, or is config.json with side files as more keys.

    With `gemm_dtype`, a method of quantisation that perfdb cannot read is no obstacle.
    """
    config = _mapping(files, CONFIG_FILE) or {k: v for k, v in files.items() if k not in SIDE_FILES}
    text_config = {**config, **_mapping(config, "text_config")}
    try:
        quantization = _quantization(files, config, text_config)
    except PerfDBError as error:
        if error.code != "unsupported" or not gemm_dtype:
            raise
        quantization = Quantization()
    return Checkpoint(
        name, config, quantization.overridden(gemm_dtype, moe_dtype), context_length(text_config)
    )


def _quantization(files: Config, config: Config, text_config: Config) -> Quantization:
    """As in vLLM, config.json wins. A side file fills in what it leaves out, or stands in for it."""
    stated = (
        _mapping(config, "quantization_config")
        or _mapping(text_config, "quantization_config")
        or _mapping(config, "compression_config")
    )
    source = "the config's quantization_config"
    if foreign := config.get("quantization") or text_config.get("quantization"):
        if isinstance(foreign, Mapping) and "quant_algo" in foreign:  # as ModelOpt's own file has it
            stated = stated or foreign
        elif not stated or (isinstance(foreign, Mapping) and "bits" in foreign):
            raise PerfDBError(
                f"the config's quantization is {shown(foreign)}, as in an MLX checkpoint, which vLLM, SGLang "
                "and TensorRT-LLM cannot load; name another, or give gemm_dtype to price a similar one",
                "unsupported",
            )
    for file, method in SIDE_FILES.items():
        if side := _mapping(files, file) or _mapping(files, file.removesuffix(".json")):
            side = _mapping(side, "quantization") or side
            if not stated:
                stated, source = {"quant_method": method, **side}, file
            elif str(stated.get("quant_method", method)).startswith(method):
                stated = {**side, **{key: value for key, value in stated.items() if value is not None}}
    if not stated:
        return Quantization()
    # DeepSeek-V4 states its experts' type among the model's dimensions.
    return read_quantization({"expert_dtype": text_config.get("expert_dtype"), **stated}, source)


def _mapping(parent: Config, name: str) -> Config:
    found = parent.get(name) or {}
    if not isinstance(found, Mapping):
        raise PerfDBError(f"the checkpoint's {name} must be a JSON object")
    return found
