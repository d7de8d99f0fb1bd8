"""The kernels that vLLM chooses by itself, as `_get_backend_priorities` of its CUDA platform has them."""

from perfdb.serving.models.kernel_calls.decode_kernels import FLASH_ATTENTION_3, FLASHMLA, DecodeKernel
from perfdb.serving.models.replica import Replica

HOPPER = 90


def mla_decode(replica: Replica) -> DecodeKernel | None:
    """Its FlashAttention-3 back end takes only a 16-bit cache."""
    if replica.device.sm_version != HOPPER:
        return None
    return FLASHMLA if replica.kv_cache_dtype == "fp8" else FLASH_ATTENTION_3
