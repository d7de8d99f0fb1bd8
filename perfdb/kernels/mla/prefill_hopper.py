"""Causal MLA prefill on Hopper.

One warp copies tiles with the tensor memory accelerator, and two warpgroups of 64 query rows
each share the tensor cores. Each starts a tile's QK product together with the previous tile's PV
product, so that exponentials hide behind matrix products. Programs stay resident, and take query
blocks in pairs from both ends of a sequence, so that every pair is the same work.
"""

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma, warpgroup_mma, warpgroup_mma_wait
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from perfdb.kernels.gluon import barriers, hide_from, tma_load

BLOCK = gl.constexpr(128)  # queries a block, and keys a step
HALF = gl.constexpr(64)  # queries a warpgroup
STAGES = gl.constexpr(2)
MMA = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 128, 16]))
OPERAND = gl.constexpr(gl.DotOperandLayout(0, MMA.value, 2))
BY_ROW = gl.constexpr(gl.SliceLayout(1, MMA.value))


@gluon.jit
def _turns(schedule: gl.tuple) -> gl.tensor:
    _, _, _, _, units, blocks_a_unit = schedule
    return gl.cdiv(units - gl.program_id(0), gl.num_programs(0)) * blocks_a_unit


@gluon.jit
def _block(schedule: gl.tuple, turn: gl.tensor) -> gl.tuple:
    """This program's query block for a turn. It has no tiles if its sequence is too short."""
    q_starts_ptr, k_starts_ptr, num_heads, units_a_head, _, blocks_a_unit = schedule
    unit = gl.program_id(0) + turn // blocks_a_unit * gl.num_programs(0)
    place, head, seq = (
        unit % units_a_head,
        unit // units_a_head % num_heads,
        unit // units_a_head // num_heads,
    )
    q_start, k_start = gl.load(q_starts_ptr + seq), gl.load(k_starts_ptr + seq)
    q_len, k_len = gl.load(q_starts_ptr + seq + 1) - q_start, gl.load(k_starts_ptr + seq + 1) - k_start
    mirrored = gl.cdiv(q_len, BLOCK) - 1 - place
    is_second = turn % blocks_a_unit
    first = gl.where(is_second == 1, place, mirrored) * BLOCK
    exists = mirrored >= (place + is_second) * (blocks_a_unit - 1)
    diagonal = k_len - q_len + first  # the last key that the block's first query sees
    tiles = gl.where(exists, gl.cdiv(gl.minimum(diagonal + BLOCK, k_len), BLOCK), 0)
    return head, q_start + first, q_len - first, k_start, diagonal, tiles


@gluon.jit
def _copy_wide(
    descriptors: gl.tuple, row: gl.tensor, head: gl.tensor, ring: gl.tuple, slot: gl.tensor, phase: gl.tensor
) -> None:
    """A 192-wide tile, as 128 and 64 columns since tiles are powers of two."""
    plain, rotary, full, free = ring
    mbarrier.wait(free.index(slot), phase ^ 1)
    mbarrier.expect(full.index(slot), plain.shape[1] * 192 * 2)
    tma_load(descriptors[0], [row, head * 192], full.index(slot), plain.index(slot))
    tma_load(descriptors[1], [row, head * 192 + 128], full.index(slot), rotary.index(slot))


@gluon.jit
def _copy(
    schedule: gl.tuple,
    q_descs: gl.tuple,
    k_descs: gl.tuple,
    v_desc: tma.tensor_descriptor,
    queries: gl.tuple,
    keys: gl.tuple,
    values: gl.tuple,
) -> None:
    v_tiles, v_full, v_free = values
    count, blocks = 0, 0
    for turn in range(_turns(schedule)):
        head, q_row, _, k_start, _, tiles = _block(schedule, turn)
        for tile in range(tiles):
            row = k_start + (tiles - 1 - tile) * BLOCK  # backwards, so that masked tiles come first
            slot, phase = count % STAGES, count // STAGES & 1
            _copy_wide(k_descs, row, head, keys, slot, phase)
            if tile == 0:
                _copy_wide(q_descs, q_row, head, queries, 0, blocks & 1)
                _copy_wide(q_descs, q_row + HALF, head, queries, 1, blocks & 1)
                blocks += 1
            mbarrier.wait(v_free.index(slot), phase ^ 1)
            mbarrier.expect(v_full.index(slot), BLOCK * 128 * 2)
            tma_load(v_desc, [row, head * 128], v_full.index(slot), v_tiles.index(slot))
            count += 1


