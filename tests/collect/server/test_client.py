import os
import signal
import socket
import time
from dataclasses import replace

import numpy as np
import pytest

from perfdb import PerfDBError
from perfdb.collect.server import vocabulary
from perfdb.collect.server.client import ServerClient, processes_for
from perfdb.serving.workloads.synthetic import synthetic
from perfdb.serving.workloads.workload import Workload, shared_start
from tests.support.inference_server import InferenceServer


@pytest.fixture(scope="module")
def connected():
    with InferenceServer() as server, ServerClient(server.url) as client:
        yield server, client


@pytest.fixture
def serve(connected, monkeypatch):
    """Returns the one server, with these habits for this test, and its warmed-up client."""
    server, client = connected

    def serve(**habits):
        for name, value in habits.items():
            monkeypatch.setattr(server, name, value)
        client.warm_up(1)
        server.requests, server.most_in_flight = [], 0
        return server, client

    return serve


def load(isl, osl=6, arrival_s=0.0, concurrency=None):
    return Workload(*map(np.array, np.broadcast_arrays(arrival_s, isl, osl)), concurrency=concurrency)


def test_a_request_asks_for_all_its_tokens_at_temperature_1(serve):
    server, client = serve()
    client.run(load([20]))
    body = server.requests[0].body
    assert len(body.pop("prompt")) == 20
    assert body == {
        "model": "served",
        "max_tokens": 6,
        "stream": True,
        "temperature": 1,
        "ignore_eos": True,
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
    }


@pytest.mark.parametrize(
    "habits",
    [
        {"text": ""},
        {"text": "", "usage": "final"},
        {"chunk_tokens": 4},
        {"chunk_tokens": 4, "usage": "final", "frames_tokens": True},
        {"chunk_tokens": 4, "usage": None},
        {"frames_tokens": True},
        {"dribbles": True},
        {"refuses": ("continuous_usage_stats",)},
        {"refuses": ("stream_options",)},
        {"refuses": ("ignore_eos", "stream_options")},
    ],
    ids=str,
)
def test_tokens_are_counted_however_a_server_streams_them(serve, habits):
    _, client = serve(step_ms=3, **habits)
    run = client.run(load([20, 30], osl=[12, 1]))
    assert run.osl.tolist() == [12, 1] and not run.failures and run.answers[0].is_counted
    assert run.ttft_ms[0] >= 3 * habits.get("chunk_tokens", 1) and run.e2e_ms[0] >= 12 * 3
    assert run.gaps.counts.sum() == 11 and run.gaps.statistic(None) == pytest.approx(run.tpot_ms[0])


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_prompts_are_text_of_exact_lengths_where_the_server_offers_its_tokenizer(serve, engine):
    server, client = serve(tokenizer=True, engine=engine)
    run = client.run(
        replace(load([50, 50, 2, 1], concurrency=1), prefixes=(shared_start(0, 20),) * 2 + (None,) * 2)
    )
    assert client.sends_text and run.isl.tolist() == [50, 50, 2, 1]
    assert [type(request.body["prompt"]) for request in server.requests] == [str, str, str, list]
    first, second = (request.prompt for request in server.requests[:2])
    assert first[:20] == second[:20] and first[20] != second[20]


def test_prompts_are_ids_if_words_are_not_counted_as_the_tokenizer_says(serve, monkeypatch):
    monkeypatch.setattr(
        vocabulary, "learnt", lambda post: vocabulary.Vocabulary(np.array([" bc", " bd"], object))
    )
    _, client = serve(tokenizer=True)
    assert not client.sends_text and client.run(load([50])).isl.tolist() == [50]


def test_each_failure_has_its_cause_and_spares_the_other_requests(serve, monkeypatch):
    causes = {
        None: None,
        429: "HTTP 429: it went wrong",
        503: "HTTP 503: it went wrong",
        "drop": "disconnected: the server closed the connection",
        "cut": "disconnected: the stream ended before its last token",
        "error": "error in the stream: the engine died",
        "abort": "error in the stream: the server finished it with abort",
        "garbage": "malformed stream: <html>",
        "json": "malformed stream: the answer is JSON, and not a stream of events",
        "endless": "malformed stream: it goes on far beyond the tokens that were asked for",
        "empty": "no tokens",
    }
    faults = dict(enumerate(causes, 20))
    _, client = serve(fault=lambda body: faults.get(len(body["prompt"])), max_model_len=100)
    run = client.run(load([*faults, 95]))
    refused = "HTTP 400: the maximum context length is 100 tokens"
    assert [answer.error for answer in run.answers] == [*causes.values(), refused]
    assert run.failures["malformed stream"] == 3 and run.gaps.counts.sum() == 5
    assert np.isnan([run.ttft_ms[1:], run.tpot_ms[1:], run.e2e_ms[1:]]).all() and run.e2e_ms[0] > 0


def test_a_request_times_out_before_its_headers_or_between_pings(serve, monkeypatch):
    _, client = serve(fault=lambda body: {20: "hang", 21: "stall"}.get(len(body["prompt"])))
    monkeypatch.setattr(client, "_timeout_s", 0.2)
    assert client.run(load([20, 21])).failures == {"timeout": 2}


def stop_when(condition):
    """A callback for progress that presses Ctrl-C."""
    return lambda done, total: condition(done) and os.kill(os.getpid(), signal.SIGINT)


