import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdb import PerfDBError
from perfdb.core.capacity import Calibration
from perfdb.core.results import result_of
from perfdb.service.capacity import calibrating, simulating
from perfdb.serving.cost.overheads import overheads_of
from perfdb.serving.engines.scheduling.scheduler import Scheduler

DEPLOYMENT = {"model": "Llama-3.1-8B", "device": "H200", "framework": "vllm"}
LOAD = {"isl": 1000, "osl": 50, "num_requests": 120}
EXPERTS = {"model": "DeepSeek-V3", "tp_size": 2, "attention_dp_size": 4}


@pytest.fixture(scope="module")
def simulate(tables):
    def call(fitted=None, progress=None, **query):
        return simulating.simulate(tables.catalog.now(), tables.models, DEPLOYMENT | query, fitted, progress)

    return call


def at_once(*lengths, **more):
    return [{"arrival_s": 0, "isl": isl, "osl": osl, **more} for isl, osl in lengths]


@given(
    st.fixed_dictionaries(
        {"seed": st.integers(0, 99), "overlap_scheduling": st.booleans()},
        optional={
            "kv_cache_tokens": st.just(1600),
            "max_graph_tokens": st.just(4),
            "speculative_tokens": st.just(2),
            "prefix_len": st.just(100),
            "replicas": st.just(2),
            "router": st.sampled_from(["least_loaded", "cache_aware", "session_affinity"]),
            "turns": st.just(2),
            "prefill_replicas": st.just(1),
            "pp_size": st.just(2),
        },
    ),
    st.sampled_from([{"requests_per_s": 3}, {"requests_per_s": 90}, {"concurrency": 5}]),
)
@settings(max_examples=25)
def test_jumping_over_decode_steps_equals_taking_each(simulate, deployment, load):
    query = {"isl": 400, "osl": 150, "range_ratio": 0.3, "num_requests": 12, "record_steps": True}
    jumped = simulate(**query, **deployment, **load)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Scheduler, "repeatable_steps", lambda self: 1)
        stepped = simulate(**query, **deployment, **load)
    pd.testing.assert_frame_equal(jumped.requests, stepped.requests, rtol=1e-6)
    pd.testing.assert_frame_equal(jumped.steps, stepped.steps, rtol=1e-6)


@pytest.mark.parametrize("engine", [{}, {"speculative_tokens": 2}, {"max_graph_tokens": 0}])
def test_a_token_always_comes_later_than_the_one_before(simulate, engine):
    """The host is still sending a large step's tokens when the next, small step has ended."""
    found = simulate(requests=at_once(*[(4, 1)] * 1000, (4, 2)), **engine)
    assert found.requests.tpot_ms.iloc[-1] > 0


@pytest.mark.parametrize("change", [{}, {"replicas": 3}, {"attention_dp_size": 2}, {"pp_size": 2}, EXPERTS])
def test_steps_compute_each_token_once_and_latencies_add_up(simulate, change):
    found = simulate(**LOAD, requests_per_s=30, range_ratio=0.5, record_steps=True, **change)
    requests = found.requests
    assert found.steps.tokens.sum() == (requests.isl + requests.osl - 1).sum()
    assert np.allclose(requests.e2e_ms, requests.ttft_ms + (requests.osl - 1) * requests.tpot_ms)
    assert found.ttft.p99_ms == pytest.approx(requests.ttft_ms.quantile(0.99))
    assert found.tpot.low_ms < found.tpot.mean_ms < found.tpot.high_ms
    assert found.tokens_per_s * found.duration_s == pytest.approx(requests.osl.sum())
    assert 0 < found.mean_cache_use <= found.peak_cache_use < 1
    assert len(found.timeline) <= 512 and found.timeline.time_s.max() <= found.duration_s


def test_requests_keep_their_order_and_their_clock(simulate):
    trace = pd.DataFrame(
        {"arrival_s": [1.7e9 + 5, 1.7e9, 1.7e9 + 9], "isl": [4000, 100, 100], "osl": [5, 5, 1]}
    )
    found = simulate(requests=trace).requests
    assert found.isl.tolist() == [4000, 100, 100] and found.ttft_ms[0] > found.ttft_ms[1]
    assert found.ttft_ms[1] == pytest.approx(simulate(requests=at_once((100, 5))).ttft.mean_ms)
    assert np.isnan(found.tpot_ms[2])


