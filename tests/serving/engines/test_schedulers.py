import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdb.serving.engines.registry import ENGINES
from perfdb.serving.engines.scheduling.cache import BlockCache
from perfdb.serving.engines.scheduling.request import Request
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.simulator.prefixes import shared_spans
from perfdb.serving.workloads.workload import Prefix, Workload, shared_start
from tests.support.engines import group_of

BLOCK = 4
SETTINGS = {engine: group_of(engine).settings for engine in ENGINES} | {
    "sglang": group_of("sglang", engine_version="1.0.1").settings
}


def loaded(engine, requests, blocks, **changes):
    """A scheduler with (isl, osl, prefix) requests waiting."""
    isl, osl, prefixes = zip(*requests, strict=True)
    workload = Workload(np.zeros(len(isl)), np.array(isl), np.array(osl), prefixes)
    given = SETTINGS[engine].changed(block_size=BLOCK, ignore_eos=False).changed(**changes)
    scheduler = ENGINES[engine].scheduler(given, BlockCache(blocks, BLOCK, True), Parallelism())
    spans = shared_spans(workload, BLOCK)
    scheduler.waiting += [Request(n, isl[n], osl[n], *spans[n]) for n in range(len(isl))]
    return scheduler


def batches(scheduler):
    while scheduler.running or scheduler.waiting:
        yield scheduler.schedule()
        scheduler.complete()


def sizes(scheduler):
    return [(b.decodes + b.prompt_tokens, b.decodes + len(b.chunks)) for b in batches(scheduler)]


