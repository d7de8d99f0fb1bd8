"""Attention over the latent cache in plain Triton, for any GPU from Ampere on."""

import triton
import triton.language as tl

from perfdb.kernels.mla import entries, shares
from perfdb.kernels.mla.schedule import SCAN_WIDTH, count_tiles, prefetch_pages

ENTRY_BYTES, SCALE_BLOCK = tl.constexpr(entries.ENTRY_BYTES), tl.constexpr(entries.SCALE_BLOCK)
SCALES_BYTE, ROTARY_BYTE = tl.constexpr(entries.SCALES_BYTE), tl.constexpr(entries.ROTARY_BYTE)


@triton.jit
def _load_keys(
    cache_ptr: tl.tensor, slots: tl.tensor, exists: tl.tensor, DTYPE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the latent and the rotary columns of [BLOCK_N, 1] slots."""
    latent_columns, rotary_columns = tl.arange(0, 512)[None, :], tl.arange(0, 64)[None, :]
    if cache_ptr.dtype.element_ty == tl.uint8:
        rows = cache_ptr + slots * ENTRY_BYTES
        latent = tl.load(rows + latent_columns, mask=exists, other=0).to(tl.float8e4nv, bitcast=True)
        scale_rows = (rows + SCALES_BYTE).to(tl.pointer_type(tl.float32))
        scales = tl.load(scale_rows + tl.arange(0, 512 // SCALE_BLOCK)[None, :], mask=exists, other=0.0)
        blocks = latent.to(tl.float32).reshape(slots.shape[0], 512 // SCALE_BLOCK, SCALE_BLOCK)
        latent = (blocks * scales[:, :, None]).reshape(slots.shape[0], 512)
        rotary_rows = (rows + ROTARY_BYTE).to(tl.pointer_type(tl.bfloat16))
    else:
        latent = tl.load(cache_ptr + slots * 576 + latent_columns, mask=exists, other=0.0)
        rotary_rows = cache_ptr + slots * 576 + 512
    return latent.to(DTYPE), tl.load(rotary_rows + rotary_columns, mask=exists, other=0.0).to(DTYPE)


@triton.jit
def _attend_piece(
    q_rows: tl.tuple,  # [BLOCK_H, 1] pointers, to the latent and the rotary columns
    live: tl.tensor,  # [BLOCK_H]: the rows that exist
    visible: tl.tensor,  # [BLOCK_H]: how many of the sequence's keys each row sees
    cache_ptr: tl.tensor,
    pages_ptr: tl.tensor,
    first_key: tl.tensor,
    end_key: tl.tensor,
    qk_scale: tl.tensor,
    PAGE_SIZE: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Online softmax: the weighted sum of values, the sum of weights, and the score they are relative to."""
    latent, rotary = tl.arange(0, 512)[None, :], tl.arange(0, 64)[None, :]
    q_latent = tl.load(q_rows[0] + latent, mask=live[:, None], other=0.0)  # [BLOCK_H, 512]
    q_rotary = tl.load(q_rows[1] + rotary, mask=live[:, None], other=0.0)  # [BLOCK_H, 64]
    peak = tl.full([BLOCK_H], -1e30, tl.float32)  # finite, so that a row with no keys gives no NaN
    total = tl.zeros([BLOCK_H], tl.float32)
    acc = tl.zeros([BLOCK_H, 512], tl.float32)
    for start in range(first_key, end_key, BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        exists = keys < end_key  # other slots may hold NaN
        if PAGE_SIZE % BLOCK_N == 0:
            pages = tl.load(pages_ptr + start // PAGE_SIZE)
        else:
            pages = tl.load(pages_ptr + keys // PAGE_SIZE, mask=exists, other=0)
        slots = pages.to(tl.int64) * PAGE_SIZE + keys % PAGE_SIZE
        k_latent, k_rotary = _load_keys(cache_ptr, slots[:, None], exists[:, None], q_latent.dtype)

        scores = tl.dot(q_rotary, tl.trans(k_rotary), tl.dot(q_latent, tl.trans(k_latent)))
        scores = tl.where(keys[None, :] < visible[:, None], scores * qk_scale, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])  # [BLOCK_H, BLOCK_N]
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(k_latent.dtype), k_latent, acc * decay[:, None])
        peak = new_peak
    return acc, total, peak


@triton.jit(do_not_specialize=shares.SIZES)
def latent_kernel(
    q_ptr: tl.tensor,  # this and the next five as `shares.query_rows` takes them
    rotary_ptr: tl.tensor,
    q_token_stride: tl.tensor,
    q_head_stride: tl.tensor,
    rotary_token_stride: tl.tensor,
    rotary_head_stride: tl.tensor,
    cache_ptr: tl.tensor,  # [pages * PAGE_SIZE, 576], or `entries`
    table_ptr: tl.tensor,  # [batch, table_width]
    lens_ptr: tl.tensor,  # [batch]
    records_ptr: tl.tensor,  # of a plan, or None
    out_ptr: tl.tensor,  # this and the next three are `combine.Pieces`
    partial_ptr: tl.tensor,
    lse_ptr: tl.tensor,
    resumed_ptr: tl.tensor,
    qk_scale: tl.tensor,
    v_scale: tl.tensor,
    batch: tl.tensor,
    table_width: tl.tensor,
    num_heads: tl.tensor,
    query_len: tl.tensor,
    PAGE_SIZE: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
    ON_GPU: tl.constexpr,  # and not in the interpreter, which has no inline assembly
    OVERLAP: tl.constexpr,  # launched while the kernel before still runs
) -> None:
    """The grid is [row tiles, workers], so programs that read the same keys run together and share L2."""
    worker, workers = tl.program_id(1), tl.num_programs(1)
    if OVERLAP:
        tl.extra.cuda.gdc_wait()
    if ON_GPU:
        prefetch_pages(table_ptr, table_width, batch, worker, workers)
    lanes = tl.arange(0, SCAN_WIDTH)
    piece, first_tile, steps = shares.find_share(lens_ptr, records_ptr, resumed_ptr, lanes, batch, BLOCK_N)
    share = shares.Share(lens_ptr, records_ptr, piece, first_tile, steps)

    q = (q_ptr, rotary_ptr, q_token_stride, q_head_stride, rotary_token_stride, rotary_head_stride)
    num_rows, first_row, rows = num_heads * query_len, tl.program_id(0) * BLOCK_H, tl.arange(0, BLOCK_H)
    # A row must not see the keys of later tokens. A bundle's keys all come before those.
    later_tokens = tl.maximum(query_len - 1 - (first_row + rows) // num_heads, 0)
    while steps > 0:
        end_key = shares.end_key_of(share, piece)
        tiles = tl.minimum(count_tiles(end_key, BLOCK_N) - first_tile, steps)
        live = first_row + rows < shares.rows_of(share, piece, num_rows)
        acc, total, peak = _attend_piece(
            shares.query_rows(share, piece, first_row, rows[:, None], q, num_heads, query_len),
            live,
            shares.length_of(share, piece) - later_tokens,
            cache_ptr,
            table_ptr + shares.table_row_of(share, piece).to(tl.int64) * table_width,
            first_tile * BLOCK_N,
            tl.minimum((first_tile + tiles) * BLOCK_N, end_key),
            qk_scale,
            PAGE_SIZE,
            BLOCK_H,
            BLOCK_N,
        )
        targets = shares.output_rows(
            share, piece, first_tile > 0, first_row, rows[:, None], out_ptr, partial_ptr, num_rows
        )
        total = tl.maximum(total, 1e-30)
        tl.store(targets + tl.arange(0, 512)[None, :], acc * (v_scale / total)[:, None], mask=live[:, None])
        places = shares.lse_places(share, piece, first_tile, first_row, rows, num_rows)
        tl.store(lse_ptr + places, peak + tl.log2(total), mask=live)
        steps -= tiles
        piece = shares.next_piece(share, piece)
        first_tile = shares.first_tile_of(share, piece)
