"""Attention over the latent cache in plain Triton, for any GPU from Ampere on."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["num_pages", "table_width", "num_heads", "query_len", "num_splits"])
def latent_kernel(
    q_ptr: tl.tensor,  # [batch, query_len * heads, 576]
    cache_ptr: tl.tensor,  # [num_pages * PAGE_SIZE, 576]
    table_ptr: tl.tensor,  # [batch, table_width]
    lens_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    lse_ptr: tl.tensor,
    qk_scale: tl.tensor,
    v_scale: tl.tensor,
    num_pages: tl.tensor,
    table_width: tl.tensor,
    num_heads: tl.tensor,
    query_len: tl.tensor,
    num_splits: tl.tensor,
    PAGE_SIZE: tl.constexpr,
    GATHER: tl.constexpr,  # the table lists single keys, and any entry may name none
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
    ON_GPU: tl.constexpr,  # and not in the interpreter, which has no inline assembly
) -> None:
    # Row tiles vary fastest, so that programs which read the same keys run together and share L2.
    num_rows = num_heads * query_len
    row_tiles = tl.cdiv(num_rows, BLOCK_H)
    rows = tl.program_id(0) % row_tiles * BLOCK_H + tl.arange(0, BLOCK_H)
    split = tl.program_id(0) // row_tiles % num_splits
    seq = (tl.program_id(0) // row_tiles // num_splits).to(tl.int64)
    latent, rotary = tl.arange(0, 512), 512 + tl.arange(0, 64)

    if ON_GPU:  # the length, the page and the keys are three cache misses in a row; this overlaps two
        guess = table_ptr + seq * table_width + split * table_width // num_splits
        tl.inline_asm_elementwise("prefetch.global.L2 [$1]; // $0", "=r,l", [guess], tl.int32, False, 1)
    live = rows < num_rows
    q_rows = q_ptr + (seq * num_rows + rows)[:, None] * 576
    q_latent = tl.load(q_rows + latent[None, :], mask=live[:, None], other=0.0)  # [BLOCK_H, 512]
    q_rotary = tl.load(q_rows + rotary[None, :], mask=live[:, None], other=0.0)  # [BLOCK_H, 64]

    length = table_width if GATHER else tl.load(lens_ptr + seq)
    visible = length - (query_len - 1 - tl.minimum(rows // num_heads, query_len - 1))
    chunk = tl.cdiv(tl.cdiv(length, BLOCK_N), num_splits) * BLOCK_N
    pages_ptr = table_ptr + seq * table_width

    peak = tl.full([BLOCK_H], -1e30, tl.float32)  # finite, so that a row with no keys gives no NaN
    total = tl.zeros([BLOCK_H], tl.float32)
    acc = tl.zeros([BLOCK_H, 512], tl.float32)
    for start in range(split * chunk, tl.minimum((split + 1) * chunk, length), BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        exists = keys < length  # other slots may hold NaN
        if PAGE_SIZE % BLOCK_N == 0:
            pages = tl.load(pages_ptr + start // PAGE_SIZE)
        else:
            pages = tl.load(pages_ptr + keys // PAGE_SIZE, mask=exists, other=-1)
        if GATHER:
            exists = (pages >= 0) & (pages < num_pages)
        k_rows = cache_ptr + (pages.to(tl.int64) * PAGE_SIZE + keys % PAGE_SIZE)[:, None] * 576
        k_latent = tl.load(k_rows + latent[None, :], mask=exists[:, None], other=0.0).to(q_latent.dtype)
        k_rotary = tl.load(k_rows + rotary[None, :], mask=exists[:, None], other=0.0).to(q_latent.dtype)

        scores = tl.dot(q_rotary, tl.trans(k_rotary), tl.dot(q_latent, tl.trans(k_latent)))
        seen = exists[None, :] if GATHER else keys[None, :] < visible[:, None]
        scores = tl.where(seen, scores * qk_scale, -float("inf"))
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
