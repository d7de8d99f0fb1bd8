"""No load passes on a queue that it had no time to build."""

import numpy as np
import pandas as pd
import pytest

from perfdb.cli import capacity_text
from perfdb.service.capacity import simulating
from perfdb.service.capacity.deployments import deployment_of
from perfdb.service.capacity.fields import SimulateFields
from perfdb.service.capacity.workloads import workload_of
from perfdb.serving.simulator.verdict import Missed, judge

SERVER = {"model": "Llama-3.1-8B", "device": "H200", "framework": "vllm"}
SLOTS = SERVER | {"max_num_seqs": 16}  # each replica then serves about 4 of these requests a second
LONG = {"isl": 100, "osl": 800}


def burst(count, per_s, times=1):
    return pd.DataFrame({"arrival_s": np.arange(count * times) / per_s} | LONG)


def test_a_synthetic_load_lasts_until_an_overload_shows(tables):
    fleet = SLOTS | LONG | {"replicas": 4, "max_num_seqs": 40, "max_ttft_ms": 100}
    assert tables.simulate(**fleet, requests_per_s=45, num_requests=150).ttft.mean_ms < 100
    over = tables.simulate(**fleet, requests_per_s=45)
    assert over.completed > 1000 and over.overloaded and over.meets_limits is False
    assert over.share_within_limits < 0.5 and over.steady_requests_per_s < 40


def test_a_short_trace_keeps_its_own_rows_but_not_a_green_verdict(tables, capsys):
    run = tables.simulate(**SLOTS, replicas=2, requests=burst(32, 20), max_ttft_p99_ms=200)
    [limit] = run.limits
    assert len(run.requests) == 32 and run.ttft.p99_ms == limit.measured_ms < 200 < limit.sustained_ms
    assert run.overloaded and not (limit.is_met or run.meets_limits) and run.share_within_limits < 0.5
    assert "too short to show" in run.warnings[0]
    capacity_text.print_simulation(run)
    assert "OVERLOADED" in capsys.readouterr().out


def test_a_short_trace_that_could_go_on_passes(tables):
    run = tables.simulate(**SLOTS, replicas=8, requests=burst(32, 20), max_ttft_p99_ms=200)
    assert run.meets_limits and run.settled and run.limits[0].sustained_ms < 200 and run.warnings == []


def test_a_load_that_cannot_be_made_long_enough_is_not_green(tables, monkeypatch):
    monkeypatch.setattr(simulating, "MAX_STEADY_REQUESTS", 64)
    run = tables.simulate(**SLOTS, replicas=8, requests=burst(32, 20), max_ttft_p99_ms=200)
    assert not (run.settled or run.overloaded or run.meets_limits or run.limits[0].is_met)


def test_a_queue_that_grows_fails_a_limit_that_does_not_see_it(tables):
    run = tables.simulate(**SLOTS, requests=burst(400, 8), max_tpot_ms=50)
    assert run.tpot.p99_ms < 50 and not run.limits[0].is_met and run.share_within_limits < 0.7


def test_a_short_trace_needs_as_many_gpus_as_that_trace_repeated(tables):
    query = SLOTS | {"tp_size": 1, "mode": "aggregated", "max_ttft_p99_ms": 200, "router": "round_robin"}
    query |= {"max_num_seqs": 4, "max_num_batched_tokens": 8192}
    short, long = (tables.plan(**query, requests=burst(16, 4, times)).options[0] for times in (1, 10))
    assert short.gpus == long.gpus > 3


def test_a_peak_at_the_end_of_a_trace_is_no_overload(tables):
    times = np.append(np.arange(60.0), 60 + np.arange(40) / 10)
    run = tables.simulate(**SLOTS, requests=pd.DataFrame({"arrival_s": times} | LONG), max_ttft_ms=5000)
    assert run.ttft.p90_ms > 1000 and run.meets_limits and not run.overloaded


@pytest.mark.parametrize("limit", ["ttft", "ttft_p99", "tpot_p50", "tpot_p99", "itl_p99", "itl", "e2e_p90"])
def test_a_run_gives_up_early_only_on_a_limit_that_it_would_miss(tables, limit):
    load = {"isl": 3000, "osl": 30, "range_ratio": 0.1, "requests_per_s": 6, "num_requests": 140}
    fields = SimulateFields.parse(SERVER | load | {f"max_{limit}_ms": 1})
    workload = workload_of(fields)
    deployment = deployment_of(tables.catalog.now(), tables.models, fields, workload)
    [(metric, latency_ms)] = judge(deployment, workload, fields.limits).excess.items()
    assert judge(deployment, workload, {metric: latency_ms}, may_give_up=True).passes
    with pytest.raises(Missed):
        judge(deployment, workload, {metric: latency_ms / 3}, may_give_up=True)
