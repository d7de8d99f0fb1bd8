"""Prompts and chunks on Hopper, for 16-bit heads of 128.

Programs stay resident and take tiles of 128 tokens of one head. One warp fetches the tile's key blocks, two
warpgroups of 64 tokens each share them, and two more warps append a prompt to the cache meanwhile.
"""

from typing import NamedTuple

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma, warpgroup_mma, warpgroup_mma_wait
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from perfdb.kernels.block_sparse.kernel import MASK_BITS
from perfdb.kernels.gluon import barriers, pinned, tma_load

DIM, TOKENS = gl.constexpr(128), gl.constexpr(128)
SIDE = gl.constexpr(64)  # tokens per warpgroup, and keys per step
SCORES = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
SUMS = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 128, 16]))
COUNTS = "new_tokens total_length capacity kv_pitch num_heads group token_tiles tiles kinds pitch"


class Plan(NamedTuple):
    """What every warp needs to find its program's tiles. The lists are those of `Layout.tile_lists`."""

    lengths_ptr: gl.tensor
    offsets_ptr: gl.tensor  # [kinds, pitch]
    entries_ptr: gl.tensor
    new_tokens: gl.tensor
    total_length: gl.tensor
    num_heads: gl.tensor
    group: gl.tensor
    token_tiles: gl.tensor
    tiles: gl.tensor
    kinds: gl.tensor
    pitch: gl.tensor


class Shared(NamedTuple):
    """A tile's queries, and a ring of keys with their values. Barriers say when each is full or free."""

    q: gl.shared_memory_descriptor
    q_full: gl.shared_memory_descriptor
    q_free: gl.shared_memory_descriptor
    k: gl.shared_memory_descriptor
    v: gl.shared_memory_descriptor
    full: gl.shared_memory_descriptor
    free: gl.shared_memory_descriptor


def descriptor(tensor: torch.Tensor) -> TensorDescriptor:
    """Of [planes, tokens, features]. A plane's edges read as zeros, never as its neighbour's tokens."""
    return TensorDescriptor.from_tensor(tensor, [1, SIDE.value, DIM.value], gl.NVMMASharedLayout(128, 16, 3))


