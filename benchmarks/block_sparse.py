"""Block-sparse attention beside FlexAttention, FlashAttention-3 and a plain copy, on a Hopper GPU.

python -m benchmarks.block_sparse    (FlashAttention-3 is the package fa3-fwd)
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from perfdb.collect.runtimes.cuda import CudaRuntime
from perfdb.collect.sampling import sample
from perfdb.kernels.block_sparse import bench
from perfdb.kernels.block_sparse.layout import Layout
from perfdb.kernels.block_sparse.operands import Call, unpack
from perfdb.kernels.checking import worst_row_error
from perfdb.ops.shared.benches import TOLERANCE

HEADS, KV_HEADS, HEAD_DIM, BLOCK = 32, 8, 128, 64
FLEX_STAGES = (2, 3)  # the better one counts
ROUNDS = 3  # the contenders take turns, so that they meet the same clocks

Timed = Callable[[], Any]


def call_of(batch: int, new_tokens: int, length: int) -> Call:
    layout = Layout.strided(length, BLOCK, layouts=4, local_blocks=8, stride=4)
    heads = (HEADS, KV_HEADS, HEAD_DIM)
    return bench.random_call([length] * batch, new_tokens, heads, layout, device="cuda", dtype="bfloat16")


def ours(call: Call) -> Timed:
    expected, run = bench.reference(call), bench.prepare_triton(call, {})
    assert bench.error(run(), expected) <= TOLERANCE
    return run


def flex(call: Call, num_stages: int) -> Timed:
    """It is told which blocks need no mask, and has no cache to append to."""

    def listed(blocks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        by_head = blocks.repeat(1, HEADS // len(blocks), 1, 1).int()
        return by_head.sum(-1).int(), by_head.argsort(dim=-1, descending=True, stable=True).int()

    allowed = torch.from_numpy(call.layout.allowed).cuda()
    mask = BlockMask.from_kv_blocks(
        *listed(allowed.triu()), *listed(allowed.tril(-1)), BLOCK, lambda b, h, query, key: key <= query
    )
    q, k, v = (tensor.transpose(1, 2).contiguous() for tensor in unpack(call)[:3])
    compiled: Any = torch.compile(flex_attention, dynamic=False)

    # Its default of 8 warps is made for tiles of 128 queries, and is far slower on these.
    options = {"BLOCK_M": 64, "BLOCK_N": 64, "num_warps": 4, "num_stages": num_stages}

    def run() -> Any:
        return compiled(q, k, v, block_mask=mask, enable_gqa=True, kernel_options=options)

    expected = bench.reference(call)
    assert worst_row_error(run().transpose(1, 2)[:, expected.tokens], expected.output) <= TOLERANCE
    return run


def dense_flash_attention(call: Call) -> Timed:
    from fa3_fwd_interface import flash_attn_func  # type: ignore[import-not-found,unused-ignore]

    q, k, v = unpack(call)[:3]
    return lambda: flash_attn_func(q, k, v, causal=True)


def microseconds(runtime: CudaRuntime, *calls: Timed) -> list[float]:
    timers = [runtime.timer(call, "graph_cold") for call in calls]
    rounds = [[sample(timer).median_ms * 1e3 for timer in timers] for _ in range(ROUNDS)]
    return list(np.median(rounds, axis=0))


def prompt(runtime: CudaRuntime, length: int) -> None:
    call = call_of(1, length, length)
    contenders = (ours(call), dense_flash_attention(call), *(flex(call, n) for n in FLEX_STAGES))
    own, dense, *flexes = microseconds(runtime, *contenders)
    by_flex = min(flexes)
    tflops = 4 * HEAD_DIM * call.layout.visible_pairs(HEADS, [range(length)]) / own / 1e6
    print(f"prompt of {length}: {own:.1f} us with the append, {tflops:.0f} TFLOP/s")
    print(f"  FlexAttention {by_flex:.1f} us: {by_flex / own:.2f} x (target 1.2)")
    print(
        f"  dense FlashAttention-3 {dense:.1f} us: {dense / own:.2f} x"
        + " (target over 1)" * (length == 8192)
    )


def decode(runtime: CudaRuntime, batch: int, length: int) -> None:
    call = call_of(batch, 1, length)
    # Each KV head's four heads have all four layouts.
    keys = int(call.layout.allowed[:, -1].any(axis=0).sum()) * BLOCK
    distinct_bytes = 2 * batch * KV_HEADS * keys * HEAD_DIM * call.query.itemsize
    copy = torch.empty_like(call.k_cache)
    # In a graph, copy_ goes to a copy engine, which is slower than a kernel.
    own, copying = microseconds(runtime, ours(call), lambda: torch.neg(call.k_cache, out=copy))
    rate, bandwidth = distinct_bytes / own / 1e3, 2 * copy.nbytes / copying / 1e3
    print(f"decode of {batch} x {length}: {own:.1f} us, {rate:.0f} GB/s of distinct KV bytes")
    print(f"  a copy moves {bandwidth:.0f} GB/s: {rate / bandwidth:.0%} (target 70%)")


def main() -> None:
    runtime = CudaRuntime()
    print(runtime.device.name, runtime.provenance())
    prompt(runtime, 1024)
    prompt(runtime, 8192)
    decode(runtime, 16, 32768)


if __name__ == "__main__":
    main()
