"""The second stage of attention: merge the pieces of sequences that several workers shared."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from perfdb.kernels.gpu import cdiv
from perfdb.kernels.launching import Launcher
from perfdb.kernels.mla.latent_config import MAX_WORKERS, VALUE_WIDTH

ROW_GROUP = tl.constexpr(16)  # two programs merge this many rows of two pieces, half the columns each
REGISTERS = 64  # a thread, so that all the programs for 128 rows are resident at once
PIECES_A_WORKER = 2  # of a plan, merged at once. Programs for the most that it could leave would mostly idle.
MAX_PIECES_LOG2 = tl.constexpr(MAX_WORKERS.bit_length() - 1)


class Pieces(NamedTuple):
    """What the first stage leaves. Each piece's output is normalised by itself.

    A plan may leave several pieces to a worker. It numbers them as if each had a worker of its own, from 1
    on, and `resumed` starts with their count.
    """

    out: torch.Tensor  # [batch, rows, 512]: the piece that opens each sequence
    partial: torch.Tensor  # [workers, rows, 512]: the piece with which a worker resumed one
    lse: torch.Tensor  # [workers, 2, rows]: log2-sum-exp of the last piece it opened, and of the resumed one
    resumed: torch.Tensor  # [workers, 3]: that sequence, its pieces before this one, and all its pieces


def allocate_pieces(
    out: torch.Tensor, workers: int, rows: int, planned: torch.Tensor | None = None
) -> Pieces:
    """A plan brings its own `resumed`."""
    resumed = out.new_empty((workers, 3), dtype=torch.int32) if planned is None else planned
    count = resumed.shape[0]
    lse = out.new_empty((count, 2, rows), dtype=torch.float32)
    return Pieces(out, out.new_empty((count, rows, VALUE_WIDTH)), lse, resumed)


@triton.jit
def _sum_pieces(terms: tl.tensor) -> tl.tensor:
    return tl.sum(tl.sum(terms, 2, keep_dims=True), 0, keep_dims=True)


@triton.jit
def _merge_block(
    out_ptr: tl.tensor,  # of this sequence
    partial_ptr: tl.tensor,  # of the worker that opened it; those that resumed it follow
    lse_ptr: tl.tensor,  # likewise
    block: tl.tensor,
    num_pieces: tl.tensor,
    num_rows: tl.tensor,
    PIECES: tl.constexpr,
) -> None:
    """A thread takes 8 columns of a few pieces in turn. A warp's lanes take further columns, or pieces.

    Warps take different rows and never different pieces: adding up across warps would take longer
    than all the rest. Triton deals threads out to the contiguous axis, then to the others from the left.
    """
    LANES: tl.constexpr = min(max(PIECES // 8, 1), 16)
    TURNS: tl.constexpr = PIECES // LANES
    ROWS: tl.constexpr = max(2 * ROW_GROUP // TURNS, 4)
    COLUMNS: tl.constexpr = 256 // LANES
    first_row = block // (512 // COLUMNS) * ROWS
    if first_row < num_rows:
        pieces = tl.arange(0, LANES)[:, None, None, None] + LANES * tl.arange(0, TURNS)[None, None, :, None]
        rows = first_row + tl.arange(0, ROWS)[None, :, None, None]
        columns = block % (512 // COLUMNS) * COLUMNS + tl.arange(0, COLUMNS)[None, None, None, :]
        exists = (pieces < num_pieces) & (rows < num_rows)

        # The lse is loaded first, which has Triton move it to the values' layout, and not them to its.
        lse_places = (2 * pieces + tl.minimum(pieces, 1)) * num_rows + rows
        lse = tl.load(lse_ptr + lse_places, mask=exists, other=-float("inf"))
        starts = tl.where(pieces == 0, out_ptr, partial_ptr + pieces * num_rows * 512)
        sources = tl.multiple_of(starts + rows * 512 + columns, [16, 16, 16, 16])
        values = tl.load(sources, mask=exists, other=0.0)  # [LANES, ROWS, TURNS, COLUMNS]
        peak = tl.max(tl.max(lse, 2, keep_dims=True), 0, keep_dims=True)
        weights = tl.exp2(lse - tl.maximum(peak, -1e30))  # all zero if no piece saw a key
        weights /= tl.maximum(_sum_pieces(weights), 1e-30)
        merged = _sum_pieces(values.to(tl.float32) * weights)
        tl.store(out_ptr + rows * 512 + columns, merged.to(out_ptr.dtype.element_ty), mask=rows < num_rows)


@triton.jit
def _merge_for(
    worker: tl.tensor,
    out_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    lse_ptr: tl.tensor,
    resumed_ptr: tl.tensor,
    num_rows: tl.tensor,
) -> None:
    """Each resumed piece brings a few programs to its sequence, so the merging is balanced too."""
    seq = tl.load(resumed_ptr + 3 * worker).to(tl.int64)
    pieces_before = tl.load(resumed_ptr + 3 * worker + 1)
    num_pieces = tl.load(resumed_ptr + 3 * worker + 2)  # 0 if the worker resumed nothing
    opener = (worker - pieces_before).to(tl.int64)
    block = (pieces_before - 1) * tl.num_programs(0) + tl.program_id(0)
    for log2 in tl.static_range(1, MAX_PIECES_LOG2 + 1):
        if (num_pieces > 2 ** (log2 - 1)) & (num_pieces <= 2**log2):
            _merge_block(
                out_ptr + seq * num_rows * 512,
                partial_ptr + opener * num_rows * 512,
                lse_ptr + opener * 2 * num_rows,
                block,
                num_pieces,
                num_rows,
                2**log2,
            )


@triton.jit(do_not_specialize=["num_rows"])
def _combine_kernel(
    out_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    lse_ptr: tl.tensor,
    resumed_ptr: tl.tensor,
    num_rows: tl.tensor,
    OVERLAP: tl.constexpr,  # launched as the first stage ends; any sooner, it would crowd onto the idle SMs
    IS_PLANNED: tl.constexpr,
) -> None:
    if IS_PLANNED:
        count = tl.load(resumed_ptr)  # final before the first stage starts
    if OVERLAP:
        tl.extra.cuda.gdc_wait()
    if IS_PLANNED:
        for worker in tl.range(1 + tl.program_id(1), 1 + count, tl.num_programs(1), disable_licm=True):
            _merge_for(worker, out_ptr, partial_ptr, lse_ptr, resumed_ptr, num_rows)
    else:
        _merge_for(tl.program_id(1), out_ptr, partial_ptr, lse_ptr, resumed_ptr, num_rows)


def combine(launcher: Launcher, pieces: Pieces, overlap: bool, planned_workers: int = 0) -> None:
    count, rows, _ = pieces.partial.shape
    if count > 1:
        at_once = min(count, PIECES_A_WORKER * planned_workers) if planned_workers else count
        launcher.launch(
            _combine_kernel,
            (2 * cdiv(rows, ROW_GROUP.value), at_once, 1),
            (*pieces, rows),
            OVERLAP=overlap,
            IS_PLANNED=planned_workers > 0,
            maxnreg=REGISTERS,
            launch_pdl=overlap,
        )
