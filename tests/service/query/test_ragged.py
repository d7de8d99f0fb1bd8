"""Ragged batches through the database, a server, files and the command line."""

import io
from itertools import islice

import httpx
import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError, plot
from perfdb.connections import remote
from perfdb.ops.shared.batches import decodes
from perfdb.ops.shared.fields import grid
from tests.support.servers import TOKEN, serving_in_thread

SERIES = {"framework": "made_up", "version": "1", "device": "H100", "op_name": "generation_mla"}
LABELS = {"kernel_source": "unbalanced", "mla_dtype": "bfloat16", "kv_cache_dtype": "bfloat16"}
QUERY = {"op_name": "generation_mla", "num_heads": 16}
LONG_TAIL = [30_000] + [500] * 59


def true_ms(lengths):
    """A kernel that waits for its longest sequence."""
    return 0.01 + 4e-7 * sum(lengths) + 4e-6 * max(lengths)


def ragged_rows(seed, count):
    noise = np.random.default_rng(seed).lognormal(0, 0.02, count)
    batches = islice(decodes(seed, [{"num_heads": 16}], 2**20), count)
    rows = pd.DataFrame(SERIES | LABELS | batch for batch in batches)
    return rows.assign(latency=rows["seq_lens"].map(true_ms) * noise)


def equal_rows():
    points = grid(num_heads=[16], batch_size=[1, 4, 16, 64, 512], isl=[64, 512, 4096, 32768, 131072])
    return pd.DataFrame(
        SERIES | LABELS | p | {"latency": true_ms([p["isl"]] * p["batch_size"])} for p in points
    )


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    with perfdb.connect(f"sqlite:///{tmp_path_factory.mktemp('ragged')}/perf.db") as db:
        db.import_frame(equal_rows())
        db.import_frame(ragged_rows(1, 150))
        yield db


def assert_accurate_on_fresh_batches(db):
    found = db.predict_frame(ragged_rows(2, 200))
    assert (found["latency_ms"] / found["latency"] - 1).abs().median() < 0.04
    assert 0.82 < found["latency"].between(found["low_ms"], found["high_ms"]).mean() < 0.97


def test_ragged_rows_teach_what_the_spread_costs(learned):
    assert_accurate_on_fresh_batches(learned)
    found = learned.predict(**QUERY, seq_lens=LONG_TAIL)
    assert (found.source, found.warnings) == ("interpolated", [])
    assert found.latency_ms == pytest.approx(true_ms(LONG_TAIL), rel=0.1)


def test_a_series_of_ragged_rows_alone_answers_both_kinds(db):
    db.import_frame(ragged_rows(1, 200))
    assert_accurate_on_fresh_batches(db)
    found = db.predict(**QUERY, batch_size=20, isl=2000)
    assert (found.source, found.latency_ms) == ("extrapolated", pytest.approx(true_ms([2000] * 20), rel=0.15))


def test_a_ragged_spike_is_quoted_and_not_served(db):
    rows = ragged_rows(1, 150)
    rows.loc[7, "latency"] *= 8
    db.import_frame(pd.concat([equal_rows(), rows]))
    assert_accurate_on_fresh_batches(db)
    found = db.predict(**QUERY, seq_lens=rows["seq_lens"][7])
    assert found.latency_ms == pytest.approx(true_ms(rows["seq_lens"][7]), rel=0.15)
    assert "treated as a spike" in found.warnings[0]


def test_without_ragged_rows_the_equal_batch_answers_with_a_wider_interval(db):
    db.import_frame(equal_rows())
    equal, ragged = (
        db.predict(**QUERY, batch_size=4, isl=4096),
        db.predict(**QUERY, seq_lens=[16084, 100, 100, 100]),
    )
    assert (ragged.latency_ms, ragged.source) == (equal.latency_ms, "extrapolated")
    assert ragged.low_ms < equal.low_ms and ragged.high_ms > 2 * equal.high_ms
    assert "no ragged rows" in ragged.warnings[0]


def test_ragged_rows_change_nothing_for_equal_lengths(db, learned):
    db.import_frame(equal_rows())
    assert learned.predict(**QUERY, seq_lens=[3000] * 7) == db.predict(**QUERY, batch_size=7, isl=3000)
    assert "max_kv_len" not in db.measurements()
    assert learned.audit().empty


def test_an_export_keeps_ragged_rows_and_is_a_file_of_queries(db, learned):
    exported = learned.measurements().drop(columns="seq_lens")
    assert (exported["max_kv_len"] > 0).sum() == 150
    db.import_frame(exported)
    found = db.predict_frame(exported)
    assert (found["source"] == "measured").all() and (found["latency_ms"] == found["latency"]).all()


def test_a_frame_may_mix_lists_with_sizes_and_faults(learned):
    queries = pd.DataFrame(
        [
            {"seq_lens": LONG_TAIL},
            {"batch_size": 7, "isl": 3000},
            {"seq_lens": "5,9", "batch_size": 7, "isl": 7},
        ]
    )
    found = learned.predict_frame(queries.assign(**QUERY))
    alone = [learned.predict(**QUERY, seq_lens=LONG_TAIL), learned.predict(**QUERY, batch_size=7, isl=3000)]
    assert found["latency_ms"][:2].tolist() == pytest.approx([each.latency_ms for each in alone])
    assert found["error"][2].startswith("batch_size is 7")


