import json
import math
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

import perfdb
from perfdb import PerfDBError
from perfdb.serving.models.architectures.builtin import BUILT_IN
from perfdb.serving.planner.front import pareto
from tests.support import made_up
from tests.support.engines import arguments_of

SERVER = {"model": "Qwen/Qwen3-32B", "device": "H200", "framework": "vllm"}
LENGTHS = {"isl": 2000, "osl": 100}
MEANS = SERVER | LENGTHS | {"max_ttft_ms": 1500, "max_tpot_ms": 60, "requests_per_s": 8, "max_gpus": 16}
TAILS = SERVER | LENGTHS | {"max_ttft_p99_ms": 900, "max_tpot_p90_ms": 40, "requests_per_s": 8}
SMALL = TAILS | {"num_requests": 120, "mode": "aggregated"}
DENSE_OPS = ("gemm", "context_attention", "generation_attention")


@pytest.fixture(scope="module")
def platforms(tmp_path_factory):
    """Tables of one GPU, where an A100 is half as fast as an H200, and SGLang as fast as vLLM."""
    with perfdb.connect(f"sqlite:///{tmp_path_factory.mktemp('platforms')}/perf.db") as db:
        for op_name in DENSE_OPS:
            db.import_frame(made_up.rows(op_name))
            db.import_frame(made_up.rows(op_name, scale=2, device="A100"))
            db.import_frame(made_up.rows(op_name, framework="sglang", version="0.5.14"))
        yield db


def test_with_no_load_a_plan_is_the_front_and_agrees_with_estimate(tables):
    query = MEANS | {"requests_per_s": None, "tp_size": 2, "max_gpus": 4, "max_tpot_ms": 20}
    plan = tables.plan(**query)
    assert plan.fewest_gpus == [] and plan.answer.startswith("For the cheapest tokens")
    assert [each.tpot_ms for each in plan.front] == sorted(each.tpot_ms for each in plan.front)
    best = plan.options[0]
    alone = tables.estimate(**SERVER | LENGTHS, tp_size=2, batch_size=best.pools[0].batch_size)
    assert (alone.ttft_ms, alone.tpot_ms) == pytest.approx((best.ttft_ms, best.tpot_ms))
    assert all(tables.simulate(**each.query).meets_limits for each in plan.front)


@pytest.mark.parametrize("model", ["Qwen3-32B", "DeepSeek-V3"])
def test_options_fewest_gpus_and_front_come_from_one_search_and_each_keeps_its_word(tables, model):
    plan = tables.plan(**MEANS | {"model": model, "max_gpus": 16, "requests_per_s": 3, "num_requests": 100})
    assert plan.front and {each.mode for each in plan.fewest_gpus} == {"aggregated", "disaggregated"}
    assert plan.fewest_gpus[0] == plan.options[0]
    assert plan.front[-1].gpus == plan.options[0].gpus
    for found in plan.options + plan.front:
        run = tables.simulate(**found.query)
        assert run.meets_limits and (run.ttft.mean_ms, run.tpot.mean_ms) == (found.ttft_ms, found.tpot_ms)
        assert run.steady_tokens_per_s_per_gpu == found.tokens_per_s_per_gpu
        assert found.gpus == run.gpus == sum(pool.gpus for pool in found.pools) <= 16
        assert all(pool.memory_gib <= 141 for pool in found.pools)


@pytest.mark.parametrize("load", [{}, {"burstiness": 0.3, "range_ratio": 0.2}, {"prefix_len": 1500}])
def test_the_answer_is_what_simulate_gives_and_one_replica_fewer_fails(tables, load):
    plan = tables.plan(**TAILS | load | {"tp_size": 1, "mode": "aggregated", "num_requests": 300})
    best = plan.options[0]
    run = tables.simulate(**best.query)
    assert [each.latency_ms for each in best.latencies] == [run.ttft.p99_ms, run.tpot.p90_ms]
    assert run.ttft.p99_ms <= 900 and run.tpot.p90_ms <= 40
    assert plan.answer.startswith(f"Use {run.gpus} x NVIDIA H200")
    fewer = tables.simulate(**best.query | {"replicas": best.gpus - 1})
    assert fewer.ttft.p99_ms > 900 or fewer.tpot.p90_ms > 40 or fewer.overloaded


