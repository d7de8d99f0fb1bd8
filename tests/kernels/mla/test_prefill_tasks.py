"""The division of a prefill batch into tasks, for a GPU of 132 SMs."""

import heapq
import itertools
import random
from collections import defaultdict

import pytest
import torch

from perfdb.kernels.gpu import Gpu, cdiv
from perfdb.kernels.launching import Launcher
from perfdb.kernels.mla.prefill_tasks import FIELDS, plan_tasks

GPU = Gpu(sm_version=80, sm_count=132, shared_memory_bytes=0)
BLOCK = 128


def planned(new, cached, heads, device):
    totals = [n + c for n, c in zip(new, cached, strict=True)]
    starts = [[0, *itertools.accumulate(lengths)] for lengths in (new, totals)]
    q, k = (torch.empty(1, heads, 1, device=device).expand(s[-1], -1, -1) for s in starts)
    inputs = (q, k, *(torch.tensor(s, dtype=torch.int32, device=device) for s in starts))
    tasks = plan_tasks(Launcher(*inputs), *inputs, max(new), BLOCK, GPU)
    count = tasks.counts.tensor()[0]
    assert count <= tasks.limit
    return tasks.table.tensor().view(-1, FIELDS.value)[:count].tolist(), tasks.slots, starts


@pytest.mark.parametrize("seed", range(6))
def test_every_query_meets_each_of_its_keys_once(seed, device):
    draw = random.Random(seed)
    batch, heads = draw.randint(1, 6), draw.randint(1, 40)
    new = [draw.choice([1, 128, draw.randint(129, 384), draw.randint(1, 1500)]) for _ in range(batch)] + [0]
    cached = [draw.choice([0, 700, draw.randint(0, 40_000)]) for _ in new]
    tasks, slot_count, (q_starts, k_starts) = planned(new, cached, heads, device)

    found = defaultdict(list)
    for head, q_row, queries, k_row, keys, diagonal, _, _ in tasks:
        found[head, q_row, k_row + diagonal].append((k_row, k_row + keys, queries))
    for q_start, k_start, length, prefix in zip(q_starts, k_starts, new, cached, strict=False):
        for head in range(heads):
            first = 0
            while first < length:
                own_key = k_start + prefix + first
                begins, ends, counts = zip(*sorted(found.pop((head, q_start + first, own_key))), strict=True)
                (queries,) = set(counts)
                assert 0 < queries <= min(BLOCK, length - first)
                assert (*begins, own_key + queries) == (k_start, *ends)
                first += queries
    assert not found
    slots = sorted(slot for *_, slot, pieces in tasks if pieces > 1)
    assert slots == list(range(len(slots)))
    assert len(slots) <= slot_count


@pytest.mark.parametrize(
    ("new", "cached", "sizes"),
    [
        (145, 2000, [72, 73]),
        (300, 2000, [100, 100, 100]),
        (145, 0, [17, 128]),
        (400, 2000, [16, 128, 128, 128]),
    ],
)
def test_only_a_short_chunk_over_a_prefix_is_cut_into_equal_blocks(new, cached, sizes, device):
    tasks, _, _ = planned([new], [cached], 1, device)
    assert sorted(queries for _, _, queries, *_ in tasks) == sizes


@pytest.mark.parametrize(
    ("new", "cached", "heads"),
    [
        ([70] * 15 + [6000], [0] * 16, 16),
        ([200], [60_000], 16),
        ([128] * 9, [12_000] * 9, 16),  # a few more blocks than SMs
        ([1000, 30], [0, 100_000], 32),
    ],
)
def test_sms_that_take_tasks_in_turn_end_together(new, cached, heads, device):
    tasks, _, _ = planned(new, cached, heads, device)
    busy = [0] * GPU.sm_count
    for task in tasks:
        heapq.heapreplace(busy, busy[0] + cdiv(task[4], BLOCK) + 1)
    assert max(busy) <= 1.1 * sum(busy) / len(busy)
