"""Tables that their siblings contradict, and rows that contradict each other. All latencies are made up."""

import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb.core.devices import find_device
from perfdb.service.capacity.tables import device_tables
from perfdb.serving.models.kernel_calls.calls import Table
from tests.support.samples import sample_rows

SHAPES = pd.MultiIndex.from_product([2 ** np.arange(14), [2048, 8192], [2048, 8192]], names=["m", "n", "k"])
SMALL, LARGE = {"m": 8, "n": 8192, "k": 8192}, {"m": 8192, "n": 8192, "k": 8192}
CONTRADICTED = "contradicted by siblings"


def true_ms(m, n, k):
    return 0.005 + np.maximum(n * k / 1.5e9, m * n * k / 3e11)


def table(framework, distort=lambda ms, rows: ms, **fields):
    rows = SHAPES.to_frame(index=False)
    noise = np.random.default_rng(list(framework.encode())).normal(1, 0.02, len(rows))
    series = {"op_name": "gemm", "gemm_dtype": "bfloat16", "device": "H100", "version": "1"} | fields
    latency = distort(true_ms(rows["m"], rows["n"], rows["k"]), rows) * noise
    return rows.assign(**series, framework=framework, kernel_source="k", latency=latency)


def host_bound(ms, rows):
    return np.maximum(ms, 0.3)


def times(factor):
    return lambda ms, rows: ms * factor


def findings(db, *tables):
    db.import_frame(pd.concat(tables))
    return db.audit().query("reason == @CONTRADICTED")


def test_a_plateau_is_found_though_the_engine_has_it_on_every_gpu(db):
    found = findings(db, table("a", host_bound), table("a", host_bound, device="H200"), table("b"))
    assert set(found["framework"]) == {"a"}
    found = found.query("device.str.contains('H100')")
    expected = true_ms(found["m"], found["n"], found["k"]).to_numpy(float)
    assert found["expected_ms"].to_numpy() == pytest.approx(expected, rel=0.1)
    assert len(found) == pytest.approx((table("b")["latency"] < 0.3 / 1.25).sum(), abs=1)


@pytest.mark.parametrize(
    "siblings", [[table("b"), table("c")], [table("a", version="2")], [table("a", device="H200")]]
)
def test_a_region_far_from_every_sibling_is_found(db, siblings):
    found = findings(db, table("a", lambda ms, rows: ms * np.where(rows["m"] >= 256, 8, 1)), *siblings)
    assert found["m"].min() == 256
    assert found.groupby(["framework", "version", "device"]).size().tolist() == [24]


def test_stalls_are_found_though_the_engine_has_others_on_every_gpu(db):
    def stalling(seed):
        return lambda ms, rows: ms * 10 ** np.random.default_rng(seed).uniform(0.7, 2.5, len(rows))

    gpus = ["B200", "B300", "GB200"]
    stalled = [table("a", stalling(seed), device=gpu) for seed, gpu in enumerate(gpus)]
    found = findings(db, *stalled, table("b", device="B200"))
    assert found.groupby(["framework", "device"]).size().tolist() == [len(SHAPES)] * len(gpus)


def test_rows_too_fast_for_siblings_and_roofline_are_found(db):
    assert set(findings(db, table("a", times(0.15)), table("b"), table("c"))["framework"]) == {"a"}


@pytest.mark.parametrize(
    "tables",
    [
        [table("a", times(2.5)), table("b"), table("c")],
        [table("a", times(8)), table("b")],
        [table("a", times(8)), table("a", times(8), device="A100"), table("b"), table("c")],
        [table("a", host_bound, timing="eager"), table("b", timing="graph_cold")],
        [table("a", host_bound), table("b", gemm_dtype="fp8"), table("b", device="TPU v6e")],
        [table("a", lambda ms, rows: ms * np.where(rows.index % 7, 1, 9)), table("b"), table("c")],
    ],
    ids=["slower", "one rival", "slow everywhere", "eager", "unrelated", "spikes"],
)
def test_these_are_no_contradictions(db, tables):
    assert findings(db, *tables).empty


