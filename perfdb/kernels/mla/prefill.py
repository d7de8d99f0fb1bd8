"""MLA prefill, over keys and values that are already projected up for each head."""

from collections.abc import Callable
from functools import cache

import torch

from perfdb.kernels.gpu import Gpu
from perfdb.kernels.launching import Launcher
from perfdb.kernels.mla.prefill_config import PrefillConfig, candidates, launches
from perfdb.kernels.mla.prefill_merge import merge
from perfdb.kernels.mla.prefill_portable import prefill_kernel
from perfdb.kernels.mla.prefill_tasks import plan_tasks
from perfdb.kernels.tensors import LOG2_E, gpu_at, require


def mla_prefill(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    *,
    sm_scale: float,
    config: PrefillConfig | None = None,
) -> torch.Tensor:
    """Causal attention over packed sequences.

    q: [new tokens, heads, 192]. k: [tokens, heads, 192]. v: [tokens, heads, 128].
    cu_seqlens_q, cu_seqlens_k: int32 [batch + 1], where each sequence starts. A sequence's queries
    are the last of its keys, so any keys before them are its cached prefix.
    Returns [new tokens, heads, 128].
    """
    q_shape, k_shape, starts_shape, dtype = q.shape, k.shape, cu_seqlens_q.shape, q.dtype
    require(len(q_shape) == 3 and q_shape[2] == 192, "q must be [new tokens, heads, 192]")
    new_tokens, heads, _ = q_shape
    tokens = k_shape[0] if k_shape else 0
    require(
        k_shape == (tokens, heads, 192) and tokens >= new_tokens,
        "k must be [tokens, heads, 192], no shorter than q",
    )
    require(v.shape == (tokens, heads, 128), "v must be [tokens, heads, 128]")
    require(dtype == k.dtype == v.dtype, "q, k and v must have one dtype")
    require(dtype in (torch.bfloat16, torch.float16), "the dtype must be bfloat16 or float16")
    require(starts_shape == cu_seqlens_k.shape, "cu_seqlens_q and cu_seqlens_k must be [batch + 1]")
    require(cu_seqlens_q.dtype == cu_seqlens_k.dtype == torch.int32, "cu_seqlens must be int32")
    require(sm_scale > 0, "sm_scale must be positive")
    gpu, out = gpu_at(q.device), q.new_empty(new_tokens, heads, 128)
    if not isinstance(config, PrefillConfig | None):
        raise TypeError(f"config must be a PrefillConfig, as from PrefillConfig(**config), not {config!r}")
    config = _checked_config(config, gpu)
    if new_tokens * heads == 0 or starts_shape[0] < 2:
        return out

    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    q_starts, k_starts = cu_seqlens_q.contiguous(), cu_seqlens_k.contiguous()
    launcher = Launcher(q, k, v, q_starts, k_starts)
    tasks = plan_tasks(launcher, q, k, q_starts, k_starts, max_seqlen_q, config.block_m, gpu)
    scale = float(sm_scale * LOG2_E)
    if config.path == "hopper":
        _load_hopper()(launcher, (q, k, v, out), tasks, scale, gpu.sm_count)
    else:
        launcher.launch(
            prefill_kernel,
            (tasks.limit, 1, 1),
            (q, k, v, out, tasks.partial, tasks.lse, tasks.table, tasks.counts, scale, heads),
            BLOCK_M=config.block_m,
            BLOCK_N=config.block_n,
            num_warps=config.num_warps,
            num_stages=config.num_stages,
        )
    if tasks.slots:
        merge(launcher, tasks, out, config.block_m, gpu)
    return out


@cache
def _checked_config(config: PrefillConfig | None, gpu: Gpu) -> PrefillConfig:
    config = config or candidates(gpu)[0]
    if not launches(config, gpu):
        raise NotImplementedError(f"{config} cannot run on this GPU")
    return config


@cache
def _load_hopper() -> Callable[..., None]:
    from perfdb.kernels.mla.prefill_hopper import launch  # Triton's interpreter cannot load Gluon

    return launch
