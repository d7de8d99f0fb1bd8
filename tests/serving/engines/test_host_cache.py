from collections import OrderedDict
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdb import PerfDBError
from perfdb.serving.engines.scheduling.host_cache import HostCache
from perfdb.serving.engines.scheduling.request import Request, Span
from tests.serving.engines.test_schedulers import BLOCK, loaded, loads
from tests.support.engines import command_for, group_of

SYSTEM, SESSIONS = Span(0, 0, 5), [Span(n, 5, 60) for n in range(1, 5)]


def turn(session, blocks):
    return Request(0, blocks * BLOCK + 1, 1, (SYSTEM, SESSIONS[session]), blocks)


@given(st.integers(1, 80), st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6)), max_size=25))
@settings(max_examples=100)
def test_counting_runs_finds_what_listing_blocks_does(capacity, turns):
    host, listed, lengths = HostCache(capacity), OrderedDict(), [6] * 4
    for session, more in turns:
        lengths[session] = min(60, lengths[session] + more)
        request = turn(session, lengths[session])
        blocks = [(session if place >= SYSTEM.end else None, place) for place in range(lengths[session])]
        assert host.lookup(request, 0) == [*(block in listed for block in blocks), False].index(False)
        host.store(request, len(blocks))
        for block in reversed(blocks):
            listed[block] = listed.pop(block, None)
        while len(listed) > capacity:
            listed.popitem(last=False)
        assert host.used == len(listed)


def test_only_the_blocks_after_the_gpus_are_loaded():
    host = HostCache(100)
    host.store(turn(0, 20), 20)
    assert [host.lookup(turn(0, 30), cached) for cached in (0, 8, 25)] == [20, 12, 0]


def test_a_recurrent_model_resumes_only_from_a_saved_state():
    host = HostCache(100, state_blocks=3)
    host.store(turn(0, 20), 20)
    second = turn(1, 10)
    assert (host.used, host.lookup(turn(0, 30), 0), host.lookup(second, 0)) == (23, 20, 0)
    host.store(second, 10)  # it saves one where it left the first
    assert host.lookup(turn(2, 10), 0) == SYSTEM.end


@given(loads(), st.sampled_from(["vllm", "sglang"]), st.integers(1, 60), st.integers(0, 4), st.booleans())
@settings(max_examples=200)
def test_every_request_ends_and_frees_its_blocks_however_late_its_load(load, engine, capacity, lag, chunked):
    requests, blocks, limits = load
    scheduler = loaded(engine, requests * 2, blocks, **limits, chunked_prefill=chunked)
    host = scheduler.host = HostCache(capacity)
    queued, due = list(scheduler.waiting), {}
    for step in range(5000):
        for each in due.pop(step, ()):
            scheduler.finish_load(each.request)
        scheduler.schedule()
        due[step + 1 + lag], host.loads = host.loads * scheduler.LOADS_AHEAD, []
        assert 0 <= scheduler.cache.idle <= scheduler.cache.free and host.used <= capacity
        scheduler.complete()
        if not (scheduler.running or scheduler.waiting or scheduler.loading):
            break
    assert all(each.generated == each.osl and each.cached_tokens < each.isl for each in queued)
    assert (scheduler.cache.free, scheduler.cache.reused, scheduler.cache.shared) == (blocks, 0, 0)


def test_a_prefix_that_two_requests_miss_is_loaded_once():
    scheduler = loaded("vllm", [(4, 1, None)], 99)
    first, second = turn(0, SYSTEM.end), turn(1, SYSTEM.end)
    host = scheduler.host = HostCache(99)
    host.store(replace(first), SYSTEM.end)
    scheduler.waiting.extendleft([second, first])
    assert scheduler.schedule().prompt_tokens == 4  # the request behind them goes ahead
    scheduler.complete()
    scheduler.finish_load(first)
    assert scheduler.schedule().chunks == [(1, 20), (1, 20)] and len(host.loads) == 1
    assert (first.host_cached_tokens, second.host_cached_tokens, second.cached_tokens) == (20, 0, 20)


LATENT = {"model": "DeepSeek-V3", "device": "H200", "tp_size": 8}
LLAMA_TOKEN_BYTES, LATENT_TOKEN_BYTES = 2 * 32 * 8 * 128 * 2, 61 * 576 * 2


@pytest.mark.parametrize(
    ("engine", "query", "tokens"),
    [
        ("vllm", {"tp_size": 4}, 800 * 2**30 / LLAMA_TOKEN_BYTES),
        ("vllm", {"attention_dp_size": 2}, 400 * 2**30 / LLAMA_TOKEN_BYTES),
        ("vllm", LATENT, 100 * 2**30 / LATENT_TOKEN_BYTES),
        ("vllm", LATENT | {"engine_version": "0.36.0"}, 800 * 2**30 / LATENT_TOKEN_BYTES),
        ("sglang", LATENT, 107e9 / LATENT_TOKEN_BYTES),
    ],
)
def test_a_ranks_host_cache_has_the_tokens_that_the_engine_makes_room_for(engine, query, tokens):
    group = group_of(engine, host_cache_gib=800, **query)
    assert group.cache.new_host_cache().capacity == tokens // group.settings.block_size


@pytest.mark.parametrize(
    ("engine", "query", "cause"),
    [
        ("trtllm", {}, "but not TensorRT-LLM's"),
        ("vllm", {"prefix_caching": False}, "turn prefix_caching on"),
        ("sglang", {}, r"larger than the GPUs' own; give 5\d or more"),
        ("sglang", {"engine_version": "1.0.1", "host_cache_gib": 0.5}, "at least 1 GB a GPU; give 1 or more"),
    ],
)
def test_a_host_cache_that_cannot_run_is_refused(engine, query, cause):
    with pytest.raises(PerfDBError, match=cause):
        group_of(engine, **{"host_cache_gib": 32} | query)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_size_of_0_and_a_pool_that_decodes_have_none(engine):
    assert command_for(engine, host_cache_gib=0) == command_for(engine)
    assert command_for(engine, role="decode", host_cache_gib=200) == command_for(engine, role="decode")
