"""Causal MLA prefill in plain Triton, for any GPU from Ampere on."""

import triton
import triton.language as tl


@triton.jit
def _step(
    state: tl.tensor,
    q: tl.tensor,
    pointers: tl.tensor,
    start: tl.tensor,
    last_seen: tl.tensor,
    k_len: tl.tensor,
    num_heads: tl.tensor,
    scale: tl.tensor,
    BLOCK_N: tl.constexpr,
    MASKED: tl.constexpr,
) -> tl.tensor:
    acc, peak, total = state
    keys = start + tl.arange(0, BLOCK_N)
    rows = (tl.minimum(keys, k_len - 1) if MASKED else keys).to(tl.int64)[:, None] * num_heads
    k_plain = tl.load(pointers[0] + rows * 192 + tl.arange(0, 128)[None, :])  # [BLOCK_N, 128]
    k_rotary = tl.load(pointers[0] + rows * 192 + tl.arange(128, 192)[None, :])  # [BLOCK_N, 64]
    scores = tl.dot(q[1], tl.trans(k_rotary), tl.dot(q[0], tl.trans(k_plain)))
    if MASKED:
        scores = tl.where(keys[None, :] <= last_seen[:, None], scores, -float("inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
    weights = tl.exp2(scores * scale - new_peak[:, None])
    decay = tl.exp2(peak - new_peak)
    values = tl.load(pointers[1] + rows * 128 + tl.arange(0, 128)[None, :])
    acc = tl.dot(weights.to(values.dtype), values, acc * decay[:, None])
    return acc, new_peak, total * decay + tl.sum(weights, 1)


@triton.jit(do_not_specialize=["num_heads", "blocks"])
def prefill_kernel(
    q_ptr: tl.tensor,  # [new tokens, heads, 192]
    k_ptr: tl.tensor,  # [tokens, heads, 192]
    v_ptr: tl.tensor,  # [tokens, heads, 128]
    out_ptr: tl.tensor,
    q_starts_ptr: tl.tensor,
    k_starts_ptr: tl.tensor,
    scale: tl.tensor,
    num_heads: tl.tensor,
    blocks: tl.tensor,  # of the longest sequence
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    first = (blocks - 1 - tl.program_id(0) % blocks) * BLOCK_M  # the longest rows start first
    head, seq = tl.program_id(0) // blocks % num_heads, tl.program_id(0) // blocks // num_heads
    q_start, k_start = tl.load(q_starts_ptr + seq), tl.load(k_starts_ptr + seq)
    q_len, k_len = tl.load(q_starts_ptr + seq + 1) - q_start, tl.load(k_starts_ptr + seq + 1) - k_start
    if first >= q_len:
        return

    tokens = first + tl.arange(0, BLOCK_M)
    rows = (q_start + tl.minimum(tokens, q_len - 1)).to(tl.int64)[:, None] * num_heads + head
    q = (
        tl.load(q_ptr + rows * 192 + tl.arange(0, 128)[None, :]),
        tl.load(q_ptr + rows * 192 + tl.arange(128, 192)[None, :]),
    )
    k_row = k_start.to(tl.int64) * num_heads + head
    pointers = (k_ptr + k_row * 192, v_ptr + k_row * 128)
    last_seen = k_len - q_len + tokens
    seen_by_all = (k_len - q_len + first + 1) // BLOCK_N * BLOCK_N
    state = (
        tl.zeros([BLOCK_M, 128], tl.float32),
        tl.full([BLOCK_M], -1e30, tl.float32),
        tl.zeros([BLOCK_M], tl.float32),
    )
    for start in range(0, seen_by_all, BLOCK_N):
        state = _step(state, q, pointers, start, last_seen, k_len, num_heads, scale, BLOCK_N, False)
    for start in range(seen_by_all, tl.minimum(k_len - q_len + first + BLOCK_M, k_len), BLOCK_N):
        state = _step(state, q, pointers, start, last_seen, k_len, num_heads, scale, BLOCK_N, True)
    out = state[0] / state[2][:, None]
    tl.store(out_ptr + rows * 128 + tl.arange(0, 128)[None, :], out, mask=(tokens < q_len)[:, None])