def test_a_trace_s_peak_sets_the_size(tables):
    def gpus(gaps):
        times = [sum(gaps[:n]) for n in range(len(gaps))]
        trace = [{"arrival_s": time} | LENGTHS for time in times]
        query = SERVER | {"requests": trace, "tp_size": 1, "mode": "aggregated", "max_ttft_p99.5_ms": 900}
        return tables.plan(**query).options[0].gpus

    assert gpus([0.5] * 100) < gpus([0.98] * 50 + [0.02] * 50)


def test_a_closed_loop_is_planned_too(tables):
    best = tables.plan(
        **SERVER | LENGTHS, concurrency=24, max_tpot_p90_ms=35, tp_size=1, mode="aggregated"
    ).options[0]
    assert best.gpus > 1 and tables.simulate(**best.query).tpot.p90_ms <= 35


def test_a_limit_on_the_gaps_between_tokens_is_met(tables):
    query = SERVER | LENGTHS | {"requests_per_s": 4, "num_requests": 120, "tp_size": 1, "mode": "aggregated"}
    free, limited = (tables.plan(**query, **limit).options[0] for limit in ({}, {"max_itl_p99_ms": 60}))
    assert tables.simulate(**free.query).itl.p99_ms > 60
    [gap] = [each for each in limited.latencies if each.name == "p99 ITL"]
    assert gap.latency_ms == tables.simulate(**limited.query).itl.p99_ms <= 60
    assert "nearly idle replica has about mean ITL" in tables.plan(**query, max_itl_ms=0.1).answer


def test_prices_choose_among_devices_and_engines(platforms):
    query = SMALL | {
        "model": "Llama-3.1-8B",
        "device": "H200,A100",
        "framework": ["vllm", "SGLang"],
        "tp_size": 1,
    }
    query |= {"requests_per_s": 30}
    assert platforms.plan(**query).options[0].device == "NVIDIA H200"
    plan = platforms.plan(**query, price_per_gpu_hour="h200=9,A100=1")
    best = plan.options[0]
    assert "A100" in best.device and not best.validated
    assert best.cost_per_million_tokens == pytest.approx(best.gpus / 3600 / (30 * 100) * 1e6)
    assert [each.cost_per_hour for each in plan.options] == sorted(
        each.cost_per_hour for each in plan.options
    )
    assert {(each.framework, each.version) for each in plan.options} == {
        ("vllm", "1.0"),
        ("sglang", "0.5.14"),
    }
    assert "for sglang on NVIDIA A100" in plan.warnings[0]


def test_a_calibration_stays_with_its_own_engine_s_options(platforms):
    server = SERVER | {"model": "Llama-3.1-8B", "tp_size": 1}
    run = platforms.simulate(**server, **LENGTHS, requests_per_s=1, num_requests=10).requests
    platforms.calibrate(**server, name="slow", results=[run.assign(ttft_ms=run.ttft_ms + 600)])
    plan = platforms.plan(**SMALL | server | {"framework": "vllm,sglang", "calibration": "slow"})
    assert [(each.framework, each.query.get("calibration")) for each in plan.options] == [
        ("sglang", None),
        ("vllm", "slow"),
    ]
    assert platforms.simulate(**plan.options[0].query).ttft.mean_ms == pytest.approx(plan.options[0].ttft_ms)
    assert any("the answer is not calibrated" in warning for warning in plan.warnings)


