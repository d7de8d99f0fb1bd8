"""Which release of tpu-inference is installed, found without importing it."""

from importlib import metadata, util
from pathlib import Path

PACKAGE = "tpu_inference"
V3 = f"{PACKAGE}.kernels.ragged_paged_attention.v3"


def folder() -> Path:
    spec = util.find_spec(PACKAGE)
    if not (spec and spec.origin):
        raise ImportError("tpu-inference is not installed; `pip install --no-deps tpu-inference` is enough")
    return Path(spec.origin).parent


def version(takes_tuples: bool) -> str:
    """Raises ImportError unless the installed kernel takes its block sizes in that form."""
    source = folder().joinpath(*V3.split(".")[1:], "kernel.py")
    installed = metadata.version("tpu-inference")
    if not source.is_file():
        raise ImportError(f"tpu-inference {installed} has no v3 kernel")
    if (b"m_block_sizes" in source.read_bytes()) != takes_tuples:
        other = "tpu-inference-legacy" if takes_tuples else "tpu-inference"
        raise ImportError(f"tpu-inference {installed} is installed, which needs --impl {other}")
    return installed
