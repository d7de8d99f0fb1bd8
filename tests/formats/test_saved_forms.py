"""Units in headers, workbooks, other encodings, other tools' tables and misspelt columns."""

import gzip

import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.formats.files import read_file
from perfdb.formats.load_files import read_trace
from perfdb.formats.queries import near_misses, read_queries
from tests.support.samples import sample_rows
from tests.support.workbooks import rows_of, workbook

ROWS = sample_rows(3).assign(latency=[0.2803, 1.0071, 12.5])
QUERY = {"op_name": "context_mla", "device": "L40S", "num_heads": 128, "batch_size": 1, "isl": 64}


def csv_of(frame):
    return frame.to_csv(index=False).encode()


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("latency_ms", [0.2803, 1.0071, 12.5]),
        ("Latency (ms)", [0.2803, 1.0071, 12.5]),
        ("latency_us", [280.3, 1007.1, 12500]),
        ("Latency [\N{MICRO SIGN}s]", [280.3, 1007.1, 12500]),
        ("latency in seconds", [0.0002803, 0.0010071, 0.0125]),
        ("latencyNs", [280300, 1007100, 12500000]),
    ],
)
def test_latency_is_read_in_the_unit_of_its_header(db, header, values):
    given = ROWS.assign(latency=values).rename(columns={"latency": header})
    assert db.import_bytes(csv_of(given), "rows.csv").warnings == []
    pd.testing.assert_frame_equal(db.measurements(), ROWS, check_exact=True)
    assert db.import_frame(given).added == db.import_frame(ROWS).added == 0


def test_two_latency_columns_must_agree(db):
    rows = ROWS.rename(columns={"latency": "latency_ms"})
    with pytest.raises(PerfDBError, match=r"line 3: latency_us is .* the same time as latency_ms"):
        db.import_bytes(csv_of(rows.assign(latency_us=[280, 5, 12500])), "rows.csv")
    db.import_frame(rows.assign(latency_us=[280, 1007, 12500]))
    pd.testing.assert_frame_equal(db.measurements(), ROWS)


def test_a_workbook_s_tables_are_read_from_every_sheet_that_has_one(any_db):
    data = workbook(
        Notes=[["Device", "Latency"], ["L40S", 3]],
        First=[["L40S results, 2 runs"], [], *rows_of(ROWS[:2])],
        Second=[[None, *row] for row in rows_of(ROWS[2:])],
    )
    [warning] = any_db.import_bytes(data, "Rows.XLSX").warnings
    assert warning.endswith("sheet 'Notes'")
    pd.testing.assert_frame_equal(any_db.measurements(), ROWS)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (workbook(A=[], B=rows_of(ROWS.assign(isl=[1, 2.5, 3]))), "sheet 'B', row 3: isl is '2.5'"),
        (workbook(A=rows_of(ROWS.assign(device=["L40S", None, "L40S"]))), "xlsx, row 3: device is blank"),
        (workbook(A=[]), "no sheet has a row of column names"),
        (workbook(A=rows_of(ROWS))[:900], "not a readable .xlsx workbook"),
        (csv_of(ROWS), "not a readable .xlsx workbook"),
    ],
    ids=["fraction", "blank", "empty", "cut short", "misnamed"],
)
def test_a_workbook_s_fault_is_named(data, message):
    with pytest.raises(PerfDBError, match=message):
        read_file(data, "rows.xlsx")


def test_traces_and_queries_may_be_workbooks_or_gzipped(tmp_path):
    times = pd.to_datetime(["2026-01-31 18:15:46.5", "2026-01-31 18:15:48.0"])
    log = pd.DataFrame({"TIMESTAMP": times, "ContextTokens": [10, 20], "GeneratedTokens": [3, 4]})
    requests = read_trace(workbook(Log=rows_of(log)), "log.xlsx").requests
    assert requests.to_dict("list") == {"isl": [10, 20], "osl": [3, 4], "arrival_s": [0, 1.5]}
    queries = pd.DataFrame([QUERY])
    for name, data in (
        ("q.xlsx", workbook(Q=rows_of(queries))),
        ("q.csv.gz", gzip.compress(csv_of(queries))),
    ):
        (tmp_path / name).write_bytes(data)
        assert read_queries(tmp_path / name).to_dict("records") == queries.astype(str).to_dict("records")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("read", [read_file, read_trace])
@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.jsonl"])
def test_utf16_is_refused(read, name, encoding):
    text = ROWS.to_csv(index=False) if name == "a.csv" else ROWS.to_json(orient="records")
    with pytest.raises(PerfDBError, match="as UTF-8, and not as UTF-16" if encoding == "utf-16" else name):
        read(text.encode(encoding), name)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (
            "time_stats.add.min,time_stats.add.median,n_embd,num_tokens\n0.01,0.012,4096,128\n",
            "n_embd, num_tokens",
        ),
        ("N,Triton,Torch\n256.000000,0.011,0.02\n", "n, triton, torch"),
        ("softmax-performance:\nN;Triton;Torch\n256;0,011;0,02\n", "n, triton, torch"),
    ],
)
def test_another_tool_s_table_is_told_what_it_lacks(text, columns):
    lacks = "lacks framework, version, device, op_name, kernel_source, latency"
    with pytest.raises(
        PerfDBError, match=f"{lacks}; it has .*{columns}.* name the column of times latency_ms"
    ):
        read_file(text.encode(), "profile.csv")


@pytest.mark.parametrize(
    ("column", "field"),
    [("kv_dtype", "kv_cache_dtype"), ("Steps", "step"), ("tp", "tp_size"), ("framwork", "framework")],
)
def test_a_column_that_nearly_names_a_field_gets_a_notice(column, field):
    [notice] = near_misses(pd.DataFrame([QUERY | {column: 1}]))
    assert notice.endswith(f"did you mean {field}?")
    assert not near_misses(pd.DataFrame([QUERY | {column: 1, field: 1}]))


def test_a_user_s_own_columns_get_no_notice():
    own = dict.fromkeys(["note", "name", "id", "model", "latency", "latency_ms", "source", "error"], 1)
    assert not near_misses(pd.DataFrame([QUERY | own]))


def test_the_notice_reaches_the_command_line_and_a_server_s_client(db, sqlite_url, server, cli, tmp_path):
    db.import_frame(ROWS)
    queries = pd.DataFrame([QUERY | {"steps": 5}])
    queries.drop(columns="op_name").to_csv(tmp_path / "q.csv", index=False)
    _, _, errors = cli("--db", sqlite_url, "predict", "--file", tmp_path / "q.csv", "--op-name=context_mla")
    assert "did you mean step?" in errors
    with perfdb.connect(server) as client, pytest.warns(UserWarning, match="did you mean step"):
        client.predict_frame(queries)
