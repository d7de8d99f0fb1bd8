"""Benchmark results, in each client's layout, as runs to replay."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from perfdb import PerfDBError
from perfdb.service.capacity.fields import CalibrateFields
from perfdb.service.capacity.files import with_files_read
from perfdb.service.capacity.measured_runs import measured_runs
from perfdb.serving.models.architectures.builtin import BUILT_IN
from perfdb.serving.workloads.workload import Metric
from tests.service.capacity.test_workloads import MAPPINGS, SERVER, over_the_wire, rows

SUMMARY = {
    "completed": 3,
    "total_input_tokens": 600,
    "total_output_tokens": 9,
    "request_rate": 2.0,
    "max_concurrency": None,
    "median_ttft_ms": 120.0,
    "p99_ttft_ms": 290.0,
    "mean_tpot_ms": 11.0,
    "mean_itl_ms": 10.0,
}
DETAILS = {
    "input_lens": [100, 200, 50, 300],
    "output_lens": [3, 5, 0, 1],
    "ttfts": [0.1, 0.2, 0, 0.3],
    "itls": [[0.01, 0.03], [0.02, 0.02], [], []],  # a chunk may hold several tokens
}
LOG = pd.DataFrame(MAPPINGS).assign(ttft_ms=[10, 20, 30], tpot_ms=5.0)
LONG = SUMMARY | {"completed": 2000, "total_input_tokens": 2_000_000, "total_output_tokens": 200_000}
VLLM, SGLANG = LONG | {"model_id": "meta-llama/Llama-3.1-8B-Instruct"}, LONG | {"backend": "sglang"}
STAGE = {
    "load_summary": {"count": 40, "requested_rate": 8, "achieved_rate": 5},
    "successes": {
        "count": 40,
        "prompt_len": {"mean": 500, "p10": 500, "p90": 500},
        "output_len": {"mean": 100},
        "latency": {
            "time_to_first_token": {"mean": 0.03, "median": 0.025, "max": 1},
            "time_per_output_token": {"mean": 0.007},
            "normalized_time_per_output_token": {"mean": 0.008},
        },
    },
    "failures": {"count": 0},
}


def aiperf_summary(**config):
    return {
        "request_count": {"unit": "requests", "avg": 40.0},
        "input_sequence_length": {"unit": "tokens", "avg": 500, "std": 50},
        "output_sequence_length": {"unit": "tokens", "avg": 100, "std": 0},
        "time_to_first_token": {"unit": "sec", "avg": 0.03, "p50": 0.025, "std": 1},
        "inter_token_latency": {"unit": "ms", "avg": 7},
        "input_config": config,
    }


def guidellm_report(strategy, dataset=None, **more):
    means = {"prompt_token_count": 200, "output_token_count": 3, "request_concurrency": 4}
    means |= {"time_to_first_token_ms": 120, "inter_token_latency_ms": 11, "time_per_output_token_ms": 47}
    metrics = {name: {"successful": {"mean": mean, "max": mean, "count": 3}} for name, mean in means.items()}
    run = {"config": {"strategy": strategy}, "metrics": metrics, **more}
    return {"config": {"spec": {"data": [dataset or {}]}}, "benchmarks": [run]}


def runs(*results, **query):
    query = with_files_read(SERVER | {"name": "x", "results": results} | query)
    return measured_runs(CalibrateFields.parse(over_the_wire(query)))


def shared_tokens(run):
    return [prefix.tokens if prefix else 0 for prefix in run.workload.prefixes]


def test_a_summary_is_replayed_as_a_load_like_it(saved):
    [run] = runs(saved("result.json", json.dumps(SUMMARY)))
    assert (run.workload.isl.tolist(), run.workload.osl.tolist()) == ([200] * 3, [3] * 3)
    assert run.workload.requests_per_s == pytest.approx(2)
    assert run.summary == {("ttft_ms", 50): 120, ("ttft_ms", 99): 290, ("tpot_ms", None): 11}


def test_vllm_s_details_are_replayed_request_by_request():
    [run] = runs(SUMMARY | DETAILS | {"start_times": [5001.0, 5000.5, 0, 5002.0]})
    assert rows(run.workload) == [[0, 200, 5], [0.5, 100, 3], [1.5, 300, 1]]
    np.testing.assert_allclose([run.ttft_ms, run.tpot_ms], [[200, 100, 300], [10, 20, np.nan]])


def test_each_line_of_sglang_s_file_is_a_run(saved):
    closed = SUMMARY | DETAILS | {"request_rate": float("inf"), "max_concurrency": 2, "accept_length": 2.5}
    path = saved("sglang.jsonl", f"{json.dumps(closed)}\n{json.dumps(SUMMARY | DETAILS)}\n")
    looped, paced = runs(path, speculative_tokens=3)
    assert (looped.workload.concurrency, looped.acceptance_length, len(looped.ttft_ms)) == (2, 2.5, 3)
    assert paced.ttft_ms is None and paced.measured(Metric("tpot_ms", None)) == pytest.approx(15)


def test_a_closed_loop_is_replayed_in_the_order_of_sending(saved):
    frame = pd.DataFrame(MAPPINGS[::-1]).assign(ttft_ms=[30, 20, 10], tpot_ms=5.0)
    as_json = json.dumps({"requests": frame.to_dict("records"), "concurrency": 2})
    for requests in (frame, saved("log.csv", frame.to_csv(index=False))):
        for run in runs({"requests": requests, "concurrency": 2}, saved("run.json", as_json)):
            assert (run.workload.concurrency, run.workload.arrival_s.any()) == (2, False)
            assert (run.sent_s.tolist(), run.ttft_ms.tolist()) == ([0, 1.5, 4.25], [10, 20, 30])
    [untimed] = runs({"requests": frame.drop(columns="arrival_s"), "concurrency": 2})
    assert (untimed.sent_s, untimed.ttft_ms.tolist()) == (None, [30, 20, 10])


def test_a_warm_up_is_not_measured():
    frame = pd.DataFrame(MAPPINGS).assign(ttft_ms=[900, 20, 40], tpot_ms=5.0, warm_up=[True, False, False])
    assert runs(frame)[0].measured(Metric("ttft_ms", None)) == 30


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (SUMMARY | {"completed": 0}, "completed is 0"),
        (SUMMARY | {"median_ttft_ms": 1e-300}, "median ttft_ms of 1e-300"),
        (SUMMARY | {"mean_tpot_ms": 1e300}, "mean tpot_ms of 1e.300"),
        (LOG.assign(ttft_ms=1e-300), "ttft_ms of 1e-300"),
        (LOG.assign(tpot_ms=[5, 5, 1e300]), "tpot_ms of 1e.300"),
        (LOG.drop(columns="arrival_s"), "no arrival_s"),
        ({"requests": LOG, "concurrency": 0}, "concurrency is '0'"),
        (SUMMARY | {"failed": 3}, "3 of the 6 requests .* failed"),
        (SUMMARY | {"num_prompts": 6}, "3 of the 6 requests .* failed"),
        (LOG.assign(error="HTTP 503"), "all the requests .* failed, the first with 'HTTP 503'"),
        (SUMMARY | {"request_rate": "trace"}, "the times of a trace"),
        (SUMMARY | {"ramp_up_strategy": "linear"}, "a ramp"),
        (SUMMARY | {"spec_decode_acceptance_length": 2.5}, "give its speculative_tokens"),
        (
            SUMMARY | {"model_id": "prod", "tokenizer_id": "Qwen/Qwen3-8B"},
            "'Qwen/Qwen3-8B', which is another",
        ),
        (SUMMARY | {"dataset_name": "generated-shared-prefix"}, "generated-shared-prefix"),
        (SUMMARY | {"cache_hit_rate": 80}, "cache_hit_rate is '80'"),
        (aiperf_summary(loadgen={"request_rate": 2, "request_rate_ramp_duration": 9}), "ramp_duration"),
        (aiperf_summary(input={"conversation": {"turn": {"mean": 3}}}), "turns"),
        (aiperf_summary(input={"conversation": {"num_dataset_entries": 10}}), "prompts that repeat"),
        (aiperf_summary(endpoint={"model_names": ["Qwen/Qwen3-8B"]}), "another model"),
        (STAGE | {"load_summary": {"count": 40}}, "stage_N_lifecycle_metrics"),
        (guidellm_report({"type_": "constant", "rate": 4, "rampup_duration": 5}), "rampup_duration"),
        (SUMMARY | DETAILS | {"ttfts": [0.1]}, "differ in length"),
        ({name: value for name, value in SUMMARY.items() if not name.endswith("ms")}, "TTFT or TPOT"),
        ({"benchmarks": [{}]}, "GuideLLM.*metrics"),
        (MAPPINGS, "no ttft_ms, tpot_ms"),
    ],
)
def test_a_bad_result_is_refused(result, message):
    with pytest.raises(PerfDBError, match=message):
        runs(result)


@pytest.mark.parametrize(
    ("result", "ratio", "shortest", "longest"),
    [(VLLM, 0.2, 800, 1200), (VLLM, 0, 1000, 1000), (SGLANG, 0, 1, 2000), (SGLANG, 0.6, 750, 1250)],
)
def test_a_range_ratio_means_what_its_client_means(result, ratio, shortest, longest):
    for [run] in (runs(result, range_ratio=ratio), runs(result | {"random_range_ratio": str(ratio)})):
        assert (run.workload.isl.min(), run.workload.isl.max()) == pytest.approx((shortest, longest), abs=4)


@pytest.mark.parametrize(
    ("served", "is_refused"),
    [
        ("Qwen/Qwen3-32B", True),
        ("Qwen/Qwen3-8B", True),
        ("/models/Meta-Llama-3-70B-Instruct/", True),
        ("nvidia/Llama-3.1-8B-Instruct-FP8", True),
        ("/hub/models--Qwen--Qwen2.5-0.5B/snapshots/8b", True),
        ("NousResearch/Meta-Llama-3.1-8B-Instruct", False),
        ("deepseek-ai/DeepSeek-R1-Distill-Llama-8B", False),
        ("prod", False),
    ],
)
def test_a_file_of_another_model_is_refused(served, is_refused):
    for model in ("Llama-3.1-8B", BUILT_IN["meta-llama/Llama-3.1-8B"]):
        if is_refused:
            with pytest.raises(PerfDBError, match="another model"):
                runs(SUMMARY | {"model_id": served, "tokenizer_id": "Llama-3.1-8B"}, model=model)
        else:
            assert len(runs(SUMMARY | {"model_id": served}, model=model)) == 1


def test_a_client_may_use_the_tokenizer_of_another_size():
    assert runs(VLLM | {"tokenizer_id": "meta-llama/Llama-3.1-70B"}, model="Llama-3.1-8B")


def test_the_folder_that_was_served_is_the_model_whatever_its_name(tmp_path):
    (folder := tmp_path / "Qwen3-32B").mkdir()
    (folder / "config.json").write_text(json.dumps(BUILT_IN["Qwen/Qwen3-32B"] | {"num_hidden_layers": 4}))
    assert runs(SUMMARY | {"model_id": "/models/Qwen3-32B/"}, model=folder)


def test_each_built_in_model_is_its_own():
    for name in BUILT_IN:
        assert runs(SUMMARY | {"model_id": name}, SUMMARY | {"model_id": f"{name}-tuned"}, model=name)


def test_requests_that_were_turned_away_are_not_in_the_rate():
    [run] = runs(LONG | {"failed": 500, "request_rate": 10})
    assert run.workload.requests_per_s == pytest.approx(8)
    assert "500 of the 2500 requests of result 1 failed" in run.workload.warnings[0]


def test_a_request_that_timed_out_is_replayed_but_not_fitted(saved):
    log = pd.DataFrame({"arrival_s": np.arange(12.0), "isl": 50, "osl": 5.0, "ttft_ms": 9.0, "tpot_ms": 4.0})
    log.loc[[2, 4, 10, 11], "error"] = ["timeout", "HTTP 429", "not sent", "not sent"]
    log.loc[log.error.notna(), ["ttft_ms", "tpot_ms"]] = np.nan
    log.loc[4, "osl"] = log.loc[11, "arrival_s"] = np.nan
    as_csv = saved("run.csv", log.assign(concurrency=2).to_csv(index=False))
    for run in runs(SimpleNamespace(requests=log, concurrency=2), as_csv):
        assert (run.workload.concurrency, run.sent_s.tolist()) == (2, [0, 1, 2, 3, 5, 6, 7, 8, 9])
        assert np.flatnonzero(run.warm_up).tolist() == [2]
        assert run.workload.warnings[0].startswith("2 of the 10 requests")


@pytest.mark.parametrize(("strategy", "duration_s"), [("linear", 2000 * np.log(5) / 8), ("exponential", 497)])
def test_a_ramp_is_replayed(strategy, duration_s):
    ramp = {"ramp_up_strategy": strategy, "ramp_up_start_rps": 2, "ramp_up_end_rps": 10}
    [run] = runs(LONG | ramp | {"request_rate": "inf", "burstiness": float("inf")})
    gaps = np.diff(run.workload.arrival_s)
    assert (gaps[0], gaps[-1], gaps.sum()) == pytest.approx((1 / 2, 1 / 10, duration_s), rel=0.01)


def test_a_rate_keeps_its_cap():
    for run in runs(
        SUMMARY | {"request_rate": 4, "max_concurrency": 4},
        aiperf_summary(loadgen={"request_rate": 4, "concurrency": 4}),
        guidellm_report({"type_": "poisson", "rate": 4, "max_concurrency": 4}),
        {"requests": LOG.assign(arrival_s=[0, 0.2, 0.5]), "concurrency": 4, "paced": True},
    ):
        assert (run.workload.concurrency, np.diff(run.workload.arrival_s).mean()) == (4, pytest.approx(0.25))


def test_stated_prefixes_and_hits_are_replayed():
    streams = {"type_": "concurrent", "streams": 2}
    for run in runs(
        SUMMARY | {"random_prefix_len": "150"},
        SUMMARY | {"dataset_name": "generated-shared-prefix", "cache_report": {"cache_hit_rate_pct": 75}},
        guidellm_report(streams, {"prefix_buckets": [{"prefix_count": 1, "prefix_tokens": 150}]}),
        guidellm_report(streams, {"turns": 4, "prompt_tokens": 50}),
    ):
        assert shared_tokens(run) == [150] * 3
    assert shared_tokens(runs(LOG.assign(cached_tokens=[0, 64, 32]))[0]) == [0, 64, 32]
    assert runs(SUMMARY | {"dataset_name": "mooncake"}, prefix_caching=False)[0].workload.prefixes is None
    with pytest.raises(PerfDBError, match="prefix_caching is off"):
        runs(SUMMARY | {"cache_hit_rate": 0.5}, prefix_caching=False)


def test_gaps_and_end_to_end_latency_stand_in_for_tpot():
    [run] = runs(SUMMARY | {"mean_tpot_ms": None, "median_itl_ms": 9, "mean_e2e_latency_ms": 140})
    assert (run.measured(Metric("itl_ms", 50)), run.measured(Metric("e2e_ms", None))) == (9, 140)


def test_lengths_without_gaps_are_replayed_under_the_summary():
    [run] = runs(SUMMARY | DETAILS | {"itls": None, "request_rate": "inf", "max_concurrency": 2})
    assert (run.workload.isl.tolist(), run.measured(Metric("tpot_ms", None))) == ([100, 200, 300], 11)


def test_guidellm_s_tpot_is_its_inter_token_latency():
    [paced] = runs(guidellm_report({"type_": "constant", "rate": 4, "max_concurrency": 512}))
    assert paced.workload.arrival_s == pytest.approx([0, 0.25, 0.5], abs=1e-3)
    assert paced.summary == {("ttft_ms", None): 120, ("tpot_ms", None): 11}
    request = {
        "prompt_tokens": 200,
        "output_tokens": 3,
        "time_to_first_token_ms": 100,
        "inter_token_latency_ms": 9,
    }
    requests = {"successful": [request | {"request_start_time": 1.7e9 + n} for n in range(3)]}
    streams = {"type_": "concurrent", "streams": 2}
    [looped] = runs(guidellm_report(streams, requests=requests))
    assert (looped.workload.concurrency, looped.tpot_ms) == (2, pytest.approx([9] * 3))
    [warmed] = runs(guidellm_report(streams, requests=requests, duration=3, warmup_duration=2))
    assert warmed.warm_up.tolist() == [True, True, False, False, False]


def test_aiperf_s_and_inference_perf_s_summaries_are_read():
    phases = [{"name": "warmup", "type": "concurrency"}, {"name": "main", "type": "poisson", "rate": 5}]
    by_phases = aiperf_summary(phases=phases, datasets=[{"prefix_prompts": {"pool_size": 2, "length": 64}}])
    found = runs(
        by_phases, aiperf_summary(loadgen={"request_rate": 5, "warmup_concurrency_ramp_duration": 1}), STAGE
    )
    for run in found:
        assert run.summary == pytest.approx(
            {("ttft_ms", None): 30, ("ttft_ms", 50): 25, ("tpot_ms", None): 7}
        )
        assert (len(run.workload), run.workload.requests_per_s) == (40, pytest.approx(5))
    assert found[0].workload.isl.std() == pytest.approx(50, rel=0.2) and shared_tokens(found[0]) == [64] * 40
    busted = {"entries": 2, "cache_bust": {"target": "system_prefix"}}
    assert runs(aiperf_summary(phases=phases, datasets=[busted]))[0].workload.prefixes is None
    closed = STAGE | {"load_summary": {"requested_rate": 40, "concurrency": 8}}
    for run in runs(closed, aiperf_summary(loadgen={"concurrency": 8})):
        assert (run.workload.concurrency, run.workload.arrival_s.any()) == (8, False)


def aiperf_record(start_s, phase="profiling"):
    start_ns = 1_790_000_000 * 10**9 + round(1e9 * start_s)
    values = {"input_sequence_length": 500, "output_sequence_length": 101}
    values |= {"time_to_first_token": 24, "inter_token_latency": 6.5}
    return {
        "metadata": {
            "request_start_ns": start_ns,
            "request_end_ns": start_ns + 674 * 10**6,
            "benchmark_phase": phase,
        },
        "metrics": {name: {"value": value} for name, value in values.items()},
    }


def inference_perf_record(start_s):
    info = {"request_metrics": {"text": {"input_tokens": 500}}}
    info["response_metrics"] = {
        "output_tokens": 101,
        "output_token_times": [start_s + 0.024, start_s + 0.674],
    }
    return {"start_time": start_s, "end_time": start_s + 0.674, "info": info, "error": None}


@pytest.mark.parametrize("record", [aiperf_record, inference_perf_record])
@pytest.mark.parametrize(
    ("starts_s", "concurrency"), [(0.1 * np.arange(30), None), (0.675 * (np.arange(30) // 3), 3)]
)
def test_records_are_replayed_in_the_loop_that_their_times_show(saved, record, starts_s, concurrency):
    records = [record(100 + start_s) for start_s in starts_s[::-1].tolist()]
    for run in runs(records, saved("records.jsonl", "\n".join(map(json.dumps, records)))):
        assert (run.workload.concurrency, run.sent_s) == (concurrency, pytest.approx(starts_s))
        np.testing.assert_allclose([run.ttft_ms, run.tpot_ms], [[24] * 30, [6.5] * 30])


def test_aiperf_s_warm_up_and_errors_are_not_fitted():
    failed = aiperf_record(2) | {"metrics": {}, "error": {"code": 503}}
    [run] = runs([aiperf_record(0, "warmup"), aiperf_record(1), failed, aiperf_record(3), aiperf_record(4)])
    assert (run.sent_s.tolist(), run.warm_up.tolist()) == ([0, 1, 3, 4], [True, False, False, False])
