"""Mistakes in stored data can be put right, on SQLite and PostgreSQL alike."""

import json

import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb.core.records import Run
from perfdb.core.tables import Contents, TunedTable
from perfdb.formats import columns
from perfdb.formats.delimited import to_csv
from perfdb.service.data import importing
from tests.support.samples import CONTEXT_CSV, METAX_JSON, ROOT, sample_rows

RECORDS = ROOT / "tests" / "frozen" / "records-1.jsonl"
LENGTHS = 2 ** np.arange(4, 12)
QUERY = {"num_heads": 16, "batch_size": 1, "isl": 256}


def table(scale=1.0, isl=LENGTHS):
    """Its latency is 2.56 ms at QUERY."""
    return sample_rows(len(isl), **QUERY | {"isl": isl}, tp_size=1, latency=np.array(isl) / 100 * scale)


def add(db, rows):
    [run] = db.import_frame(rows).runs
    return run


def modelled(db):
    return db.series()["rows"].sum()


@pytest.mark.parametrize("typo", [1.5, 1000])
def test_a_corrected_file_outlives_the_run_with_the_typo(any_db, typo):
    rows = sample_rows(100)
    mistaken = add(any_db, rows.assign(latency=rows["latency"] * np.where(rows.index == 99, typo, 1)))
    corrected = add(any_db, rows)
    report = any_db.retract(mistaken)
    assert report.deactivated == 1
    assert "99 of its rows will stay" in report.warnings[-1]
    pd.testing.assert_frame_equal(any_db.measurements(), rows)
    assert modelled(any_db) == 100
    assert set(any_db.measurements(details=True)["run"]) == {corrected}
    again = any_db.import_frame(rows)
    assert (again.added, again.runs) == (0, [corrected])
    any_db.restore(mistaken)
    assert len(any_db.measurements()) == 101
    assert any_db.runs()["rows"].tolist() == [100, 100]


def test_a_table_in_microseconds_waits_for_confirmation(any_db):
    add(any_db, table())
    before = any_db.predict(**QUERY)
    report = any_db.import_frame(table(1000))
    [run], [warning] = report.runs, report.warnings
    assert "8 rows contradict stored ones by a unit-like factor, about 1,000 times slower" in warning
    assert f"perfdb confirm {run}" in warning
    assert any_db.predict(**QUERY) == before
    assert any_db.measurements(details=True)["status"].tolist() == ["ok"] * 8 + ["unconfirmed"] * 8
    assert any_db.import_frame(table(1000)).warnings == [warning]
    with pytest.raises(perfdb.PerfDBError, match="confirm it first"):
        any_db.supersede(run)
    assert any_db.confirm(run).activated == 8
    assert any_db.confirm(run, undo=True).deactivated == 8
    any_db.confirm(run)
    any_db.supersede(run)
    assert any_db.predict(**QUERY).latency_ms == pytest.approx(2560)
    assert "990 times faster" in any_db.import_frame(table(1.01)).warnings[0]


def test_only_rows_in_another_unit_are_held_back(any_db):
    cases = [
        (table(1000, [256]), 1),
        (table(1e-3), 8),  # seconds
        (table(1e6), 8),
        (table(1000, LENGTHS + 5), 8),  # shapes between the stored ones
        (table(1000, [2048, 2**15, 2**18]), 3),  # and far beyond them
        (table(np.where(LENGTHS > 32, 1000, 1.01)), 6),
        (table(np.where(LENGTHS == 32, 1000, 1.01)), 1),
        (table(8), 0),
        (table(1, [2**20]), 0),
    ]
    add(any_db, pd.concat([table().assign(version=f"v{n}") for n in range(len(cases))]))
    add(any_db, pd.concat([rows.assign(version=f"v{n}") for n, (rows, _) in enumerate(cases)]))
    assert any_db.series()["unusable"].tolist() == [count for _, count in cases]


def test_rows_wait_only_while_those_that_they_contradict_stand(any_db):
    wrong = add(any_db, table(1000))
    add(any_db, table())
    assert "8 unconfirmed rows of other runs" in any_db.retract(wrong).warnings[0]
    assert any_db.predict(**QUERY).latency_ms == pytest.approx(2.56)
    assert "8 rows of other runs" in any_db.restore(wrong).warnings[0]


