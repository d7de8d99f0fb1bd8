"""Slow work in real processes. benchmarks/http_load.py times the same behaviours."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import pandas as pd
import pytest

import perfdb
from perfdb.api.app import SLOW_WAITING
from perfdb.formats.wire import JSON_LINES
from tests.support.samples import TOKEN, sample_rows, wait_until
from tests.support.servers import pool_events, serving_in_thread

LOAD = {"model": "Llama-3.1-8B", "device": "H100", "framework": "torch", "isl": 2000, "osl": 500}
ENDLESS = LOAD | {"requests_per_s": 4, "num_requests": 500_000}
QUERY = {"op_name": "context_mla", "device": "L40S", "num_heads": 16, "batch_size": 4, "isl": 3000}


@pytest.fixture
def http(full_server):
    with httpx.Client(base_url=full_server.address, timeout=300, verify=False) as client:
        yield client


def children(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            found += map(int, listing.read_text().split())
    return found


def job_processes(server):
    return {pid for template in children(server.process.pid) for pid in children(template)}


def state_of(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    return "Z"


def busy_processes(server):
    return [pid for pid in job_processes(server) if state_of(pid) == "R"]


@contextmanager
def simulating(http, **changes):
    """Yields the lines of its answer."""
    with http.stream(
        "POST", "/v1/simulate", json=ENDLESS | changes, headers={"accept": JSON_LINES}
    ) as response:
        assert response.headers["content-type"] == JSON_LINES
        yield map(json.loads, response.iter_lines())


def under_way(lines):
    return next(line for line in lines if line["progress"]["done"])["progress"]


def test_a_full_pool_refuses_more_and_leaves_other_routes_served(full_server, http):
    before = pool_events(full_server.address)
    with ExitStack() as stack:
        streams = [stack.enter_context(simulating(http, seed=seed)) for seed in range(2 + SLOW_WAITING)]
        states = [next(lines)["progress"]["state"] for lines in streams]
        assert states == ["running"] * 2 + ["waiting"] * SLOW_WAITING
        refused = http.post("/v1/simulate", json=ENDLESS | {"seed": 99})
        assert (refused.status_code, refused.json()["error"]["code"]) == (429, "unavailable")
        assert int(refused.headers["retry-after"]) > 0
        stack.enter_context(simulating(http, seed=0))
        assert http.get("/healthz").is_success and http.get("/v1/predict", params=QUERY).is_success
        assert http.get("/v1/audit", params={"device": "nothing"}).status_code == 404
    wait_until(lambda: (pool_events(full_server.address) - before)["/v1/simulate", "stopped"] == len(streams))
    events = pool_events(full_server.address) - before
    assert [events["/v1/simulate", name] for name in ("started", "shared", "refused")] == [2, 1, 1]
    wait_until(lambda: not busy_processes(full_server), 10)


def test_work_stops_when_a_client_that_asked_for_no_progress_leaves(full_server):
    body = json.dumps(ENDLESS)
    with socket.create_connection(("127.0.0.1", full_server.port)) as client:
        client.sendall(
            f"POST /v1/simulate HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        [pid] = wait_until(lambda: busy_processes(full_server))
    wait_until(lambda: state_of(pid) == "Z", 10)


def test_processes_are_kept_from_job_to_job(full_server, http):
    first = http.post("/v1/estimate", json=LOAD | {"batch_size": 2})
    processes = job_processes(full_server)
    assert http.post("/v1/estimate", json=LOAD | {"batch_size": 2}).json() == first.json()
    assert first.is_success and processes and job_processes(full_server) == processes


def test_a_process_that_dies_fails_its_own_job_alone(full_server, http):
    with simulating(http) as lines:
        under_way(lines)
        killed = job_processes(full_server)
        for pid in killed:
            os.kill(pid, signal.SIGKILL)
        assert list(lines)[-1]["error"]["code"] == "internal"
    wait_until(lambda: all(state_of(pid) == "Z" for pid in killed))
    assert http.post("/v1/estimate", json=LOAD | {"batch_size": 2}).is_success


def test_a_client_reports_progress_and_stops_the_work_if_that_raises(full_server):
    short, counts = ENDLESS | {"num_requests": 100}, []

    def interrupt(done, total):
        raise KeyboardInterrupt

    with perfdb.connect(full_server.address) as remote:
        run = remote.simulate(**short, progress=lambda *count: counts.append(count))
        pd.testing.assert_frame_equal(run.requests, remote.simulate(**short).requests)
        assert counts == sorted(set(counts)) and counts[-1] == (100, 100)
        with pytest.raises(perfdb.PerfDBError, match="isl") as refusal:
            remote.simulate(**short | {"isl": -1}, progress=interrupt)
        assert refusal.value.code == "invalid_input"
        with pytest.raises(KeyboardInterrupt):
            remote.simulate(**ENDLESS, progress=interrupt)
        wait_until(lambda: not busy_processes(full_server), 10)


def test_other_processes_see_uploads_to_postgresql_and_do_the_fits(postgres, monkeypatch):
    monkeypatch.setenv("PERFDB_URL", postgres.new_database())
    with (
        perfdb.connect() as db,
        serving_in_thread(db, in_processes=True) as address,
        perfdb.connect(address, token=TOKEN) as remote,
    ):
        for device in ("first", "second"):
            remote.import_frame(sample_rows(device=device))
            assert list(remote.audit(device=device)) == list(db.audit(device=device))
        remote.import_frame(sample_rows(device="third"))
        monkeypatch.delattr("perfdb.model.ragged.fit.fit_series")  # so only another process can fit
        with ThreadPoolExecutor(40) as clients:
            answers = list(clients.map(lambda _: remote.predict(**QUERY | {"device": "third"}), range(40)))
        assert answers == [db.predict(**QUERY | {"device": "third"})] * 40
        remote.import_frame(sample_rows(1, **QUERY | {"device": "third"}, latency=answers[0].latency_ms))
        wait_until(lambda: remote.predict(**QUERY | {"device": "third"}).source == "measured")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_server_that_is_stopped_in_mid_job_leaves_no_process(full_server, http, number):
    with simulating(http) as lines:
        under_way(lines)
        processes = [*children(full_server.process.pid), *job_processes(full_server)]
        full_server.process.send_signal(number)
        full_server.process.wait(20)  # uvicorn alone would wait 30 s for the request
        if number == signal.SIGTERM:
            assert list(lines)[-1]["error"]["code"] == "unavailable"
            assert {state_of(pid) for pid in processes} == {"Z"}
    wait_until(lambda: {state_of(pid) for pid in processes} == {"Z"}, 20)
