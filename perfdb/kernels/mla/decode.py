"""Split-KV MLA decode over a paged cache."""

import torch
import triton
import triton.language as tl

from perfdb.kernels.gpu import cdiv
from perfdb.kernels.mla.combine import combine, split_buffers
from perfdb.kernels.mla.decode_config import KEY_WIDTH, VALUE_WIDTH, DecodeConfig, Problem, default_config
from perfdb.kernels.tensors import LOG2_E, gpu_at, require


@triton.jit(do_not_specialize=["table_stride", "num_heads", "query_len", "num_splits"])
def _decode_kernel(
    q_ptr: tl.tensor,  # [batch, query_len * heads, 576]
    cache_ptr: tl.tensor,  # [pages * PAGE_SIZE, 576]
    table_ptr: tl.tensor,
    lens_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    lse_ptr: tl.tensor,
    qk_scale: tl.tensor,
    v_scale: tl.tensor,
    table_stride: tl.tensor,
    num_heads: tl.tensor,
    query_len: tl.tensor,
    num_splits: tl.tensor,
    PAGE_SIZE: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    # Row tiles vary fastest, so that programs which read the same keys run together and share L2.
    num_rows = num_heads * query_len
    row_tiles = tl.cdiv(num_rows, BLOCK_H)
    rows = tl.program_id(0) % row_tiles * BLOCK_H + tl.arange(0, BLOCK_H)
    split = tl.program_id(0) // row_tiles % num_splits
    seq = (tl.program_id(0) // row_tiles // num_splits).to(tl.int64)
    latent, rotary = tl.arange(0, 512), 512 + tl.arange(0, 64)

    live = rows < num_rows
    q_rows = q_ptr + (seq * num_rows + rows)[:, None] * 576
    q_latent = tl.load(q_rows + latent[None, :], mask=live[:, None], other=0.0)  # [BLOCK_H, 512]
    q_rotary = tl.load(q_rows + rotary[None, :], mask=live[:, None], other=0.0)  # [BLOCK_H, 64]

    length = tl.load(lens_ptr + seq)
    visible = length - (query_len - 1 - tl.minimum(rows // num_heads, query_len - 1))
    chunk = tl.cdiv(tl.cdiv(length, BLOCK_N), num_splits) * BLOCK_N
    pages_ptr = table_ptr + seq * table_stride

    peak = tl.full([BLOCK_H], -1e30, tl.float32)  # finite, so that a row with no keys gives no NaN
    total = tl.zeros([BLOCK_H], tl.float32)
    acc = tl.zeros([BLOCK_H, 512], tl.float32)
    for start in range(split * chunk, tl.minimum((split + 1) * chunk, length), BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        cached = keys < length  # slots past the length may hold NaN
        if PAGE_SIZE % BLOCK_N == 0:
            pages = tl.load(pages_ptr + start // PAGE_SIZE)
        else:
            pages = tl.load(pages_ptr + keys // PAGE_SIZE, mask=cached, other=0)
        k_rows = cache_ptr + (pages.to(tl.int64) * PAGE_SIZE + keys % PAGE_SIZE)[:, None] * 576
        k_latent = tl.load(k_rows + latent[None, :], mask=cached[:, None], other=0.0).to(q_latent.dtype)
        k_rotary = tl.load(k_rows + rotary[None, :], mask=cached[:, None], other=0.0).to(q_latent.dtype)

        scores = tl.dot(q_rotary, tl.trans(k_rotary), tl.dot(q_latent, tl.trans(k_latent)))
        scores = tl.where(keys[None, :] < visible[:, None], scores * qk_scale, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])  # [BLOCK_H, BLOCK_N]
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(k_latent.dtype), k_latent, acc * decay[:, None])
        peak = new_peak

    slots = (seq * num_rows + rows) * num_splits + split
    out = acc * (v_scale / tl.maximum(total, 1e-30))[:, None]
    tl.store(partial_ptr + slots[:, None] * 512 + latent[None, :], out, mask=live[:, None])
    lse = tl.where(total > 0, peak + tl.log2(tl.maximum(total, 1e-30)), -float("inf"))
    tl.store(lse_ptr + slots, lse, mask=live)


def mla_decode(
    q: torch.Tensor,
    kv_cache: torch.Tensor,
    page_table: torch.Tensor,
    seq_lens: torch.Tensor,
    *,
    sm_scale: float,
    kv_scale: float = 1.0,
    config: DecodeConfig | None = None,
) -> torch.Tensor:
    """Attend from the last tokens of each sequence to its cache.

    q: [batch, heads, 576], or [batch, query_len, heads, 576] for causal speculative tokens.
    kv_cache: [pages, page_size, 576] of q's dtype or float8_e4m3fn; it is read as value * kv_scale.
    page_table: int32 [batch, max_pages]. seq_lens: int32 [batch], query tokens included.
    Returns q's shape with 512 for 576. A query that sees no key gets zeros.
    """
    require(q.dim() in (3, 4) and q.shape[-1] == KEY_WIDTH, "q must be [batch, (query_len,) heads, 576]")
    require(
        kv_cache.dim() == 3 and kv_cache.shape[-1] == KEY_WIDTH, "kv_cache must be [pages, page_size, 576]"
    )
    require(kv_cache.is_contiguous(), "kv_cache must be contiguous")
    require(kv_cache.dtype in (q.dtype, torch.float8_e4m3fn), "kv_cache must have q's dtype or float8_e4m3fn")
    batch, num_heads, page_size = q.shape[0], q.shape[-2], kv_cache.shape[1]
    require(page_table.dim() == 2 and len(page_table) == batch, "page_table must be [batch, max_pages]")
    require(seq_lens.shape == (batch,), "seq_lens must be [batch]")
    query_len = q.shape[1] if q.dim() == 4 else 1
    rows = num_heads * query_len
    out = q.new_empty((*q.shape[:-1], VALUE_WIDTH))
    if out.numel() == 0:
        return out
    if config is None:
        longest = max(1, page_table.shape[1] * page_size)
        config = default_config(Problem(batch, rows, longest, page_size, kv_cache.itemsize), gpu_at(q.device))

    partial, lse = split_buffers(out, config.num_kv_splits)
    _decode_kernel[(cdiv(rows, config.block_h) * config.num_kv_splits * batch,)](
        *(q.contiguous(), kv_cache, page_table.contiguous(), seq_lens.contiguous(), partial, lse),
        *(sm_scale * kv_scale * LOG2_E, kv_scale, page_table.shape[1], num_heads, query_len),
        config.num_kv_splits,
        PAGE_SIZE=page_size,
        BLOCK_H=config.block_h,
        BLOCK_N=config.block_n,
        num_warps=config.num_warps,
        num_stages=config.num_stages,
    )
    combine(partial, lse, out)
    return out
