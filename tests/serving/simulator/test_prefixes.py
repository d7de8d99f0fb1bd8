"""The simulated cache against one that lists every block of the prompts that `bench` would send."""

from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pytest

from perfdb.collect.server.prompts import Prompts
from perfdb.serving.engines.scheduling.cache import BlockCache
from perfdb.serving.engines.scheduling.request import Request
from perfdb.serving.simulator.prefixes import shared_spans
from perfdb.serving.workloads.synthetic import synthetic, with_turns
from perfdb.serving.workloads.workload import Prefix, Sessions, Workload, shared_start

BLOCK, HASHED = 4, 8


def conversations(random, is_hashed, is_wild=False):
    """Sessions whose turns mostly continue, and at times drop an output, start anew, or edit their end."""
    number, last, rows = random.integers(4, size=30), {}, []
    for session in number.tolist():
        isl, osl, ids = last.get(session, (0, 0, (int(random.integers(2)),)))
        move = random.choice(["continue", "drop", "anew", "edit"], p=[0.7, 0.1, 0.1, 0.1]) if isl else "anew"
        kept = {"continue": isl + osl, "drop": isl, "anew": HASHED, "edit": max(HASHED, isl - HASHED)}[move]
        ids = ids[: min(kept, max(isl, HASHED)) // HASHED]
        isl, osl = kept + int(random.integers(move != "continue", 20)), int(random.integers(1, 20))
        ids += tuple(random.integers(2 if is_wild else 2**40, size=-(-isl // HASHED) - len(ids)).tolist())
        last[session] = isl, osl, ids
        prefix = Prefix(ids, HASHED, isl) if is_hashed else shared_start(ids[0], HASHED)
        rows.append((isl, osl, None if is_wild and random.random() < 0.2 else prefix))
    isl, osl, prefixes = zip(*rows, strict=True)
    zeros = np.zeros(len(rows))
    return Workload(zeros, np.array(isl), np.array(osl), prefixes, sessions=Sessions(number, zeros))


def simulated_hits(workload, capacity):
    cache, hits = BlockCache(capacity, BLOCK, True), []
    for row, shared in enumerate(shared_spans(workload, BLOCK)):
        request = Request(row, int(workload.isl[row]), int(workload.osl[row]), *shared)
        hits.append(found := cache.lookup(request)[0])
        cache.attach(request, found)
        request.computed = request.isl + request.osl - 1
        cache.take(cache.blocks_for(request.computed) - found)
        cache.release(request)
        assert (cache.free, cache.reused, cache.shared) == (capacity, 0, 0)
    return np.array(hits)


def listed_hits(workload, capacity):
    prompts, cached, said, hits = Prompts(workload), OrderedDict(), {}, []
    for row, session in enumerate(workload.sessions.number.tolist()):
        prompt = prompts.tokens(row, said.get(session))
        assert len(prompt) == workload.isl[row]
        tokens = said[session] = np.append(prompt, np.full(workload.osl[row], row))
        blocks = [tokens[:end].tobytes() for end in range(BLOCK, len(tokens), BLOCK)]
        hits.append(sum(block in cached for block in blocks[: (len(prompt) - 1) // BLOCK]))
        for block in blocks:
            cached.pop(block, None)
        while len(cached) > capacity - -(-(len(tokens) - 1) // BLOCK):
            cached.popitem(last=False)
        cached.update(dict.fromkeys(reversed(blocks)))
    return np.array(hits)


@pytest.mark.parametrize("is_hashed", [False, True], ids=["prefix_id", "hash_ids"])
@pytest.mark.parametrize("room", [0, 30, 10_000])
def test_turns_hit_the_blocks_that_their_real_tokens_would(is_hashed, room):
    for seed in range(40):
        workload = conversations(np.random.default_rng(seed), is_hashed)
        capacity = int((workload.isl + workload.osl).max()) // BLOCK + 1 + room
        assert simulated_hits(workload, capacity).tolist() == listed_hits(workload, capacity).tolist(), seed


def test_no_turn_finds_its_whole_prompt_whatever_the_hashes_say():
    for seed in range(150):
        workload = conversations(np.random.default_rng(seed), is_hashed=True, is_wild=True)
        assert (simulated_hits(workload, 10_000) * BLOCK < workload.isl).all()


def test_a_session_is_one_span_however_many_turns_it_has():
    plain = with_turns(synthetic(50, 9, 2, prefix_len=32), 200, 20, 9)
    ids = [(0, 1, 2, 3, *range(10**4 * (1 + session), 10**4 * (2 + session))) for session in range(2)]
    rows = zip(plain.sessions.number.tolist(), plain.isl.tolist(), strict=True)
    prefixes = tuple(
        Prefix(ids[session][: isl // HASHED], HASHED, isl // HASHED * HASHED) for session, isl in rows
    )
    for workload in (plain, replace(plain, prefixes=prefixes)):
        assert {len(spans) for spans, _ in shared_spans(workload, BLOCK)} == {2}


def test_each_copy_of_a_hashed_load_hits_what_the_first_does():
    workload = conversations(np.random.default_rng(0), is_hashed=True)
    hits = simulated_hits(workload.repeated(2).repeated(2), 10_000)
    assert hits.tolist() == simulated_hits(workload, 10_000).tolist() * 4