def test_a_closed_loop_keeps_its_clients_busy_and_is_what_estimate_gives(simulate, tables):
    found = simulate(isl=1000, osl=50, concurrency=8, range_ratio=0.8)
    ends_s = np.sort(found.requests.arrival_s + found.requests.e2e_ms / 1000)
    assert np.allclose(found.requests.arrival_s, np.append(np.zeros(8), ends_s[:-8]))
    estimate = tables.estimate(**DEPLOYMENT, isl=1000, osl=50, batch_size=8, range_ratio=0.8)
    assert (estimate.ttft_ms, estimate.tpot_ms) == pytest.approx((found.ttft.mean_ms, found.tpot.mean_ms))


@pytest.mark.parametrize("change", [{}, {"kv_cache_tokens": 30_000}, EXPERTS, EXPERTS | {"range_ratio": 0.3}])
def test_a_large_estimate_from_part_of_the_run_is_near_the_whole(simulate, tables, change):
    load = {"isl": 1000, "osl": 200, "range_ratio": 0.8} | change
    found = simulate(**load, concurrency=256)
    estimate = tables.estimate(**DEPLOYMENT | load, batch_size=256 // change.get("attention_dp_size", 1))
    assert estimate.ttft_ms == pytest.approx(found.ttft.mean_ms, rel=0.15)
    assert estimate.tpot_ms == pytest.approx(found.tpot.mean_ms, rel=0.05)


def test_an_estimate_names_lockstep_and_takes_its_own_deployment_back(tables):
    query = DEPLOYMENT | {"isl": 2000, "osl": 200, "batch_size": 32}
    equal, varied = tables.estimate(**query), tables.estimate(**query, range_ratio=0.5)
    assert "requests of equal length" in equal.warnings[0] and varied.warnings == []
    assert tables.estimate(**varied.deployment).ttft_ms == pytest.approx(varied.ttft_ms)


@pytest.mark.parametrize("load", [{}, {"concurrency": 1}, {"prefill_replicas": 1}])
def test_a_request_that_can_never_fit_is_reported(simulate, load):
    found = simulate(requests=at_once((100, 5), (900, 900), (100, 5)), kv_cache_tokens=1024, **load)
    assert found.requests.rejected.tolist() == [False, True, False]
    assert (found.completed, found.rejected) == (2, 1) and found.share_within_limits == pytest.approx(2 / 3)
    assert "1 of 3 requests can never fit" in found.warnings[0]


def test_a_queue_that_only_grows_is_called_so(simulate):
    light, heavy = (simulate(**LOAD, requests_per_s=rate, max_ttft_ms=500) for rate in (5, 200))
    assert not light.overloaded and light.goodput_requests_per_s == light.requests_per_s
    assert heavy.overloaded and "the queue only grows" in heavy.warnings[0]
    assert heavy.share_within_limits == (heavy.requests.ttft_ms <= 500).mean() < 0.5


def test_a_load_too_short_to_fill_the_server_is_called_so(simulate):
    burst, steady = (simulate(isl=100, osl=1000, num_requests=100, requests_per_s=rate) for rate in (100, 1))
    assert burst.overloaded and "too short to show" in burst.warnings[0]
    assert steady.warnings == []


def test_a_stated_cache_that_the_gpu_cannot_hold_is_called_so(simulate):
    fits, overflows = (simulate(requests=at_once((100, 5)), kv_cache_tokens=n) for n in (900_000, 1_100_000))
    assert fits.warnings == [] and "exceeds the GPU's memory by 12." in overflows.warnings[0]


def test_a_cached_prefix_is_not_computed_again_and_a_router_can_seek_it(simulate):
    load = LOAD | {"requests_per_s": 10, "prefix_len": 768, "num_prefixes": 8, "replicas": 4}
    plain, turns, aware = (
        simulate(**load, **change) for change in ({"prefix_caching": False}, {}, {"router": "cache_aware"})
    )
    assert plain.cache_hit_rate == 0 < turns.cache_hit_rate < aware.cache_hit_rate
    assert aware.cache_hit_rate == pytest.approx(0.768 * (120 - 8) / 120)
    assert aware.ttft.mean_ms <= turns.ttft.mean_ms < plain.ttft.mean_ms


def test_the_least_loaded_router_avoids_a_busy_replica(simulate):
    trace = [{"arrival_s": n, "isl": 100, "osl": 5000 if n == 0 else 5} for n in range(5)]
    assert simulate(requests=trace, replicas=2).requests.replica.tolist() == [0, 1, 0, 1, 0]
    assert simulate(requests=trace, replicas=2, router="least_loaded").requests.replica.tolist() == [
        0,
        1,
        1,
        1,
        1,
    ]


def test_a_prefill_pool_spares_decodes_the_prompts(simulate):
    load = {"isl": 6000, "osl": 100, "num_requests": 60, "requests_per_s": 4, "record_steps": True}
    together, apart = simulate(**load, replicas=2), simulate(**load, prefill_replicas=1)
    assert apart.gpus == 2 and not apart.validated
    assert any("real disaggregated runs" in warning for warning in apart.warnings)
    assert apart.ttft.high_ms / apart.ttft.mean_ms > together.ttft.high_ms / together.ttft.mean_ms
    assert apart.steps.groupby("role").prompt_tokens.sum().to_dict() == {"decode": 0, "prefill": 60 * 6000}
    assert apart.tpot.p99_ms < together.tpot.p99_ms and apart.ttft.mean_ms > together.ttft.mean_ms


def test_speculation_yields_its_acceptance_length_and_overlap_hides_the_host(simulate):
    request = {"requests": at_once((100, 251)), "record_steps": True}
    plain, drafted = simulate(**request), simulate(**request, speculative_tokens=3, acceptance_length=2.5)
    assert drafted.steps.tokens.tolist() == [100] + [4] * 100
    assert plain.tpot.mean_ms / 2.5 < drafted.tpot.mean_ms < plain.tpot.mean_ms / 1.5
    host = overheads_of("vllm")
    slower_ms = simulate(**request, overlap_scheduling=False).tpot.mean_ms - plain.tpot.mean_ms
    assert slower_ms == pytest.approx(host.step_ms + host.sequence_us / 1000, rel=0.02)


def test_a_window_lets_more_requests_run(simulate, tables):
    config = {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "hidden_size": 4096}
    config |= {"intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
    config |= {"num_hidden_layers": 32, "vocab_size": 32000, "max_position_embeddings": 32768}
    load = {"requests": at_once(*[(8000, 400)] * 40), "memory_fraction": 0.15, "record_steps": True}
    full, windowed = (simulate(model=config | {"sliding_window": size}, **load) for size in (None, 1024))
    assert windowed.steps.requests.max() > 4 * full.steps.requests.max()


def test_progress_counts_the_requests(simulate):
    seen = []
    simulate(isl=10, osl=2, num_requests=2100, concurrency=300, progress=lambda *counts: seen.append(counts))
    assert seen == [(1024, 2100), (2048, 2100), (2100, 2100)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kv_cache_tokens": 512}, "1050 tokens does not fit in kv_cache_tokens 512"),
        ({"model": "DeepSeek-V3"}, "does not fit in memory"),
        ({"model": "DeepSeek-V3", "kv_cache_tokens": 9000}, "does not fit in memory"),
        ({"requests_per_s": 1e-6, "rate_multiplier": 1e-6}, "raise their rate"),
        ({"prefill_tp_size": 2}, "give prefill_replicas"),
        ({"prefill_replicas": 1, "prefill_tp_size": 3}, "in the prefill pool"),
        ({"max_num_batched_tokens": 2, "speculative_tokens": 3}, "takes 4"),
        ({"max_num_batched_tokens": 512, "chunked_prefill": False}, "allow chunked_prefill"),
        ({"replicas": 100, "attention_dp_size": 100}, "4,096 ranks"),
        ({"mixed_chunk": False}, "leave out mixed_chunk"),
        ({"max_num_batched_tokens": 1, "num_requests": 5000}, "5,000,000 steps"),
    ],
)
def test_refusals_name_their_cause(simulate, change, message):
    with pytest.raises(PerfDBError, match=message):
        simulate(**LOAD | {"requests_per_s": 5} | change)


@pytest.fixture(scope="module")
def truth(simulate):
    """A deployment whose constants are not the shipped ones."""
    constants = {"request_ms": 30.0, "decode_scale": 1.3, "prefill_scale": 1.15}
    return Calibration("truth", constants, {}, 0, 0, [1, 1], [1, 1], [], DEPLOYMENT, [])


@pytest.fixture(scope="module")
def fitted(simulate, tables, truth):
    runs = [simulate(truth, **LOAD, range_ratio=0.2, requests_per_s=rate).requests for rate in (2, 12)]
    runs[0]["warm_up"] = runs[0].index < 10
    runs[0].loc[:9, "ttft_ms"] = 9000
    query = DEPLOYMENT | {"name": "prod", "results": runs}
    return calibrating.calibrate(tables.catalog.now(), tables.models, query)


def test_a_calibration_predicts_another_load_with_a_narrower_interval(simulate, truth, fitted):
    assert fitted.error_after_pct < 2 and fitted.error_before_pct > 10 and fitted.warnings == []
    load = {"isl": 1500, "osl": 80, "num_requests": 100, "requests_per_s": 6}
    real, before, after = (simulate(calibration, **load) for calibration in (truth, None, fitted))
    assert after.ttft.p50_ms == pytest.approx(real.ttft.p50_ms, rel=0.05)
    assert after.tpot.mean_ms == pytest.approx(real.tpot.mean_ms, rel=0.03)
    assert after.ttft.high_ms / after.ttft.low_ms < 1.5 < before.ttft.high_ms / before.ttft.low_ms
    assert result_of(Calibration, json.loads(json.dumps(asdict(fitted)))) == fitted


def test_a_calibration_of_another_deployment_narrows_nothing(simulate, fitted):
    found = simulate(fitted, **LOAD, requests_per_s=5, tp_size=2)
    assert "fitted with another tp_size" in found.warnings[0]
    assert found.ttft.high_ms / found.ttft.low_ms > 1.5
    apart = simulate(fitted, **LOAD, requests_per_s=5, prefill_replicas=1)
    assert "runs were aggregated" in apart.warnings[1] and apart.ttft.high_ms > 10 * apart.ttft.mean_ms
    assert "another model" in simulate(fitted, **LOAD, requests_per_s=5, model="Qwen3-32B").warnings[0]
    with pytest.raises(PerfDBError, match="is of vllm, not of sglang"):
        simulate(fitted, **LOAD, requests_per_s=5, framework="sglang")


@pytest.mark.parametrize("turns", [None, 3])
def test_a_results_requests_are_the_same_load_again(tables, turns):
    server = {"model": "Llama-3.1-8B", "device": "H200", "framework": "vllm"}
    load = {"isl": 900, "osl": 5, "prefix_len": 640, "num_prefixes": 2, "num_requests": 12, "turns": turns}
    run = tables.simulate(**server, **load, requests_per_s=5)
    again = tables.simulate(**server, requests=run.requests)
    assert again.cache_hit_rate == run.cache_hit_rate > 0.5 and again.ttft == run.ttft


def test_token_ids_spare_a_prompt_its_tokenizing(tables):
    query = {"model": "Llama-3.1-8B", "device": "H200", "framework": "vllm", "isl": 2000, "osl": 1}
    text, ids = (tables.simulate(**query, concurrency=1, token_ids=each) for each in (False, True))
    saved_ms = 2 * overheads_of("vllm").tokenize_us
    assert text.ttft.mean_ms - ids.ttft.mean_ms == pytest.approx(saved_ms) and ids.deployment["token_ids"]
