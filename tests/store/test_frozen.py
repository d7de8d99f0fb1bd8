"""What earlier releases stored still opens, whole. The files in frozen/ never change."""

import json
import sqlite3
import zlib
from contextlib import closing

import pandas as pd
import psycopg
import pytest

import perfdb
from perfdb.core.devices import DEVICES, bare_name
from perfdb.store import schema
from tests.support import made_up
from tests.support.samples import ROOT, read_table, sample_rows

FROZEN = ROOT / "tests" / "frozen"
ROWS = read_table(FROZEN / "export.csv")
SCHEMAS = sorted({path.name.partition(".")[0] for path in FROZEN.glob("schema-*")})


def restore(name, url, then=""):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript((FROZEN / f"{name}.sqlite.sql").read_text() + then)
    else:
        with psycopg.connect(url) as connection:
            connection.execute(
                (FROZEN / f"{name}.postgresql.sql").read_text() + f"SET search_path = public; {then}"
            )


def test_the_current_schema_has_a_sample():
    assert f"schema-{schema.REVISION}" in SCHEMAS


@pytest.mark.parametrize("name", SCHEMAS)
def test_an_old_database_opens(url, name):
    restore(name, url)
    with perfdb.connect(url) as db:
        pd.testing.assert_frame_equal(db.measurements(), ROWS)
        assert db.predict(**ROWS.drop(columns="latency").iloc[-1]).source == "measured"
        assert db.recommend(op_name="generation_mla", device="MetaX", batch_size=1, isl=3).source == "table"
        assert db.import_file(FROZEN / "export.csv").added == 0
        assert db.import_file(FROZEN / "records-1.jsonl").added == 0
        assert db.import_frame(ROWS.assign(latency=1.0)).added == len(ROWS)
        assert len(db.series()) == 2
        assert db.calibrations()["name"].tolist() == ["prod"] * (name != "schema-0001")


def test_a_stored_calibration_still_applies(url):
    restore("schema-0002", url)
    query = {
        "model": "Llama-3.1-8B",
        "device": "H200",
        "framework": "vllm",
        "isl": 500,
        "osl": 20,
        "batch_size": 2,
    }
    with perfdb.connect(url) as db:
        for op_name in ("gemm", "context_attention", "generation_attention"):
            db.import_frame(made_up.rows(op_name))
        assert db.estimate(**query, calibration="prod").tpot_ms > 1.1 * db.estimate(**query).tpot_ms


def read_only(url):
    if url.startswith("sqlite"):
        return url.replace("sqlite:///", "sqlite:///file:") + "?mode=ro&uri=true"
    return f"{url}?options=-c%20default_transaction_read_only%3Don"


def test_an_old_postgresql_database_that_cannot_be_written_names_its_owner_s_step(postgres):
    restore("schema-0003", url := postgres.new_database())
    with pytest.raises(perfdb.PerfDBError, match="its owner must migrate it") as refusal:
        perfdb.connect(read_only(url))
    assert refusal.value.code == "read_only"
    perfdb.connect(url).close()
    with perfdb.connect(read_only(url)) as db:
        pd.testing.assert_frame_equal(db.measurements(), ROWS)


def test_an_old_sqlite_file_that_cannot_be_written_opens_and_follows_its_owner(sqlite_url):
    restore("schema-0001", url := sqlite_url)
    with perfdb.connect(read_only(url)) as db:
        pd.testing.assert_frame_equal(db.measurements(), ROWS)
        assert db.calibrations().empty
        assert db.recommend(op_name="generation_mla", device="MetaX", batch_size=1, isl=3).source == "table"
        with perfdb.connect(url) as owner:
            rows_run, _, table_run = owner.runs()["run"]
            assert owner.retract(table_run).deactivated == 164
            owner.import_file(FROZEN / "export.csv")
            owner.retract(rows_run)
        assert db.runs()["retracted"].tolist() == [True, False, True, False]
        pd.testing.assert_frame_equal(db.measurements(), ROWS)
        with pytest.raises(perfdb.PerfDBError) as refusal:
            db.restore(rows_run)
        assert refusal.value.code == "read_only"


