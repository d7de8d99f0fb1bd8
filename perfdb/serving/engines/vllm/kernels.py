"""The kernels that vLLM chooses by itself, as `_get_backend_priorities` of its CUDA platform has them."""

from perfdb.serving.models.kernel_calls.decode_kernels import FLASH_ATTENTION_3, DecodeKernel, StandIn
from perfdb.serving.models.replica import Replica

HOPPER = 90
# Unscaled, perfdb's rows would credit its own back end with a speed that it does not have.
FP8_SPEED_UP = 1.2
FLASHMLA_FP8 = DecodeKernel(
    "FlashMLA",
    (
        StandIn("flashmla"),
        StandIn(
            "perfdb",
            FP8_SPEED_UP,
            "on an H100, FlashMLA's FP8 decode was 1.1 to 1.3 times as fast as perfdb's with nothing shared, "
            f"so it is priced as {FP8_SPEED_UP} times as fast",
        ),
    ),
    can_be_collected=False,
)


def mla_decode(replica: Replica) -> DecodeKernel | None:
    """Its FlashAttention-3 back end takes only a 16-bit cache."""
    if replica.device.sm_version != HOPPER:
        return None
    return FLASHMLA_FP8 if replica.kv_cache_dtype == "fp8" else FLASH_ATTENTION_3
