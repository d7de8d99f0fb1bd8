"""Records that a server will not take, told apart from a server that takes none."""

from contextlib import closing
from dataclasses import replace

import pytest

import perfdb
from perfdb.core.records import Record, Run, SeriesKey
from perfdb.formats.records import dump_record
from perfdb.service.measuring import spool
from perfdb.store.writer import Writer
from tests.support.samples import TOKEN, free_port
from tests.support.servers import serving_in_thread

SERIES = SeriesKey.of(
    {"framework": "x", "version": "1", "device": "Chip", "op_name": "norm", "kernel_source": "k"}
)
RECORDS = [Record(f"r{n}", Run("run", {}), SERIES, {"tokens": n}, {}, False, "ok", 1.0) for n in range(1, 8)]


def fail_when(monkeypatch, is_poisonous):
    """Makes the server answer 500 to an upload whose record ids meet the condition."""
    add = Writer.add

    def failing(self, contents, *rest, **options):
        if is_poisonous([name for part in contents.parts for name in part.outcomes["record_id"]]):
            raise RuntimeError("a bug")
        return add(self, contents, *rest, **options)

    monkeypatch.setattr(Writer, "add", failing)


def sink_for(address, folder, warnings):
    return closing(spool.SpoolingSink(perfdb.connect(address, token=TOKEN), folder, warnings.append))


def test_a_poisonous_record_is_set_aside_and_blocks_none(any_db, tmp_path, monkeypatch):
    port, warnings = free_port(), []
    with sink_for(f"http://127.0.0.1:{port}", tmp_path, warnings) as sink:
        for record in RECORDS:  # while the server is down, so that they go as one batch
            sink.add(record)
        with monkeypatch.context() as patch, serving_in_thread(any_db, port):
            fail_when(patch, lambda ids: "r3" in ids)
            with pytest.raises(perfdb.PerfDBError, match=r"every record but the 1 in .*refused.jsonl"):
                sink.drain()
    assert any_db.measurements()["tokens"].tolist() == [1, 2, 4, 5, 6, 7]
    [kept] = tmp_path.rglob("*.jsonl")
    assert str(kept) in warnings[-1]
    assert kept.read_bytes() == dump_record(RECORDS[2])
    assert any_db.import_file(kept).added == 1


def test_a_server_that_fails_every_upload_is_waited_for(db, server, tmp_path, monkeypatch):
    with sink_for(server, tmp_path, []) as sink:
        with monkeypatch.context() as patch:
            fail_when(patch, lambda ids: True)
            sink.add(RECORDS[0])
        sink.drain()
    assert db.measurements()["tokens"].tolist() == [1]
    assert not list(tmp_path.rglob("*.jsonl"))


def test_lines_that_cannot_be_read_do_not_strand_a_file_that_was_left(db, tmp_path):
    port, unreadable = free_port(), replace(RECORDS[1], details={"noise": float("nan")})
    with sink_for(f"http://127.0.0.1:{port}", tmp_path, []) as sink:
        for record in (RECORDS[0], unreadable, RECORDS[2]):
            sink.add(record)
    [left] = tmp_path.rglob("*.jsonl")
    left.write_bytes(b"\xff\0 not JSON\n" + left.read_bytes())
    with (
        serving_in_thread(db, port) as address,
        sink_for(address, tmp_path, []) as sink,
        pytest.raises(perfdb.PerfDBError, match="every record but the 2"),
    ):
        sink.drain()
    assert db.measurements()["tokens"].tolist() == [1, 3]
    [kept] = tmp_path.rglob("*.jsonl")
    assert kept.read_bytes() == b"\xff\0 not JSON\n" + dump_record(unreadable)


@pytest.mark.parametrize("through_server", [False, True])
def test_a_run_ends_by_saying_that_latency_has_shifted(db, server, through_server):
    db.import_bytes(b"".join(map(dump_record, RECORDS)), "earlier.jsonl")
    warnings = []
    with (perfdb.connect(server, token=TOKEN) if through_server else db)._sink(warnings.append) as sink:
        for record in RECORDS:
            sink.add(replace(record, id=f"new {record.id}", run=Run("new", {}), latency_ms=0.7))
    [warning] = [text for text in warnings if text.startswith("latency has shifted")]
    assert "perfdb supersede new" in warning


def test_a_run_ends_by_naming_its_unconfirmed_rows_though_the_last_is_sound(db):
    db.import_bytes(b"".join(map(dump_record, RECORDS)), "earlier.jsonl")
    warnings = []
    with db._sink(warnings.append) as sink:
        for record, scale in zip(RECORDS, [1000, 1, 1], strict=False):
            sink.add(
                replace(
                    record, id=f"new {record.id}", run=Run("new", {}), latency_ms=record.latency_ms * scale
                )
            )
    assert warnings[0].startswith("1 row contradicts stored ones")
