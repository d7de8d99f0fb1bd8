"""Attention over the latent cache on Hopper, for 64 query rows a program.

The 64 x 512 float32 accumulator takes two warpgroups. Plain Triton has both of them compute the
same QK product, and keeps Q in shared memory, which leaves room for two key tiles. Here a third
warpgroup computes QK once, with most of Q in its registers, while the other two multiply the
previous tile's weights by V. That leaves room for three tiles, which the two also fetch.

Both budgets are full. A warpgroup's matrix operands start at register 24, so of the 504 registers
that three share, the accumulators' two need 160 each, and 184 hold the scores and 448 columns of Q.
Shared memory then holds three latent tiles but only two rotary ones.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    async_copy,
    fence_async_shared,
    mbarrier,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from perfdb.kernels.gluon import barriers, copy_async, hide_from, sync_partition

STAGES = gl.constexpr(3)
TILE = gl.constexpr(64)  # query rows a program, and keys a step
SCORES = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
OUTPUT = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 2], [16, 256, 16]))
COPY = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [8, 1], [1, 0]))


@gluon.jit
def _load_q(q_ptr: gl.tensor, live_rows: gl.tensor, WIDTH: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tensor:
    rows = gl.arange(0, TILE, gl.SliceLayout(1, LAYOUT))[:, None]
    columns = gl.arange(0, WIDTH, gl.SliceLayout(0, LAYOUT))[None, :]
    return gl.load(q_ptr + rows * 576 + columns, mask=rows < live_rows, other=0.0)


@gluon.jit
def _add_product(
    q: gl.base_value, keys: gl.base_value, scores: gl.base_value, ADD: gl.constexpr
) -> gl.base_value:
    return warpgroup_mma(q, keys.permute((1, 0)), scores, use_acc=ADD, is_async=True)


@gluon.jit
def _score(
    shared: gl.tuple,
    work: gl.tuple,
    q_ptr: gl.tensor,
    lse_ptr: gl.tensor,
    scale: gl.tensor,
    GATHER: gl.constexpr,
) -> None:
    """One warpgroup: turns each tile of keys into softmax weights, written over its rotary part."""
    latent, rotary, q_tail, factors, bias, latent_ready, rotary_ready, weights_ready = shared
    first_row, live_rows, first_key, tiles, first_limit, row_in_seq, num_heads, split, num_splits = work
    OPERAND: gl.constexpr = gl.DotOperandLayout(0, SCORES, 2)
    BY_ROW: gl.constexpr = gl.SliceLayout(1, SCORES)

    q_ptr += first_row * 576
    tail = _load_q(q_ptr + 448, live_rows, 128, gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))
    q_0 = _load_q(q_ptr, live_rows, 256, OPERAND)
    q_256 = _load_q(q_ptr + 256, live_rows, 128, OPERAND)
    q_tail.store(tail)
    q_384 = _load_q(q_ptr + 384, live_rows, 64, OPERAND)
    fence_async_shared()
    sync_partition()

    peak = gl.full([TILE], -1e30, gl.float32, BY_ROW)  # finite, so that a row with no keys gives no NaN
    total = gl.zeros([TILE], gl.float32, BY_ROW)
    for tile in range(tiles):
        stage = tile % STAGES
        keys = latent.index(stage)
        mbarrier.wait(latent_ready.index(stage), tile // STAGES & 1)
        fence_async_shared()
        scores = gl.zeros([TILE, TILE], gl.float32, SCORES)
        if GATHER:
            scores += bias.index(stage).load(gl.SliceLayout(0, SCORES))[None, :]
        product = _add_product(q_0, keys.slice(0, 256, dim=1), scores, GATHER)
        product = _add_product(q_256, keys.slice(256, 128, dim=1), product, True)
        product = _add_product(q_384, keys.slice(384, 64, dim=1), product, True)
        mbarrier.wait(rotary_ready.index(tile % 2), tile // 2 & 1)
        fence_async_shared()
        product = _add_product(q_tail.slice(0, 64, dim=1), keys.slice(448, 64, dim=1), product, True)
        product = _add_product(q_tail.slice(64, 64, dim=1), rotary.index(tile % 2), product, True)
        scores = warpgroup_mma_wait(0, deps=[product])

        if not GATHER:
            seen = first_limit - (
                first_key + tile * TILE
            )  # by the first query token; each next sees one more
            if seen < TILE:
                rows = row_in_seq + gl.minimum(gl.arange(0, TILE, BY_ROW), live_rows - 1)
                scores = hide_from(scores, seen + rows // num_heads)
        new_peak = gl.maximum(peak, gl.max(scores, 1) * scale)
        weights = gl.exp2(scores * scale - new_peak[:, None])
        decay = gl.exp2(peak - new_peak)
        peak = new_peak
        total = total * decay + gl.sum(weights, 1)
        sync_partition()  # every warp has read the rotary keys
        rotary.index(tile % 2).store(weights.to(rotary.dtype))
        factors.index(stage).store(decay)
        fence_async_shared()
        sync_partition()
        mbarrier.arrive(weights_ready.index(stage))

    factors.index(STAGES).store(1 / gl.maximum(total, 1e-30))
    sync_partition()
    mbarrier.arrive(weights_ready.index(STAGES))
    lse = gl.where(total > 0, peak + gl.log2(total), -float("inf"))
    stored = gl.arange(0, TILE, BY_ROW)
    gl.store(lse_ptr + (first_row + stored) * num_splits + split, lse, mask=stored < live_rows)


@gluon.jit
def _pages(source: gl.tuple, tile: gl.tensor, PAGE_SIZE: gl.constexpr) -> gl.tensor:
    """The page of each of a tile's keys, or -1 past the end."""
    _, pages_ptr, first_key, end, _ = source
    keys = first_key + tile * TILE + gl.arange(0, TILE, gl.SliceLayout(1, COPY))
    return gl.load(pages_ptr + keys // PAGE_SIZE, mask=keys < end, other=-1)


@gluon.jit
def _copy(
    target: gl.base_value,
    source: gl.tuple,
    tile: gl.tensor,
    pages: gl.tensor,
    COLUMN: gl.constexpr,
    PAGE_SIZE: gl.constexpr,
) -> gl.tensor:
    """Start copying some columns of a tile. Keys that do not exist become zeros: their slots may hold NaN."""
    cache_ptr, _, first_key, _, num_pages = source
    keys = (first_key + tile * TILE + gl.arange(0, TILE, gl.SliceLayout(1, COPY))).to(gl.uint32)
    rows = cache_ptr + (pages.to(gl.int64) * PAGE_SIZE + keys % PAGE_SIZE) * 576 + COLUMN
    exists = pages.to(gl.uint32) < num_pages.to(gl.uint32)
    copy_async(
        target,
        rows[:, None] + gl.arange(0, target.shape[1], gl.SliceLayout(0, COPY))[None, :],
        exists[:, None],
    )
    return exists


@gluon.jit
def _fetch_latent(
    shared: gl.tuple,
    source: gl.tuple,
    tile: gl.tensor,
    pages: gl.tensor,
    PAGE_SIZE: gl.constexpr,
    GATHER: gl.constexpr,
) -> None:
    latent, _, _, _, bias, latent_ready, _, _ = shared
    stage = tile % STAGES
    exists = _copy(latent.index(stage), source, tile, pages, 0, PAGE_SIZE)
    async_copy.mbarrier_arrive(latent_ready.index(stage))
    if GATHER:
        bias.index(stage).store(gl.where(exists, 0.0, -float("inf")))
    sync_partition()
    mbarrier.arrive(latent_ready.index(stage))


@gluon.jit
def _fetch_rotary(
    shared: gl.tuple, source: gl.tuple, tile: gl.tensor, pages: gl.tensor, PAGE_SIZE: gl.constexpr
) -> None:
    _, rotary, _, _, _, _, rotary_ready, _ = shared
    _copy(rotary.index(tile % 2), source, tile, pages, 512, PAGE_SIZE)
    async_copy.mbarrier_arrive(rotary_ready.index(tile % 2), increment_count=False)


@gluon.jit
def _accumulate(
    shared: gl.tuple,
    work: gl.tuple,
    source: gl.tuple,
    out_ptr: gl.tensor,
    v_scale: gl.tensor,
    PAGE_SIZE: gl.constexpr,
    GATHER: gl.constexpr,
) -> None:
    """Two warpgroups, with 256 output columns each: fetch tiles, and add up weights times values."""
    latent, rotary, _, factors, _, _, _, weights_ready = shared
    first_row, live_rows, _, tiles, _, _, _, split, num_splits = work
    BY_ROW: gl.constexpr = gl.SliceLayout(1, OUTPUT)

    pages = _pages(source, 0, PAGE_SIZE)
    for tile in range(gl.minimum(tiles, STAGES)):
        following = _pages(source, tile + 1, PAGE_SIZE)
        _fetch_latent(shared, source, tile, pages, PAGE_SIZE, GATHER)
        if tile < 2:
            _fetch_rotary(shared, source, tile, pages, PAGE_SIZE)
            pages = following

    acc = gl.zeros([TILE, 512], gl.float32, OUTPUT)
    for tile in range(tiles):  # `pages` are those of tile + 2
        stage = tile % STAGES
        following = _pages(source, tile + 3, PAGE_SIZE)
        mbarrier.wait(weights_ready.index(stage), tile // STAGES & 1)
        acc *= factors.index(stage).load(BY_ROW)[:, None]
        product = warpgroup_mma(rotary.index(tile % 2), latent.index(stage), acc, is_async=True)
        if tile > 0 and tile + 2 < tiles:  # issuing 64 KiB of copies takes as long as the product does
            _fetch_latent(shared, source, tile + 2, pages, PAGE_SIZE, GATHER)
        acc = warpgroup_mma_wait(0, deps=[product])
        sync_partition()  # both warpgroups are done with the stage
        if tile + 2 < tiles:
            _fetch_rotary(shared, source, tile + 2, pages, PAGE_SIZE)
        pages = following

    mbarrier.wait(weights_ready.index(STAGES), 0)
    acc *= (factors.index(STAGES).load(BY_ROW) * v_scale)[:, None]
    latent.index(0).store(acc.to(latent.dtype))  # by way of shared memory, for 16-byte stores
    rows = gl.arange(0, TILE, gl.SliceLayout(1, COPY))
    out_rows = out_ptr + ((first_row + rows) * num_splits + split) * 512
    columns = gl.arange(0, 512, gl.SliceLayout(0, COPY))
    gl.store(
        out_rows[:, None] + columns[None, :], latent.index(0).load(COPY), mask=(rows < live_rows)[:, None]
    )


@gluon.jit(do_not_specialize=["num_pages", "table_width", "num_heads", "query_len", "num_splits"])
def latent_kernel(
    q_ptr: gl.tensor,
    cache_ptr: gl.tensor,
    table_ptr: gl.tensor,
    lens_ptr: gl.tensor,
    partial_ptr: gl.tensor,
    lse_ptr: gl.tensor,
    qk_scale: gl.tensor,
    v_scale: gl.tensor,
    num_pages: gl.tensor,
    table_width: gl.tensor,
    num_heads: gl.tensor,
    query_len: gl.tensor,
    num_splits: gl.tensor,
    PAGE_SIZE: gl.constexpr,
    GATHER: gl.constexpr,
) -> None:
    """Takes the portable kernel's arguments. Launch it with 4 warps; it starts 8 more."""
    num_rows = num_heads * query_len
    row_tiles = gl.cdiv(num_rows, TILE)
    row_in_seq = gl.program_id(0) % row_tiles * TILE
    split = gl.program_id(0) // row_tiles % num_splits
    seq = (gl.program_id(0) // row_tiles // num_splits).to(gl.int64)
    length = table_width if GATHER else gl.load(lens_ptr + seq)

    DTYPE: gl.constexpr = q_ptr.dtype.element_ty
    SWIZZLED: gl.constexpr = gl.NVMMASharedLayout(128, 16)
    FLAT: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    shared = (
        gl.allocate_shared_memory(DTYPE, [STAGES, TILE, 512], SWIZZLED),  # latent keys, which are the values
        gl.allocate_shared_memory(DTYPE, [2, TILE, 64], SWIZZLED),  # rotary keys, then weights
        gl.allocate_shared_memory(DTYPE, [TILE, 128], SWIZZLED),  # the last columns of Q
        gl.allocate_shared_memory(gl.float32, [STAGES + 1, TILE], FLAT),  # each stage's decay, and 1 / total
        gl.allocate_shared_memory(gl.float32, [STAGES, TILE], FLAT),  # -inf where a list names no key
        barriers(STAGES, 1),
        barriers(2, 256),  # every fetching thread arrives
        barriers(STAGES + 1, 1),
    )
    chunk = gl.cdiv(gl.cdiv(length, TILE), num_splits) * TILE
    first_key = split * chunk
    end = gl.minimum(first_key + chunk, length)
    tiles = gl.cdiv(gl.maximum(end - first_key, 0), TILE)
    first_row, live_rows = seq * num_rows + row_in_seq, gl.minimum(num_rows - row_in_seq, TILE)
    work = (
        first_row,
        live_rows,
        first_key,
        tiles,
        length - query_len + 1,
        row_in_seq,
        num_heads,
        split,
        num_splits,
    )
    source = (cache_ptr, table_ptr + seq * table_width, first_key, end, num_pages)
    gl.warp_specialize(
        [
            (_score, (shared, work, q_ptr, lse_ptr, qk_scale, GATHER)),
            (_accumulate, (shared, work, source, partial_ptr, v_scale, PAGE_SIZE, GATHER)),
        ],
        [8],
        [160],
    )
