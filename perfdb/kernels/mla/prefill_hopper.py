"""Causal MLA prefill on Hopper.

Programs stay resident and work through a table of tasks. In each, one warp copies tiles, and two
warpgroups of 64 query rows share the tensor cores. Each warpgroup starts a tile's QK product together
with the previous tile's PV product, so that exponentials hide behind matrix products. They only
just fit, so most steps skip rescaling the accumulator.
"""

from typing import NamedTuple

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma, warpgroup_mma, warpgroup_mma_wait

from perfdb.kernels.gluon import Descriptor, barriers, hide_from, pinned, sum_in_lanes, weigh
from perfdb.kernels.launching import Launcher
from perfdb.kernels.mla.prefill_hopper_copy import BLOCK, HALF, STAGES, copy_tiles, field, take_task
from perfdb.kernels.mla.prefill_tasks import (
    DIAGONAL,
    FIELDS,
    HEAD,
    KEYS,
    QUERIES,
    QUERY_ROW,
    SLOT,
    Tasks,
)

MMA = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 128, 16]))
OPERAND = gl.constexpr(gl.DotOperandLayout(0, MMA.value, 2))
BY_ROW = gl.constexpr(gl.SliceLayout(1, MMA.value))
SWIZZLED = gl.NVMMASharedLayout(128, 16)
# A warp multiplies its accumulator, of 64 values a thread, only if some factor is not 1. Gluon's own `if`
# would need all four warps to agree. Operands 128 and 130 are the factors of a thread's two rows.
RESCALE = gl.constexpr(
    "{ .reg .pred p; setp.neu.f32 p, $128, 1.0; setp.neu.or.f32 p, $130, 1.0, p;"
    " vote.sync.any.pred p, p, -1; @!p bra.uni UNCHANGED;"
    + "".join(f" mul.f32 ${n}, ${n}, ${128 + n};" for n in range(64))
    + " UNCHANGED: }"
)
RESCALE_OPERANDS = gl.constexpr(",".join(["=f"] * 64 + [*map(str, range(64))] + ["f"] * 64))


class State(NamedTuple):
    """A warpgroup's online softmax. The last tile's weights are not yet in the accumulator."""

    acc: gl.tensor
    weights: gl.tensor
    peak: gl.tensor
    totals: gl.tensor
    decay: gl.tensor  # the factor on `acc`, before they are added


