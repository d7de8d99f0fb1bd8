"""The second tier, through `simulate`, `bench` and `profile`."""

import time

import pytest

import perfdb
from perfdb.collect.server.client import ServerClient
from perfdb.service.capacity.profiling import _copy_speed
from perfdb.serving.calibration.loads import Limits
from perfdb.serving.engines.scheduling.scheduler import Scheduler
from tests.support import made_up
from tests.support.inference_server import InferenceServer

SERVER = {"model": "Qwen3-32B", "device": "H200", "framework": "vllm", "kv_cache_tokens": 20_000}
TOKEN_BYTES = 2 * 64 * 8 * 128 * 2
AGENTS = {"isl": 3000, "prefix_len": 512, "turn_isl": 300, "osl": 50, "turns": 4, "delay_s": 20}
LOAD = AGENTS | {"concurrency": 20, "num_requests": 160, "range_ratio": 0.6}


def returning(prompts, new_tokens=16):
    """A long prompt pushes these out of the GPU's cache, and then they all come back at once."""
    shape = {"isl": 8000 + new_tokens, "osl": 1, "prefix_len": 8000}
    first = [shape | {"prefix_id": n, "arrival_s": 10 * n} for n in range(prompts)]
    again = [each | {"arrival_s": 200} for each in first]
    return [*first, {"arrival_s": 100, "isl": 19_967, "osl": 1}, *again]


@pytest.fixture(scope="module")
def sglang():
    with perfdb.connect("sqlite://") as db:
        for op_name in ("gemm", "context_attention", "generation_attention"):
            db.import_frame(made_up.rows(op_name, framework="sglang"))
        yield db


def test_host_memory_recovers_the_hits_that_an_overflowing_gpu_loses(tables):
    none, small, large = (tables.simulate(**SERVER | LOAD, host_cache_gib=gib) for gib in (0, 4, 64))
    endless = tables.simulate(**SERVER | LOAD | {"kv_cache_tokens": 300_000})
    assert none.best_cache_hit_rate == large.best_cache_hit_rate == endless.cache_hit_rate
    assert none.host_cache_hit_rate == 0 and none.cache_hit_rate < 0.5
    assert large.gpu_cache_hit_rate + large.host_cache_hit_rate == pytest.approx(large.cache_hit_rate)
    assert 0 < endless.cache_hit_rate - large.cache_hit_rate < 0.02  # outputs are not written to the host
    assert endless.ttft.p50_ms < large.ttft.p50_ms < none.ttft.p50_ms
    assert small.host_cache_hit_rate < 0.01 and any("4.9 GiB adds few hits" in w for w in small.warnings)
    assert large.unchecked == none.unchecked
    assert tables.simulate(**large.deployment | LOAD).ttft == large.ttft


def test_vllms_loads_take_their_turns_on_the_link_and_hold_up_no_other_request(tables):
    other = {"arrival_s": 200.1, "isl": 100, "osl": 2}
    quick, slow = (
        tables.simulate(**SERVER, requests=[*returning(2), other], host_cache_gib=64, host_copy_gbps=gbps)
        for gbps in (4, 2)
    )
    assert slow.requests.host_cached_tokens.tolist() == [0, 0, 0, 8000, 8000, 0]
    longer_ms = (slow.requests.ttft_ms - quick.requests.ttft_ms).tolist()
    load_ms = 8000 * TOKEN_BYTES / 4e6
    assert longer_ms == pytest.approx([0, 0, 0, load_ms, 2 * load_ms, 0], abs=3)


def test_a_devices_link_sets_the_speed_unless_that_was_measured(tables):
    def ttft_ms(gbps):
        device = {"name": "H200", "host_link_gbps": gbps}
        run = tables.simulate(**SERVER | {"device": device}, requests=returning(1), host_cache_gib=64)
        return run.requests.ttft_ms.iloc[-1]

    assert ttft_ms(32) - ttft_ms(64) == pytest.approx(8000 * TOKEN_BYTES / 50e6)


def test_a_link_too_slow_for_the_writes_holds_the_prompts_back(tables):
    load = {"isl": 4000, "osl": 1, "concurrency": 2, "num_requests": 50}
    run = tables.simulate(**SERVER | load, host_cache_gib=64, host_copy_gbps=0.1)
    assert run.duration_s == pytest.approx((200_000 - 20_000) * TOKEN_BYTES / 0.1e9, rel=0.05)


def test_sglang_keeps_outputs_too_and_hides_a_load_behind_the_layers(sglang):
    def last(new_tokens, gbps):
        query = SERVER | {"framework": "sglang", "host_cache_gib": 64, "host_copy_gbps": gbps}
        return sglang.simulate(**query, requests=returning(1, new_tokens)).requests.iloc[-1]

    run = sglang.simulate(**SERVER | LOAD | {"framework": "sglang"}, host_cache_gib=64)
    assert run.cache_hit_rate == run.best_cache_hit_rate > run.gpu_cache_hit_rate + 0.25
    load_ms = 8000 * TOKEN_BYTES / 20e6
    assert last(16, 10).ttft_ms - last(16, 20).ttft_ms == pytest.approx(load_ms, rel=0.02)
    assert last(8000, 10).ttft_ms - last(8000, 20).ttft_ms == pytest.approx(load_ms / 64, rel=0.02)


@pytest.mark.parametrize("query", [{}, {"overlap_scheduling": False}, {"max_graph_tokens": 0}])
def test_a_load_ends_at_the_same_step_whether_or_not_decodes_are_jumped_over(tables, monkeypatch, query):
    query = SERVER | LOAD | {"host_cache_gib": 64, "host_copy_gbps": 5, "num_requests": 60} | query
    jumped = tables.simulate(**query)
    monkeypatch.setattr(Scheduler, "repeatable_steps", lambda self: 1)
    stepped = tables.simulate(**query)
    assert jumped.requests.ttft_ms.tolist() == pytest.approx(stepped.requests.ttft_ms.tolist(), abs=1)
    assert jumped.host_cache_hit_rate > 0.1 and jumped.itl.p50_ms > 10


@pytest.mark.parametrize(
    "query",
    [
        {"model": "DeepSeek-V3", "attention_dp_size": 8, "kv_cache_tokens": 6000},
        {"prefill_replicas": 1},
        {"overlap_scheduling": False, "speculative_tokens": 2},
    ],
    ids=lambda query: next(iter(query)),
)
def test_other_deployments_load_from_the_host_too(tables, query):
    run = tables.simulate(**SERVER | LOAD | query, host_cache_gib=64)
    assert run.completed == 160 and 0.05 < run.host_cache_hit_rate < run.cache_hit_rate


def test_bench_reads_each_tiers_hits_and_the_speed_of_the_loads(tables):
    load = {"isl": 200, "prefix_len": 160, "osl": 2, "concurrency": 1, "num_requests": 4}
    with InferenceServer(host_cache_gib=8) as engine:
        run = tables.bench(url=engine.url, **SERVER | load)
    assert (run.cache_hit_rate, run.host_cache_hit_rate) == (0.6, 0.15)
    assert run.gpu_cache_hit_rate == pytest.approx(0.45) and run.host_copy_gbps == pytest.approx(30)
    assert run.deployment["host_cache_gib"] == 8
    assert any("host_cache_gib=8.0 and not 0" in each for each in run.warnings)


def test_a_profile_makes_the_server_load_and_takes_its_speed():
    with InferenceServer(host_cache_gib=8) as engine, ServerClient(engine.url) as client:
        found = _copy_speed(client, Limits(100, 400, 8), time.monotonic() + 60, [])
    assert found == {"host_copy_gbps": 30}
