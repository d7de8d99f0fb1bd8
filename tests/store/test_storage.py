"""The same promises on SQLite and PostgreSQL."""

import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st

import perfdb
from perfdb.formats.delimited import to_csv
from perfdb.store import schema
from perfdb.store.store import Store
from tests.support.samples import CONTEXT_CSV, GENERATION_CSV, read_table, sample_rows, wait_until

QUERY = {"op_name": "context_mla", "num_heads": 16, "batch_size": 4, "isl": 3000}


@pytest.mark.parametrize("path", [CONTEXT_CSV, GENERATION_CSV])
def test_export_is_the_imported_file(url, path, cli):
    cli("--db", url, "import", path)
    assert cli("--db", url, "export")[1] == path.read_text()


def test_importing_again_adds_only_what_is_new(any_db):
    rows = sample_rows()
    assert any_db.import_frame(rows.head(8)).added == 8
    report = any_db.import_frame(rows)
    assert (report.added, report.already_stored) == (4, 8)
    assert any_db.import_frame(rows[::-1]).added == 0
    pd.testing.assert_frame_equal(any_db.measurements(), rows)


def test_identical_rows_in_one_file_are_all_kept(any_db):
    row = sample_rows(1)
    assert any_db.import_frame(pd.concat([row, row])).added == 2
    assert any_db.import_frame(pd.concat([row, row, row])).added == 1


def test_spelling_and_row_order_survive_across_series(any_db):
    rows = sample_rows(
        4, framework=["VLLM", "sglang", "vLLM", "sglang"], op_name="mla_context", version="1.10"
    )
    any_db.import_frame(rows)
    pd.testing.assert_frame_equal(any_db.measurements(), rows)
    assert any_db.series()["rows"].tolist() == [2, 2]


def test_bad_latencies_are_kept_reported_and_not_fitted(any_db):
    rows = sample_rows(6, latency=[0.3, np.nan, 0.0, -1.0, np.inf, 0.3])
    report = any_db.import_bytes(to_csv(rows).encode(), "rows.csv")
    assert "lines 3, 4, 5, 6" in report.warnings[0]
    assert any_db.import_frame(rows).added == 0
    pd.testing.assert_frame_equal(any_db.measurements(), rows)
    assert any_db.predict(**rows.drop(columns="latency").iloc[1]).latency_ms == pytest.approx(0.3, rel=0.2)


def test_an_undeclared_op_is_stored_exported_and_modelled(any_db):
    head = {"framework": "x", "version": "1", "device": "Chip", "op_name": "rmsnorm", "kernel_source": "k"}
    rows = pd.DataFrame(
        [{**head, "kind": "fused", "tokens": n, "latency": n / 64, "power": 1.5} for n in (64, 256)]
    )
    any_db.import_frame(pd.concat([rows, sample_rows(2)]))
    pd.testing.assert_frame_equal(any_db.measurements(op_name="rmsnorm"), rows)
    assert 1 < any_db.predict(op_name="rmsnorm", tokens=128).latency_ms < 4
    assert any_db.import_bytes(to_csv(any_db.measurements()).encode(), "both.csv").added == 0


def test_optional_fields_export_only_where_a_row_departs(any_db):
    any_db.import_frame(sample_rows(2, op_name="generation_mla", page_size=[64, 16], query_len=1))
    assert any_db.measurements()["page_size"].tolist() == [64, 16]
    assert "query_len" not in any_db.measurements()
    assert "page_size" not in any_db.measurements(page_size=64)


def test_one_bad_file_stops_the_whole_import(url, tmp_path, cli):
    bad = tmp_path / "bad.csv"
    bad.write_text(to_csv(sample_rows(3, batch_size=[1, 1.5, 1])))
    status, _, errors = cli("--db", url, "import", CONTEXT_CSV, bad)
    assert status == 1
    assert "bad.csv, line 3: batch_size" in errors
    assert perfdb.connect(url).measurements().empty


