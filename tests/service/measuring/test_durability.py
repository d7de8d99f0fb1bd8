"""No acknowledged row is lost, and none is stored twice."""

import itertools
import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest

import perfdb
from perfdb.core.records import Record, Run, SeriesKey
from perfdb.formats.records import dump_record
from perfdb.formats.wire import JSON_LINES
from perfdb.service.measuring import spool
from perfdb.service.measuring.sinks import FileSink
from tests.support.postgres import Postgres, find_programs
from tests.support.samples import PERFDB_WITH_TEST_OPS, TOKEN, free_port, sample_rows, wait_until
from tests.support.servers import AUTHORIZED, Server, example_requests, serving_in_thread, unshared

SERIES = SeriesKey.of(
    {"framework": "x", "version": "1", "device": "Chip", "op_name": "norm", "kernel_source": "k"}
)


def record(number, padding=0):
    details = {"padding": "x" * padding}
    return Record(f"r{number}", Run("run", {}), SERIES, {"tokens": number}, {}, False, "ok", 1.0, details)


def stored(connection):
    rows = connection.measurements()
    return sorted(rows["tokens"]) if len(rows) else []


class Writers:
    """Eight clients that upload a record at a time, and send it again until it is acknowledged."""

    def __init__(self, address):
        self.acknowledged, self.refusals = [], 0
        self._address, self._numbers, self._stop = address, itertools.count(1), threading.Event()

    @contextmanager
    def writing(self):
        with ThreadPoolExecutor(8) as pool:
            running = [pool.submit(self._write) for _ in range(8)]
            try:
                self.wait_for_more()
                yield self
                self.wait_for_more()
            finally:
                self._stop.set()
        for future in running:
            future.result()

    def wait_for_more(self):
        goal = len(self.acknowledged) + 12
        wait_until(lambda: len(self.acknowledged) >= goal)

    def _write(self):
        with perfdb.connect(self._address, token=TOKEN) as client:
            number = next(self._numbers)
            while True:
                try:
                    client.import_bytes(dump_record(record(number)), "records.jsonl")
                except perfdb.PerfDBError as error:
                    assert error.code == "unavailable"
                    self.refusals += 1
                    if self._stop.wait(0.3):
                        return
                    continue
                self.acknowledged.append(number)
                if self._stop.is_set():
                    return
                number = next(self._numbers)


def test_eight_writers_on_two_workers(url, any_db):
    with Server(url, workers=2) as server:
        with Writers(server.address).writing() as writers:
            pass
        assert (stored(any_db), writers.refusals) == (sorted(writers.acknowledged), 0)

        any_db.import_frame(sample_rows())  # by neither worker
        time.sleep(1)
        for _ in range(10):
            assert len(httpx.get(f"{server.address}/v1/series", verify=False).json()["series"]) == 2
        total = f"perfdb_uploaded_rows_total {len(writers.acknowledged)}.0"
        assert total in httpx.get(f"{server.address}/metrics").text

        server.process.kill()  # its workers must give up the port
        wait_until(lambda: not server.is_up())


def test_kill_9_of_the_server(url, any_db):
    with Server(url) as server, Writers(server.address).writing() as writers:
        server.kill()
        assert set(writers.acknowledged) <= set(stored(any_db))
        server.start()
    assert writers.refusals
    assert stored(any_db) == sorted(writers.acknowledged)


def every_reply(address, accept="*/*"):
    """Of each route that needs the database, to its example. The pool's processes start only now."""
    with httpx.Client(base_url=address, headers=AUTHORIZED | {"accept": accept}, timeout=60) as http:
        paths = http.get("/openapi.json").json()["paths"]
        return [
            http.request(**request)
            for path in paths.keys() - {"/metrics"}
            for method, route in paths[path].items()
            for request in example_requests(method, path, route)
        ] + [http.get(f"/explorer/{route}") for route in ("catalog", "shape", "figures/curve")]


def test_a_postgresql_restart_gives_503_and_then_recovers(tmp_path):
    postgres, log = Postgres(), tmp_path / "log"
    url = postgres.new_database().replace("perfdb@", "perfdb:hunter2@") + "?sslpassword=hunter2"
    try:
        with log.open("w") as file, Server(url, log=file) as server:
            with Writers(server.address).writing() as writers:
                postgres.stop()
                try:
                    time.sleep(1)
                    refused, streamed = every_reply(server.address), every_reply(server.address, JSON_LINES)
                    metrics = httpx.get(f"{server.address}/metrics", timeout=60)
                finally:
                    postgres.start()
            with perfdb.connect(server.address) as client:
                assert stored(client) == sorted(writers.acknowledged)
    finally:
        postgres.remove()
    assert {(r.status_code, r.json()["error"]["code"]) for r in refused} == {(503, "unavailable")}
    assert "perfdb_database_up 0" in metrics.text
    replies = "".join(f"{reply.headers}{reply.text}" for reply in [*refused, *streamed, metrics])
    private = ("postgresql:", "perfdb@", "127.0.0.1", f"port {postgres.port}", "test_", "hunter2")
    assert not [text for text in private if text in replies]
    assert f"127.0.0.1:{postgres.port}" in log.read_text()
    assert not [secret for secret in ("hunter2", TOKEN, "Traceback") if secret in log.read_text()]