def test_a_shift_is_reported_and_a_run_can_supersede(any_db):
    add(any_db, table())
    faster = any_db.import_frame(table(0.7))
    assert "30% faster at 8 shapes" in faster.warnings[-1]
    assert f"perfdb supersede {faster.runs[0]}" in faster.warnings[-1]
    slower = any_db.import_frame(table(0.84, LENGTHS[1:]))
    assert "20% slower at 7 shapes" in slower.warnings[-1]
    report = any_db.supersede(slower.runs[0])
    assert report.deactivated == 14
    assert "2 earlier rows will stay" in report.warnings[0]
    assert any_db.predict(**QUERY).latency_ms == pytest.approx(2.56 * 0.84)
    again = any_db.import_bytes(to_csv(table()).encode(), "old.csv")
    assert "7 of its rows will stay out of answers" in again.warnings[-1]
    assert any_db.supersede(slower.runs[0], undo=True).activated == 14
    assert modelled(any_db) == 23


def test_noise_is_no_shift(db):
    add(db, table())
    assert db.import_frame(table(np.random.default_rng(0).normal(1, 0.04, 8))).warnings == []


def collected(run, scale):
    for line in map(json.loads, RECORDS.read_text().splitlines()):
        changed = {"id": run + line["id"], "run": {"id": run}, "latency_ms": line["latency_ms"] * scale}
        yield json.dumps(line | changed).encode() + b"\n"


def test_a_run_that_still_grows_keeps_its_flags(any_db):
    any_db.import_file(RECORDS)
    first, second, third, fourth = collected("new", 2)
    any_db.import_bytes(first, "records.jsonl")
    any_db.supersede("new")
    report = any_db.import_bytes(second + third, "records.jsonl")
    assert report.runs == ["new"]
    assert any_db.runs()["active"].tolist() == [1, 3]
    any_db.retract("new")
    assert "their run is retracted" in any_db.import_bytes(fourth, "records.jsonl").warnings[0]
    assert any_db.runs()["active"].tolist() == [4, 0]


def test_absurd_latencies_are_kept_reported_and_not_fitted(any_db):
    add(any_db, table())
    absurd = table(isl=[256, 256, 256, 300]).assign(latency=["1.8e308", "1.797e308", "1e-320", "1e308"])
    [warning] = any_db.import_bytes(to_csv(absurd).encode(), "rows.csv").warnings
    assert "lines 2, 3, 4, 5" in warning
    answer = any_db.predict(**QUERY)
    assert answer.latency_ms == pytest.approx(2.56)
    assert answer.high_ms < 5
    assert any_db.measurements()["latency"].tolist()[8:] == [np.inf, 1.797e308, 1e-320, 1e308]
    assert "lines 1, 2, 3, 4" in any_db.import_bytes(b"".join(collected("x", 1e200)), "r.jsonl").warnings[0]
    assert modelled(any_db) == 8


def test_the_most_extreme_latencies_that_are_fitted_give_finite_answers(db):
    add(db, table().assign(latency=[1e-9, 1e9] * 4))
    for isl in (1, 100, 2**31 - 1):
        answer = db.predict(**QUERY | {"isl": isl})
        assert 0 < answer.low_ms <= answer.high_ms < np.inf


def test_a_tuned_table_can_be_retracted(any_db):
    def splits():
        return any_db.recommend(op_name="generation_mla", device="MetaX", batch_size=1, isl=2).config[
            "num_kv_splits"
        ]

    [first] = any_db.import_file(METAX_JSON).runs
    assert any_db.import_file(METAX_JSON).runs == [first]
    changed = [entry | {"num_kv_splits": 3} for entry in json.loads(METAX_JSON.read_text())]
    [second] = any_db.import_bytes(json.dumps(changed).encode(), "new.json").runs
    assert splits() == 3
    assert any_db.retract(second).deactivated == len(changed)
    assert splits() == 8


