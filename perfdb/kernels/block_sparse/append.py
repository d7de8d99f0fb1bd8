"""Rotating the new queries and keys, and appending keys and values to the cache."""

import torch
import triton
import triton.language as tl

from perfdb.kernels.block_sparse.operands import Operands

ELEMENTS_A_PROGRAM = 2048


@triton.jit
def past_and_length(
    length_ptr: tl.tensor, new_tokens: tl.tensor, total_length: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The host never sees the lengths, so they are clamped here: a wrong one cannot reach past the cache."""
    length = tl.minimum(tl.maximum(tl.load(length_ptr), 0), total_length)
    return tl.maximum(length - new_tokens, 0), length


@triton.jit(
    do_not_specialize=["new_tokens", "total_length", "capacity", "q_pitch", "kv_pitch", "heads", "kv_heads"]
)
def _append_kernel(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    rotated_q_ptr: tl.tensor,
    k_cache_ptr: tl.tensor,
    v_cache_ptr: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    new_tokens: tl.tensor,
    total_length: tl.tensor,
    capacity: tl.tensor,
    q_pitch: tl.tensor,
    kv_pitch: tl.tensor,
    heads: tl.tensor,
    kv_heads: tl.tensor,
    DIM: tl.constexpr,
    HALF: tl.constexpr,  # rotated pairs
    INTERLEAVED: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    tiles = tl.cdiv(new_tokens, BLOCK_T)
    seq = (tl.program_id(0) // tiles).to(tl.int64)
    tokens = tl.program_id(0) % tiles * BLOCK_T + tl.arange(0, BLOCK_T)[:, None]
    slot, dims = (
        tl.program_id(1),
        tl.arange(0, BLOCK_D)[None, :],
    )  # slots: value heads, key heads, query heads
    past, _ = past_and_length(lengths_ptr + seq, new_tokens, total_length)
    inside = (tokens < new_tokens) & (dims < DIM)
    if slot < 2 * kv_heads:
        head = slot % kv_heads
        source_ptr = v_ptr if slot < kv_heads else k_ptr
        target_ptr = v_cache_ptr if slot < kv_heads else k_cache_ptr
        source = (seq * new_tokens + tokens) * kv_pitch + head
        target = (seq * kv_heads + head) * capacity + past + tokens
    else:
        head = slot - 2 * kv_heads
        source_ptr, target_ptr = q_ptr, rotated_q_ptr
        source = (seq * new_tokens + tokens) * q_pitch + head
        target = (seq * new_tokens + tokens) * heads + head
    x = tl.load(source_ptr + source * DIM + dims, mask=inside)
    if HALF:
        is_second = dims % 2 if INTERLEAVED else dims // HALF
        partner = dims + (1 - 2 * is_second) * (1 if INTERLEAVED else HALF)
        angle = (past + tokens) * HALF + (dims // 2 if INTERLEAVED else dims % HALF)
        turned = inside & (dims < tl.where(slot < kv_heads, 0, 2 * HALF))  # values are not rotated
        cos = tl.load(cos_ptr + angle, mask=turned, other=1.0).to(tl.float32)
        sin = tl.load(sin_ptr + angle, mask=turned, other=0.0).to(tl.float32)
        y = tl.load(source_ptr + source * DIM + partner, mask=turned, other=0.0).to(tl.float32)
        x = x.to(tl.float32) * cos + y * sin * (2 * is_second - 1)
    tl.store(target_ptr + target * DIM + dims, x, mask=inside)


def append(operands: Operands) -> torch.Tensor:
    """Returns the queries, rotated if there are rotary tables."""
    q, k, v, k_cache, v_cache, lengths, total_length, rotary = operands
    batch, new_tokens, heads, dim = q.shape
    kv_heads, capacity = k_cache.shape[1:3]
    rotated = q.new_empty(q.shape) if rotary else q
    block_d = triton.next_power_of_2(dim)
    block_t = max(1, ELEMENTS_A_PROGRAM // block_d)
    _append_kernel[batch * triton.cdiv(new_tokens, block_t), 2 * kv_heads + (heads if rotary else 0)](
        *(q, k, v, rotated, k_cache, v_cache, *(rotary[:2] if rotary else (q, q)), lengths),
        *(new_tokens, total_length, capacity, operands.q_pitch, operands.kv_pitch, heads, kv_heads),
        DIM=dim,
        HALF=rotary.cos.shape[1] if rotary else 0,
        INTERLEAVED=bool(rotary and rotary.interleaved),
        BLOCK_T=block_t,
        BLOCK_D=block_d,
    )
    return rotated