STALLED_IMPORT = """
import sys, time, pathlib, perfdb
from perfdb.service.data.importing import import_paths
def stall(done, total):
    print("written", flush=True)
    time.sleep(100)
import_paths(perfdb.connect(sys.argv[1]).store, [pathlib.Path(sys.argv[2])], progress=stall)
"""


def test_kill_9_in_an_import_leaves_nothing(url, tmp_path):
    big = tmp_path / "big.parquet"  # larger than SQLite's page cache, so that it reaches the disk
    pd.concat([read_table(CONTEXT_CSV)] * 100).to_parquet(big)
    with subprocess.Popen(
        [sys.executable, "-c", STALLED_IMPORT, url, big], stdout=subprocess.PIPE
    ) as importer:
        assert importer.stdout.readline() == b"written\n"
        importer.send_signal(signal.SIGKILL)
    db = perfdb.connect(url)
    assert db.series().empty
    assert db.import_file(big).added == 88_000


def test_racing_imports_of_one_file_add_it_once(url):
    with ThreadPoolExecutor(4) as pool:
        added = list(pool.map(lambda _: perfdb.connect(url).import_file(CONTEXT_CSV).added, range(4)))
    assert sorted(added) == [0, 0, 0, 880]


def test_another_process_s_write_is_noticed(url, any_db):
    assert any_db.series().empty
    subprocess.run([sys.executable, "-m", "perfdb", "--db", url, "import", CONTEXT_CSV], check=True)
    wait_until(lambda: len(any_db.series()) == 1, timeout_s=5)


def test_a_model_is_fitted_once_and_again_after_a_write(url, any_db, monkeypatch):
    any_db.import_file(CONTEXT_CSV)
    first = any_db.predict(**QUERY)
    with monkeypatch.context() as patched:
        patched.delattr("perfdb.model.ragged.fit.fit_series")
        assert perfdb.connect(url).predict(**QUERY) == first
    any_db.import_frame(sample_rows(1, **QUERY, latency=first.latency_ms * 1.01))
    assert any_db.predict(**QUERY).source == "measured"


def test_a_retracted_run_leaves_answers_and_can_return(url, any_db, cli):
    any_db.import_frame(sample_rows(3))
    [run] = set(any_db.measurements(details=True)["run"])
    assert run in cli("--db", url, "runs")[1]
    cli("--db", url, "retract", run)
    assert any_db.measurements().empty
    cli("--db", url, "retract", run, "--undo")
    assert len(any_db.measurements()) == 3


def test_migrations_build_the_declared_schema(url):
    with Store(url)._engine.read() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []


def test_a_newer_database_is_refused(url):
    with Store(url)._engine.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(perfdb.PerfDBError, match="upgrade perfdb"):
        perfdb.connect(url)


@pytest.mark.parametrize(
    "address", ["nonsense", "mysql://a:hunter2@b/c", "postgresql://a:hunter2@127.0.0.1:1/c"]
)
def test_a_bad_url_is_refused_without_its_password(address):
    with pytest.raises(perfdb.PerfDBError) as refusal:
        perfdb.connect(address)
    assert "hunter2" not in str(refusal.value)


names = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=12)
rows = st.fixed_dictionaries(
    {
        "version": names,
        "kernel_source": names,
        "isl": st.integers(1, 2**31 - 1),
        "latency": st.floats(1e-9, 1e9),
    }
)


@given(st.lists(rows, min_size=1, max_size=6))
def test_any_rows_survive_a_round_trip_through_csv(empty_file, tmp_path_factory, changes):
    frame = sample_rows(len(changes), **pd.DataFrame(changes))
    with perfdb.connect(f"sqlite:///{shutil.copy(empty_file, tmp_path_factory.mktemp('rows'))}") as db:
        db.import_bytes(to_csv(frame).encode(), "rows.csv")
        pd.testing.assert_frame_equal(db.measurements(), frame)
