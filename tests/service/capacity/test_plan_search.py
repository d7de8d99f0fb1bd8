"""What a plan searches, and what it may be asked besides limits."""

import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.serving.planner import plans, search, workers
from tests.support import made_up

SERVER = {"model": "Llama-3.1-8B", "device": "H200", "framework": "vllm"}
LOAD = {"isl": 4000, "osl": 20, "range_ratio": 0.2, "requests_per_s": 30, "num_requests": 120}
ONE_LAYOUT = SERVER | LOAD | {"tp_size": 1, "mode": "aggregated"}
TUNED = {
    "max_num_batched_tokens": 4096,
    "max_graph_tokens": 512,
    "max_num_seqs": 256,
    "router": "round_robin",
}
FIXED = ONE_LAYOUT | TUNED | {"max_ttft_p99_ms": 250}


@pytest.fixture(scope="module")
def devices(tmp_path_factory):
    """An A100 is half as fast as an H200. An H100 has no tables, and can only borrow."""
    with perfdb.connect(f"sqlite:///{tmp_path_factory.mktemp('devices')}/perf.db") as db:
        for op_name in ("gemm", "context_attention", "generation_attention"):
            db.import_frame(made_up.rows(op_name))
            db.import_frame(made_up.rows(op_name, scale=2, device="A100"))
        yield db


def test_a_setting_that_saves_gpus_is_changed_and_its_gain_is_told(tables):
    limits = {"max_itl_p99_ms": 25, "max_ttft_p99_ms": 1000}
    plan = tables.plan(**ONE_LAYOUT | {"requests_per_s": 20, "num_requests": 80}, **limits)
    best, budget = plan.options[0], plan.options[0].changes[0]
    assert (budget.name, budget.default) == ("max_num_batched_tokens", 8192) and budget.value < 2048
    assert f"--max-num-batched-tokens {budget.value}" in best.command
    assert "With the engine's defaults it misses p99 ITL" in best.gain and best.gain in plan.answer
    assert tables.simulate(**best.query, **limits).meets_limits
    for less in [{"replicas": best.gpus - 1}, *({change.name: None} for change in best.changes)]:
        assert not tables.simulate(**best.query | less, **limits).meets_limits


def test_defaults_that_do_as_well_are_kept_and_so_is_a_given_setting(tables):
    best = tables.plan(**ONE_LAYOUT | {"requests_per_s": 5}, max_ttft_p99_ms=1000, max_num_seqs=7).options[0]
    assert (best.gpus, best.changes, best.gain, best.query["max_num_seqs"]) == (1, [], "", 7)


def test_a_limit_that_only_the_widest_layout_meets_is_met(tables):
    query = SERVER | LOAD | TUNED | {"model": "Qwen3-32B", "requests_per_s": 2, "num_requests": 40}
    query |= {"max_ttft_p99_ms": 110, "mode": "aggregated"}
    assert tables.plan(**query, tp_size=4).options == []
    crowded = tables.plan(**query | {"requests_per_s": 200, "osl": 2}, max_gpus=8)
    assert "the load needs about" in crowded.answer and "idle" not in crowded.answer
    assert tables.plan(**query).options[0] == tables.plan(**query, tp_size=8).options[0]


def test_a_layout_that_fits_only_when_it_is_tuned_is_offered(tables):
    query = ONE_LAYOUT | {"memory_fraction": 0.14, "requests_per_s": 1, "num_requests": 20, "range_ratio": 1}
    query |= {"isl": tables.simulate(**query | {"mode": None}).kv_cache_tokens + 100}
    best = tables.plan(**query, max_gpus=1).options[0]
    assert "lacks the memory" in best.gain and tables.simulate(**best.query).rejected == 0


@pytest.mark.parametrize("limit", [{"max_ttft_p90_ms": 25}, {"max_e2e_p90_ms": 100}])
def test_a_few_long_requests_do_not_rule_out_a_limit_that_the_others_meet(tables, limit):
    trace = pd.DataFrame({"arrival_s": range(0, 600, 20), "isl": 50, "osl": 5})
    trace.loc[7, ["isl", "osl"]] = 100_000, 2000
    assert tables.plan(**SERVER | TUNED, requests=trace, max_gpus=1, **limit).options


