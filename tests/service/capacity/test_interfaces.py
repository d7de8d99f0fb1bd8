"""The capacity calls through a server, the command line and a plot."""

import json
from dataclasses import asdict

import httpx
import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.formats.simulations import simulation_json
from perfdb.service.capacity import fields
from perfdb.serving.models.architectures.builtin import BUILT_IN
from tests.support import made_up
from tests.support.samples import ROOT, TOKEN
from tests.support.servers import serving_in_thread

SERVER = {"model": "Qwen/Qwen3-32B", "device": "H200", "framework": "vllm"}
ESTIMATE = SERVER | {"isl": 2000, "osl": 500, "batch_size": 16, "tp_size": 2}
TRACE = SERVER | {"requests": ROOT / "examples" / "chat_trace.csv", "num_requests": 60}
PLAN = TRACE | {"max_ttft_p99_ms": 1500, "max_gpus": 4, "price_per_gpu_hour": 3.5}
PLAN |= {"max_num_batched_tokens": 8192, "max_graph_tokens": 512, "router": "round_robin"}


def flags(query):
    return [f"--{name.replace('_', '-')}={value}" for name, value in query.items()]


@pytest.fixture(scope="module")
def address(tables):
    with serving_in_thread(tables) as url:
        yield url


def test_a_server_answers_alike(tables, address, tmp_path):
    config, trace = tmp_path / "config.json", tmp_path / "burstgpt.csv"
    config.write_text(json.dumps(BUILT_IN["Qwen/Qwen3-32B"]))
    trace.write_text(
        "Timestamp,Request tokens,Response tokens\n0.1,90,1\n0.2,90,0\n0.3,9999999,5\n0.4,80,9\n"
    )
    with perfdb.connect(address) as client:
        assert client.estimate(**ESTIMATE | {"model": config}) == tables.estimate(
            **ESTIMATE | {"model": config}
        )
        told = []
        plan = client.plan(**PLAN | {"device": ("H200",)}, progress=lambda *_, best="": told.append(best))
        assert plan == tables.plan(**PLAN) and told[-1] and told[-1] in plan.answer
        for query in (TRACE | {"record_steps": True}, SERVER | {"requests": trace}):
            remote, local = client.simulate(**query), tables.simulate(**query)
            assert simulation_json(remote) == simulation_json(local)
            pd.testing.assert_frame_equal(remote.requests, local.requests)
    assert (remote.rejected, len(remote.requests)) == (1, 3) and any(
        "failed" in each for each in remote.warnings
    )


def test_a_notebook_shows_a_plan_s_answer_with_users_text_as_text(tables):
    html = tables.plan(**PLAN, model_path="<b>mine</b>")._repr_html_()
    assert html.startswith("<p><b>Use ") and "p99 TTFT" in html and "&lt;b&gt;mine" in html


def test_a_simulation_costs_what_its_option_does_and_a_plan_gives_a_frame(tables, tables_url, cli):
    plan = tables.plan(**PLAN)
    best, frame = plan.options[0], plan.to_frame()
    run = tables.simulate(**best.query, requests=PLAN["requests"])
    assert run.cost_per_hour == best.cost_per_hour == 3.5 * best.gpus
    assert run.cost_per_million_tokens == pytest.approx(best.cost_per_million_tokens)
    assert "price" not in best.bench_command and tables.simulate(**TRACE).cost_per_hour is None
    assert frame.gpus.tolist() == [each.gpus for each in plan.options]
    assert frame.ttft_p99_ms[0] == best.latencies[0].latency_ms < frame.ttft_p99_high_ms[0]
    assert (
        "3.5 an hour"
        in cli("--db", tables_url, "simulate", *flags(TRACE), "--price-per-gpu-hour=H200=3.5")[1]
    )
    with pytest.raises(PerfDBError, match="no price for NVIDIA H200"):
        tables.simulate(**TRACE, price_per_gpu_hour={"H100": 2})


def test_a_targets_files_reach_a_client_and_a_folder_but_replace_no_input(tables_url, address, cli, tmp_path):
    query, folder = (
        PLAN | {"target": "kubernetes", "tp_size": 2, "image": "mirror/vllm:1"},
        tmp_path / "a" / "b",
    )
    with perfdb.connect(address) as client:
        plan = client.plan(**query)
    assert (
        "image: mirror/vllm:1" in plan.options[0].files["kubernetes.yaml"]
        and "no cluster" in plan.warnings[-1]
    )
    assert cli("--db", tables_url, "plan", *flags(query), "--files", folder)[0] == 0
    assert {file.name: file.read_text() for file in folder.iterdir()} == plan.options[0].files
    trace = folder / "kubernetes.yaml"
    trace.write_text("arrival_s,isl,osl\n0,5,5\n")
    status, _, error = cli("--db", tables_url, "plan", *flags(query | {"requests": trace}), "--files", folder)
    assert status and "which is an input" in error and trace.read_text().startswith("arrival_s")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"target": "helm"}, "kubernetes"),
        ({"target": "kubernetes", "mode": "disaggregated"}, "give target dynamo"),
        ({"image": "vllm"}, "give target"),
        ({"target": "dynamo", "image": "a b"}, "image is"),
    ],
)
def test_a_target_that_cannot_be_met_is_refused(tables, given, cause):
    with pytest.raises(PerfDBError, match=cause):
        tables.plan(**PLAN | given)