@gluon.jit
def _tile(plan: Plan, turn: gl.tensor, STEPS: gl.constexpr) -> gl.tuple:
    """Tiles come heaviest first, and are dealt to the programs back and forth to even out the work."""
    lengths_ptr, offsets_ptr, _, new_tokens, total_length, num_heads, _, token_tiles, tiles, kinds, pitch = (
        plan
    )
    seat = gl.where(turn % 2 == 0, gl.program_id(0), gl.num_programs(0) - 1 - gl.program_id(0))
    number = turn * gl.num_programs(0) + seat
    head, rest = number % num_heads, gl.minimum(number, tiles - 1) // num_heads
    seq, place = rest // token_tiles, token_tiles - 1 - rest % token_tiles
    length = gl.minimum(gl.maximum(gl.load(lengths_ptr + seq), 0), total_length)
    past = 0
    if new_tokens < total_length:  # a prompt's first loads need not wait for its length
        past = gl.maximum(length - new_tokens, 0)
    first = (past // TOKENS + place) * TOKENS
    exists = (number < tiles) & (first < past + new_tokens)
    offsets_ptr += head % kinds * pitch + first // TOKENS
    begin, end = gl.load(offsets_ptr, mask=exists, other=0), gl.load(offsets_ptr + 1, mask=exists, other=0)
    return seq, head, first, past, length, begin * STEPS, end * STEPS


@gluon.jit
def _first_key(entry: gl.tensor, step: gl.tensor, STEPS: gl.constexpr) -> gl.tensor:
    return ((entry >> MASK_BITS) * STEPS + step % STEPS) * SIDE


@gluon.jit
def _fetch(plan: Plan, shared: Shared, descs: gl.tuple, STEPS: gl.constexpr, FUSED: gl.constexpr) -> None:
    q_tiles, q_full, q_free, k_tiles, v_tiles, full, free = shared
    STAGES: gl.constexpr = k_tiles.shape[0]
    fetched, started = 0, 0
    for turn in range(gl.cdiv(plan.tiles, gl.num_programs(0))):
        seq, head, first, past, length, begin, end = _tile(plan, turn, STEPS)
        if begin < end:
            entry = gl.load(plan.entries_ptr + begin // STEPS)
            mbarrier.wait(q_free.index(0), started & 1 ^ 1)
            mbarrier.expect(q_full.index(0), 2 * TOKENS * DIM)
            for half in gl.static_range(2):
                where = [seq, first - past + half * SIDE, head * DIM]
                tma_load(descs[0], where, q_full.index(0), q_tiles.index(half))
            started += 1
            # Fused, keys are [batch, tokens, KV heads * DIM]; cached, [batch * KV heads, tokens, DIM].
            plane = seq if FUSED else (seq * plan.num_heads + head) // plan.group
            column = head // plan.group * DIM if FUSED else 0
            for step in range(begin, end):
                read = gl.minimum(_first_key(entry, step, STEPS), length - SIDE)  # later slots may hold NaN
                entry = gl.load(plan.entries_ptr + (step + 1) // STEPS)
                slot = fetched % STAGES
                mbarrier.wait(free.index(slot), fetched // STAGES & 1 ^ 1)
                mbarrier.expect(full.index(slot), 4 * SIDE * DIM)
                tma_load(descs[1], [plane, read, column], full.index(slot), k_tiles.index(slot))
                tma_load(descs[2], [plane, read, column], full.index(slot), v_tiles.index(slot))
                fetched += 1


@gluon.jit
def _start_scores(q: gl.tensor, shared: Shared, count: gl.tensor) -> gl.base_value:
    STAGES: gl.constexpr = shared.k.shape[0]
    mbarrier.wait(shared.full.index(count % STAGES), count // STAGES & 1)
    k = shared.k.index(count % STAGES).reshape([SIDE, DIM]).permute((1, 0))
    return warpgroup_mma(q, k, gl.zeros([SIDE, SIDE], gl.float32, SCORES), use_acc=False, is_async=True)


@gluon.jit
def _start_sums(weights: gl.tensor, acc: gl.tensor, shared: Shared, count: gl.tensor) -> gl.base_value:
    v = shared.v.index(count % shared.v.shape[0]).reshape([SIDE, DIM])
    return warpgroup_mma(weights, v, acc, is_async=True)


@gluon.jit
def _softmax(
    scores: gl.tensor,
    peak: gl.tensor,
    total: gl.tensor,
    start: gl.tensor,
    is_hidden: gl.tensor,
    rows: gl.tuple,
) -> gl.tuple:
    first, length, scale = rows
    if is_hidden | (start + SIDE > gl.minimum(first + 1, length)):
        read = gl.minimum(start, length - SIDE)
        last = gl.where(is_hidden, -SIDE, first - read) + gl.arange(0, SIDE, gl.SliceLayout(1, SCORES))
        keys = gl.arange(0, SIDE, gl.SliceLayout(0, SCORES))[None, :]
        scores = gl.where((keys >= start - read) & (keys <= last[:, None]), scores, -float("inf"))
    new_peak = gl.maximum(peak, gl.max(scores, 1) * scale)
    weights, decay = gl.exp2(scores * scale - new_peak[:, None]), gl.exp2(peak - new_peak)
    return weights, new_peak, total * decay + gl.sum(weights, 1), decay


@gluon.jit
def _by_row(values: gl.tensor) -> gl.tensor:
    return gl.convert_layout(values, gl.SliceLayout(1, SUMS), assert_trivial=True)[:, None]


@gluon.jit
def _attend(
    plan: Plan, shared: Shared, out_ptr: gl.tensor, scale: gl.tensor, STEPS: gl.constexpr, HALF: gl.constexpr
) -> None:
    q_tiles, q_full, q_free, _, _, full, free = shared
    STAGES: gl.constexpr = full.shape[0]
    WEIGHTS: gl.constexpr = gl.DotOperandLayout(0, SUMS, 2)
    HIDDEN: gl.constexpr = 1 << HALF // STEPS  # this half's bit of an entry
    count, started = 0, 0
    for turn in range(gl.cdiv(plan.tiles, gl.num_programs(0))):
        seq, head, first, past, length, begin, end = _tile(plan, turn, STEPS)
        if begin < end:
            entry, ahead = (
                gl.load(plan.entries_ptr + begin // STEPS),
                gl.load(plan.entries_ptr + (begin + 1) // STEPS),
            )
            rows = (first + HALF * SIDE, length, scale)
            mbarrier.wait(q_full.index(0), started & 1)
            # From registers, q leaves all of shared memory's bandwidth to the keys.
            q = q_tiles.index(HALF).reshape([SIDE, DIM]).load(gl.DotOperandLayout(0, SCORES, 2))
            scores = warpgroup_mma_wait(0, deps=[_start_scores(q, shared, count)])
            mbarrier.arrive(q_free.index(0))
            peak = gl.full([SIDE], -1e30, gl.float32, gl.SliceLayout(1, SCORES))
            weights, peak, total, decay = _softmax(
                scores, peak, gl.zeros_like(peak), _first_key(entry, begin, STEPS), entry & HIDDEN != 0, rows
            )
            acc = gl.zeros([SIDE, DIM], gl.float32, SUMS)
            rounded = gl.convert_layout(weights.to(q.dtype), WEIGHTS)
            # A step's exponentials run while the tensor cores sum the values of the step before.
            for step in range(begin + 1, end):
                entry, ahead = ahead, gl.load(plan.entries_ptr + (step + 1) // STEPS)
                product = _start_scores(q, shared, count + 1)
                summed = _start_sums(rounded, acc * _by_row(decay), shared, count)
                scores = warpgroup_mma_wait(1, deps=[product])
                weights, peak, total, decay = _softmax(
                    scores, peak, total, _first_key(entry, step, STEPS), entry & HIDDEN != 0, rows
                )
                # The compilers would sink the softmax below the next wait. They move nothing past these two.
                total = pinned(total)
                mbarrier.wait(full.index(count % STAGES), count // STAGES & 1)
                acc, rounded = warpgroup_mma_wait(0, deps=[summed, rounded])
                mbarrier.arrive(free.index(count % STAGES))
                rounded = gl.convert_layout(weights.to(q.dtype), WEIGHTS)
                count += 1
            acc = warpgroup_mma_wait(0, deps=[_start_sums(rounded, acc * _by_row(decay), shared, count)])
            mbarrier.arrive(free.index(count % STAGES))
            count += 1
            started += 1
            out = (acc * _by_row(1 / gl.maximum(total, 1e-30))).to(q.dtype)
            _store(out, out_ptr, seq, head, rows[0] - past, plan.new_tokens, plan.num_heads)


@gluon.jit
def _store(
    out: gl.tensor,
    out_ptr: gl.tensor,
    seq: gl.tensor,
    head: gl.tensor,
    token: gl.tensor,
    new_tokens: gl.tensor,
    num_heads: gl.tensor,
) -> None:
    ROWS: gl.constexpr = gl.BlockedLayout([1, 8], [2, 16], [4, 1], [1, 0])
    rows = gl.arange(0, SIDE, gl.SliceLayout(1, ROWS))[:, None]
    out_ptr += ((seq.to(gl.int64) * new_tokens + token) * num_heads + head) * DIM
    offsets = rows * num_heads * DIM + gl.arange(0, DIM, gl.SliceLayout(0, ROWS))[None, :]
    gl.store(
        out_ptr + offsets, gl.convert_layout(out, ROWS), mask=(rows >= -token) & (rows < new_tokens - token)
    )


@gluon.jit
def _append(
    plan: Plan, tensors: gl.tuple, kv_pitch: gl.tensor, capacity: gl.tensor, FUSED: gl.constexpr
) -> None:
    if FUSED:
        ROWS: gl.constexpr = gl.BlockedLayout([1, 8], [2, 16], [2, 1], [1, 0])
        new_tokens, group = plan.new_tokens, plan.group
        kv_heads, pieces = plan.num_heads // group, gl.cdiv(new_tokens, 16)
        rows = gl.arange(0, 16, gl.SliceLayout(1, ROWS))[:, None]
        dims = gl.arange(0, DIM, gl.SliceLayout(0, ROWS))[None, :]
        for piece in range(
            gl.program_id(0), plan.tiles // (plan.token_tiles * group) * pieces, gl.num_programs(0)
        ):
            plane, token = piece // pieces, piece % pieces * 16
            source = ((plane // kv_heads).to(gl.int64) * new_tokens + token) * kv_pitch + plane % kv_heads
            target = plane.to(gl.int64) * capacity + token
            inside = rows < new_tokens - token
            for which in gl.static_range(2):
                new = gl.load(tensors[which] + source * DIM + (rows * kv_pitch * DIM + dims), mask=inside)
                gl.store(tensors[2 + which] + target * DIM + (rows * DIM + dims), new, mask=inside)


@gluon.jit(do_not_specialize=COUNTS.split())
def hopper_kernel(
    q_desc: tma.tensor_descriptor,
    k_desc: tma.tensor_descriptor,
    v_desc: tma.tensor_descriptor,
    new_k_ptr: gl.tensor,
    new_v_ptr: gl.tensor,
    k_cache_ptr: gl.tensor,
    v_cache_ptr: gl.tensor,
    out_ptr: gl.tensor,
    lengths_ptr: gl.tensor,
    offsets_ptr: gl.tensor,
    entries_ptr: gl.tensor,
    scale: gl.tensor,
    new_tokens: gl.tensor,
    total_length: gl.tensor,
    capacity: gl.tensor,
    kv_pitch: gl.tensor,
    num_heads: gl.tensor,
    group: gl.tensor,
    token_tiles: gl.tensor,
    tiles: gl.tensor,
    kinds: gl.tensor,
    pitch: gl.tensor,
    STEPS: gl.constexpr,  # per key block
    STAGES: gl.constexpr,
    FUSED: gl.constexpr,
) -> None:
    plan = Plan(
        lengths_ptr,
        offsets_ptr,
        entries_ptr,
        new_tokens,
        total_length,
        num_heads,
        group,
        token_tiles,
        tiles,
        kinds,
        pitch,
    )
    q_tiles = gl.allocate_shared_memory(q_desc.dtype, [2, 1, SIDE, DIM], q_desc.layout)
    k_tiles = gl.allocate_shared_memory(q_desc.dtype, [STAGES, 1, SIDE, DIM], q_desc.layout)
    v_tiles = gl.allocate_shared_memory(q_desc.dtype, [STAGES, 1, SIDE, DIM], q_desc.layout)
    shared = Shared(
        q_tiles, barriers(1, 1), barriers(1, 2), k_tiles, v_tiles, barriers(STAGES, 1), barriers(STAGES, 2)
    )
    appended = (new_k_ptr, new_v_ptr, k_cache_ptr, v_cache_ptr)
    gl.warp_specialize(
        [
            (_attend, (plan, shared, out_ptr, scale, STEPS, 0)),
            (_attend, (plan, shared, out_ptr, scale, STEPS, 1)),
            (_append, (plan, appended, kv_pitch, capacity, FUSED)),
            (_fetch, (plan, shared, (q_desc, k_desc, v_desc), STEPS, FUSED)),
        ],
        [4, 2, 1],
        [224, 56, 56],
    )
