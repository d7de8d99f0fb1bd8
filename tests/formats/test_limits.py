"""Files past each limit, with the limits made small. benchmarks/file_memory.py tries their real sizes."""

import gzip
import json
import weakref
import zipfile

import pandas as pd
import pytest

from perfdb import PerfDBError
from perfdb.core import limits
from perfdb.formats import parquet, rows, sections
from perfdb.formats.files import read_file
from perfdb.formats.load_files import read_results, read_trace
from perfdb.formats.queries import read_queries
from perfdb.service.capacity.files import with_files_read
from tests.support.samples import sample_rows
from tests.support.workbooks import rows_of, workbook

ROWS = sample_rows().assign(osl=1)  # so that it is a table, a trace and a file of queries at once
CSV = ROWS.to_csv(index=False).encode()
FILES = {
    "a.csv": CSV,
    "a.csv.gz": gzip.compress(CSV),
    "a.parquet": ROWS.to_parquet(),
    "a.xlsx": workbook(A=rows_of(ROWS)),
}


def too_large(message):
    return pytest.raises(PerfDBError, match=message, check=lambda error: error.code == "too_large")


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("limit", "unit"),
    [("BYTES", "MiB unpacked"), ("ROWS", "rows"), ("COLUMNS", "columns"), ("CELLS", "cells")],
)
def test_every_reader_refuses_past_each_limit(tmp_path, monkeypatch, name, limit, unit):
    (tmp_path / name).write_bytes(FILES[name])
    monkeypatch.setattr(limits, f"MAX_FILE_{limit}", 11)
    for read in (read_file, read_trace, read_results, lambda *_: read_queries(tmp_path / name)):
        with too_large(f"{unit}, the most in one file"):
            read(FILES[name], name)


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx"])
def test_a_text_that_is_stored_once_counts_in_every_row(monkeypatch, name):
    rows = pd.concat([ROWS] * 5).assign(note="x" * 5000)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100_000)
    with too_large("MiB unpacked"):
        read_trace(rows.to_parquet() if name == "a.parquet" else workbook(A=rows_of(rows)), name)


def test_workbooks_json_and_series_have_limits_of_their_own(monkeypatch):
    for limit in ("MAX_WORKBOOK_BYTES", "MAX_JSON_VALUES", "MAX_FILE_SERIES"):
        monkeypatch.setattr(limits, limit, 11)
    with too_large("MiB unpacked"):
        read_file(FILES["a.xlsx"], "a.xlsx")
    for read in (read_file, read_trace):
        with too_large("JSON values"):
            read(json.dumps(ROWS.to_dict("records")).encode(), "a.json")
    with too_large("11 series"):
        read_file(ROWS.assign(version=range(12)).to_parquet(), "a.parquet")


def test_an_archive_skips_a_large_file_and_is_refused_for_its_total(db, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("small.csv", CSV)
        archive.writestr("large.csv", CSV * 100)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 50 * len(CSV))
    report = db.import_file(tmp_path / "a.zip")
    assert report.added == len(ROWS)
    assert "large.csv holds over" in report.skipped[0]
    monkeypatch.setattr(limits, "MAX_ARCHIVE_BYTES", 100 * len(CSV))
    with too_large("a.zip holds over"):
        db.import_file(tmp_path / "a.zip")


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz"])
def test_the_start_of_a_trace_past_the_limit_can_be_taken(tmp_path, monkeypatch, name):
    pd.DataFrame({"arrival_s": range(5000), "isl": 100, "osl": 10}).to_csv(tmp_path / name, index=False)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10_000)
    trace = with_files_read({"requests": tmp_path / name, "num_requests": 3})["requests"]
    assert trace.requests["arrival_s"].tolist()[:3] == [0, 1, 2]
    with too_large("MiB unpacked"):
        with_files_read({"requests": tmp_path / name})


@pytest.mark.parametrize("name", FILES)
def test_batches_join_into_the_whole_file(db, monkeypatch, name):
    monkeypatch.setattr(sections, "CELLS_A_BATCH", 60)
    monkeypatch.setattr(parquet, "ROWS_A_BATCH", 5)
    db.import_bytes(FILES[name], name)
    pd.testing.assert_frame_equal(db.measurements().astype({"osl": int}), ROWS)


@pytest.mark.parametrize("error", [MemoryError, lambda: PerfDBError("over the limit", "too_large")])
def test_an_upload_that_is_too_large_is_refused_and_let_go(db, monkeypatch, error):
    held = []

    def fail(frame, *_):
        held.append(weakref.ref(frame))
        raise error()

    monkeypatch.setattr(rows, "parts_of", fail)
    with too_large("out of memory|over the limit") as refusal:
        db.import_bytes(CSV, "a.csv")
    assert refusal.value.__traceback__
    assert held[0]() is None


@pytest.mark.parametrize("data", [FILES["a.xlsx"], b"\xd0\xcf\x11\xe0" + bytes(99)], ids=["xlsx", "xls"])
def test_a_workbook_under_another_name_is_told_the_cure(data):
    with pytest.raises(PerfDBError, match=r"save it as \.xlsx and give it that ending"):
        read_file(data, "a.xls")
