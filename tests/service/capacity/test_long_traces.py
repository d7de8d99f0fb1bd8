"""Plans for traces of hours. Stretches are made short, so that a few thousand requests count as many."""

import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.service.capacity import long_traces
from perfdb.serving.planner.schedule import replica_seconds
from perfdb.serving.workloads.traffic import Stretch, Traffic
from tests.support.servers import serving_in_thread

QUERY = {"model": "Qwen/Qwen3-32B", "device": "H200", "framework": "vllm", "max_ttft_p90_ms": 8000}
FIXED = {"mode": "aggregated", "tp_size": 1, "pp_size": 1, "attention_dp_size": 1, "router": "round_robin"}
FIXED |= {"max_num_batched_tokens": 32768}


def trace_of(*hours):
    """Each hour is its requests and their mean prompt."""
    random = np.random.default_rng(0)
    parts = [
        {
            "arrival_s": 3600 * (hour + np.sort(random.random(count))),
            "isl": random.integers(isl * 0.9, isl * 1.1, count),
        }
        for hour, (count, isl) in enumerate(hours)
    ]
    trace = pd.concat(map(pd.DataFrame, parts), ignore_index=True).assign(osl=2)
    return trace.assign(arrival_s=trace.arrival_s - trace.arrival_s[0])


# The hour with the most requests has short ones, and the third has none.
DAY = trace_of((900, 24_000), (2000, 1000), (0, 10), (2000, 24_000))


@pytest.fixture(scope="module", autouse=True)
def short_stretches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(long_traces, "STRETCH_REQUESTS", 200)
        patch.setattr(long_traces, "MAX_WHOLE_DAY_REQUESTS", 1000)
        yield


@pytest.fixture(scope="module")
def plan(tables):
    return tables.plan(**QUERY, **FIXED, requests=DAY, startup_s=900, price_per_gpu_hour=2)


def test_the_option_is_sized_for_the_peak_of_work_and_its_query_repeats_that(tables, plan):
    best = plan.options[0]
    run = tables.simulate(**QUERY | best.query, requests=DAY)
    assert best.query["from_s"] > 3 * 3500 and run.meets_limits and run.ttft.mean_ms == best.ttft_ms
    assert "--from-s" in best.bench_command and "4,900 requests" in plan.assumptions["Traffic"]


def test_each_hour_meets_the_limits_when_it_is_simulated_whole_and_has_few_replicas_to_spare(tables, plan):
    hours = plan.schedule.to_frame()
    assert hours.requests.sum() == len(DAY) and hours.meets_limits.all()
    assert (
        hours.replicas[1]
        == hours.replicas[2]
        == 1
        < hours.replicas[0]
        < hours.replicas[3]
        == plan.options[0].gpus
    )
    for hour in (0, 3):
        query = (
            QUERY
            | plan.options[0].query
            | {
                "requests": DAY,
                "from_s": 3600 * hour,
                "until_s": 3600 * hour + 3600,
            }
        )
        assert tables.simulate(**query | {"replicas": hours.replicas[hour]}).meets_limits
    assert not tables.simulate(**query | {"replicas": hours.replicas[3] - 2}).meets_limits


def test_the_saving_counts_the_start_up(plan):
    schedule, peak = plan.schedule, plan.options[0].gpus
    gpus = [each.gpus for each in schedule.hours]
    assert schedule.gpu_hours == pytest.approx(sum(gpus) + (gpus[3] - 1) / 4, abs=0.02)
    assert schedule.saved_gpu_hours == pytest.approx(4 * peak - schedule.gpu_hours, abs=0.02)
    assert schedule.saved_cost == pytest.approx(2 * schedule.saved_gpu_hours)
    for each in schedule.hours:  # an autoscaler at the target would not stay one replica short
        assert each.running_requests * each.replicas >= schedule.scale_at_running_requests * (
            each.replicas - 1
        )


def test_a_server_and_the_command_line_give_the_schedule_with_spares(tables, tables_url, cli, tmp_path):
    trace, query = tmp_path / "day.csv", QUERY | FIXED | {"spare_replicas": 1}
    trace_of((30, 100), (0, 10), (1, 100), (20, 100)).to_csv(trace, index=False)
    with serving_in_thread(tables) as address, perfdb.connect(address) as client:
        plan = client.plan(**query, requests=trace)
    assert [each.replicas for each in plan.schedule.hours] == [2] * 4 and "from_s" not in plan.options[
        0
    ].query
    assert plan.schedule.scale_at_running_requests is None and "saves nothing" in plan.schedule.summary
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in query.items()]
    assert "running a replica" in cli("--db", tables_url, "plan", *flags, "--requests", trace)[1]


def test_a_quiet_hour_of_long_prompts_that_misses_makes_the_search_begin_again(tables, monkeypatch):
    trace, query = trace_of((1500, 3000), (40, 24_000), (10, 100)), QUERY | FIXED | {"tp_size": [1, 4]}
    query |= {"max_ttft_p90_ms": 3000, "requests": trace}
    assert tables.plan(**query).options[0].pools[0].tp_size == 1
    monkeypatch.setattr(long_traces, "FEWEST_TO_RESIZE", 30)
    plan = tables.plan(**query)
    assert plan.options[0].pools[0].tp_size == 4 and all(each.meets_limits for each in plan.schedule.hours)


def test_an_hour_that_no_replicas_can_serve_is_named(tables):
    plan = tables.plan(
        **QUERY | {"max_ttft_p90_ms": 500}, **FIXED, requests=trace_of((100, 100), (3, 24_000), (99, 100))
    )
    assert [each.meets_limits for each in plan.schedule.hours] == [True, False, True]
    assert "misses the limits within hour 1" in plan.warnings[0]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"requests": DAY, "from_s": 7300, "until_s": 7400}, "no request lies between"),
        ({"requests": DAY[["isl", "osl"]], "concurrency": 1, "until_s": 5}, "need the requests' times"),
        ({"isl": 5, "osl": 5, "concurrency": 1, "from_s": 5}, "from_s is for a trace"),
    ],
)
def test_a_window_that_means_nothing_is_refused(tables, given, cause):
    with pytest.raises(PerfDBError, match=cause):
        tables.simulate(**QUERY | given)


def test_a_window_keeps_a_turn_with_the_one_that_it_waits_for(tables):
    turns = {"session_id": list("abab"), "arrival_s": [100, 150, None, None], "delay_s": [None, None, 90, 1]}
    trace = pd.DataFrame(turns | {"isl": [10, 20, 30, 40], "osl": 2})
    assert tables.simulate(**QUERY, requests=trace, from_s=50).requests.isl.tolist() == [20, 40]


def test_prompts_and_outputs_may_each_have_their_own_peak():
    isl, osl = np.full(9000, 1000), np.full(9000, 100)
    isl[1000:1500], osl[7000:7500] = 3000, 300
    traffic = Traffic(np.arange(9000.0), isl, osl)
    assert traffic.busiest(traffic.whole, 500)[:2] == [(1000, 1500), (7000, 7500)]
    assert traffic.hours == [(0, 3600), (3600, 7200), (7200, 9000)]


@pytest.mark.parametrize(("startup_s", "hours"), [(0, 9), (1800, 10.5), (5400, 12), (10**6, 12)])
def test_replicas_are_not_stopped_for_less_time_than_they_take_to_start(startup_s, hours):
    periods = [Stretch(3600 * hour, 3600 * hour + 3600) for hour in range(3)]
    assert replica_seconds(periods, np.array([[4], [1], [4]]), startup_s) == [3600 * hours]