@gluon.jit
def _start_scores(q: gl.tuple, keys: gl.tuple, count: gl.tensor) -> gl.base_value:
    plain, rotary, full, _ = keys
    slot = count % STAGES
    mbarrier.wait(full.index(slot), count // STAGES & 1)
    unused = gl.zeros([HALF, BLOCK], gl.float32, MMA)
    product = warpgroup_mma(q[0], plain.index(slot).permute((1, 0)), unused, use_acc=False, is_async=True)
    return warpgroup_mma(q[1], rotary.index(slot).permute((1, 0)), product, is_async=True)


@gluon.jit
def _operand(weights: gl.tensor, DTYPE: gl.constexpr) -> gl.tensor:
    """Round the weights here and now. A plain cast sinks below the next QK product, and registers spill."""
    if DTYPE.is_bf16():
        cast = gl.inline_asm_elementwise(
            "cvt.rn.bf16x2.f32 $0, $2, $1;", "=r,f,f", [weights], gl.bfloat16, False, 2
        )
    else:
        cast = gl.inline_asm_elementwise(
            "cvt.rn.f16x2.f32 $0, $2, $1;", "=r,f,f", [weights], gl.float16, False, 2
        )
    return gl.convert_layout(cast, OPERAND)


@gluon.jit
def _start_values(weights: gl.tensor, values: gl.tuple, count: gl.tensor, acc: gl.tensor) -> gl.base_value:
    tiles, full, _ = values
    mbarrier.wait(full.index(count % STAGES), count // STAGES & 1)
    return warpgroup_mma(weights, tiles.index(count % STAGES), acc, is_async=True)


@gluon.jit
def _softmax(
    scores: gl.tensor,
    peak: gl.tensor,
    total: gl.tensor,
    diagonal: gl.tensor,
    scale: gl.tensor,
    MASKED: gl.constexpr,
) -> gl.tuple:
    """`diagonal` is the last of the tile's keys that its first row sees."""
    if MASKED:
        last = diagonal + gl.arange(0, HALF, gl.SliceLayout(1, MMA))
        scores = hide_from(scores, last + 1)
    new_peak = gl.maximum(peak, gl.max(scores, 1) * scale)
    weights = gl.exp2(scores * scale - new_peak[:, None])
    decay = gl.exp2(peak - new_peak)
    return weights, new_peak, total * decay + gl.sum(weights, 1), decay


@gluon.jit
def _step(
    state: gl.tuple, context: gl.tuple, count: gl.tensor, diagonal: gl.tensor, MASKED: gl.constexpr
) -> gl.tuple:
    """Scores of tile `count`, and the values of the tile before it."""
    acc, weights, peak, total, decay = state
    q, keys, values, scale = context
    operand = _operand(weights, q[0].dtype)
    product = _start_scores(q, keys, count)
    summed = _start_values(operand, values, count - 1, acc * decay[:, None])
    scores = warpgroup_mma_wait(1, deps=[product])
    mbarrier.arrive(keys[3].index(count % STAGES))
    weights, peak, total, decay = _softmax(scores, peak, total, diagonal, scale, MASKED)
    # Left alone, the compilers move the softmax below the wait for the values, which it is meant to
    # overlap. They move nothing past this copy of its result, nor past a wait that has long been over.
    total = gl.inline_asm_elementwise("mov.b32 $0, $1;", "=f,f", [total], gl.float32, False, 1)
    mbarrier.wait(values[1].index((count - 1) % STAGES), (count - 1) // STAGES & 1)
    acc = warpgroup_mma_wait(0, deps=[summed])
    mbarrier.arrive(values[2].index((count - 1) % STAGES))
    return acc, weights, peak, total, decay


@gluon.jit
def _attend(
    schedule: gl.tuple, shared: gl.tuple, out_ptr: gl.tensor, scale: gl.tensor, WHICH: gl.constexpr
) -> None:
    queries, keys, values = shared
    q_plain, q_rotary, q_full, q_free = queries
    count, blocks = 0, 0
    for turn in range(_turns(schedule)):
        head, q_row, rows_left, _, diagonal, tiles = _block(schedule, turn)
        if tiles > 0:
            mbarrier.wait(q_full.index(WHICH), blocks & 1)
            q = (q_plain.index(WHICH), q_rotary.index(WHICH))
            context = (q, keys, values, scale)
            masked_tiles = tiles - (diagonal + 1) // BLOCK
            diagonal += WHICH * HALF - (tiles - 1) * BLOCK

            product = _start_scores(q, keys, count)
            scores = warpgroup_mma_wait(0, deps=[product])
            mbarrier.arrive(keys[3].index(count % STAGES))
            peak = gl.full([HALF], -1e30, gl.float32, BY_ROW)  # finite, so that a hidden tile gives no NaN
            weights, peak, total, decay = _softmax(scores, peak, gl.zeros_like(peak), diagonal, scale, True)
            state = (gl.zeros([HALF, 128], gl.float32, MMA), weights, peak, total, decay)
            for tile in range(1, masked_tiles):
                state = _step(state, context, count + tile, diagonal + tile * BLOCK, True)
            for tile in range(gl.maximum(1, masked_tiles), tiles):
                state = _step(state, context, count + tile, 0, False)
            mbarrier.arrive(q_free.index(WHICH))
            count += tiles
            blocks += 1

            acc, weights, peak, total, decay = state
            operand = _operand(weights, q[0].dtype)
            summed = _start_values(operand, values, count - 1, acc * decay[:, None])
            acc = warpgroup_mma_wait(0, deps=[summed])
            mbarrier.arrive(values[2].index((count - 1) % STAGES))
            out = (acc * (1 / total)[:, None]).to(q_plain.dtype)
            row_stride = schedule[2].to(gl.int64) * 128
            _store(
                out,
                out_ptr + (q_row + WHICH * HALF) * row_stride + head * 128,
                row_stride,
                rows_left - WHICH * HALF,
            )


@gluon.jit
def _store(out: gl.tensor, out_ptr: gl.tensor, row_stride: gl.tensor, live_rows: gl.tensor) -> None:
    # Neighbouring lanes swap halves, so that each store fills whole 32-byte sectors.
    WIDE: gl.constexpr = gl.DistributedLinearLayout(
        reg_bases=[[0, 1], [0, 2], [8, 0], [0, 16], [0, 32], [0, 64]],
        lane_bases=[[0, 8], [0, 4], [1, 0], [2, 0], [4, 0]],
        warp_bases=[[16, 0], [32, 0]],
        block_bases=[],
        shape=[64, 128],
    )
    rows = gl.arange(0, HALF, gl.SliceLayout(1, WIDE))
    pointers = (out_ptr + rows * row_stride)[:, None] + gl.arange(0, 128, gl.SliceLayout(0, WIDE))[None, :]
    gl.store(pointers, gl.convert_layout(out, WIDE), mask=(rows < live_rows)[:, None])


@gluon.jit
def _pair_of(desc: tma.tensor_descriptor) -> gl.shared_memory_descriptor:
    return gl.allocate_shared_memory(desc.dtype, [2, desc.block_shape[0], desc.block_shape[1]], desc.layout)


@gluon.jit(do_not_specialize=["num_heads", "units_a_head", "units", "blocks_a_unit"])
def _prefill_kernel(
    q_plain: tma.tensor_descriptor,
    q_rotary: tma.tensor_descriptor,
    k_plain: tma.tensor_descriptor,
    k_rotary: tma.tensor_descriptor,
    v_desc: tma.tensor_descriptor,
    out_ptr: gl.tensor,
    q_starts_ptr: gl.tensor,
    k_starts_ptr: gl.tensor,
    scale: gl.tensor,
    num_heads: gl.tensor,
    units_a_head: gl.tensor,
    units: gl.tensor,
    blocks_a_unit: gl.tensor,
) -> None:
    schedule = (q_starts_ptr, k_starts_ptr, num_heads, units_a_head, units, blocks_a_unit)
    queries = (_pair_of(q_plain), _pair_of(q_rotary), barriers(2, 1), barriers(2, 1))  # a slot a warpgroup
    keys = (_pair_of(k_plain), _pair_of(k_rotary), barriers(2, 1), barriers(2, 2))  # a slot a stage
    values = (_pair_of(v_desc), barriers(2, 1), barriers(2, 2))
    shared = (queries, keys, values)
    gl.warp_specialize(
        [
            (_attend, (schedule, shared, out_ptr, scale, 0)),
            (_attend, (schedule, shared, out_ptr, scale, 1)),
            (_copy, (schedule, (q_plain, q_rotary), (k_plain, k_rotary), v_desc, queries, keys, values)),
        ],
        [4, 1],
        [240, 24],
    )


def _descriptor(tensor: torch.Tensor, rows: int, columns: int) -> TensorDescriptor:
    return TensorDescriptor.from_tensor(tensor.flatten(1), [rows, columns], gl.NVMMASharedLayout(128, 16))


def launch(
    tensors: tuple[torch.Tensor, ...],
    starts: tuple[torch.Tensor, ...],
    scale: float,
    blocks: int,
    sm_count: int,
) -> None:
    """`tensors` are q, k, v and the output; `blocks` are those of the longest sequence."""
    q, k, v, out = tensors
    heads_in_all = (len(starts[0]) - 1) * q.shape[1]
    blocks_a_unit = 2 if heads_in_all * blocks > sm_count else 1
    units_a_head = -(-blocks // blocks_a_unit)
    units = heads_in_all * units_a_head
    _prefill_kernel[(min(units, sm_count),)](
        *(_descriptor(q, 64, 128), _descriptor(q, 64, 64), _descriptor(k, 128, 128), _descriptor(k, 128, 64)),
        *(_descriptor(v, 128, 128), out, *starts, scale, q.shape[1], units_a_head, units, blocks_a_unit),
        num_warps=4,
    )
