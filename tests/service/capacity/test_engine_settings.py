import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.api.explorer.answers import simulation_view
from tests.support import made_up

SERVER = {"model": "Qwen3-32B", "device": "H200", "framework": "vllm"}
TRACE = [{"arrival_s": n, "isl": 50_000 if n % 10 == 3 else 500, "osl": 20} for n in range(40)]


def test_a_request_beyond_the_context_is_rejected_and_the_cure_serves_it(tables):
    run = tables.simulate(**SERVER, requests=TRACE)
    assert (run.rejected, run.completed) == (4, 36)
    assert run.requests.rejected.tolist() == [each["isl"] > 500 for each in TRACE]
    (warning,) = [each for each in run.warnings if "rejected" in each]
    assert "4 of 40" in warning and "give max_model_len 50020" in warning and "YaRN" in warning
    assert tables.simulate(**SERVER, requests=TRACE, max_model_len=50_020).rejected == 0


def test_the_limit_counts_the_prompt_and_the_output(tables):
    query = SERVER | {"isl": 900, "osl": 100, "batch_size": 1}
    assert tables.estimate(**query, max_model_len=1000).deployment["max_model_len"] == 1000
    with pytest.raises(PerfDBError, match=r"max_model_len of 999; give max_model_len 1000$"):
        tables.estimate(**query, max_model_len=999)


def test_a_plan_counts_the_rejected_and_serves_the_rest(tables):
    plan = tables.plan(**SERVER, requests=TRACE, max_ttft_p99_ms=1000, max_gpus=1)
    assert "4 of 40 requests" in plan.answer and any("give max_model_len" in each for each in plan.warnings)
    assert tables.simulate(requests=TRACE, **plan.options[0].query).ttft.p99_ms <= 1000


def test_engine_version_chooses_the_rules_apart_from_the_tables(tables):
    old, new = (
        tables.simulate(**SERVER, requests=TRACE, engine_version=each) for each in ("0.24.0", "0.36.0")
    )
    assert old.deployment["version"] == new.deployment["version"]
    assert (old.deployment["block_size"], new.deployment["block_size"]) == (16, 64)
    assert 1.05 < new.kv_cache_tokens / old.kv_cache_tokens < 1.2
    plan = tables.plan(**SERVER, requests=TRACE, engine_version="0.36.0", max_gpus=1)
    best = plan.options[0]
    assert "on vllm 0.36.0" in plan.answer and best.version == new.deployment["version"]
    assert simulation_view(new)["summary"].startswith("vllm 0.36.0 ")
    assert best.command.startswith("# For vLLM 0.36.0.") and best.query["engine_version"] == "0.36.0"


def test_a_setting_that_the_engine_overrides_is_named(tables):
    run = tables.simulate(**SERVER, requests=TRACE[:2], max_graph_tokens=1000, kv_cache_tokens=16_000)
    assert any("max_graph_tokens 1000, so it has 992" in each for each in run.warnings)
    assert run.kv_cache_tokens == 16_000


@pytest.mark.parametrize(("framework", "most_on_a_rank"), [("vllm", 1), ("sglang", 2)])
def test_sglang_deals_requests_to_its_ranks_in_turn(engines, framework, most_on_a_rank):
    lengths = [2000, 2, 2000]  # the second has ended when the third arrives
    requests = [{"arrival_s": n, "isl": 4000, "osl": osl} for n, osl in enumerate(lengths)]
    run = engines.simulate(**SERVER | {"framework": framework}, attention_dp_size=2, requests=requests)
    assert run.peak_cache_use * run.kv_cache_tokens // 5000 == most_on_a_rank


def test_pools_with_unlike_settings_come_back_from_their_description(engines):
    load = {"isl": 2000, "osl": 5, "prefix_len": 1000, "num_requests": 10, "requests_per_s": 1}
    run = engines.simulate(**SERVER | load | {"framework": "sglang"}, prefill_replicas=1)
    assert run.cache_hit_rate > 0.4 and "prefix_caching" not in run.deployment
    assert engines.simulate(**run.deployment | load).ttft == run.ttft


@pytest.fixture(scope="module")
def engines():
    with perfdb.connect("sqlite://") as db:
        for framework in ("vllm", "sglang"):
            for op_name in ("gemm", "context_attention", "generation_attention"):
                db.import_frame(made_up.rows(op_name, framework=framework))
        yield db


def test_a_plan_s_two_pools_are_launched_and_simulated_in_their_roles(tables):
    load = {"isl": 500, "osl": 20, "requests_per_s": 2, "num_requests": 40}
    best = tables.plan(**SERVER, **load, mode="disaggregated", max_gpus=2).options[0]
    assert 0 < best.command.index("kv_producer") < best.command.index("kv_consumer")
    assert tables.simulate(**best.query).ttft.mean_ms == pytest.approx(best.ttft_ms)
