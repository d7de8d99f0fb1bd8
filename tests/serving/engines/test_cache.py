import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdb.serving.engines.cache import state_of
from perfdb.serving.engines.registry import ENGINES
from perfdb.serving.engines.scheduling.request import Request, Span
from perfdb.serving.simulator.prefixes import shared_spans
from perfdb.serving.workloads.workload import Workload, shared_start
from tests.support.engines import group_of

RECURRENT, WINDOWED = "Qwen3.5-27B", "gemma-3-27b-it"
MODELS = ["Qwen3-8B", RECURRENT, WINDOWED, "gemma-4-31B-it", "gpt-oss-20b", "DeepSeek-V4-Flash"]


@pytest.mark.parametrize("model", [*MODELS, "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "GLM-5.2"])
def test_the_parts_of_a_state_add_up_to_it(model):
    replica = group_of("vllm", model, tp_size=2).replica
    state = state_of(replica)
    for length in (1, 500, 30_000):
        parts = length * state.token_bytes + state.window_bytes(length, 0) + state.recurrent_bytes
        assert parts == pytest.approx(replica.state_bytes(length))


@pytest.mark.parametrize(
    ("model", "fields", "logged_gib"),
    [
        ("Llama-3.1-8B", {}, 56.51),
        ("Qwen3-8B", {}, 56.07),
        ("Qwen3-30B-A3B", {}, 12.41),
        (RECURRENT, {}, 19.03),
        (RECURRENT, {"max_num_seqs": 128}, 19.26),
    ],
)
def test_vllms_room_is_that_of_real_logs(model, fields, logged_gib):
    assert group_of("vllm", model, **fields).memory.cache_room_gib == pytest.approx(logged_gib, rel=0.02)


@pytest.mark.parametrize(
    ("model", "fraction", "tokens", "requests"),
    [("Llama-3.1-70B", 0.9247, 481_117, 2048), (RECURRENT, 0.9176, 1_949_487, 248)],
)
def test_sglangs_pools_are_those_of_real_logs(model, fraction, tokens, requests):
    group = group_of("sglang", model, tp_size=4, memory_fraction=fraction, engine_version="0.5.9")
    assert (group.cache.tokens, group.settings.max_num_seqs) == pytest.approx((tokens, requests), rel=0.03)


def test_sglang_keeps_five_states_a_request_only_with_a_prefix_cache():
    def running(**fields):
        return group_of("sglang", RECURRENT, "H200", engine_version="1.0.1", **fields).settings.max_num_seqs

    assert running() == 49
    assert running(prefix_caching=False) // 5 == 49
    assert running(prefix_caching=False, max_num_seqs=400) == 400


def test_each_engine_has_its_own_saving_on_windows():
    def held(engine, device="H200", **fields):
        return group_of(engine, WINDOWED, device, memory_gib=140.4, **fields).capacity(9000)

    assert held("sglang", engine_version="1.0.1") == held("sglang", "B200") == 17
    assert held("sglang", "B200", engine_version="1.0.1") == 21  # its window pool is 0.8 of the other
    assert held("sglang", "B200", engine_version="1.0.1", prefix_caching=False, max_num_seqs=48) > 48
    assert held("trtllm") < 20 < 50 < held("vllm") < 68


@pytest.mark.parametrize("engine", list(ENGINES))
@pytest.mark.parametrize("model", MODELS)
def test_a_cache_that_is_stated_as_it_was_reported_is_the_same_cache(engine, model):
    computed = group_of(engine, model, "H200", tp_size=4)
    stated = group_of(engine, model, "H200", tp_size=4, kv_cache_tokens=computed.cache.tokens)
    assert stated.cache.tokens == pytest.approx(computed.cache.tokens, rel=1e-3)
    assert stated.capacity(3000) == pytest.approx(computed.capacity(3000), abs=1)


def scheduled(group, requests, together=False):
    """Serves (isl, osl, shared tokens) requests, and returns them with the chunks of every step."""
    isl, osl, shared = zip(*requests, strict=True)
    prefixes = [shared_start(0, tokens) if tokens else None for tokens in shared]
    spans = shared_spans(
        Workload(np.zeros(len(isl)), np.array(isl), np.array(osl), prefixes), group.settings.block_size
    )
    layout = group.cache_layout(max(map(sum, zip(isl, osl, strict=True))))
    scheduler = group.engine.scheduler(group.settings, layout.new_cache(), group.replica.parallelism)
    queue = [
        Request(
            n, isl[n], osl[n], *spans[n], layout.fixed_blocks(isl[n] + osl[n]), layout.prefill_blocks(isl[n])
        )
        for n in range(len(isl))
    ]
    cache, steps = scheduler.cache, []
    for arrivals in [queue] if together else [[each] for each in queue]:
        scheduler.waiting += arrivals
        while scheduler.running or scheduler.waiting:
            batch = scheduler.schedule()
            assert batch.decodes or batch.chunks
            assert 0 <= cache.idle <= cache.free and len(steps) < 5000
            steps.append([new for new, _ in batch.chunks])
            scheduler.complete()
    assert (cache.free, cache.reused, cache.shared) == (layout.blocks, 0, 0)
    return queue, steps


def hits(group, requests):
    return [each.cached_tokens for each in scheduled(group, requests)[0]]


def test_vllm_resumes_a_recurrent_prompt_only_from_a_saved_block():
    group = group_of("vllm", RECURRENT, prefix_caching=True)
    assert hits(group, [(700, 1, 650)] * 3) == [0, 0, 0]
    assert hits(group, [(2000, 1, 1900)] * 3) == [0, 1568, 1568]
    queue, steps = scheduled(group, [(4000, 1, 2000)] * 3)
    assert [each.cached_tokens for each in queue] == [0, 0, 1568]  # the second only finds the junction
    assert steps == [[3920], [80], [1568], [2352], [80], [2352], [80]]


def test_vllm_has_several_recurrent_prompts_part_done_at_once():
    group = group_of("vllm", RECURRENT, prefix_caching=True)
    assert scheduled(group, [(1000, 1, 0)] * 3, together=True)[1] == [[784] * 3, [216] * 3]


def test_vllm_waits_a_step_for_a_state_that_this_step_saves():
    group = group_of("vllm", RECURRENT, prefix_caching=True)
    assert scheduled(group, [(1000, 1, 900)] * 2, together=True)[1] == [[784], [216, 216]]


def test_vllm_0_36_saves_the_last_blocks_state_within_a_chunk():
    queue, steps = scheduled(group_of("vllm", RECURRENT, engine_version="0.36.0"), [(2000, 1, 1900)] * 2)
    assert (queue[1].cached_tokens, steps) == (1664, [[2000], [336]])


def test_a_prompt_preempts_a_later_one_that_is_part_done():
    group = group_of("vllm", RECURRENT, prefix_caching=True, max_num_batched_tokens=2048)
    layout = group.cache_layout(5000)
    scheduler = group.engine.scheduler(group.settings, layout.new_cache(), group.replica.parallelism)
    scheduler.waiting += (queue := [Request(n, 1000, 1) for n in range(2)])
    scheduler.schedule()
    scheduler.complete()
    scheduler.cache.take(scheduler.cache.free)
    assert scheduler.schedule().chunks == [(216, 784)]
    assert [each.preemptions for each in queue] == [0, 1]


def test_a_state_that_arrived_from_a_prefill_pool_holds_up_no_later_prompt():
    group = group_of("vllm", RECURRENT, engine_version="0.36.0")
    cache = group.cache_layout(5000).new_cache()
    scheduler = group.engine.scheduler(group.settings, cache, group.replica.parallelism)
    for is_transferred in (True, False):
        scheduler.waiting.append(Request(0, 1000, 1, (Span(0, 0, 1),), 1, is_transferred=is_transferred))
        batch = scheduler.schedule()
        scheduler.complete()
    assert batch.chunks == [(168, 832)]


@pytest.mark.parametrize(
    ("engine", "query", "expected"),
    [
        ("vllm", {"prefix_caching": True}, 3 * 784),
        ("vllm", {"engine_version": "0.36.0"}, 2 * 832),
        ("sglang", {}, 11 * 256),
        ("sglang", {"overlap_scheduling": False}, 2899),
    ],
)
def test_a_next_turn_resumes_from_the_last_state_that_the_engine_saved(engine, query, expected):
    group = group_of(engine, RECURRENT, **query)
    cache = group.cache_layout(5000).new_cache()
    scheduler = group.engine.scheduler(group.settings, cache, group.replica.parallelism)
    end = 2899 // cache.block_size
    for isl, osl in ((2000, 900), (3000, 1)):
        scheduler.waiting.append(turn := Request(0, isl, osl, (Span(0, 0, end),), end))
        while scheduler.waiting or scheduler.running:
            batch = scheduler.schedule()
            assert batch.chunks or batch.decodes
            scheduler.complete()
    assert turn.cached_tokens == expected


def test_sglang_saves_a_junction_only_with_a_second_slot():
    requests = [(4000, 1, 2000)] * 3
    assert hits(group_of("sglang", RECURRENT), requests) == [0, 0, 1984]
    assert hits(group_of("sglang", RECURRENT, overlap_scheduling=False), requests) == [0, 0, 0]


@pytest.mark.parametrize(("release", "expected"), [("0.24.0", 0), ("0.36.0", 2048)])
def test_blocks_that_left_a_window_push_prefixes_out_of_vllms_cache(release, expected):
    group = group_of("vllm", WINDOWED, engine_version=release, kv_cache_tokens=100_000)
    shared, other = (2050, 1, 2048), (9000, 1, 0)
    assert hits(group, [shared, other, shared])[-1] == 2048
    assert hits(group, [shared, other, other, other, shared])[-1] == expected


SMALL_CACHES = [
    group_of("vllm", RECURRENT, prefix_caching=True, kv_cache_tokens=11_000, max_num_batched_tokens=1700),
    group_of("vllm", RECURRENT, engine_version="0.36.0", kv_cache_tokens=11_000, max_num_batched_tokens=500),
    group_of("vllm", WINDOWED, kv_cache_tokens=30_000, max_num_batched_tokens=900),
    group_of("vllm", WINDOWED, engine_version="0.36.0", kv_cache_tokens=30_000, max_num_batched_tokens=900),
    group_of("sglang", RECURRENT, kv_cache_tokens=4200, max_num_batched_tokens=900, ignore_eos=False),
]


@given(
    st.sampled_from(SMALL_CACHES),
    st.lists(st.tuples(st.integers(2, 4000), st.integers(1, 40), st.floats(0, 0.99)), min_size=1, max_size=8),
    st.booleans(),
)
@settings(max_examples=60)
def test_every_request_ends_and_gives_its_blocks_back(group, requests, together):
    queue, _ = scheduled(group, [(isl, osl, int(share * isl)) for isl, osl, share in requests], together)
    assert all(each.generated == each.osl for each in queue)
