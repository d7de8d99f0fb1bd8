"""Why the back end cannot serve a model, on a GPU and with settings. vLLM adds reasons of its own."""

from collections.abc import Iterator
from typing import NamedTuple

from perfdb.kernels.mla.latent_config import FIRST_SM_VERSION, FIRST_SM_VERSION_WITH_FP8, KEY_WIDTH

DTYPES = ("bfloat16", "float16")
FP8_CACHES = ("fp8", "fp8_e4m3")


class Setup(NamedTuple):
    """The fields have vLLM's names and values."""

    sm_version: int | None  # None unless the GPU is NVIDIA's
    head_size: int
    dtype: str
    kv_cache_dtype: str = "auto"
    use_mla: bool = True
    use_sparse: bool = False
    use_batch_invariant: bool = False
    calculate_kv_scales: bool = False
    decode_context_parallel_size: int = 1
    prefill_context_parallel_size: int = 1


def refusals(setup: Setup) -> list[str]:
    """Returns none if the back end can run."""
    return [f"perfdb's MLA decode {reason}" for reason in _reasons(setup)]


def _reasons(setup: Setup) -> Iterator[str]:
    if not setup.use_mla:
        yield "serves only MLA layers, and this model has others; leave out --attention-backend"
        return
    if setup.use_sparse:
        yield "does not serve sparse MLA; leave out --attention-backend"
    if setup.head_size != KEY_WIDTH:
        yield f"needs kv_lora_rank + qk_rope_head_dim to be {KEY_WIDTH}, not {setup.head_size}"
    if setup.dtype not in DTYPES:
        yield f"needs --dtype {' or '.join(DTYPES)}, not {setup.dtype}"
    if setup.sm_version is None or setup.sm_version < FIRST_SM_VERSION:
        yield "needs an NVIDIA GPU, Ampere or later"
    if setup.kv_cache_dtype in FP8_CACHES:
        if (setup.sm_version or 0) < FIRST_SM_VERSION_WITH_FP8:
            yield "reads an FP8 cache only on Ada, Hopper or later; use --kv-cache-dtype auto"
        if setup.calculate_kv_scales:
            yield "fixes the cache's scale when graphs are captured; leave out --calculate-kv-scales"
    elif setup.kv_cache_dtype not in ("auto", setup.dtype):
        yield f"needs --kv-cache-dtype auto or fp8, not {setup.kv_cache_dtype}"
    if max(setup.decode_context_parallel_size, setup.prefill_context_parallel_size) > 1:
        yield "does not support decode or prefill context parallelism"
    if setup.use_batch_invariant:
        yield "splits a sequence by what else is in its batch; unset VLLM_BATCH_INVARIANT"