def test_tuned_tables_of_other_keys_stand_side_by_side(any_db):
    tables = [TunedTable("moe", "H200", [{"M": m}], {"E": e}) for e, m in (("8", 1), ("16", 2), ("8", 3))]
    for number, each in enumerate(tables):
        importing.import_contents(any_db.store, Contents("t", [], [each], run=Run(str(number), {})))
    assert any_db.catalog.now().tuned_tables == tables[1:]


def test_new_bundled_data_leaves_a_retracted_file_retracted(db, monkeypatch):
    monkeypatch.setattr(importing, "bundled_files", lambda: [CONTEXT_CSV])
    importing.top_up(db.store)
    db.retract(db.runs()["run"][0])
    monkeypatch.setattr(importing, "bundled_files", lambda: [CONTEXT_CSV, RECORDS])
    importing.top_up(db.store)
    assert modelled(db) == 4


def test_an_import_of_too_many_new_series_stores_nothing(any_db, monkeypatch, tmp_path):
    monkeypatch.setattr("perfdb.store.writer.MAX_NEW_SERIES", 3)
    for name in "ab":
        sample_rows(2, version=[f"{name}1", f"{name}2"]).to_csv(tmp_path / f"{name}.csv", index=False)
    with pytest.raises(perfdb.PerfDBError, match="at most 3 series") as refusal:
        importing.import_paths(any_db.store, sorted(tmp_path.glob("*.csv")))
    assert refusal.value.code == "too_large"
    assert any_db.runs().empty
    any_db.import_file(tmp_path / "a.csv")
    assert importing.import_paths(any_db.store, sorted(tmp_path.glob("*.csv"))).added == 2


@pytest.mark.parametrize("as_saved", ["{:.15g}", "{:.9f}"])
def test_a_file_that_excel_saved_again_adds_nothing(any_db, as_saved):
    rows = table(1 / 7)
    add(any_db, rows)
    report = any_db.import_frame(rows.assign(latency=rows["latency"].map(as_saved.format)))
    assert (report.added, report.already_stored) == (0, len(rows))
    assert any_db.import_frame(table(1.000001 / 7)).added == len(rows)


def test_the_unicode_forms_of_a_name_are_one_series(any_db):
    decomposed, wide = "cafe\N{COMBINING ACUTE ACCENT}", "\N{FULLWIDTH LATIN CAPITAL LETTER L}40S"
    add(any_db, table().assign(kernel_source=decomposed))
    again = table().assign(kernel_source="caf\N{LATIN SMALL LETTER E WITH ACUTE}", device=wide)
    assert any_db.import_frame(again).added == 0
    assert len(any_db.measurements(kernel_source=again["kernel_source"][0], device=wide)) == len(again)


def test_a_file_that_was_once_read_differently_names_the_run_to_retract(any_db, monkeypatch):
    data = to_csv(table().assign(op_name="mine", latency_std=0.5)).encode()
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(columns, "_is_record_of_timing", lambda column: False)
        [split] = any_db.import_bytes(data, "mine.csv").runs
    report = any_db.import_bytes(data, "mine.csv")
    assert f"now count twice; `perfdb retract {split}`" in report.warnings[-1]
    any_db.retract(split)
    any_db.retract(report.runs[0])
    assert "twice" not in "".join(any_db.import_bytes(data, "mine.csv").warnings)
    assert modelled(any_db) == len(LENGTHS)


def test_a_record_with_the_largest_latency_is_kept_out_of_models(db):
    record = json.loads(RECORDS.read_text().splitlines()[0]) | {"status": "ok", "latency_ms": 1.7e308}
    assert "left out of models" in db.import_bytes(json.dumps(record).encode(), "a.jsonl").warnings[0]
    assert db.series()[["rows", "unusable"]].to_numpy().tolist() == [[0, 1]]


def test_one_file_under_two_versions_folders_is_two_tables(db):
    data = to_csv(table().drop(columns="version")).encode()
    for version in ("1.0", "2.0"):
        report = db.import_bytes(data, f"systems/data/l40s/mla/vllm/{version}/context_mla_perf.csv")
        [warning] = report.warnings
        assert warning.endswith(f"taken from the path: {version}")
    assert modelled(db) == 2 * len(LENGTHS)
