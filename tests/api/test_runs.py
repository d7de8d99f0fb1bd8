"""Runs and pages over HTTP, and the command line on a server."""

import json

import httpx
import pandas as pd
import pytest

import perfdb
from perfdb.connections.opening import open_database
from perfdb.formats.delimited import to_csv
from tests.support.samples import ROOT, TOKEN, sample_rows
from tests.support.servers import AUTHORIZED, serving_in_thread

CSV = {"content-type": "text/csv"}


def upload(http, rows):
    reply = http.post("/v1/measurements", content=to_csv(rows), headers=AUTHORIZED | CSV)
    assert reply.json()["runs"] == [reply.headers["PerfDB-Run"]]
    return reply.headers["PerfDB-Run"]


def test_runs_are_corrected_over_http(url, cli, monkeypatch):
    rows = sample_rows(6)
    with open_database(url) as db, serving_in_thread(db) as address, httpx.Client(base_url=address) as http:
        first, second = upload(http, rows[:3]), upload(http, rows[3:])
        assert http.get("/v1/runs").status_code == 401
        for action in ("retract", "restore", "confirm", "supersede"):
            assert http.post(f"/v1/runs/{first}/{action}").status_code == 401
            assert http.post(f"/v1/runs/none/{action}", headers=AUTHORIZED).status_code == 404

        page = http.get("/v1/measurements?limit=2&cursor=0")
        assert http.post(f"/v1/runs/{first}/retract", headers=AUTHORIZED).json()["deactivated"] == 3
        assert page.links["next"]["url"].endswith(f"cursor={page.json()['next_cursor']}")
        following = http.get(f"/v1/measurements{page.links['next']['url']}").json()
        assert [row["latency"] for row in following["rows"]] == rows["latency"][3:5].tolist()

        monkeypatch.setenv("PERFDB_TOKEN", TOKEN)
        assert json.loads(cli("--db", address, "restore", first, "--json")[1])["activated"] == 3
        for command in ("confirm", "supersede"):
            assert cli("--db", address, command, second)[0] == 0
        listed = json.loads(cli("--db", address, "runs", "--json")[1])
        assert [(run["confirmed"], run["supersedes"]) for run in listed] == [(False, False), (True, True)]
        with perfdb.connect(address) as remote:
            pd.testing.assert_frame_equal(remote.runs(), db.runs())


def test_a_run_s_id_is_only_text(server):
    record = json.loads((ROOT / "tests" / "frozen" / "records-1.jsonl").read_text().splitlines()[0])
    run = "night/2 ?#%é"
    with perfdb.connect(server, token=TOKEN) as remote:
        assert remote.import_bytes(json.dumps(record | {"run": {"id": run}}).encode(), "r.jsonl").runs == [
            run
        ]
        assert remote.retract(run).deactivated == 1
        with pytest.raises(perfdb.PerfDBError, match="run"):
            remote.retract("")