def test_a_device_gets_the_same_answer_among_others_and_on_any_number_of_cores(devices, monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 1)
    alone = devices.plan(**FIXED | {"device": "A100", "max_ttft_p99_ms": 500}).options[0]
    monkeypatch.setattr(workers, "usable_cores", lambda: 3)
    monkeypatch.setattr(plans, "FORK_AFTER", 0)
    both = devices.plan(**FIXED | {"device": "H200,A100", "max_ttft_p99_ms": 500})
    assert both.options[1] == both.fewest_gpus[1] == alone


@pytest.mark.parametrize(("price", "leader"), [(0.95, "H200"), (0.1, "H100")])
def test_a_guess_leads_only_on_a_saving_beyond_its_error(devices, price, leader):
    query = FIXED | {"device": "H200,H100", "borrow": True, "requests_per_s": 2, "max_ttft_p99_ms": 2000}
    plan = devices.plan(**query, price_per_gpu_hour={"H200": 1, "H100": price})
    assert leader in plan.options[0].device
    assert {each.doubt for each in plan.options} == {"", "borrowed tables"}
    assert ("may do better, but rests on borrowed tables" in plan.answer) == (leader == "H200")


def test_separate_prefill_is_a_guess_too(devices):
    query = FIXED | {"mode": None, "max_itl_p99_ms": 60, "max_gpus": 8}
    sure, guess = devices.plan(**query).options
    assert (sure.mode, guess.doubt) == ("aggregated", "separate prefill") and guess.gpus < sure.gpus


def test_a_busy_prefill_pool_does_not_keep_a_large_saving_from_leading(devices):
    query = FIXED | {"mode": None, "max_itl_p99_ms": 12, "max_ttft_p99_ms": 2000, "requests_per_s": 24}
    guess, sure = devices.plan(**query).options
    assert (guess.doubt, sure.mode) == ("separate prefill", "aggregated") and sure.gpus > 2 * guess.gpus


def test_headroom_and_spares_hold_together_and_are_in_the_query(tables):
    busier = tables.plan(**FIXED | {"requests_per_s": 60}).options[0]
    best = tables.plan(**FIXED, headroom=1, spare_replicas=2, price_per_gpu_hour=1).options[0]
    assert best.gpus == best.query["replicas"] == best.cost_per_hour == busier.gpus + 2
    assert best.requests_per_s == 30 and tables.simulate(**best.query).ttft.mean_ms == best.ttft_ms


def test_the_query_of_an_open_length_has_the_requests_on_which_its_headroom_held(tables):
    query = FIXED | {"isl": 100, "osl": 600, "requests_per_s": 12, "num_requests": None, "max_gpus": 1}
    best = tables.plan(**query, headroom=2).options[0]
    busier = best.query | {"requests_per_s": 36, "max_ttft_p99_ms": 250}
    assert tables.simulate(**busier | {"num_requests": None}).completed == best.query["num_requests"] > 1000


def test_headroom_in_a_closed_loop_is_more_clients(tables):
    query = FIXED | {"requests_per_s": None, "num_requests": None}
    more = tables.plan(**query, concurrency=12).options[0].gpus
    assert tables.plan(**query, concurrency=6).options[0].gpus < more
    assert tables.plan(**query, concurrency=6, headroom=1).options[0].gpus == more


def test_users_who_pause_are_not_taken_for_busy_clients(tables):
    users = {
        "concurrency": 24,
        "requests_per_s": None,
        "turns": 3,
        "delay_s": 30,
        "num_requests": 72,
        "osl": 200,
    }
    query = FIXED | users | {"max_ttft_p99_ms": None, "max_tpot_p50_ms": 6, "max_gpus": 1}
    assert tables.plan(**query).options and not tables.plan(**query | {"delay_s": 0}).options


def test_a_listed_value_that_the_engine_refuses_is_passed_over(tables):
    plan = tables.plan(**FIXED, host_cache_gib=[0, 100], prefix_caching=False)
    assert [each.listed for each in plan.options] == [
        {"host_cache_gib": 0}
    ] and "host_cache" in plan.warnings[0]


