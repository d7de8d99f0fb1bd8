"""`bench` through Python and the command line, on a server on loopback."""

import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.api.app import create_app
from perfdb.cli.files import write_frame
from perfdb.collect.server.recording import Answer, Recording
from perfdb.service.capacity import bench_frames, bench_warnings
from perfdb.service.capacity.files import with_files_read
from perfdb.service.capacity.trace_workloads import workload_of_trace
from perfdb.serving.simulator.prefixes import shared_spans
from perfdb.serving.workloads.workload import Workload
from tests.support.inference_server import InferenceServer
from tests.support.servers import serving_in_thread

DEPLOYMENT = {"model": "Qwen/Qwen3-32B", "device": "H200", "framework": "vllm"}
TRACE = pd.DataFrame(
    {
        "arrival_s": [50.2, 50.0, 50.1, 50.15],
        "isl": [100, 80, 900, 33],
        "osl": [8, 5, 4, 1],
        "prefix_id": ["a", "a", None, None],
        "prefix_len": [64, 64, 0, 0],
    }
)
KEY = "sk-hunter2"


@pytest.fixture
def server():
    with InferenceServer(step_ms=2, max_model_len=512) as server:
        yield server


@pytest.fixture(scope="module")
def run(tables):
    """Made on a connection to a perfdb server, inside a running event loop, as in a notebook."""

    async def cell(db, url):
        return db.bench(url=url, requests=TRACE, max_ttft_p99_ms=60_000, max_itl_ms=0.001, **DEPLOYMENT)

    with (
        InferenceServer(step_ms=2, max_model_len=512, block_size=32) as server,
        serving_in_thread(tables) as address,
        perfdb.connect(address) as db,
    ):
        return asyncio.run(cell(db, server.url))


def test_requests_are_a_simulations_in_the_order_given_and_a_failed_one_has_only_its_error(run):
    requests = run.requests
    assert set(run.predicted.requests) <= set(requests)
    pd.testing.assert_frame_equal(requests[["arrival_s", "isl", "osl"]], TRACE[["arrival_s", "isl", "osl"]])
    assert requests["error"].isna().tolist() == [True, True, False, True]
    assert requests.loc[2, ["ttft_ms", "tpot_ms", "e2e_ms"]].isna().all()
    assert (run.completed, run.failed, run.rejected, run.failures) == (3, 1, 1, {"HTTP 400": 1})
    assert run.warnings[0] == "1 of 4 requests failed with HTTP 400: the maximum context length is 512 tokens"


def test_metrics_are_of_the_requests_that_were_served(run):
    assert run.ttft.p50_ms == run.requests["ttft_ms"].median() >= 2
    assert run.ttft.low_ms < run.ttft.mean_ms < run.ttft.high_ms
    assert run.tokens_per_s == 14 / run.duration_s and run.duration_s > 0.2
    assert run.itl.p99_ms == pytest.approx(run.tokens["gap_ms"].max()) and run.tokens["gap_ms"].count() == 11
    assert run.cache_hit_rate == 64 / 213 and run.preemptions == 0
    assert run.timeline["running"].max() >= 1 and run.timeline.iloc[-1][["running", "waiting"]].sum() == 0


def test_limits_are_checked_one_by_one(run):
    assert {limit.name: limit.is_met for limit in run.limits} == {"p99 TTFT": True, "mean ITL": False}
    assert run.meets_limits is False and run.share_within_limits == 0.25  # the output of one token


def test_the_prediction_is_the_simulation_of_the_load_and_other_settings_are_named(run, tables):
    simulated = tables.simulate(requests=TRACE, **DEPLOYMENT)
    assert (run.predicted.ttft, run.predicted.itl, run.gpus) == (simulated.ttft, simulated.itl, 1)
    assert (
        "other settings than the server's" in run.warnings[-1] and "block_size=32 and not" in run.warnings[-1]
    )
    assert run.requests["token_ids"].all() and "counts tokenizing them; give token_ids" in run.warnings[-2]


def test_a_result_is_drawn_beside_its_prediction(run):
    names = {trace.name for trace in perfdb.plot.timeline(run).data}
    assert {"p99", "p99 predicted", "waiting"} <= names and "cache" not in names
    assert "Simulation" not in run._repr_html_()


def test_a_connection_compares_two_results(run, tables):
    slower = run.requests.eval("ttft_ms = 3 * ttft_ms + 5")
    with pytest.warns(perfdb.PerfDBWarning, match="1 of 4 were not served"):
        verdicts = tables.compare(baseline=run, candidate=slower).set_index("metric")["verdict"]
    assert (verdicts["p50 TTFT"], verdicts["p50 TPOT"]) == ("slower", "same")