def test_a_postgresql_dump_restores(postgres):
    original, copy, programs = postgres.new_database(), postgres.new_database(), find_programs()
    with perfdb.connect(original) as db:
        db.import_bytes(dump_record(record(1)), "records.jsonl")
        dump = subprocess.run([programs / "pg_dump", "-Fc", original], check=True, capture_output=True).stdout
    subprocess.run([programs / "pg_restore", "-d", copy], input=dump, check=True)
    with perfdb.connect(copy) as db:
        db.import_bytes(dump_record(record(1)) + dump_record(record(2)), "records.jsonl")
        assert stored(db) == [1, 2]


def test_a_full_disk(tmp_path):
    mount = f'mount -t tmpfs -o size=2m none {tmp_path} && exec "$@"'
    with (
        Server(
            f"sqlite:///{tmp_path}/perf.db", prefix=[*unshared("--mount"), "sh", "-c", mount, "sh"]
        ) as server,
        perfdb.connect(server.address, token=TOKEN) as client,
    ):
        disk = Path(f"/proc/{server.process.pid}/root{tmp_path}")
        (disk / "ballast").write_bytes(bytes(2**20))

        def fill(add):
            for number in range(1, 100):
                try:
                    add(record(number, padding=30_000))
                except perfdb.PerfDBError as error:
                    assert (error.code, "full" in str(error) or "space" in str(error)) == (
                        "unavailable",
                        True,
                    )
                    return list(range(1, number))
            pytest.fail("the disk never filled")

        with closing(FileSink(disk / "run.jsonl")) as sink:
            written = fill(sink.add)
        with closing(FileSink(disk / "run.jsonl")) as sink:
            assert [each.shape["tokens"] for each in sink.records] == written != []
        (disk / "run.jsonl").unlink()

        acknowledged = fill(lambda each: client.import_bytes(dump_record(each), "records.jsonl"))
        assert stored(client) == acknowledged != []
        (disk / "ballast").unlink()
        client.import_bytes(dump_record(record(100)), "records.jsonl")
        assert stored(client) == [*acknowledged, 100]


def test_kill_9_of_a_collector_while_the_server_is_down(db, cli, tmp_path, monkeypatch, with_test_ops):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("PERFDB_TOKEN", TOKEN)
    port, sizes = free_port(), list(range(20, 40))
    arguments = [
        "--db",
        f"http://127.0.0.1:{port}",
        "collect",
        "steady",
        "--json",
        f"--size={str(sizes)[1:-1]}",
    ]

    def spooled():
        return sum(path.read_bytes().count(b"\n") for path in tmp_path.rglob("*.jsonl"))

    with subprocess.Popen([*PERFDB_WITH_TEST_OPS, *arguments]) as first:
        wait_until(lambda: spooled() >= 3)
        first.kill()
    waiting = spooled()
    with serving_in_thread(db, port):
        report = json.loads(cli(*arguments)[1])
    assert report["already_stored"] == waiting
    assert db.measurements()["size"].tolist() == sizes
    assert not list(tmp_path.rglob("*.jsonl"))


def test_records_wait_out_an_outage_and_a_lost_acknowledgement(db, tmp_path, monkeypatch):
    port, warnings = free_port(), []
    client = perfdb.connect(f"http://127.0.0.1:{port}", token=TOKEN)
    with closing(spool.SpoolingSink(client, tmp_path, warnings.append)) as sink:
        with serving_in_thread(db, port):
            sink.add(record(1))
        sink.add(record(2))
        sink.add(record(3))
        assert (stored(db), len(warnings)) == ([1], 1)
        spool.SpoolingSink(perfdb.connect(f"http://127.0.0.1:{port}"), tmp_path, warnings.append).close()
        assert len(warnings) == 1, "a collector took over a file whose owner lives"
        monkeypatch.setattr(spool, "LAST_WAIT_S", 0)
        with pytest.raises(perfdb.PerfDBError, match="still down"):
            sink.drain()
        db.import_bytes(dump_record(record(2)), "as if the reply was lost.jsonl")
        with serving_in_thread(db, port):
            sink.drain()
    assert stored(db) == [1, 2, 3]
    assert not list(tmp_path.rglob("*.jsonl"))


def test_a_wrong_token_stops_the_run_and_keeps_its_record(db, tmp_path):
    warnings = []
    with (
        serving_in_thread(db) as address,
        closing(
            spool.SpoolingSink(perfdb.connect(address, token="wrong"), tmp_path, warnings.append)
        ) as sink,
        pytest.raises(perfdb.PerfDBError, match="token"),
    ):
        sink.add(record(1))
    [left] = tmp_path.rglob("*.jsonl")
    assert str(left) in warnings[0]
    assert db.import_file(left).added == 1
