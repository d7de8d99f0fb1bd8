"""Traces as people save them, made-up loads, and benchmark results."""

import gzip
import json
import runpy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdb import PerfDBError
from perfdb.formats import load_files, traces, wire
from perfdb.service.capacity.fields import CalibrateFields, SimulateFields
from perfdb.service.capacity.files import to_json, with_files_read
from perfdb.service.capacity.measured_runs import measured_runs
from perfdb.service.capacity.workloads import workload_of
from perfdb.serving.workloads.workload import Metric, Prefix
from tests.support.samples import ROOT

SERVER = {"model": "Llama-3.1-8B", "device": "H100", "framework": "vllm"}
REQUESTS = [[0, 374, 44], [1.5, 1313, 109], [4.25, 90, 1]]
MAPPINGS = [dict(zip(("arrival_s", "isl", "osl"), request, strict=True)) for request in REQUESTS]
AZURE = (
    "TIMESTAMP,ContextTokens,GeneratedTokens\n"
    "{0} 18:15:46.5,374,44\n{0} 18:15:48,1313,109\n{0} 18:15:50.75,90,1"
)
MOONCAKE = "\n".join(
    json.dumps({"timestamp": 1000 * t, "input_length": i, "output_length": o}) for t, i, o in REQUESTS
)
SAVED = {
    "plain.csv": "arrival_s,isl,osl\n0,374,44\n1.5,1313,109\n4.25,90,1\n",
    "excel.csv": "\ufeffMonday\r\n\r\n"
    "OSL;Arrival s;ISL;\r\n44;0;374;\r\n;;;\r\n109;1,5;1313;\r\n1;4,25;90;\r\n",
    "joined.tsv": "arrival_ms\tisl\tosl\n0\t374\t44\nisl\tosl\tarrival_ms\n1313\t109\t1500\n90\t1\t4250\n",
    "unix.csv": "timestamp,prompt_tokens,completion_tokens\n"
    + "".join(f"{1_700_000_000_000 + int(1000 * t)},{i},{o}\n" for t, i, o in REQUESTS),
    "dated.csv": AZURE.format("2023-11-16").replace(
        "TIMESTAMP,ContextTokens,GeneratedTokens", "arrival_s,isl,osl"
    ),
    "dataset.csv": "arrival_time,prompt_len,output_len\n"
    + "".join(f"{1_700_000_000 + t},{i},{o}\n" for t, i, o in REQUESTS),
    "azure.csv": AZURE.format("2023-11-16"),
    "azure-day-first.csv": AZURE.format("16/11/2023").replace(":48,", ":48.0,"),
    "burstgpt.csv": "Timestamp,Model,Request tokens,Response tokens\n"
    "0,GPT-4,374,44\n1,GPT-4,500,0\n1.5,GPT-4,1313,109\n4.25,ChatGPT,90,1\n",
    "mooncake.jsonl": MOONCAKE,
    "mooncake.log": "\ufeff" + MOONCAKE.replace("\n", "\r\n\r\n"),
    "list.json": json.dumps(MAPPINGS, indent=2),
}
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


def over_the_wire(query):
    return json.loads(wire.as_json({name: to_json(value) for name, value in query.items()}))


def load(**query):
    return workload_of(SimulateFields.parse(over_the_wire(with_files_read(SERVER | query))))


def runs(*results, **query):
    query = with_files_read(SERVER | {"name": "x", "results": results} | query)
    return measured_runs(CalibrateFields.parse(over_the_wire(query)))


def rows(workload):
    return np.column_stack([workload.arrival_s, workload.isl, workload.osl]).tolist()


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        path = tmp_path / name
        path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return path

    return save


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("ending", ["", ".gz"])
def test_every_form_of_a_trace_gives_the_same_requests(saved, name, ending):
    workload = load(requests=saved(name + ending, SAVED[name]))
    assert rows(workload) == REQUESTS
    assert workload.warnings == ("1 of 4 requests have no tokens, and are left out as failed",) * (
        "burst" in name
    )


