"""evaluate and audit, from Python, the command line and HTTP."""

import json

import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError
from tests.support.samples import CONTEXT_CSV, read_table, sample_rows

ROWS = read_table(CONTEXT_CSV).query("num_heads == 2")


def test_evaluate_scores_only_shapes_that_the_model_never_saw(db):
    db.import_frame(pd.concat([ROWS, ROWS]))  # a repeat left in would give its shape away
    scores = db.evaluate(device="L40S").set_index("split")
    assert scores["rows"].to_dict() == {"random": 220, "largest": 22, "smallest": 22}
    assert 1 < scores["median_error_pct"]["random"] < 10
    assert 0.8 < scores["coverage"]["random"] < 0.98


def test_one_shape_cannot_be_evaluated(db):
    db.import_frame(sample_rows(1))
    [score] = db.evaluate().to_dict("records")
    assert score["rows"] == 0
    assert pd.isna(score["coverage"])


def test_audit_lists_each_kind_of_suspect_row(db):
    slow_repeat = ROWS.query("batch_size == 4 and isl == 8192").assign(latency=2.5)
    in_seconds = ROWS.query("batch_size == 2 and isl == 32768").assign(latency=0.0075, kernel_source="other")
    db.confirm(*db.import_frame(pd.concat([ROWS, slow_repeat, in_seconds])).runs)
    found = {reason: rows for reason, rows in db.audit().groupby("reason")}  # noqa: C416
    spikes = found["spike"].set_index(["batch_size", "isl"])
    assert sorted(spikes.index) == [(1, 16), (1, 32), (2, 1024), (4, 128), (256, 32)]
    assert spikes["expected_ms"].between(0.25, 0.35).all()
    assert found["repeats disagree"]["isl"].tolist() == [8192, 8192]
    assert found["faster than the roofline"]["latency"].tolist() == [0.0075]


def test_sound_rows_give_an_empty_audit_with_its_header(db):
    db.import_frame(sample_rows(2, latency=1.0))
    found = db.audit()
    assert found.empty
    assert {"isl", "latency", "reason"} <= set(found)


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """More series than an audit fits, and one whose repeats disagree."""
    many = sample_rows(201, kernel_source=[f"kernel {n}" for n in range(201)])
    repeated = sample_rows(30)
    with perfdb.connect(f"sqlite:///{tmp_path_factory.mktemp('crowded')}/perf.db") as db:
        db.import_frame(pd.concat([many, repeated, repeated.assign(latency=repeated["latency"] * 4)]))
        yield db


@pytest.mark.parametrize("method", ["evaluate", "audit"])
def test_no_series_or_too_many_are_refused(crowded, method):
    for filters, message in (
        ({"device": "B200"}, "context_mla on NVIDIA L40S"),
        ({"reason": "spike"} if method == "audit" else {}, "narrow"),
        ({"isl": 1}, "isl"),
    ):
        with pytest.raises(PerfDBError, match=message):
            getattr(crowded, method)(**filters)


def test_an_audit_of_too_many_series_to_fit_makes_its_other_checks(crowded, cli):
    db = crowded
    with pytest.warns(perfdb.PerfDBWarning, match="spikes were not looked for"):
        [found] = db.audit(summary=True).to_dict("records")
    assert (found["version"], found["reason"], found["findings"]) == ("0.12.0", "repeats disagree", 60)
    assert (len(db.audit(reason="repeats")), len(db.audit(reason=["faster", "contradicted"]))) == (60, 0)
    status, printed, notes = cli("--db", db.store.name, "audit")
    assert (status, printed.splitlines()[0]) == (0, "repeats disagree: 60 rows of 1 series")
    assert notes.count("spikes were not looked for") == 1
    with pytest.raises(PerfDBError, match="one of spike"):
        db.audit(reason="gremlins")


def test_all_three_interfaces_agree(db, sqlite_url, server, cli):
    db.import_frame(ROWS.query("batch_size <= 2"))
    for method in ("evaluate", "audit"):
        expected = getattr(db, method)(device="L40S")
        status, printed, _ = cli("--db", sqlite_url, method, "--device", "L40S", "--json")
        assert status == 0
        with perfdb.connect(server) as remote:
            for found in (pd.DataFrame(json.loads(printed)), getattr(remote, method)(device="L40S")):
                pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=0.01)
