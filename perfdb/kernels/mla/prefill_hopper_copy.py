"""The copying warp of the Hopper prefill kernel.

It takes tasks from the table of `prefill_tasks`, and copies their tiles to shared memory with the
tensor memory accelerator. The warpgroups get each task together with its queries.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from perfdb.kernels.gluon import sync_partition, tma_load
from perfdb.kernels.mla.prefill_tasks import (
    FIELDS,
    HEAD,
    KEY_ROW,
    KEYS,
    QUERY_ROW,
    TASK_COUNT,
    TASKS_TAKEN,
)

BLOCK = gl.constexpr(128)  # queries a block, and keys a step
HALF = gl.constexpr(64)  # queries a warpgroup
STAGES = gl.constexpr(2)
# A task's fields: one a lane in the copying warp, and all of them in every thread of a warpgroup.
BY_LANE = gl.constexpr(gl.BlockedLayout([1], [32], [1], [0]))
IN_EVERY_THREAD = gl.constexpr(gl.BlockedLayout([FIELDS.value], [32], [4], [0]))


@gluon.jit
def field(task: gl.tensor, FIELD: gl.constexpr) -> gl.tensor:
    """The reduction changes nothing, but shows the compiler that a warp's lanes agree.

    Loop counts and barriers' addresses then stay in uniform registers.
    """
    value = gl.sum(gl.where(gl.arange(0, FIELDS, task.type.layout) == FIELD, task, 0), 0)
    return gl.inline_asm_elementwise("redux.sync.max.s32 $0, $1, -1;", "=r,r", [value], gl.int32, True, 1)


@gluon.jit
def _read_task(table_ptr: gl.tensor, place: gl.tensor, task_count: gl.tensor) -> gl.tensor:
    """Past the last task, one with no keys."""
    return gl.where(
        place < task_count, gl.load(table_ptr + place * FIELDS + gl.arange(0, FIELDS, BY_LANE)), 0
    )


@gluon.jit
def _copy_wide(
    descriptors: gl.tuple, row: gl.tensor, head: gl.tensor, ring: gl.tuple, slot: gl.tensor
) -> None:
    """A 192-wide tile, as 128 and 64 columns since tiles are powers of two."""
    plain, rotary, full = ring[0], ring[1], ring[2]
    mbarrier.expect(full.index(slot), plain.shape[1] * 192 * 2)
    tma_load(descriptors[0], [row, head * 192], full.index(slot), plain.index(slot))
    tma_load(descriptors[1], [row, head * 192 + 128], full.index(slot), rotary.index(slot))


@gluon.jit
def _wait_for_scores(keys: gl.tuple, count: gl.tensor, WHICH: gl.constexpr) -> None:
    """Until a warpgroup has multiplied its queries by key tile `count`. Tiles before the first pass."""
    mbarrier.wait(keys[3].index(WHICH * STAGES + (count & 1)), count >> 1 & 1)


@gluon.jit
def _copy_keys(
    descriptors: gl.tuple, row: gl.tensor, head: gl.tensor, keys: gl.tuple, count: gl.tensor
) -> None:
    _wait_for_scores(keys, count - STAGES, 0)
    _wait_for_scores(keys, count - STAGES, 1)
    _copy_wide(descriptors, row, head, keys, count % STAGES)


@gluon.jit
def _copy_values(
    descriptor: tma.tensor_descriptor, row: gl.tensor, head: gl.tensor, values: gl.tuple, count: gl.tensor
) -> None:
    tiles, full, free = values
    slot = count % STAGES
    mbarrier.wait(free.index(slot), (count // STAGES & 1) ^ 1)
    mbarrier.expect(full.index(slot), BLOCK * 128 * 2)
    tma_load(descriptor, [row, head * 128], full.index(slot), tiles.index(slot))


@gluon.jit
def copy_tiles(table_ptr: gl.tensor, counts_ptr: gl.tensor, descriptors: gl.tuple, shared: gl.tuple) -> None:
    q_descs, k_descs, v_desc = descriptors
    queries, keys, values, _ = shared
    _, _, q_full, handed_tasks = queries
    # This kernel starts while the table is still being written, and the merge may start once it is.
    gl.inline_asm_elementwise("griddepcontrol.wait; // $0", "=r", [], gl.int32, False, 1)
    gl.inline_asm_elementwise("griddepcontrol.launch_dependents; // $0", "=r", [], gl.int32, False, 1)
    task_count = gl.load(counts_ptr + TASK_COUNT)
    task = _read_task(table_ptr, gl.program_id(0), task_count)
    count, taken = 0, 0  # of key tiles, and of tasks
    handed_tasks.index(0).store(task)
    sync_partition()
    while field(task, KEYS) > 0:
        head, tiles = field(task, HEAD), gl.cdiv(field(task, KEYS), BLOCK)
        row = field(task, KEY_ROW) + (tiles - 1) * BLOCK  # backwards, so that masked tiles come first
        _copy_keys(k_descs, row, head, keys, count)
        for which in gl.static_range(2):
            _wait_for_scores(keys, count - 1, which)
            _copy_wide(q_descs, field(task, QUERY_ROW) + which * HALF, head, queries, which)
        for _tile in range(tiles - 1):
            _copy_keys(k_descs, row - BLOCK, head, keys, count + 1)  # their stage is free before the values'
            _copy_values(v_desc, row, head, values, count)
            row -= BLOCK
            count += 1
        # The next task is taken here, where this warp would only wait for a free stage.
        place = gl.num_programs(0) + gl.atomic_add(counts_ptr + TASKS_TAKEN, 1, sem="relaxed")
        task = _read_task(table_ptr, place, task_count)
        _copy_values(v_desc, row, head, values, count)
        count += 1
        taken += 1
        handed_tasks.index(taken & 1).store(task)
        sync_partition()
    for which in gl.static_range(2):  # the empty task, which ends the warpgroups
        _wait_for_scores(keys, count - 1, which)
        mbarrier.arrive(q_full.index(which))


@gluon.jit
def take_task(queries: gl.tuple, taken: gl.tensor, WHICH: gl.constexpr) -> gl.tensor:
    _, _, full, handed_tasks = queries
    mbarrier.wait(full.index(WHICH), taken & 1)
    return handed_tasks.index(taken & 1).load(IN_EVERY_THREAD)
