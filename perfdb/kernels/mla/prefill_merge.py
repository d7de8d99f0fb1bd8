"""Joining the pieces of the prefill blocks that `prefill_tasks` split."""

import torch
import triton
import triton.language as tl

from perfdb.kernels.gpu import Gpu
from perfdb.kernels.launching import Launcher
from perfdb.kernels.mla.prefill_tasks import (
    FIELDS,
    HEAD,
    PIECES,
    QUERIES,
    QUERY_ROW,
    SLOT,
    SPLIT_COUNT,
    Tasks,
)

ROWS = tl.constexpr(16)  # queries that a program merges at once
PIECES_AT_ONCE = tl.constexpr(4)
PROGRAMS_AN_SM = 6  # as many as its registers hold


@triton.jit(do_not_specialize=["num_heads"])
def _merge_kernel(
    blocks_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    lse_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    out_ptr: tl.tensor,  # [new tokens, heads, 128]
    num_heads: tl.tensor,
    BLOCK_M: tl.constexpr,
    EARLY: tl.constexpr,  # launched while the attention kernel drains
) -> None:
    split_count = tl.load(counts_ptr + SPLIT_COUNT)  # final before the attention kernel lets this one start
    if EARLY:
        tl.extra.cuda.gdc_wait()
    parts = tl.cdiv(BLOCK_M, ROWS)
    columns = tl.arange(0, 128)
    for part in range(tl.program_id(0), split_count * parts, tl.num_programs(0)):
        block_ptr = blocks_ptr + part // parts * FIELDS
        first_slot, pieces = tl.load(block_ptr + SLOT), tl.load(block_ptr + PIECES)
        rows = part % parts * ROWS + tl.arange(0, ROWS)
        queries = tl.load(block_ptr + QUERIES)
        is_query = rows < queries
        out_rows = (tl.load(block_ptr + QUERY_ROW) + rows).to(tl.int64) * num_heads + tl.load(
            block_ptr + HEAD
        )

        acc, total = tl.zeros([ROWS, 128], tl.float32), tl.zeros([ROWS], tl.float32)
        peak = tl.full([ROWS], -1e30, tl.float32)
        for start in range(0, pieces, PIECES_AT_ONCE):
            for offset in tl.static_range(PIECES_AT_ONCE):  # unrolled, so that the loads overlap
                places = (first_slot + start + offset) * BLOCK_M + rows
                live = rows < tl.where(start + offset < pieces, queries, 0)
                lse = tl.load(lse_ptr + places, mask=live, other=-float("inf"))
                partial = tl.load(
                    partial_ptr + places[:, None] * 128 + columns, mask=live[:, None], other=0.0
                )
                new_peak = tl.maximum(peak, lse)
                weight, decay = tl.exp2(lse - new_peak), tl.exp2(peak - new_peak)
                acc = acc * decay[:, None] + partial.to(tl.float32) * weight[:, None]
                peak, total = new_peak, total * decay + weight
        merged = acc / tl.where(is_query, total, 1.0)[:, None]
        tl.store(out_ptr + out_rows[:, None] * 128 + columns, merged, mask=is_query[:, None])


def merge(launcher: Launcher, tasks: Tasks, out: torch.Tensor, block_m: int, gpu: Gpu) -> None:
    grid, early = (PROGRAMS_AN_SM * gpu.sm_count, 1, 1), gpu.sm_version >= 90
    arguments = (tasks.split_blocks, tasks.partial, tasks.lse, tasks.counts, out, out.shape[1])
    launcher.launch(_merge_kernel, grid, arguments, BLOCK_M=block_m, EARLY=early, launch_pdl=early)