def test_a_disaggregated_answer_has_the_intervals_and_warning_that_simulate_gives(platforms):
    plan = platforms.plan(**SMALL | {"mode": "disaggregated", "tp_size": 1})
    run, ttft = platforms.simulate(**plan.options[0].query), plan.options[0].latencies[0]
    assert ttft.high_ms / ttft.latency_ms == pytest.approx(run.ttft.high_ms / run.ttft.mean_ms, rel=0.01)
    assert "on real disaggregated runs" in run.warnings[0] and run.warnings[0] in plan.warnings


def test_a_stated_cache_must_fit_beside_the_weights(tables):
    plan = tables.plan(
        **SMALL | {"requests_per_s": 1, "kv_cache_tokens": 400_000}
    )  # 98 GiB, and 61 of weights
    assert min(each.pools[0].tp_size for each in plan.options) == 2


def test_layouts_without_tables_are_passed_over(platforms):
    assert (
        "3 of 4 layouts were not searched: there are no rows of custom_allreduce"
        in platforms.plan(**SMALL).warnings[0]
    )


def test_a_model_that_outgrows_the_fast_links_gets_a_pipeline(tables):
    device = {"name": "H200", "memory_gib": 30, "gpus_per_host": 2}
    best = tables.plan(**SMALL | {"device": device, "max_tpot_p90_ms": 200, "max_ttft_p99_ms": 5000}).options[
        0
    ]
    assert best.pools[0].pp_size > 1 and "--pipeline-parallel-size" in best.command and not best.validated


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"max_tpot_ms": 0.1}, "meets the limits: even a nearly idle replica"),
        (
            {"burstiness": 0.01, "max_ttft_p99_ms": 700, "max_gpus": 4, "mode": "aggregated"},
            "the nearest, on 4 gpus",
        ),
        ({"model": "DeepSeek-V3", "max_gpus": 4}, "do not fit"),
        ({"requests_per_s": 1e6, "max_tpot_p90_ms": 60}, "over max_gpus"),
    ],
)
def test_a_plan_says_why_it_has_no_answer(tables, change, warning):
    plan = tables.plan(**MEANS | change)
    assert plan.fewest_gpus == plan.options == []
    assert warning in plan.warnings[0].lower() and warning in plan.answer.lower()


@pytest.mark.parametrize(
    "change",
    [
        {"max_ttft_ms": -1},
        {"max_ttft_p99_ms": "soon"},
        {"max_ttft_p101_ms": 1},
        {"requests_per_s": "inf"},
        {"max_gpus": 10**6},
        {"mode": "x"},
        {"device": []},
        {"osl": None},
        {"price_per_gpu_hour": {"H100": 2}},
        {"max_tpot_p90_ms": 20, "requests_per_s": None},
        {"num_requests": 500_000},
        {"tp_size": 8, "max_gpus": 4},
    ],
)
def test_a_plan_refuses_bad_fields_by_name(tables, change):
    with pytest.raises(PerfDBError, match=next(iter(change))):
        tables.plan(**MEANS | change)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9))))
def test_the_front_is_all_that_nothing_beats(points):
    unbeaten = {p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)}
    assert pareto(points, lambda p: p[0], lambda p: p[1]) == sorted(unbeaten)


def test_the_command_has_the_simulated_settings_and_quotes_a_folder(tables, tmp_path):
    folder = tmp_path / "my $(touch pwned) 'model'"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(BUILT_IN["Qwen/Qwen3-32B"]))
    settings = {"tp_size": 2, "max_num_seqs": 48, "prefix_caching": False, "memory_fraction": 0.8}
    best = tables.plan(**SMALL | settings | {"model": folder}).options[0]
    words = arguments_of(best.command, tmp_path)
    assert words[:2] == ["serve", str(folder)] and not (tmp_path / "pwned").exists()
    for flag in ("--tensor-parallel-size 2", "--max-num-seqs 48", "--no-enable-prefix-caching"):
        assert flag in shlex.join(words)
    assert math.isclose(float(words[words.index("--gpu-memory-utilization") + 1]), 0.8, abs_tol=0.01)