def test_a_server_takes_lists_in_urls_and_bodies(learned):
    expected = learned.predict(**QUERY, seq_lens=LONG_TAIL)
    with serving_in_thread(learned) as address, perfdb.connect(address) as client:
        in_url = httpx.get(
            f"{address}/v1/predict", params=QUERY | {"seq_lens": ",".join(map(str, LONG_TAIL))}
        )
        assert in_url.json() == vars(expected)
        assert client.predict(**QUERY, seq_lens=np.array(LONG_TAIL)) == expected
        frame = pd.DataFrame([QUERY | {"seq_lens": tuple(LONG_TAIL)}])
        assert client.predict_frame(frame)["latency_ms"][0] == pytest.approx(expected.latency_ms)


def test_recommend_reads_a_tuned_table_by_the_mean_length(bundled):
    query = {"op_name": "generation_mla", "device": "MetaX"}
    by_mean = bundled.recommend(**query, batch_size=2, isl=2048)
    assert bundled.recommend(**query, seq_lens=[96, 4000]) == by_mean


@pytest.mark.parametrize("lengths", [[3000, 3000], [100, 3000]])
def test_a_url_may_repeat_a_list_s_name(learned, lengths):
    with serving_in_thread(learned) as address:
        found = httpx.get(f"{address}/v1/predict", params=QUERY | {"seq_lens": lengths})
    assert found.json() == vars(learned.predict(**QUERY, seq_lens=lengths))


def test_a_client_takes_what_a_database_takes(learned, monkeypatch):
    expected = learned.predict(**QUERY, seq_lens=LONG_TAIL)
    monkeypatch.setattr(remote, "LIST_BYTES_A_REQUEST", 500)
    frame = pd.DataFrame(QUERY | {"seq_lens": lengths} for lengths in [LONG_TAIL] * 3 + [[5, 0], [9, 90]])
    with serving_in_thread(learned) as address, perfdb.connect(address) as client:
        for spell in (iter, pd.Index, pd.array, lambda lengths: dict(enumerate(lengths)).values()):
            for connection in (learned, client):
                assert connection.predict(**QUERY, seq_lens=spell(LONG_TAIL)) == expected
        pd.testing.assert_frame_equal(client.predict_frame(frame), learned.predict_frame(frame))
    assert [len(batch) for batch in remote._batches(frame.to_dict("records"))] == [2, 3]


def test_a_ragged_shape_stays_with_the_version_that_has_ragged_rows(db):
    newer = pd.concat([equal_rows().query("batch_size <= 64"), ragged_rows(1, 30)]).assign(version="2")
    db.import_frame(pd.concat([equal_rows(), newer]))
    assert db.predict(**QUERY, batch_size=400, isl=600).series["version"] == "1"
    assert db.predict(**QUERY, seq_lens=[900, 300] * 200).series["version"] == "2"


def test_compare_filters_by_a_list(db):
    rows = ragged_rows(1, 5)
    db.import_frame(pd.concat([rows, rows.assign(version="2")]))
    found = db.compare(**QUERY, baseline="version=1", candidate="version=2", seq_lens=rows["seq_lens"][3])
    assert found["max_kv_len"].tolist() == [max(rows["seq_lens"][3])]


def test_a_plot_draws_ragged_rows_or_says_that_it_does_not(db, learned):
    db.import_frame(ragged_rows(1, 5))
    assert "not drawn: rows at 5 ragged shapes" in plot.curve(db, **QUERY).layout.meta["caption"]["notes"][-1]
    symbols = plot.roofline(learned, **QUERY).data[-1].marker.symbol
    assert (symbols.count("circle"), symbols.count("diamond")) == (25, 150)
    with pytest.raises(PerfDBError, match="takes no seq_lens"):
        plot.curve(learned, **QUERY, seq_lens=LONG_TAIL)


def test_rows_are_not_filtered_by_a_list(learned):
    with pytest.raises(PerfDBError, match="filter by batch_size"):
        learned.measurements(seq_lens=LONG_TAIL)


def test_a_parquet_file_of_queries_may_hold_lists(learned, cli, tmp_path):
    lengths, path = list(range(1, 1200)), tmp_path / "queries.parquet"
    pd.DataFrame([QUERY | {"seq_lens": lengths}]).to_parquet(path)
    expected = learned.predict(**QUERY, seq_lens=lengths).latency_ms
    with serving_in_thread(learned) as address:
        as_csv, as_json = (
            cli("--db", address, "predict", "--file", path, *flag)[1] for flag in ([], ["--json"])
        )
    for answers in (pd.read_csv(io.StringIO(as_csv)), pd.read_json(io.StringIO(as_json))):
        assert answers["latency_ms"].tolist() == [pytest.approx(expected)]
        assert answers["seq_lens"][0] == ",".join(map(str, lengths))


def test_a_client_uploads_a_column_that_mixes_arrays_and_text(server):
    rows = ragged_rows(1, 2).assign(seq_lens=["5,9", np.arange(1, 1500)])
    with perfdb.connect(server, token=TOKEN) as client:
        client.import_frame(rows)
        assert client.measurements()["batch_size"].tolist() == [2, 1499]
