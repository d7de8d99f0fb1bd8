"""A connection to a server passes the tests that a local database does."""

import importlib
import inspect
import itertools
import re

import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb.connections.opening import open_database
from tests.support.samples import CONTEXT_CSV, TOKEN, free_port, sample_rows
from tests.support.servers import serving_in_thread

SHARED = {
    "service.query.test_queries": "test_",
    "formats.test_files": (
        "test_a_variant",
        "test_a_fault",
        "test_text",
        "test_parquet",
        "test_a_folder",
        "test_unknown",
    ),
    "store.test_storage": (
        "test_importing",
        "test_identical",
        "test_spelling",
        "test_bad_lat",
        "test_an_undeclared",
        "test_optional",
    ),
}
for module, prefixes in SHARED.items():
    for name, shared in vars(importlib.import_module(f"tests.{module}")).items():
        if name.startswith(prefixes) and not re.search(
            r"\.(catalog|models|store)\b", inspect.getsource(shared)
        ):
            globals()[name] = shared


@pytest.fixture
def db(migrated_url):
    with (
        open_database(migrated_url) as local,
        serving_in_thread(local) as address,
        perfdb.connect(address, token=TOKEN) as remote,
    ):
        yield remote


@pytest.fixture
def any_db(db):
    return db


@pytest.fixture(scope="module")
def local(bundled):
    with open_database(None) as connection:
        yield connection


@pytest.fixture(scope="module")
def bundled(local):
    with serving_in_thread(local) as address, perfdb.connect(address) as remote:
        yield remote


@pytest.mark.parametrize(
    ("method", "device"),
    [*itertools.product(["series", "measurements"], ["L40S", "nothing"]), ("audit", "L40S")],
)
def test_frames_are_those_of_the_database(bundled, local, method, device):
    remote, expected = (
        getattr(connection, method)(op_name="context_mla", device=device) for connection in (bundled, local)
    )
    pd.testing.assert_frame_equal(remote, expected, check_dtype=len(expected) > 0)


def test_a_column_of_mixed_types_imports(db):
    db.import_frame(sample_rows(2, isl=pd.Series([16, "32"], dtype=object)))
    assert db.measurements()["isl"].tolist() == [16, 32]


def test_a_comparison_takes_mappings(db):
    rows = sample_rows()
    db.import_frame(pd.concat([rows, rows.assign(version="2", latency=rows["latency"] / 2)]))
    shapes = db.compare(op_name="context_mla", baseline={"version": "0.12.0"}, candidate={"version": "2"})
    assert shapes["speedup"].tolist() == pytest.approx([2] * len(rows))


def test_numpy_values_are_numbers(bundled, local):
    query = {
        "op_name": "context_mla",
        "device": "L40S",
        "num_heads": np.int32(16),
        "batch_size": np.float64(4),
    }
    assert bundled.predict(**query, isl=3000.0) == local.predict(**query, isl=3000.0)


def test_a_prediction_after_an_upload_is_of_the_new_rows(db, monkeypatch):
    monkeypatch.setattr("perfdb.api.routes.rows.REFIT_WAIT_S", 120)
    query = sample_rows(1).drop(columns="latency").iloc[0].to_dict() | {"isl": 77}
    db.import_frame(sample_rows())
    assert db.predict(**query).source != "measured"
    db.import_frame(sample_rows(1, isl=77))
    assert db.predict(**query).source == "measured"


def test_a_file_past_the_body_limit_goes_packed_or_is_refused(db, monkeypatch):
    monkeypatch.setattr("perfdb.connections.remote.MAX_BODY_BYTES", 30_000)
    assert db.import_file(CONTEXT_CSV).added == 880
    monkeypatch.setattr("perfdb.connections.remote.MAX_BODY_BYTES", 1000)
    with pytest.raises(perfdb.PerfDBError, match="split it"):
        db.import_file(CONTEXT_CSV)


@pytest.mark.parametrize(
    "url", ["http://me:hunter2@127.0.0.1:{}", "http://127.0.0.1:{}?t=hunter2", "http://me:hunter2"]
)
def test_secrets_stay_out_of_errors(url):
    with pytest.raises(perfdb.PerfDBError) as refusal:
        perfdb.connect(url.format(free_port()), token="hunter2").series()
    assert "hunter2" not in str(refusal.value)
