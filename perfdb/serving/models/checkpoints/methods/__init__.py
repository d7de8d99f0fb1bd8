"""Readers of the quantisation configs that exporters write. Each gives a `Quantization`."""

from collections.abc import Mapping
from typing import Any, Protocol

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.serving.models.checkpoints.methods.compressed_tensors import CompressedTensors
from perfdb.serving.models.checkpoints.methods.floats import FloatMethod
from perfdb.serving.models.checkpoints.methods.integers import Awq, Gptq
from perfdb.serving.models.checkpoints.methods.modelopt import ModelOpt
from perfdb.serving.models.checkpoints.quantization import Quantization


class Method(Protocol):
    @classmethod
    def parse(cls, given: object, source: str) -> "Method": ...

    def quantization(self) -> Quantization: ...


METHODS: dict[str, type[Method]] = {
    **dict.fromkeys(("fp8", "fbgemm_fp8", "mxfp8", "mxfp4", "nvfp4", "w4afp8"), FloatMethod),
    "modelopt": ModelOpt,
    "compressed-tensors": CompressedTensors,
    "awq": Awq,
    "gptq": Gptq,
}
_OTHER_NAMES = {
    "compressed_tensors": "compressed-tensors",
    "awq_marlin": "awq",
    "gptq_marlin": "gptq",
    "gpt_oss_mxfp4": "mxfp4",
}


def read_quantization(stated: Mapping[str, Any], source: str) -> Quantization:
    if isinstance(nested := stated.get("quantization"), Mapping):  # the layout of hf_quant_config.json
        return ModelOpt.parse(nested, source).quantization()
    name = _method_name(stated)
    if name not in METHODS:
        raise PerfDBError(
            f"{source} has quant_method {shown(name)}, and perfdb reads {listing(METHODS)}; "
            "give gemm_dtype to say what the weights are",
            "unsupported",
        )
    return METHODS[name].parse({**stated, "quant_method": name}, source).quantization()


def _method_name(stated: Mapping[str, Any]) -> str:
    """Older exporters state no method, but each has a field of its own."""
    name = str(stated.get("quant_method") or "").casefold()
    if name.startswith("modelopt") or (not name and "quant_algo" in stated):
        return "modelopt"
    if not name and ("w_bit" in stated or "zero_point" in stated):
        return "awq"
    if not name and "desc_act" in stated:
        return "gptq"
    if not name and "config_groups" in stated:
        return "compressed-tensors"
    return _OTHER_NAMES.get(name, name)