def test_frames_mappings_and_parquet_are_traces_too(tmp_path):
    frame = pd.DataFrame(MAPPINGS, index=[7, 7, 2])
    frame.to_parquet(tmp_path / "log.parquet")
    for requests in (MAPPINGS, frame, frame.to_dict("list"), tmp_path / "log.parquet"):
        assert rows(load(requests=requests, range_ratio=1)) == REQUESTS


@pytest.mark.parametrize("start", [pd.Timedelta(0), pd.Timestamp("2026-01-31 23:59:58", tz="Asia/Tokyo")])
def test_a_frame_s_times_may_be_dates_or_durations_and_its_index(start):
    frame = pd.DataFrame(MAPPINGS)
    frame["arrival_s"] = start + pd.to_timedelta(frame["arrival_s"], unit="s")
    for requests in (frame, frame.to_dict("records"), frame.set_index("arrival_s")):
        assert rows(load(requests=requests)) == REQUESTS


def test_auto_is_the_checkpoint_s_own_type():
    fields = SimulateFields.parse(SERVER | {"kv_cache_dtype": "Auto", "gemm_dtype": "BF16"})
    assert (fields.kv_cache_dtype, fields.gemm_dtype) == (None, "bfloat16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arrival_s,isl,osl\n0,5,5\n1,5,0\n", "line 3: osl is '0'"),
        ("arrival_s,isl,osl\n0,5,5\n-1,5,5\n", "line 3: arrival_s is '-1'"),
        ("arrival_s,isl,osl\n,5,5\n", "line 2: arrival_s is blank"),
        ("arrival_s,isl,tokens\n0,5,5\n", "no column osl"),
        ("arrival_s,isl,osl\n", "no requests"),
        ("isl,osl\n5,5\n", "no arrival_s"),
        ("arrival_s,isl,osl,prefix_id\n0,5,5,a\n", "both prefix_id and prefix_len"),
        ("timestamp,isl,osl\n01/02/2026 23:59,5,5\n02/02/2026 00:01,5,5\n", "day could be its month"),
        ("timestamp,isl,osl\n15:46.7,5,5\n", "line 2: timestamp is '15:46.7'"),
        (MOONCAKE + '\n{"timestamp": 9', "not valid JSON.*line 4"),
        (MOONCAKE + "\n7", "line 4: it must be a JSON object"),
        ('{"arrival_s": 0, "isl": 5, "osl": 5, "hash_ids": ["a"]}', "line 1: hash_ids"),
    ],
)
def test_a_bad_trace_is_refused_by_line(saved, text, message):
    with pytest.raises(PerfDBError, match=message):
        load(requests=saved("log.txt", text))


def test_prefixes():
    shared = [{"prefix_id": "a", "prefix_len": 400}, {"prefix_id": "a", "prefix_len": 400}, {}]
    prefixes = load(requests=[a | b for a, b in zip(MAPPINGS, shared, strict=True)]).prefixes
    assert prefixes == (Prefix((0,), 374, 374), Prefix((0,), 400, 400), None)
    hashed = [a | {"hash_ids": b} for a, b in zip(MAPPINGS, ([4], "[4, 2]", None), strict=True)]
    assert load(requests=hashed).prefixes == (Prefix((4,), 512, 374), Prefix((4, 2), 512, 1024), None)


def test_a_trace_can_be_sped_up_cut_short_or_looped():
    assert load(requests=MAPPINGS, rate_multiplier=2).arrival_s.tolist() == [0, 0.75, 2.125]
    assert load(requests=MAPPINGS, requests_per_s=10).requests_per_s == pytest.approx(10)
    assert rows(load(requests=MAPPINGS[::-1], num_requests=2)) == REQUESTS[1::-1]
    looped = load(requests=MAPPINGS, concurrency=2)
    assert (looped.concurrency, looped.arrival_s.any()) == (2, False)


