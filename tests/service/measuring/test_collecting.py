import json
import signal
import subprocess

import pytest
import torch

import perfdb
from perfdb.collect import sampling
from tests.support.samples import PERFDB_WITH_TEST_OPS, wait_until

pytestmark = pytest.mark.usefixtures("with_test_ops")


def test_with_no_gpu_torch_is_measured_under_the_cpu_s_name(sqlite_url, cli):
    shapes = ["--num-heads=4", "--batch-size=1,2,4", "--isl=32"]
    assert (
        json.loads(cli("--db", sqlite_url, "collect", "generation_mla", "--json", *shapes)[1])["measured"]
        == 3
    )
    db = perfdb.connect(sqlite_url)
    rows = db.measurements(details=True)
    assert rows["batch_size"].tolist() == [1, 2, 4]
    assert set(rows["framework"] + " " + rows["timing"]) == {"torch eager"}
    assert "NVIDIA" not in rows["device"][0]
    assert rows["details"][0]["samples"] >= sampling.FEWEST_SAMPLES
    assert db.predict(op_name="generation_mla", num_heads=4, batch_size=3, isl=32).latency_ms > 0
    [run] = json.loads(cli("--db", sqlite_url, "runs", "--json")[1])
    assert run["provenance"]["torch"] == torch.__version__


def test_a_ragged_batch_is_measured_as_listed_and_found_again(sqlite_url, db, cli):
    batch = ["--num-heads=2", "--seq-lens=5,40,9", "--prefix-lens=0,0,30", "--json"]
    assert json.loads(cli("--db", sqlite_url, "collect", "context_mla", *batch)[1])["measured"] == 1
    [row] = db.measurements(details=True).to_dict("records")
    assert (row["batch_size"], row["isl"], row["step"], row["max_kv_len"]) == (3, 18, 10, 40)
    assert (row["details"]["seq_lens"], row["details"]["prefix_lens"]) == ([5, 40, 9], [0, 0, 30])
    found = json.loads(cli("--db", sqlite_url, "predict", *batch)[1])
    assert (found["source"], found["latency_ms"]) == ("measured", row["latency"])


def test_collecting_into_a_database_resumes(url, any_db, cli):
    first, second = (
        json.loads(cli("--db", url, "collect", "steady", "--json", "--size", sizes)[1])
        for sizes in ("1,2", "1,2,4")
    )
    assert (first["measured"], second["measured"], second["already_stored"]) == (2, 1, 2)
    assert any_db.measurements()["size"].tolist() == [1, 2, 4]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_with_nothing_lost_or_repeated(tmp_path, db, cli, stop):
    out, sizes = tmp_path / "run.jsonl", list(range(20, 40))
    arguments = ["collect", "steady", "--json", f"--out={out}", f"--size={str(sizes)[1:-1]}"]
    with subprocess.Popen([*PERFDB_WITH_TEST_OPS, *arguments], stderr=subprocess.PIPE, text=True) as first:
        wait_until(lambda: out.exists() and out.read_bytes().count(b"\n") >= 2)
        first.send_signal(stop)
        assert "Traceback" not in first.communicate()[1]
    assert first.returncode != 0
    with out.open("ab") as file:
        file.write(b'{"perfdb_format":1,"id":"cut sh')
    assert "cut short" in db.import_file(out).warnings[0]
    report = json.loads(cli(*arguments)[1])
    assert 0 < report["already_stored"] < len(sizes)
    db.import_file(out)
    assert db.measurements()["size"].tolist() == sizes


def test_check_only_opens_no_database_and_fails_if_any_check_does(cli):
    nowhere = "sqlite:////no/such/folder/perf.db"
    status, output, errors = cli(
        "--db", nowhere, "collect", "faulty", "--fault=0,1", "--check-only", "--json"
    )
    assert (status, json.loads(output)["failed"]) == (1, {"wrong_result": 1})
    assert "1 of 2 checks failed" in errors


def test_a_gpu_kernel_is_refused_without_a_gpu(sqlite_url, cli, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    status, _, errors = cli(
        "--db", sqlite_url, "collect", "generation_mla", "--impl", "triton", "--sweep", "smoke"
    )
    assert (status, "cannot run here" in errors) == (1, True)
    assert perfdb.connect(sqlite_url).series().empty
