import re
from dataclasses import replace
from functools import partial
from importlib import metadata

import pytest

import perfdb
from perfdb.collect.collector import Collector, Setup
from perfdb.formats.records import dump_record
from tests.support.faulty import FAULTS, FAULTY
from tests.support.tunable import ON_THE_HOST, STEADY


def test_every_failure_is_a_record_and_the_run_goes_on(db, capfd):
    with Collector(Setup(FAULTY, timeout_s=2)) as collector:
        records = [collector.measure({"fault": fault}) for fault in [*range(len(FAULTS)), 0]]
    statuses = ["ok", "wrong_result", "wrong_result", "out_of_memory", "error", "crash", "timeout", "ok"]
    assert [record.status for record in records] == statuses
    assert [record.latency_ms is not None for record in records] == [status == "ok" for status in statuses]
    assert capfd.readouterr().out == ""
    db.import_bytes(b"".join(map(dump_record, records)), "run.jsonl")
    assert db.measurements(details=True)["status"].tolist() == statuses
    assert len(db.measurements()) == 2


def steady_with(*implementations):
    return replace(STEADY, bench=replace(STEADY.bench, implementations=implementations))


NOT_INSTALLED = replace(
    ON_THE_HOST, name="not_installed", version=partial(metadata.version, "no-such-package")
)
ELSEWHERE = replace(ON_THE_HOST, name="elsewhere", platforms=("cuda",))


def test_a_missing_package_does_not_rule_out_its_platform():
    with Collector(Setup(steady_with(NOT_INSTALLED, ON_THE_HOST))) as collector:
        assert collector.impl.name == ON_THE_HOST.name


def test_a_refusal_gives_each_reason_once():
    op = steady_with(ELSEWHERE, replace(ELSEWHERE, name="also_elsewhere"), NOT_INSTALLED)
    with pytest.raises(perfdb.PerfDBError) as refused:
        Collector(Setup(op), env={"CUDA_VISIBLE_DEVICES": ""})
    assert re.findall(r"--impl (\w+) cannot", str(refused.value)) == ["elsewhere", "not_installed"]