def test_too_many_requests_are_refused_unless_only_the_first_are_wanted(saved, monkeypatch):
    for module in (traces, load_files):
        monkeypatch.setattr(module, "MAX_REQUESTS", 200)
    path = saved("long.csv", "arrival_s,isl,osl\n" + "0,5,5\n" * 1000 + "not reached")
    assert len(load(requests=path, num_requests=50)) == 50
    made_up = {"isl": 5, "osl": 5, "requests_per_s": 1}
    for query in (
        {"requests": path},
        made_up | {"num_requests": 10**9},
        made_up | {"osl": 10**9, "num_requests": 9},
    ):
        with pytest.raises(PerfDBError, match="num_requests") as refusal:
            load(**query)
        assert refusal.value.code == "too_large"


@given(st.integers(0, 2**31 - 1), st.sampled_from([0.25, 1, 50]), st.sampled_from([0.1, 0.8, 1]))
def test_a_made_up_load_has_the_rate_burstiness_and_lengths_asked_for(seed, burstiness, range_ratio):
    query = {
        "isl": 1000,
        "osl": 10,
        "num_requests": 4000,
        "requests_per_s": 8,
        "prefix_len": 50,
        "num_prefixes": 3,
    }
    query |= {"seed": seed, "burstiness": burstiness, "range_ratio": range_ratio}
    workload = load(**query)
    gaps = np.diff(workload.arrival_s)
    assert gaps.mean() == pytest.approx(1 / 8)
    assert gaps.std() / gaps.mean() == pytest.approx(burstiness**-0.5, rel=0.2)
    assert (workload.osl.min(), workload.osl.max()) == (10 * range_ratio, 10)
    assert {(prefix.segment_ids, prefix.tokens) for prefix in workload.prefixes} == {
        ((n,), 50) for n in range(3)
    }
    assert (load(**query | {"requests_per_s": 2}).isl == workload.isl).all()


def test_the_example_trace_is_what_its_script_makes():
    made = runpy.run_path(str(ROOT / "examples" / "make_chat_trace.py"))["chat_trace"]()
    assert rows(load(requests=made)) == rows(load(requests=ROOT / "examples" / "chat_trace.csv"))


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
    looped, paced = runs(saved("sglang.jsonl", f"{json.dumps(closed)}\n{json.dumps(SUMMARY | DETAILS)}\n"))
    assert (looped.workload.concurrency, looped.acceptance_length, len(looped.ttft_ms)) == (2, 2.5, 3)
    assert paced.ttft_ms is None and paced.measured(Metric("tpot_ms", None)) == pytest.approx(15)


def test_guidellm_s_tpot_is_its_inter_token_latency():
    means = {"prompt_token_count": 200, "output_token_count": 3, "request_concurrency": 4}
    means |= {"time_to_first_token_ms": 120, "inter_token_latency_ms": 11, "time_per_output_token_ms": 47}
    metrics = {name: {"successful": {"mean": mean, "max": mean, "count": 3}} for name, mean in means.items()}
    request = {
        "prompt_tokens": 200,
        "output_tokens": 3,
        "time_to_first_token_ms": 100,
        "inter_token_latency_ms": 9,
    }
    requests = {"successful": [request | {"request_start_time": 1.7e9 + n} for n in range(3)]}
    constant = {"config": {"strategy": {"type_": "constant", "rate": 4}}, "metrics": metrics}
    streams = {
        "args": {"strategy": {"type_": "concurrent", "streams": 2}},
        "metrics": metrics,
        "requests": requests,
    }
    paced, looped = runs({"benchmarks": [constant, streams]})
    assert paced.workload.arrival_s == pytest.approx([0, 0.25, 0.5], abs=1e-3)
    assert paced.summary == {("ttft_ms", None): 120, ("tpot_ms", None): 11}
    assert (looped.workload.concurrency, looped.tpot_ms) == (2, pytest.approx([9] * 3))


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
        (SUMMARY | {"completed": 0}, "completed is '0'"),
        (SUMMARY | DETAILS | {"ttfts": [0.1]}, "differ in length"),
        ({name: value for name, value in SUMMARY.items() if not name.endswith("ms")}, "no TTFT or TPOT"),
        ({"benchmarks": [{}]}, "GuideLLM.*metrics"),
        (MAPPINGS, "no ttft_ms, tpot_ms"),
    ],
)
def test_a_bad_result_is_refused(result, message):
    with pytest.raises(PerfDBError, match=message):
        runs(result)
