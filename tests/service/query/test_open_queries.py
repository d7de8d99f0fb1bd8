"""A query that leaves the choice open gets a sound series. All latencies are made up."""

import pandas as pd
import pytest

import perfdb
from perfdb.core.records import Record, Run, SeriesKey
from perfdb.formats.records import dump_record
from tests.service.quality.test_contradictions import LARGE, SMALL, host_bound, table, true_ms
from tests.support import made_up

ROWS = (
    made_up.rows("gemm").query("gemm_dtype == 'bfloat16'").assign(gemm_dtype="float16", timing="graph_warm")
)
OUTLIER = ROWS.head(1).assign(m=8, n=256, k=256)
SHAPES = pd.DataFrame({"op_name": "gemm", "m": [8, 9], "n": 256, "k": [256, 200]})
pytestmark = pytest.mark.filterwarnings("ignore::perfdb.PerfDBWarning")


def records(fields, shape, configs, is_trial=False):
    series, run = SeriesKey.of(fields), Run("run", {"started": "2026-01-01"} if not is_trial else {})
    made = (
        Record(f"{fields}{number}", run, series, shape, config, is_trial, "ok", latency_ms)
        for number, (config, latency_ms) in enumerate(configs)
    )
    return b"".join(map(dump_record, made))


def test_no_default_picks_an_outlier(any_db):
    any_db.import_frame(ROWS)
    query = SHAPES.iloc[0].to_dict()
    one, frame, ranked = any_db.predict(**query), any_db.predict_frame(SHAPES), any_db.rank(**query)
    lent = any_db.predict(**query, device="H100", borrow=True)
    cases = {"gemm_dtype": "bfloat16", "timing": "graph_cold", "version": "2.0", "kernel_source": "other"}
    for field, value in cases.items():
        [run] = any_db.import_frame(OUTLIER.assign(**{field: value})).runs
        found = any_db.predict(**query)
        assert (found.series, found.latency_ms) == (one.series, one.latency_ms)
        assert f"{field}={value} is passed over, as it has only 1 row" in found.warnings[0]
        pd.testing.assert_frame_equal(any_db.predict_frame(SHAPES), frame)
        assert any_db.rank(**query)["latency_ms"].tolist() == ranked["latency_ms"].tolist()
        assert any_db.predict(**query, device="H100", borrow=True).latency_ms == lent.latency_ms
        assert any_db.predict(**query, **{field: value}).source == "measured"
        assert any_db.rank(**query, **{field: value})["source"].tolist() == ["measured"]
        any_db.retract(run)


def test_a_shape_that_was_collected_answers_for_itself_alone(db):
    db.import_frame(ROWS)
    fields = db.series().drop(columns=["rows", "trials", "unusable"]).iloc[0].to_dict()
    fields |= {"framework": "mine", "timing": "graph_cold"}
    db.import_bytes(records(fields, {"m": 8, "n": 256, "k": 256}, [({}, 0.5)]), "collected.jsonl")
    own, other = (db.predict(**shape) for shape in SHAPES.to_dict("records"))
    assert (own.latency_ms, own.series["framework"]) == (pytest.approx(0.5), "mine")
    assert other.series["timing"] == "graph_warm"


def test_a_small_series_answers_only_within_its_own_shapes(db):
    small = table("a", timing="graph_cold").query("m <= 16 and n == 8192")
    db.import_frame(pd.concat([table("a"), table("a").assign(m=lambda rows: rows["m"] + 1), small]))
    assert "series of only 10 rows answers" in db.predict(**SMALL).warnings[0]
    assert db.predict(**LARGE).series["timing"] == "unknown"


def test_an_outlier_s_trial_is_not_recommended(any_db):
    fields = {"framework": "x", "device": "H100", "op_name": "gemm", "kernel_source": "k"}
    fields |= {"gemm_dtype": "bfloat16"}
    searched = [({"block": block}, 1 + abs(block - 4) / 10) for block in range(20)]
    for version, configs in (("1", searched), ("2", [({"block": 99}, 5.0), ({"block": 98}, 6.0)])):
        any_db.import_bytes(records(fields | {"version": version}, SMALL, configs, True), "trials.jsonl")
    assert any_db.recommend(**fields, **SMALL).config == {"block": 4}
    assert any_db.recommend(**fields, **SMALL, version="2").config == {"block": 99}


@pytest.mark.parametrize("preferred", [{"version": "2"}, {"timing": "graph_cold"}], ids=str)
def test_a_contradicted_series_gives_way_to_a_sound_one(any_db, preferred):
    any_db.import_frame(pd.concat([table("a"), table("a", host_bound, **preferred), table("b")]))
    query, right_ms = SMALL | {"framework": "a"}, pytest.approx(true_ms(**SMALL), rel=0.1)
    found = any_db.predict(**query)
    assert found.latency_ms == right_ms
    assert "is passed over, as other tables disagree with it" in found.warnings[0]
    assert any_db.predict(**query, device="H100", borrow=True).latency_ms == right_ms
    assert any_db.predict_frame(pd.DataFrame([query]))["latency_ms"].tolist() == [right_ms]
    assert any_db.rank(**SMALL)["latency_ms"].tolist() == [right_ms] * 2
    assert any_db.predict(**query, **preferred).latency_ms == pytest.approx(0.3, rel=0.1)
    compared = any_db.compare(baseline="framework=a", candidate="framework=b")
    assert compared["speedup"].max() < 1.2


def test_a_contradicted_series_keeps_the_sound_shapes_that_only_it_measured(db, server):
    db.import_frame(pd.concat([table("a").query("m <= 64"), table("a", host_bound, version="2"), table("b")]))
    for each in (db, perfdb.connect(server)):
        for _ in range(2):  # a server answers otherwise once it holds the models
            found = [each.predict(**shape, framework="a") for shape in (SMALL, LARGE)]
            assert [(one.series["version"], one.source) for one in found] == [
                ("1", "measured"),
                ("2", "measured"),
            ]


def test_a_choice_among_other_sound_engines_is_the_user_s(db):
    db.import_frame(pd.concat([table("a", host_bound, timing="graph_cold"), table("b"), table("c")]))
    with pytest.raises(perfdb.PerfDBError, match="framework=b; framework=c"):
        db.predict(**SMALL)
    assert db.predict(**LARGE).series["framework"] == "a"