def test_mistakes_that_the_first_release_stored_can_be_put_right(url):
    """Release 0.1.0 wrote the sample. Each version is ten rows, with one history of mistakes."""
    restore("mistakes-0001", url)
    rows = sample_rows(10)
    query = rows.drop(columns="latency").iloc[0].to_dict()
    with perfdb.connect(url) as db:
        assert db.measurements().groupby("version").size().tolist() == [1, 20, 12, 20]
        answer = db.predict(**query | {"version": "3"})  # beside rows of 1e308 and 1e-320
        assert answer.high_ms < 2 * rows["latency"][0]
        assert db.series()["rows"].tolist() == [1, 20, 10, 20]
        runs = {run.provenance["file"]: run.run for run in db.runs().itertuples()}
        assert db.import_frame(rows.assign(version="1")).added == 9  # whose typo was retracted
        db.retract(runs["typo-2.csv"])  # which was restored after a third import
        db.confirm(runs["us-4.csv"], undo=True)  # the table again, in microseconds
        assert db.series()["rows"].tolist() == [10] * 4
        db.restore(runs["typo-1.csv"])
        assert db.series()["rows"][0] == 11


def test_what_the_second_release_misjudged_comes_right(url):
    """Release 0.2.0 wrote the sample, and left every row active."""
    restore("mistakes-0003", url)
    with perfdb.connect(url) as db:
        assert db.series()[["kernel_source", "version", "rows", "unusable"]].to_numpy().tolist() == [
            ["undone", "1", 3, 6],
            ["seconds", "1", 0, 3],
            ["versions", "1", 3, 0],
            ["versions", "2", 0, 3],
            ["sound", "1", 3, 0],
        ]
        assert db.predict(kernel_source="undone", num_heads=16, batch_size=1, isl=32).latency_ms < 0.01
        layer = {"num_experts": 128, "inter_size": 768, "moe_dtype": "fp8_block", "num_tokens": 1}
        for engine, rows in (("vllm", 16), ("sglang", 32)):
            found = db.recommend(op_name="moe", device="H200", framework=engine, **layer)
            assert found.config["BLOCK_SIZE_M"] == rows


def test_series_that_an_earlier_release_kept_apart_by_spelling_become_one(url):
    """Release 0.1.0 did not normalize Unicode, and stored a device that it did not know by the name given."""
    respelt = "replace(replace(fields, 'NVIDIA L40S', 'l40s'), 'seconds', '\\uff53ound')"
    restore("mistakes-0003", url, f"UPDATE series SET fields = {respelt} WHERE id = 2")
    with perfdb.connect(url) as db:
        [row] = db.series(kernel_source="sound")[["rows", "unusable"]].to_numpy().tolist()
        assert row == [3, 3]
        assert db.import_frame(db.measurements(kernel_source="sound").tail(3)).added == 0


def test_rows_stored_before_their_device_was_known_stay_one_series(url):
    respelt = "replace(fields, 'NVIDIA L40S', 'MI300X')"
    restore("mistakes-0003", url, f"UPDATE series SET fields = {respelt}")
    with perfdb.connect(url) as db:
        rows = db.measurements(kernel_source="sound")
        report = db.import_frame(rows.assign(device="AMD Instinct MI300X"))
        assert (report.added, report.already_stored) == (0, 3)


def test_a_new_alias_of_a_device_comes_with_a_migration():
    """Rows that were stored under it must be keyed afresh, as in 0004, or they would import a second time."""
    pairs = {(bare_name(alias), bare_name(device.name)) for device in DEVICES for alias in device.aliases}
    aliases = json.dumps(sorted((alias, name) for alias, name in pairs if alias != name))
    assert (schema.REVISION, zlib.crc32(aliases.encode())) == ("0004", 2835237299)


@pytest.mark.parametrize("path", sorted(FROZEN.glob("records-*")), ids=lambda path: path.name)
def test_an_old_collector_file_opens(db, path):
    db.import_file(path)
    pd.testing.assert_frame_equal(db.measurements(), ROWS.dropna().reset_index(drop=True))