def test_an_open_loop_sends_on_time_to_a_server_that_answers_nothing(serve):
    server, client = serve(fault=lambda body: "hang" if len(body["prompt"]) == 20 else None)
    due_s = np.linspace(0.3, 0, 150)  # more than a pool of connections usually holds, and not in order
    run = client.run(
        load(20, arrival_s=100 + due_s), progress=stop_when(lambda _: len(server.requests) == 150)
    )
    assert server.most_in_flight == 150 and run.interrupted
    assert (run.sent_ms >= 1000 * due_s - 1e-6).all() and (np.diff(run.sent_ms) < 0).all()


@pytest.mark.parametrize("processes", [1, 2])
def test_a_closed_loop_keeps_its_clients_busy_with_each_request_once(serve, monkeypatch, processes):
    server, client = serve(step_ms=4)
    monkeypatch.setattr(client, "_processes", processes)
    run = client.run(load(range(20, 60), osl=2, concurrency=5))
    assert run.processes == processes and not run.failures
    assert sorted(len(request.prompt) for request in server.requests) == [*range(20, 60)] == run.isl.tolist()
    ended_ms = np.array([1000 * answer.ended_s for answer in run.answers])
    assert max(((run.sent_ms <= now) & (now < ended_ms)).sum() for now in run.sent_ms) == 5


def test_processes_share_an_open_loop_and_its_prefixes(serve, monkeypatch):
    server, client = serve()
    monkeypatch.setattr(client, "_processes", 2)
    run = client.run(synthetic(100, 1, 300, requests_per_s=3000, prefix_len=64))
    assert len(server.requests) == 300 and not run.failures
    assert len({tuple(request.prompt[:64]) for request in server.requests}) == 1
    assert len({request.prompt[64] for request in server.requests}) == 300


def test_a_time_limit_cuts_requests_off_with_their_tokens_and_frees_the_server(serve):
    server, client = serve()
    run = client.run(load([20, 20], osl=20_000, arrival_s=[0, 60]), limit_s=0.3)
    assert [answer.error for answer in run.answers] == ["cut off", "not sent"]
    assert len(run.answers[0].token_s) > 1 and not run.failures and not run.interrupted
    while not server.requests[0].is_gone:
        time.sleep(0.01)
    assert not client.run(load([20])).failures


def test_ctrl_c_keeps_the_answers_so_far(serve):
    _, client = serve()
    run = client.run(load([20, 20], osl=[2, 20_000]), progress=stop_when(lambda done: done == 1))
    assert run.interrupted and [answer.error for answer in run.answers] == [None, "cut off"]


def test_a_server_tells_its_settings_if_it_has_pages_for_them(serve):
    _, client = serve(block_size=32, max_num_batched_tokens=512)
    both = {"max_model_len": 32_768, "block_size": 32, "prefix_caching": True, "kv_cache_tokens": 480_000}
    assert client.settings() == both | {"framework": "vllm", "engine_version": "0.24.0"}
    serve(engine="sglang")
    sglang = {"framework": "sglang", "engine_version": "0.5.14", "max_num_batched_tokens": 512}
    assert client.settings().items() >= (both | sglang).items() and client.counters() is None


def test_counters_show_the_share_of_other_traffic(serve):
    server, client = serve()
    before, run = client.counters(), client.run(load([20, 30]))
    assert client.counters().since(before).share_of_others(run) == 0
    server.totals["output"] += 4
    assert client.counters().since(before).share_of_others(run) == 0.25


@pytest.mark.parametrize(
    ("habits", "message", "tries"),
    [
        ({"refuses": ("prompt",)}, "unknown field prompt.*take token ids", 0),
        ({"fault": lambda body: 500}, r"/v1/completions failed \(HTTP 500", 3),
        ({"authorization": "Bearer other"}, "put the server's API key in OPENAI_API_KEY", 0),
    ],
)
def test_a_server_that_answers_no_request_is_refused_in_the_warm_up(serve, habits, message, tries):
    server, _ = serve()
    with pytest.raises(PerfDBError, match=message):
        serve(**habits)
    assert len(server.requests) == tries


def test_one_of_several_models_must_be_picked(serve):
    _, client = serve(models=("served", "other"))
    assert client._model_card("other", "served")["id"] == client._model_card(None, "other")["id"] == "other"
    with pytest.raises(PerfDBError, match="serves 'served', 'other'; pick one as served_model"):
        client._model_card(None, "Llama-3.1-8B")
    with pytest.raises(PerfDBError, match="does not serve 'third'"):
        client._model_card("third", None)


def test_a_prompt_beyond_any_context_is_not_made(serve):
    with pytest.raises(PerfDBError, match="at most 16,777,216 are sent"):
        serve()[1].run(load([10**9]))


def test_no_redirect_is_followed(serve):
    with InferenceServer() as elsewhere:
        with pytest.raises(PerfDBError, match=f"HTTP 307: it redirects to {elsewhere.url}/v1/completions"):
            serve(redirect_to=elsewhere.url)
        assert not elsewhere.requests


def test_a_port_that_nobody_listens_on_is_refused():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(PerfDBError, match=r"/v1/models failed \(no connection") as refusal:
            ServerClient(f"http://me:hunter2@127.0.0.1:{reserved.getsockname()[1]}")
    assert refusal.value.code == "unavailable" and "hunter2" not in str(refusal.value)


def test_processes_follow_the_tokens_that_may_come(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    assert processes_for(synthetic(10, 100, 1000, requests_per_s=100)) == 1
    assert processes_for(synthetic(10, 500, 1000, requests_per_s=100)) == 3
    assert processes_for(synthetic(10, 100, 5000, concurrency=512)) == 3
    assert processes_for(synthetic(10, 100, 5000, concurrency=4096)) == 8