def test_a_kernel_is_held_only_against_those_of_its_stage(db):
    shapes = pd.DataFrame({"seq_len": 2 ** np.arange(14)}).eval("num_tokens = seq_len")
    layer = {"batch_size": 1, "d_model": 2048, "d_conv": 4, "num_k_heads": 16, "num_v_heads": 32}
    rows = shapes.assign(
        **layer, head_k_dim=128, head_v_dim=128, op_name="gdn", phase="context", model_name="m"
    )
    conv_ms = 0.005 + rows["seq_len"] * 1e-5

    def kernel(framework, kernel_source, latency):
        return rows.assign(
            device="H100", version="1", framework=framework, kernel_source=kernel_source, latency=latency
        )

    found = findings(
        db,
        kernel("a", "chunk_delta_rule", 30 * conv_ms),
        kernel("b", "causal_conv1d", conv_ms),
        kernel("c", "causal_conv1d", conv_ms),
        kernel("d", "causal_conv1d", np.full(14, 0.6)),
    )
    assert set(found["framework"]) == {"d"}
    assert found["expected_ms"].tolist() == pytest.approx(conv_ms.tolist())


def test_a_regression_says_if_its_table_is_contradicted(db):
    db.import_frame(pd.concat([table("a"), table("a", host_bound, version="2"), table("b")]))
    [[warning]] = db.regressions(framework="a", baseline="1", candidate="2")["warnings"]
    assert warning.startswith("the candidate's rows are contradicted")


def test_a_sibling_in_seconds_accuses_nobody(db):
    db.confirm(*db.import_frame(table("b", times(0.001))).runs)
    assert set(findings(db, table("a"))["framework"]) == {"b"}


def test_predict_gives_the_measurement_and_warns_once_a_sibling_arrives(db, sqlite_url, monkeypatch):
    db.import_frame(table("a", host_bound))
    alone = db.predict(framework="a", **SMALL)
    db.import_frame(table("b"))
    found = db.predict(framework="a", **SMALL)
    assert (alone.warnings, found.latency_ms, found.source) == ([], alone.latency_ms, "measured")
    assert "b 1" in found.warnings[0]
    assert "host" in db.predict(framework="a", **SMALL | {"m": 11}).warnings[0]
    assert db.predict(framework="a", **LARGE).warnings == db.predict(framework="b", **SMALL).warnings == []
    monkeypatch.delattr("perfdb.store.reader.Reader.latencies")
    with perfdb.connect(sqlite_url) as again:
        assert again.predict(framework="a", **SMALL) == found


def test_a_frame_counts_its_contradicted_answers(db, server):
    db.import_frame(pd.concat([table("a", host_bound), table("b")]))
    queries = pd.DataFrame([LARGE, SMALL, SMALL], index=[5, 6, 7]).assign(framework="a")
    for connection in (db, perfdb.connect(server)):
        with pytest.warns(
            perfdb.PerfDBWarning, match="for 2 of the queries, the first at index 6, the series'"
        ):
            answers = connection.predict_frame(queries)
        assert connection.predict_frame(answers.head(1)).attrs == {}


def test_serving_is_priced_from_sound_rows_and_says_so(db):
    db.import_frame(pd.concat([table("a", host_bound), table("b")]))
    tables = device_tables(db.catalog.now(), db.models, find_device("H100"), "a", None)
    gemm = Table("gemm", (("gemm_dtype", "bfloat16"),))
    shapes = {"m": np.array([3.0, 100, 700, 6000]), "n": np.full(4, 8192.0), "k": np.full(4, 8192.0)}
    assert tables.predict(gemm, shapes).latency_ms == pytest.approx(true_ms(**shapes), rel=0.15)
    assert "stand in" in tables.warnings(gemm)[0]


@pytest.mark.parametrize("in_one_file", [True, False])
def test_unlike_rows_under_one_key_warn_at_import_and_in_the_answer(db, in_one_file):
    whole = sample_rows(3, num_heads=128, batch_size=1, isl=[1024, 2048, 4096], latency=[8, 16, 32])
    split = whole.assign(tp_size=8, latency=whole["latency"] / 8)
    files = [pd.concat([whole, split])] if in_one_file else [whole, split]
    *earlier, last = (db.import_frame(rows).warnings for rows in files)
    assert not any(earlier)
    assert "disagree by up to 8.0 times, at 3 of 3 shapes" in last[0]
    for isl in (2048, 3000):
        assert "disagree" in db.predict(num_heads=128, batch_size=1, isl=isl).warnings[0]
