"""Traces as people save them, and synthetic loads."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdb import PerfDBError
from perfdb.core import limits
from perfdb.formats import traces, wire
from perfdb.service.capacity import workloads
from perfdb.service.capacity.fields import SimulateFields
from perfdb.service.capacity.files import to_json, with_files_read, with_model_path
from perfdb.service.capacity.workloads import workload_of
from perfdb.serving.workloads.workload import Prefix, shared_start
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


def over_the_wire(query):
    return json.loads(wire.as_json({name: to_json(value) for name, value in query.items()}))


def load(**query):
    return workload_of(SimulateFields.parse(over_the_wire(with_files_read(SERVER | query))))


def rows(workload):
    return np.column_stack([workload.arrival_s, workload.isl, workload.osl]).tolist()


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
    assert prefixes == (shared_start(0, 374), shared_start(0, 400), None)
    hashed = [a | {"hash_ids": b} for a, b in zip(MAPPINGS, ([4], "[4, 2]", None), strict=True)]
    assert load(requests=hashed).prefixes == (Prefix((4,), 512, 374), Prefix((4, 2), 512, 1024), None)


def test_a_query_may_state_a_hash_s_size_and_a_clock_s_tick():
    hashed = load(requests=[MAPPINGS[1] | {"hash_ids": [4, 2]}], hash_block_size=16)
    assert hashed.prefixes == (Prefix((4, 2), 16, 32),)
    at_once = [{"timestamp": "1.70016E+12", "isl": 5, "osl": 5}] * 50
    with pytest.raises(PerfDBError, match="arrival_tick_s"):
        load(requests=at_once)
    assert 9 < load(requests=at_once, arrival_tick_s=10).arrival_s.max() < 10
    assert not load(requests=at_once, arrival_tick_s=0).arrival_s.any()
    for others in ({"concurrency": 2}, {"requests_per_s": 2}):  # which need none of its times
        assert load(requests=at_once, **others).warnings == ()
    with pytest.raises(PerfDBError, match="hash_block_size is for a trace"):
        load(isl=5, osl=5, concurrency=1, hash_block_size=16)


def test_a_rate_starts_agents_that_were_recorded_apart_one_by_one():
    call = {"t": 0, "in": 64, "out": 5}
    recording = {"requests": [call, {"t": 9, "type": "subagent", "requests": [call]}]}
    assert load(requests=[recording] * 3).arrival_s.tolist() == [0, 9] * 3
    started = load(requests=[recording] * 3, sessions_per_s=2).arrival_s
    assert (np.diff(started) > 0).all()
    assert started[-1] == pytest.approx(2.5)


def test_what_was_measured_of_a_log_s_requests_is_no_part_of_its_load():
    other = {"e2e_ms": "slow", "concurrency": "high", "cached_tokens": -1, "error": "HTTP 500"}
    assert rows(load(requests=[request | other for request in MAPPINGS])) == REQUESTS


def test_too_many_hash_ids_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PROMPT_HASH_IDS", 3)
    monkeypatch.setattr(workloads, "MAX_HASH_IDS", 8)
    for hash_ids, message in (("1," * 10**6, "request 1 has over 3"), ([1, 2, 3], "the load has over 8")):
        with pytest.raises(PerfDBError, match=f"{message} hash_ids"):
            load(requests=[request | {"hash_ids": hash_ids} for request in MAPPINGS], hash_block_size=16)


def test_a_trace_can_be_sped_up_cut_short_or_looped():
    assert load(requests=MAPPINGS, rate_multiplier=2).arrival_s.tolist() == [0, 0.75, 2.125]
    assert load(requests=MAPPINGS, requests_per_s=10).requests_per_s == pytest.approx(10)
    assert rows(load(requests=MAPPINGS[::-1], num_requests=2)) == REQUESTS[1::-1]
    looped = load(requests=MAPPINGS, concurrency=2)
    assert (looped.concurrency, looped.arrival_s.any()) == (2, False)


def test_too_many_requests_are_refused_unless_only_the_first_are_wanted(saved, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TRACE_REQUESTS", 400)
    monkeypatch.setattr(traces, "MAX_REQUESTS", 200)
    path = saved("long.csv", "arrival_s,isl,osl\n" + "0,5,5\n" * 1000 + "not reached")
    assert len(load(requests=path, num_requests=50)) == 50
    made_up = {"isl": 5, "osl": 5, "requests_per_s": 1}
    for query in (
        {"requests": path},
        {"requests": MAPPINGS * 100},
        made_up | {"num_requests": 10**9},
        made_up | {"osl": 10**9, "num_requests": 9},
    ):
        with pytest.raises(PerfDBError, match="num_requests") as refusal:
            load(**query)
        assert refusal.value.code == "too_large"


def test_a_file_of_more_than_a_workload_is_refused_unread_unless_it_is_cut(saved, monkeypatch):
    monkeypatch.setattr(traces, "MAX_REQUESTS", 200)
    text = "arrival_s,isl,osl\n" + "".join(f"{second},5,5\n" for second in range(1000))
    with pytest.raises(PerfDBError, match="over 200 requests"):
        load(requests=saved("unread.csv", text + "not,a,request"))
    assert len(load(requests=(path := saved("long.csv", text)), until_s=50)) == 50
    assert len(with_model_path({"requests": path})["requests"].requests) == 1000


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