def test_no_route_calls_a_url(tables):
    schemas = create_app(tables).openapi()["components"]["schemas"]
    assert not [name for name, schema in schemas.items() if "served_model" in schema.get("properties", ())]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"url": None}, "bench needs url"),
        ({"url": 8000}, "url must be like"),
        ({"concurrency": None}, "needs requests_per_s, or concurrency"),
        (
            {"tp_size": 2, "model": "Qwen/Qwen3-32B"},
            "to simulate the deployment, bench needs device, framework",
        ),
        (DEPLOYMENT | {"model": "no-such-model"}, "no-such-model"),
        ({"timeout": 0}, "timeout is '0'"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(tables, server, query, message):
    with pytest.raises(PerfDBError, match=message):
        tables.bench(**{"url": server.url, "isl": 20, "osl": 2, "concurrency": 1} | query)
    assert not server.requests


def test_a_run_in_which_every_request_fails_is_refused_with_the_causes(tables, server):
    with pytest.raises(PerfDBError, match="no request was completed: 10 of 10 requests failed with HTTP 400"):
        tables.bench(url=server.url, isl=600, osl=2, concurrency=1)


def test_the_command_saves_files_that_calibrate_and_compare_read_and_none_has_the_key(
    cli, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.authorization, server.engine = f"Bearer {KEY}", "sglang"
    files = {"out": "a.csv", "tokens": "tokens.csv", "plot": "plot.json"}
    status, output, notes = cli(
        *(
            "--db",
            f"sqlite:///{tmp_path}/unopened.db",
            "bench",
            f"{server.url}/v1",
            "--json",
            "--model=served",
        ),
        *("--isl=50", "--osl=3", "--concurrency=2", "--prefix-len=32", "--max-e2e-ms=60000"),
        *(f"--{flag}={tmp_path / name}" for flag, name in files.items()),
    )
    assert status == 0 and {path.name for path in tmp_path.iterdir()} == set(files.values())
    assert KEY not in "".join([output, notes, *(path.read_text() for path in tmp_path.iterdir())])
    (tmp_path / "a.json").write_text(output)
    for result in with_files_read({"results": [tmp_path / "a.csv", tmp_path / "a.json"]})["results"]:
        assert result.concurrency == 2 and result.log.requests["prefix_len"].tolist() == [32] * 20
    assert cli("compare", tmp_path / "a.csv", tmp_path / "a.json")[0] == 0


def test_an_output_that_cannot_be_written_is_refused_before_the_run(cli, server, tmp_path):
    load = ["--isl=9", "--osl=1", "--concurrency=1"]
    status, _, notes = cli("bench", server.url, *load, "--out", tmp_path / "none" / "run.csv")
    assert status == 1 and "No such file or directory" in notes and not server.requests


def test_a_missed_limit_exits_3_and_the_password_is_sent_but_not_shown(cli, server, tables_url):
    server.authorization = "Basic bWU6aHVudGVyMg=="
    status, output, notes = cli(
        *("--db", tables_url, "bench", server.url.replace("//", "//me:hunter2@"), "--max-ttft-p90-ms=0.5"),
        *(
            "--isl=50",
            "--osl=3",
            "--concurrency=2",
            *(f"--{name}={each}" for name, each in DEPLOYMENT.items()),
        ),
    )
    assert status == 3 and "MISSES 0.5 ms" in output and "  predicted" in output and "  its error" in output
    assert "hunter2" not in output + notes


@pytest.mark.parametrize(
    ("sequences", "verdict", "code"), [(1, "OVERLOADED", 3), (64, "too short to tell", 0)]
)
def test_no_limit_is_met_by_a_run_that_is_overloaded_or_too_short(cli, sequences, verdict, code):
    load = ["--isl", "8", "--osl", "20" if sequences > 1 else "5", "--num-requests", "16"]
    with InferenceServer(step_ms=5, max_num_seqs=sequences) as server:
        status, output, _ = cli("bench", server.url, *load, "--requests-per-s=200", "--max-ttft-p99-ms=60000")
    assert status == code and verdict in output and "NOT SHOWN to stay under" in output


def test_a_plan_prints_the_command_that_checks_it(cli, server, tables_url, tmp_path):
    TRACE.iloc[:2].to_csv(trace := tmp_path / "my trace.csv", index=False)
    load = [f"--requests={trace}", "--max-ttft-p99.9-ms=60000", "--max-gpus=1"]
    output = cli(
        "--db", tables_url, "plan", *load, *(f"--{name}={each}" for name, each in DEPLOYMENT.items())
    )[1]
    lines = output.replace("\\\n", "").splitlines()
    [command] = [shlex.split(line) for line in lines if line.startswith("perfdb bench")]
    assert command[2] == "http://127.0.0.1:8000"
    status, output, _ = cli("--db", tables_url, "bench", server.url, *command[3:])
    assert status == 0 and "within 60000 ms" in output and "  predicted" in output
    assert [len(request.prompt) for request in server.requests[-2:]] == [80, 100]


def test_ctrl_c_in_a_terminal_saves_what_was_measured(server, tmp_path):
    (tmp_path / "trace.csv").write_text("isl,osl\n20,2\n21,400\n22,2\n")
    server.fault = lambda body: "hang" if len(body["prompt"]) == 21 else None
    command = ["bench", server.url, "--requests", tmp_path / "trace.csv", "--concurrency=1"]
    with subprocess.Popen(
        [sys.executable, "-m", "perfdb", *command, "--json", "--out", tmp_path / "out.parquet"],
        stdout=subprocess.PIPE,
        process_group=0,
    ) as process:
        while process.poll() is None and not any(len(each.prompt) == 21 for each in server.requests):
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        found = json.loads(process.communicate()[0])
    assert (process.returncode, found["interrupted"], found["completed"], found["failed"]) == (
        130,
        True,
        1,
        0,
    )
    assert pd.read_parquet(tmp_path / "out.parquet")["error"].tolist()[1:] == ["cut off", "not sent"]


def test_a_client_that_is_kept_from_running_says_that_it_was_the_limit(tables, server, monkeypatch):
    senders, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: senders.append(popen(*a, **k)) or senders[-1])

    def stall_once(done, total):
        if senders and 0 < done < total:
            (sender := senders.pop()).send_signal(signal.SIGSTOP)
            time.sleep(0.5)
            sender.send_signal(signal.SIGCONT)

    found = tables.bench(
        url=server.url, isl=9, osl=2, requests_per_s=50, num_requests=40, progress=stall_once
    )
    assert found.client_limited and found.completed == 40
    assert "ms late" in found.warnings[0] and "behind its streams" in found.warnings[0]


def test_other_traffic_and_outputs_that_end_early_are_named(tables, server):
    server.stops_at = 3
    server.fault = lambda body: server.totals.update(prompt=20)  # another client's, beside each request
    found = tables.bench(url=server.url, isl=20, osl=5, concurrency=2, num_requests=4)
    assert found.requests["osl"].tolist() == [3] * 4 and found.preemptions is None
    assert "other traffic: 50%" in found.warnings[0] and "12 tokens came, of 20" in found.warnings[1]


@pytest.mark.parametrize("ending", [".csv", ".parquet", ".json"])
@pytest.mark.parametrize("hash_ids", [[[7, 8], [], [7, 2**64]], [[2**64], [], [2**64]]], ids=["two", "one"])
def test_saved_requests_have_their_prefixes(tmp_path, ending, hash_ids):
    def workload(requests):
        return workload_of_trace(with_files_read({"requests": requests})["requests"])

    sent = workload([{"arrival_s": 0, "isl": 900, "osl": 1, "hash_ids": each} for each in hash_ids])
    run = Recording(sent, [Answer(0.0, 1.0, np.ones(1))] * 3, 1, 0.0, False)
    write_frame(bench_frames.requests(run), path := tmp_path / f"run{ending}")
    spans = [[(span.start, span.end) for span in each] for each, _ in shared_spans(workload(path), 16)]
    assert spans == [[(0, 32)], [], [(0, 32)]]


def recording(token_s, **answer):
    workload = Workload(np.zeros(1), np.array([10]), np.array([4]))
    return Recording(workload, [Answer(0.0, 9.0, np.array(token_s), **answer)], 1, 0.2, False)


@pytest.mark.parametrize(
    ("token_s", "answer", "warning"),
    [
        ([1, 2], {"is_counted": True}, "2 tokens came, of 4"),
        ([1, 2, 3, 4], {"is_counted": True, "prompt_tokens": 11}, "isl is its count"),
        ([1, 2, 3, 4], {}, "each chunk was taken as one"),
        ([1, 1, 2, 2], {"is_counted": True}, "67% of the tokens came with the one before"),
    ],
)
def test_tokens_that_are_not_as_asked_are_warned_of(token_s, answer, warning):
    [found] = bench_warnings.token_warnings(recording(token_s, **answer))
    assert warning in found


def test_a_run_as_it_was_asked_has_no_warning_and_a_timeline():
    clean = recording([1, 2, 3, 4], is_counted=True)
    assert not [*bench_warnings.token_warnings(clean), *bench_warnings.client_warnings(clean)]
    state = bench_frames.timeline(clean)
    assert (state["waiting"] == (state["time_s"] < 1)).all()
    assert (state["running"] == state["time_s"].between(1, 9, "left")).all()
