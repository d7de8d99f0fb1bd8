"""When two spellings of a series field mean the same thing."""

import unicodedata

from perfdb.core.devices import bare_name, find_device
from perfdb.core.errors import PerfDBError, shown

SOURCE_FIELDS = ("framework", "version", "device", "op_name", "kernel_source")
SERIES_FIELDS = (*SOURCE_FIELDS, "timing")
BORROW = "borrow"  # a switch in a query: other devices' rows may inform the answer
BORROW_HINT = "borrow=True (--borrow) answers from the rows of other devices"
CHAINED = "graph_chained"  # calls in a row under sustained load, as in a model's step
TIMINGS = ("graph_cold", "graph_warm", "eager", "unknown", CHAINED)  # in order of preference for one call
STEP_TIMINGS = (CHAINED, *TIMINGS[:-1])  # in order of preference for adding calls up to a step
DEFAULT_DTYPE = "bfloat16"
DENSE_OPS = ("gemm", "context_attention", "generation_attention")  # the tables that a dense model needs
OWN_FRAMEWORK = "perfdb"  # of the kernels in this package; their version is a revision

_DTYPES = {
    "bf16": "bfloat16",
    "fp16": "float16",
    "f16": "float16",
    "half": "float16",
    "fp32": "float32",
    "f32": "float32",
    "fp8_e4m3": "fp8",
    "float8_e4m3fn": "fp8",
}
_FRAMEWORKS = {"trt-llm": "trtllm", "tensorrt-llm": "trtllm", "tensorrt_llm": "trtllm", "pytorch": "torch"}


def is_dtype(field: str) -> bool:
    return field.endswith("dtype")


def standard(field: str, value: str) -> str:
    """The spelling under which perfdb shows a value."""
    if field == "device":
        return find_device(value).name
    if is_dtype(field):
        return _DTYPES.get(value.casefold(), value.casefold())
    if field == "timing":
        if value.casefold() not in TIMINGS:
            raise PerfDBError(f"timing is {shown(value)}; it must be one of {', '.join(TIMINGS)}")
        return value.casefold()
    return value


def match_key(field: str, value: str) -> str:
    """Equal for all spellings of one value. Stored series are told apart by this."""
    if field == "device":
        return bare_name(standard(field, value))
    if field == "op_name":  # it chooses the columns, so it must be spelt as declared
        return value.casefold()
    folded = standard(field, unicodedata.normalize("NFKC", value)).casefold()
    return _FRAMEWORKS.get(folded, folded) if field == "framework" else folded
