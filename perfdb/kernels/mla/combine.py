"""The second stage of split-KV attention: merge the splits' partial outputs."""

import torch
import triton
import triton.language as tl

from perfdb.kernels.gpu import Gpu


@triton.jit(do_not_specialize=["num_splits"])
def _combine_kernel(
    partial_ptr: tl.tensor,  # [rows, splits, WIDTH], each split normalised by itself
    lse_ptr: tl.tensor,  # [rows, splits], base 2; -inf for a split with no keys
    out_ptr: tl.tensor,  # [rows, WIDTH]
    num_splits: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_S: tl.constexpr,
    BLOCK_D: tl.constexpr,
    EARLY: tl.constexpr,  # launched while the first stage drains, which saves about 0.4 us
) -> None:
    if EARLY:
        tl.extra.cuda.gdc_wait()
    row = tl.program_id(0).to(tl.int64)
    dims = tl.program_id(1) * BLOCK_D + tl.arange(0, BLOCK_D)
    splits = tl.arange(0, BLOCK_S)
    slots = row * num_splits + splits
    live = splits < num_splits
    lse = tl.load(lse_ptr + slots, mask=live, other=-float("inf"))
    partial = tl.load(partial_ptr + slots[:, None] * WIDTH + dims[None, :], mask=live[:, None], other=0.0)
    weights = tl.exp2(lse - tl.maximum(tl.max(lse, 0), -1e30))  # all zero if every split is empty
    merged = tl.sum(partial.to(tl.float32) * weights[:, None], 0) / tl.maximum(tl.sum(weights, 0), 1e-30)
    tl.store(out_ptr + row * WIDTH + dims, merged.to(out_ptr.dtype.element_ty))


def split_buffers(out: torch.Tensor, num_splits: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Where the first stage writes. With one split, that is the output itself."""
    rows, width = out.numel() // out.shape[-1], out.shape[-1]
    lse = out.new_empty((rows, num_splits), dtype=torch.float32)
    return (out if num_splits == 1 else out.new_empty((rows, num_splits, width))), lse


def combine(partial: torch.Tensor, lse: torch.Tensor, out: torch.Tensor, gpu: Gpu) -> None:
    rows, num_splits = lse.shape
    if num_splits == 1:
        return
    width = out.shape[-1]
    block_s = max(4, triton.next_power_of_2(num_splits))
    early = gpu.sm_version >= 90
    options = {"launch_pdl": True} if early else {}
    block_d = max(16, min(width, 4096 // block_s))
    _combine_kernel[rows, width // block_d](
        partial, lse, out, num_splits, width, block_s, block_d, early, **options
    )