@st.composite
def loads(draw):
    """Requests, some with nested or partly shared prefixes, and a cache that barely holds the longest."""
    hashed, requests = draw(st.booleans()), []
    for _ in range(draw(st.integers(1, 10))):
        isl, osl = draw(st.integers(1, 40)), draw(st.integers(1, 25))
        ids = tuple(draw(st.lists(st.integers(0, 1), max_size=3)))
        prefix = None
        if ids and hashed:
            prefix = Prefix(ids, 10, min(isl - 1, 10 * len(ids)))
        elif ids and isl > 1:
            prefix = shared_start(ids[0], draw(st.integers(1, isl - 1)))
        requests.append((isl, osl, prefix))
    blocks = max(-(-(isl + osl + 3) // BLOCK) for isl, osl, _ in requests) + draw(st.integers(0, 12))
    limits = {"max_num_batched_tokens": draw(st.integers(4, 48)), "max_num_seqs": draw(st.integers(1, 8))}
    return requests, blocks, limits


def block_by_block(requests, blocks, max_num_batched_tokens, max_num_seqs):
    """vLLM's rules with every block listed, as (tokens, requests) for each step."""

    def content(n, block):
        prefix, end = requests[n][2], (block + 1) * BLOCK
        if prefix and end <= prefix.tokens:
            return prefix.segment_ids[: -(-end // prefix.segment_tokens)], block
        return n, block

    free, holds, users = list(range(blocks)), {}, [0] * blocks
    tables, computed, tokens = {}, {}, [isl for isl, _, _ in requests]
    waiting, running, steps = list(range(len(requests))), [], []

    def compute(n, new):
        needed = -(-(computed[n] + new) // BLOCK) - len(tables[n])
        if needed > len(free):
            return False
        for block in [free.pop(0) for _ in range(needed)]:
            holds.pop(block, None)
            users[block] = 1
            tables[n].append(block)
        computed[n] += new
        holds.update({tables[n][place]: content(n, place) for place in range(computed[n] // BLOCK)})
        step[n] = new
        return True

    def release(n):
        running.remove(n)
        for block in reversed(tables.pop(n)):
            users[block] -= 1
            if not users[block]:
                free.insert(len(free) if block in holds else 0, block)

    while waiting or running:
        step, queued = {}, len(waiting)
        for n in list(running):
            room = max_num_batched_tokens - sum(step.values())
            while n in running and not compute(n, min(tokens[n] - computed[n], room)):
                waiting.insert(0, running[-1])
                release(running[-1])
        may_admit = len(waiting) == queued
        while may_admit and waiting and len(running) < max_num_seqs:
            n, room, hits = waiting[0], max_num_batched_tokens - sum(step.values()), []
            cached = {held: block for block, held in holds.items()}
            while len(hits) < (tokens[n] - 1) // BLOCK and content(n, len(hits)) in cached:
                hits.append(cached[content(n, len(hits))])
            if not room or -(-tokens[n] // BLOCK) - sum(users[block] > 0 for block in hits) > len(free):
                break
            for block in hits:
                users[block] += 1
            free[:] = [block for block in free if block not in hits]
            tables[n], computed[n] = hits, len(hits) * BLOCK
            running.append(waiting.pop(0))
            compute(n, min(tokens[n] - computed[n], room))
        steps.append((sum(step.values()), len(step)))
        for n in [n for n in step if computed[n] == tokens[n]]:
            tokens[n] += 1
            if tokens[n] == requests[n][0] + requests[n][1]:
                release(n)
    return steps


@given(loads())
@settings(max_examples=200)
def test_counting_blocks_gives_the_batches_that_listing_them_does(load):
    requests, blocks, limits = load
    assert sizes(loaded("vllm", requests, blocks, **limits)) == block_by_block(requests, blocks, **limits)


@given(loads(), st.sampled_from(list(ENGINES)), st.sampled_from([(0, 1), (2, 2.4)]), st.booleans())
@settings(max_examples=200)
def test_tokens_are_conserved_and_the_cache_is_never_overcommitted(load, engine, drafts, switch):
    requests, blocks, limits = load
    changes = {"speculative_tokens": drafts[0], "acceptance_length": drafts[1], "chunked_prefill": switch}
    if engine == "sglang":
        changes["mixed_chunk"] = switch
    scheduler = loaded(engine, requests, blocks, **limits, **changes)
    queued, cache, prompt_tokens = list(scheduler.waiting), scheduler.cache, 0
    for batch in batches(scheduler):
        decode_tokens = batch.decodes * (drafts[0] + 1) * scheduler.settings.mixed_chunk
        assert batch.decodes or batch.chunks
        assert decode_tokens + batch.prompt_tokens <= limits["max_num_batched_tokens"]
        assert scheduler.running <= limits["max_num_seqs"]
        assert 0 <= cache.idle <= cache.free <= blocks
        prompt_tokens += batch.prompt_tokens
    assert (cache.free, cache.reused, cache.shared) == (blocks, 0, 0)
    assert all(each.osl <= each.generated <= each.osl + drafts[0] for each in queued)
    if any(each.preemptions for each in queued):
        assert engine != "trtllm"
    else:
        assert prompt_tokens == sum(each.isl - each.cached_tokens for each in queued)


def test_sglang_stalls_decodes_for_a_prompt_unless_it_mixes_them():
    requests, limits = [(8, 3, None), (12, 1, None)], {"max_num_batched_tokens": 8}
    assert sizes(loaded("sglang", requests, 99, **limits)) == [(8, 1), (8, 1), (4, 1), (1, 1), (1, 1)]
    assert sizes(loaded("sglang", requests, 99, **limits, mixed_chunk=True)) == [(8, 1), (8, 2), (6, 2)]


@pytest.mark.parametrize(("ignore_eos", "preempted"), [(True, [0, 0]), (False, [0, 1])])
def test_sglang_retracts_the_fewest_outputs_unless_it_reserved_them_all(ignore_eos, preempted):
    scheduler = loaded("sglang", [(8, 40, None)], 22, ignore_eos=ignore_eos)
    requests = [scheduler.waiting[0], Request(1, 8, 40)]
    for step, _ in enumerate(batches(scheduler)):
        if step == 2:
            scheduler.waiting.append(requests[1])
    assert [request.preemptions for request in requests] == preempted


def test_sglangs_budget_does_not_limit_its_decodes():
    assert max(sizes(loaded("sglang", [(1, 5, None)] * 9, 99, max_num_batched_tokens=4))) == (9, 9)


def test_sglang_reserves_less_under_attention_dp():
    def running(ranks):
        given = SETTINGS["sglang"].changed(block_size=BLOCK, ignore_eos=False)
        split = Parallelism(attention_dp_size=ranks)
        scheduler = ENGINES["sglang"].scheduler(given, BlockCache(100, BLOCK, True), split)
        for n in range(9):
            scheduler.waiting.append(Request(n, 4, 100))
            scheduler.schedule()
            scheduler.complete()
        return scheduler.running

    assert (running(1), running(8)) == (5, 9)


def test_trtllm_keeps_a_prompt_whole_and_admits_only_what_can_finish():
    requests = [(6, 2, None), (6, 2, None)]
    assert sizes(loaded("trtllm", requests, 99, max_num_batched_tokens=8)) == [(6, 1), (7, 2), (1, 1)]
    assert max(count for _, count in sizes(loaded("trtllm", [(4, 9, None)] * 3, 7))) == 2
    assert max(count for _, count in sizes(loaded("vllm", [(4, 9, None)] * 3, 7))) == 3