def test_a_server_reads_no_path(address):
    refusal = httpx.post(f"{address}/v1/simulate", json=TRACE | {"requests": str(TRACE["requests"])})
    assert refusal.is_client_error and "reads no path" in refusal.json()["error"]["message"]


def test_a_calibration_is_stored_listed_replaced_and_used(url, any_db, cli, tmp_path):
    for op_name in ("gemm", "context_attention", "generation_attention"):
        any_db.import_frame(made_up.rows(op_name))
    load = SERVER | {"isl": 500, "osl": 20, "requests_per_s": 2, "num_requests": 30}
    plain = any_db.simulate(**load)
    slower = plain.requests.assign(ttft_ms=plain.requests.ttft_ms * 1.2, tpot_ms=plain.requests.tpot_ms * 1.2)
    name = "prod'; DROP TABLE calibrations; --"
    with pytest.raises(PerfDBError, match="no calibration") as refusal:
        any_db.simulate(**load, calibration=name)
    assert refusal.value.code == "not_found"

    plain.requests.to_csv(tmp_path / "run.csv")
    status, out, _ = cli(
        "--db", url, "calibrate", *flags(SERVER | {"name": name}), "--results", tmp_path / "run.csv"
    )
    assert status == 0 and "ttft_p90_ms" in out
    with serving_in_thread(any_db) as address:
        with perfdb.connect(address) as reader, pytest.raises(PerfDBError, match="token"):
            reader.calibrate(name=name, results=[slower], **SERVER)
        with perfdb.connect(address, token=TOKEN) as client:
            fitted = client.calibrate(name=name, results=[slower], **SERVER)
            pd.testing.assert_frame_equal(client.calibrations(), any_db.calibrations())
    [listed] = json.loads(cli("--db", url, "calibrations", "--json")[1])
    assert (listed["name"], listed["constants"]) == (name, fitted.constants)
    assert any_db.simulate(**load, calibration=name).tpot.mean_ms == pytest.approx(
        1.2 * plain.tpot.mean_ms, rel=0.03
    )


@pytest.mark.parametrize(
    ("command", "query", "text"),
    [
        ("estimate", ESTIMATE, "all_reduce"),
        ("simulate", TRACE, "p99"),
        ("plan", PLAN, "vllm serve Qwen/Qwen3-32B"),
    ],
)
def test_the_command_line(tables, tables_url, cli, command, query, text):
    found = getattr(tables, command)(**query)
    status, out, _ = cli("--db", tables_url, command, *flags(query), "--json")
    assert (status, json.loads(out)) == (
        0,
        simulation_json(found) if command == "simulate" else asdict(found),
    )
    out = cli("--db", tables_url, command, *flags(query))[1]
    assert text in out and max(map(len, out.splitlines())) <= 80
    assert "--max-num-seqs" in cli(command, "--help")[1]


def test_simulate_saves_its_frames_and_a_plot(tables, tables_url, cli, tmp_path):
    files = {
        "out": tmp_path / "requests.csv",
        "steps": tmp_path / "steps.parquet",
        "plot": tmp_path / "run.json",
    }
    assert cli("--db", tables_url, "simulate", "--no-prefix-caching", *flags(TRACE | files))[0] == 0
    run = tables.simulate(**TRACE, prefix_caching=False, record_steps=True)
    pd.testing.assert_frame_equal(pd.read_csv(files["out"]), run.requests)
    assert pd.read_parquet(files["steps"]).tokens.tolist() == run.steps.tokens.tolist()
    drawn = {trace["name"]: trace["y"] for trace in json.loads(files["plot"].read_text())["data"]}
    assert drawn["running"] == run.timeline.running.tolist()
    assert max(perfdb.plot.timeline(run).data[2].y) <= run.requests.ttft_ms.max()


@pytest.mark.parametrize("call", ["estimate", "simulate", "plan", "calibrate"])
def test_the_manual_names_every_field(call):
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    names = getattr(fields, f"{call.title()}Fields").model_fields
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_a_plan_with_no_deployment_says_why_and_exits_with_3(tables_url, cli):
    status, out, _ = cli("--db", tables_url, "plan", *flags(PLAN | {"max_ttft_ms": 0.1}))
    assert status == 3 and out.startswith("No deployment") and "nearly idle" in " ".join(out.split())