@gluon.jit
def _start_scores(
    q: gl.tuple, keys: gl.tuple, turns: gl.shared_memory_descriptor, count: gl.tensor, WHICH: gl.constexpr
) -> gl.base_value:
    """The warpgroups take turns, so that one's softmax runs beside the other's products."""
    plain, rotary, full, _ = keys
    slot = count % STAGES
    mbarrier.wait(turns.index(WHICH), (count + 1 - WHICH) & 1)
    mbarrier.wait(full.index(slot), count // STAGES & 1)
    unused = gl.zeros([HALF, BLOCK], gl.float32, MMA)
    product = warpgroup_mma(q[0], plain.index(slot).permute((1, 0)), unused, use_acc=False, is_async=True)
    product = warpgroup_mma(q[1], rotary.index(slot).permute((1, 0)), product, is_async=True)
    mbarrier.arrive(turns.index(1 - WHICH))
    return product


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
def _start_values(state: State, values: gl.tuple, count: gl.tensor) -> gl.base_value:
    tiles, full, _ = values
    operands = [state.acc, state.decay[:, None]]
    acc = gl.inline_asm_elementwise(RESCALE, RESCALE_OPERANDS, operands, gl.float32, True, 64)
    mbarrier.wait(full.index(count % STAGES), count // STAGES & 1)
    return warpgroup_mma(state.weights, tiles.index(count % STAGES), acc, is_async=True)


@gluon.jit
def _hide_after(scores: gl.tensor, diagonal: gl.tensor) -> gl.tensor:
    """`diagonal` is the last of the tile's keys that its first row sees."""
    return hide_from(scores, diagonal + 1 + gl.arange(0, HALF, BY_ROW))


@gluon.jit
def _step(
    state: State, context: gl.tuple, count: gl.tensor, diagonal: gl.tensor, WHICH: gl.constexpr
) -> State:
    """Scores of tile `count`, and the values of the tile before it. With no diagonal, no key is hidden."""
    q, keys, values, scale, turns = context
    product = _start_scores(q, keys, turns, count, WHICH)
    summed = _start_values(state, values, count - 1)
    scores = warpgroup_mma_wait(1, deps=[product])
    mbarrier.arrive(keys[3].index(WHICH * STAGES + count % STAGES))
    if diagonal is not None:
        scores = _hide_after(scores, diagonal)
    weights, peak, totals, decay = weigh(scores, state.peak, state.totals, scale)
    # Left alone, the compilers move the softmax below the wait for the values, which it is meant to
    # overlap. They move nothing past this copy of its result, nor past a wait that has long been over.
    totals = pinned(totals)
    mbarrier.wait(values[1].index((count - 1) % STAGES), (count - 1) // STAGES & 1)
    acc = warpgroup_mma_wait(0, deps=[summed])
    mbarrier.arrive(values[2].index((count - 1) % STAGES))
    return State(acc, _operand(weights, q[0].dtype), peak, totals, decay)


@gluon.jit
def _work_on(
    task: gl.tensor,
    shared: gl.tuple,
    outputs: gl.tuple,
    scale: gl.tensor,
    count: gl.tensor,  # of the tiles of earlier tasks
    WHICH: gl.constexpr,
) -> None:
    queries, keys, values, turns = shared
    q = (queries[0].index(WHICH).load(OPERAND), queries[1].index(WHICH))  # all of it would spill registers
    product = _start_scores(q, keys, turns, count, WHICH)
    tiles = gl.cdiv(field(task, KEYS), BLOCK)
    masked_tiles = tiles - (field(task, DIAGONAL) + 1) // BLOCK
    diagonal = field(task, DIAGONAL) + WHICH * HALF - (tiles - 1) * BLOCK
    scores = warpgroup_mma_wait(0, deps=[product])
    mbarrier.arrive(keys[3].index(WHICH * STAGES + count % STAGES))
    acc = gl.zeros([HALF, 128], gl.float32, MMA)
    peak = gl.full([HALF], -1e30, gl.float32, BY_ROW)  # finite, so that a hidden tile gives no NaN
    weights, peak, totals, _ = weigh(_hide_after(scores, diagonal), peak, sum_in_lanes(acc), scale)
    state = State(acc, _operand(weights, q[0].dtype), peak, totals, gl.full_like(peak, 1))
    context = (q, keys, values, scale, turns)
    for tile in range(1, masked_tiles):
        state = _step(state, context, count + tile, diagonal + tile * BLOCK, WHICH)
    for tile in range(gl.maximum(1, masked_tiles), tiles):
        state = _step(state, context, count + tile, None, WHICH)

    last = count + tiles - 1
    acc = warpgroup_mma_wait(0, deps=[_start_values(state, values, last)])
    mbarrier.arrive(values[2].index(last % STAGES))
    total = gl.convert_layout(gl.sum(state.totals, 1), BY_ROW, assert_trivial=True)
    _finish(task, outputs, (acc * (1 / total)[:, None]).to(q[0].dtype), state.peak + gl.log2(total), WHICH)


@gluon.jit
def _pass_on(shared: gl.tuple, count: gl.tensor) -> None:
    """The second warpgroup has no queries in a short block. It only gives up its turn and the tile."""
    _, keys, values, turns = shared
    slot, phase = count % STAGES, count // STAGES & 1
    mbarrier.wait(turns.index(1), count & 1)
    mbarrier.arrive(turns.index(0))
    mbarrier.arrive(keys[3].index(STAGES + slot))
    mbarrier.wait(values[1].index(slot), phase)
    mbarrier.arrive(values[2].index(slot))


@gluon.jit
def _attend(shared: gl.tuple, outputs: gl.tuple, scale: gl.tensor, WHICH: gl.constexpr) -> None:
    count, taken = 0, 0
    task = take_task(shared[0], taken, WHICH)
    while field(task, KEYS) > 0:
        tiles = gl.cdiv(field(task, KEYS), BLOCK)
        if WHICH == 1 and field(task, QUERIES) <= HALF:
            for tile in range(tiles):
                _pass_on(shared, count + tile)
        else:
            _work_on(task, shared, outputs, scale, count, WHICH)
        count += tiles
        taken += 1
        task = take_task(shared[0], taken, WHICH)


@gluon.jit
def _finish(task: gl.tensor, outputs: gl.tuple, out: gl.tensor, lse: gl.tensor, WHICH: gl.constexpr) -> None:
    """A whole block goes to the output, and a piece to its slot."""
    out_ptr, partial_ptr, lse_ptr, num_heads = outputs
    slot, live_rows = field(task, SLOT), field(task, QUERIES) - WHICH * HALF
    if slot < 0:
        row_stride = num_heads.to(gl.int64) * 128
        first_row = field(task, QUERY_ROW) + WHICH * HALF
        _store(out, out_ptr + first_row * row_stride + field(task, HEAD) * 128, row_stride, live_rows)
    else:
        first_row = slot * BLOCK + WHICH * HALF
        _store(out, partial_ptr + first_row * 128, 128, live_rows)
        gl.store(lse_ptr + first_row + gl.arange(0, HALF, BY_ROW), lse)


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


@gluon.jit(do_not_specialize=["num_heads"])
def _prefill_kernel(
    q_plain: tma.tensor_descriptor,
    q_rotary: tma.tensor_descriptor,
    k_plain: tma.tensor_descriptor,
    k_rotary: tma.tensor_descriptor,
    v_desc: tma.tensor_descriptor,
    out_ptr: gl.tensor,
    partial_ptr: gl.tensor,
    lse_ptr: gl.tensor,
    table_ptr: gl.tensor,
    counts_ptr: gl.tensor,
    scale: gl.tensor,
    num_heads: gl.tensor,
) -> None:
    # Two tasks are enough: the copying warp gets past a task's queries only once the last has been read.
    handed_tasks = gl.allocate_shared_memory(gl.int32, [2, FIELDS], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    queries = (_pair_of(q_plain), _pair_of(q_rotary), barriers(2, 1), handed_tasks)  # a slot a warpgroup
    # A slot a stage. Each warpgroup frees keys apart, which also tells when its queries are free.
    keys = (_pair_of(k_plain), _pair_of(k_rotary), barriers(STAGES, 1), barriers(2 * STAGES, 1))
    values = (_pair_of(v_desc), barriers(STAGES, 1), barriers(STAGES, 2))
    turns = barriers(2, 1)
    shared, outputs = (queries, keys, values, turns), (out_ptr, partial_ptr, lse_ptr, num_heads)
    descriptors = ((q_plain, q_rotary), (k_plain, k_rotary), v_desc)
    gl.warp_specialize(
        [
            (_attend, (shared, outputs, scale, 0)),
            (_attend, (shared, outputs, scale, 1)),
            (copy_tiles, (table_ptr, counts_ptr, descriptors, shared)),
        ],
        [4, 1],
        [240, 24],
    )


def launch(
    launcher: Launcher, tensors: tuple[torch.Tensor, ...], tasks: Tasks, scale: float, sm_count: int
) -> None:
    """`tensors` are q, k, v and the output, all contiguous. Each is copied as a matrix, a row a token."""
    q, k, v, out = tensors
    (new_tokens, heads, _), tokens = q.shape, k.shape[0]
    key_width, value_width = heads * 192, heads * 128
    q_shape, k_shape, strides = [new_tokens, key_width], [tokens, key_width], [key_width, 1]
    descriptors = (
        Descriptor(q, q_shape, strides, [64, 128], SWIZZLED),
        Descriptor(q, q_shape, strides, [64, 64], SWIZZLED),
        Descriptor(k, k_shape, strides, [128, 128], SWIZZLED),
        Descriptor(k, k_shape, strides, [128, 64], SWIZZLED),
        Descriptor(v, [tokens, value_width], [value_width, 1], [128, 128], SWIZZLED),
    )
    arguments = (*descriptors, out, tasks.partial, tasks.lse, tasks.table, tasks.counts, scale, heads)
    grid = (min(tasks.limit, sm_count), 1, 1)
    launcher.launch(_prefill_kernel, grid, arguments, num_warps=4, launch_pdl=True)
