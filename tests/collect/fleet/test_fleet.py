"""Spreading a sweep over stations, shards and a Ray cluster."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing, nullcontext
from functools import partial

import pytest

from perfdb import PerfDBError
from perfdb.collect.collector import Setup
from perfdb.collect.fleet import discovery
from perfdb.collect.fleet.station import LocalStation, StationLost
from perfdb.service.measuring.collecting import measure_configs
from perfdb.service.measuring.running import Monitor, Request, run_sweep, tasks_for
from perfdb.service.measuring.sinks import ConnectionSink, FileSink, Sink
from tests.support.faulty import FAULTY
from tests.support.samples import ROOT, free_port
from tests.support.servers import offline

COLLECT = ["collect", "steady", "--json"]
RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_agent_register_timeout_ms": "300000",  # a busy machine can miss Ray's own deadline
}
pytestmark = pytest.mark.usefixtures("with_test_ops")
OK, WRONG = {"fault": 0}, {"fault": 1}


def records_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def station():
    with LocalStation(Setup(FAULTY)) as started:
        yield started


def run(stations, points, procedure, sink, note=print, **options):
    monitor = Monitor(note, lambda description: nullcontext(lambda done, total: None))
    return run_sweep(Request(Setup(FAULTY), points, **options), stations, procedure, sink, monitor)[0]


def measure_times(count, collector, point):
    return (collector.measure(point) for _ in range(count))


class Doomed:
    """A station that is lost after so many records."""

    def __init__(self, station, lasts):
        self.info, self._station, self._lasts = station.info, station, lasts

    def visit(self, *task):
        records = self._station.visit(*task)
        yield from (next(records) for _ in range(self._lasts))
        raise StationLost("unplugged")


def test_each_gpu_gets_a_worker_and_each_point_of_the_shard_is_measured_once(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "30,31")
    monkeypatch.setattr(discovery, "GPU_PLATFORM", "host")
    visible, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess,
        "Popen",
        lambda *a, **k: visible.append(k["env"]["CUDA_VISIBLE_DEVICES"]) or popen(*a, **k),
    )
    cli(*COLLECT, "--size=1,2,3,4,5,6,7,8", "--shard=1/2", "--out", tmp_path / "a.jsonl")
    records = records_in(tmp_path / "a.jsonl")
    assert sorted(visible) == ["30", "31"]
    assert sorted(record["shape"]["size"] for record in records) == [2, 4, 6, 8]
    assert {record["run"]["station"] for record in records} == {"GPU 30", "GPU 31"}


@pytest.mark.parametrize("kind", ["file", "database"])
def test_a_procedure_resumes_by_replaying_what_is_stored(station, kind, tmp_path, db):
    with closing(FileSink(tmp_path / "a.jsonl") if kind == "file" else ConnectionSink(db)) as sink:
        run([station], [OK, WRONG], partial(measure_times, 2), sink)
        more = run([station], [OK, WRONG], partial(measure_times, 3), sink)
        assert (more.already_stored, more.measured, more.failed) == (4, 1, {"wrong_result": 1})
        retried = run([station], [OK, WRONG], partial(measure_times, 1), sink, retry_failed=True)
        assert (retried.already_stored, retried.measured, retried.failed) == (1, 0, {"wrong_result": 1})
        assert run([station], [OK], partial(measure_times, 1), sink, repeat=True).measured == 1
        assert len(list(sink.earlier(FAULTY, station.series_fields))) == 8


def test_a_lost_station_s_point_is_finished_by_another(station):
    notes = []
    report = run([Doomed(station, 2), station], [OK], partial(measure_times, 3), Sink(), notes.append)
    assert (report.measured, report.already_stored) == (3, 0)
    assert [note for note in notes if note.startswith("lost")] == ["lost the device: unplugged"]


def test_losing_every_station_is_an_error_that_keeps_what_was_measured(station, tmp_path):
    with (
        closing(FileSink(tmp_path / "a.jsonl")) as sink,
        pytest.raises(PerfDBError, match="left for 2 shapes"),
    ):
        run([Doomed(station, 1)], [OK, WRONG], partial(measure_times, 3), sink)
    assert len(records_in(tmp_path / "a.jsonl")) == 1


def test_each_model_of_device_gets_the_whole_sweep(station):
    other = Doomed(station, 0)
    other.info = station.info._replace(series_fields=station.series_fields | {"device": "another"})
    tasks = tasks_for(Request(Setup(FAULTY), [OK, WRONG]), [station, other, station], Sink())
    assert Counter(task.series_fields["device"] for task in tasks) == {
        station.host.device.name: 2,
        "another": 2,
    }


def test_a_config_that_the_kernel_lacks_is_refused_before_measuring(station):
    with pytest.raises(PerfDBError, match="the config has no 'tile'"):
        run([station], [OK], partial(measure_configs, [{"tile": 1}]), Sink())


def test_a_ray_cluster_finishes_the_sweep_though_a_node_is_killed(tmp_path):
    out, lengths = tmp_path / "a.jsonl", list(range(20, 80))
    line = [sys.executable, "-m", "tests.support.ray_cluster", out, *COLLECT, f"--size={str(lengths)[1:-1]}"]
    with tempfile.TemporaryDirectory() as folder:  # Ray's socket paths must be short
        env = (
            os.environ
            | RAY_SETTINGS
            | {"RAY_TMPDIR": folder, "HOME": folder, "CUDA_VISIBLE_DEVICES": "30,31"}
        )
        done = subprocess.run([*offline(), *line], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "lost " in done.stderr
    assert re.search(r"GPU 3\d is left out: it would measure on host", done.stderr)
    assert json.loads(done.stdout)["measured"] == len(lengths)
    assert sorted(record["shape"]["size"] for record in records_in(out)) == lengths
    own = {(record["status"], record["config"]["pause_ms"]) for record in records_in(tmp_path / "own.jsonl")}
    assert own == {("ok", 6), ("ok", 1)}


def test_a_ray_address_that_does_not_answer_is_refused_at_once(cli, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    status, _, errors = cli(*COLLECT, "--size=8", "--ray", address, "--out", tmp_path / "a.jsonl")
    assert (status, errors.count("\n"), "cannot join" in errors) == (1, 1, True)