def test_a_fleet_gets_its_highest_rate(tables):
    plan = tables.plan(**FIXED | {"tp_size": None, "requests_per_s": None}, gpus=2)
    rates = [each.requests_per_s for each in plan.options]
    assert len(rates) == 2 and rates == sorted(rates, reverse=True)
    for each in plan.options:
        run = tables.simulate(**each.query, max_ttft_p99_ms=250)
        assert run.meets_limits and (run.gpus, run.steady_requests_per_s) == (2, each.requests_per_s)
        faster = each.query | {"requests_per_s": 1.05 * each.requests_per_s}
        assert not tables.simulate(**faster, max_ttft_p99_ms=250).meets_limits


def test_prefill_may_have_another_gpu_at_its_own_price(devices):
    query = FIXED | {"mode": None, "max_ttft_p99_ms": 600, "price_per_gpu_hour": "H200=3,A100=1"}
    best = devices.plan(**query, prefill_device="A100").options[0]
    prefill, decode = best.pools
    assert "A100" in prefill.device and "H200" in decode.device
    assert best.cost_per_hour == prefill.gpus + 3 * decode.gpus
    assert devices.simulate(**best.query).ttft.mean_ms == best.ttft_ms
    assert devices.simulate(**best.query | {"prefill_device": None}).ttft.mean_ms < 0.7 * best.ttft_ms


def test_a_listed_host_cache_is_searched_and_its_saving_is_told(tables):
    sessions = {
        "turns": 5,
        "turn_isl": 100,
        "delay_s": 2,
        "isl": 8000,
        "range_ratio": None,
        "num_requests": 100,
    }
    query = FIXED | sessions | {"kv_cache_tokens": 20_000, "router": "session_affinity", "requests_per_s": 5}
    plan = tables.plan(**query | {"max_ttft_p99_ms": None}, host_cache_gib=[100, None], max_ttft_ms=200)
    cached, plain = plan.options
    assert (cached.listed, plain.query["host_cache_gib"]) == ({"host_cache_gib": 100}, 0)
    assert f"Against host_cache_gib 0, host_cache_gib 100 saves {plain.gpus - cached.gpus} GPU" in plan.answer
    unasked = tables.plan(**query | {"max_ttft_p99_ms": None}, max_ttft_ms=200)
    assert [each.gpus for each in unasked.options] == [plain.gpus] and "host memory" not in plan.answer
    assert f"200 GiB of host memory a replica as a cache, {cached.hardware}," in unasked.answer


def test_a_slow_search_that_cannot_beat_its_devices_best_is_dropped_and_named(tables, monkeypatch):
    monkeypatch.setattr(search, "PATIENCE", -1)
    plan = tables.plan(**FIXED, speculative_tokens=[0, 8], acceptance_length=1)
    assert [each.listed for each in plan.options] == [{"speculative_tokens": 0}]
    assert "with speculative_tokens 8 was found that beats" in plan.warnings[-1]


def test_listed_drafts_each_have_their_own_acceptance(tables):
    plan = tables.plan(**FIXED, speculative_tokens=[0, 2], acceptance_length=2.5)
    assert {
        each.query["speculative_tokens"]: each.query.get("acceptance_length") for each in plan.options
    } == {
        0: None,
        2: 2.5,
    }


def test_progress_is_told_the_best_so_far_if_it_asks(tables):
    told = []
    plan = tables.plan(**FIXED, progress=lambda done, total, best="": told.append((done, best)))
    assert told == sorted(told, key=lambda each: each[0]) and told[-1][0] == 100
    assert any(done < 100 and best for done, best in told) and told[-1][1] in plan.answer


@pytest.mark.parametrize(
    "change",
    [
        {"headroom": 20},
        {"headroom": 0.2, "requests_per_s": None, "num_requests": None, "max_ttft_p99_ms": None},
        {"spare_replicas": -1},
        {"gpus": 4, "concurrency": 8},
        {"gpus": 8, "max_gpus": 4},
        {"prefill_device": "H100"},
        {"max_num_seqs": []},
        {"max_num_seqs": [8, "many"]},
        {"max_num_batched_tokens": "8,192"},
        {"acceptance_length": [1.5, 2], "speculative_tokens": 3},
        {"block_size": range(1, 10), "max_num_seqs": range(1, 10)},
    ],
)
def test_a_search_refuses_bad_fields_by_name(tables, change):
    with pytest.raises(PerfDBError, match=next(iter(change))):
        tables.plan(**FIXED | change)
