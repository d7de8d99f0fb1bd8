"""Decodes that share prefixes, through the database, a server, files and the command line."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import perfdb
from benchmarks import sweeps
from perfdb import PerfDBError, plot
from perfdb.formats.records import dump_record, load_records
from tests.support.recorded import recorded
from tests.support.servers import serving_in_thread
from tests.support.sharing import bundling_ms, rows_of

QUERY = {"op_name": "generation_mla", "num_heads": 16, "batch_size": 64, "isl": 20_000}
SHARED = QUERY | {"prefix_len": 18_000, "num_prefixes": 2}
ROWS, FRESH = rows_of("shared"), rows_of("shared-holdout", seed=1)
UNSHARED_ROWS, SHARED_ROWS = ROWS[ROWS["prefix_len"] == 0], ROWS[ROWS["prefix_len"] > 0]


@pytest.fixture(scope="module")
def learned_url(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('sharing')}/perf.db"


@pytest.fixture(scope="module")
def learned(learned_url):
    with perfdb.connect(learned_url) as db:
        db.import_frame(ROWS)
        yield db


@pytest.fixture(scope="module")
def unlearned():
    with perfdb.connect("sqlite://") as db:
        db.import_frame(UNSHARED_ROWS)
        yield db


def coverage(found):
    return found["latency"].between(found["low_ms"], found["high_ms"]).mean()


def assert_accurate_on_fresh_batches(db):
    found = db.predict_frame(FRESH)
    assert (found["latency_ms"] / found["latency"] - 1).abs().mean() < 0.05
    assert 0.82 < coverage(found) < 0.98


def test_shared_rows_teach_what_sharing_saves(learned):
    assert_accurate_on_fresh_batches(learned)
    found = learned.predict(**SHARED)
    assert (found.source, found.warnings) == ("interpolated", [])
    assert found.latency_ms == pytest.approx(bundling_ms(SHARED | {"step": 0}), rel=0.05)
    lengths = [18_100] * 63 + [24_000]
    ragged = learned.predict(**SHARED | {"isl": None, "seq_lens": lengths})
    assert ragged.latency_ms == pytest.approx(bundling_ms(SHARED | {"seq_lens": lengths}), rel=0.07)
    beyond = learned.predict(**SHARED | {"batch_size": 4096})
    assert beyond.source == "extrapolated" and beyond.high_ms > 1.5 * beyond.low_ms


def test_shared_rows_change_nothing_for_unshared_batches(learned, unlearned):
    expected = unlearned.predict(**QUERY)
    assert learned.predict(**QUERY) == expected
    assert learned.predict(**QUERY, prefix_len=63) == expected  # under a page
    assert learned.predict(**QUERY, prefix_len=18_000, num_prefixes=64) == expected
    mixed = learned.predict_frame(pd.DataFrame([QUERY, SHARED]))["latency_ms"]
    assert mixed.tolist() == pytest.approx([expected.latency_ms, learned.predict(**SHARED).latency_ms])
    assert "prefix_len" not in unlearned.measurements()
    assert learned.audit().empty


def test_without_shared_rows_the_answer_is_a_guess_that_spans_every_kernel(unlearned):
    plain, found = unlearned.predict(**QUERY), unlearned.predict(**SHARED)
    assert found.source == "extrapolated" and "no rows with shared prefixes" in found.warnings[0]
    assert "perfdb collect" not in found.warnings[0]  # it cannot run a made-up kernel
    assert (
        found.low_ms < bundling_ms(SHARED | {"step": 0}) < found.latency_ms < plain.latency_ms < found.high_ms
    )
    assert coverage(unlearned.predict_frame(FRESH)) > 0.9
    wide = {"num_heads": 256}  # it waits for FLOPs, which sharing does not save
    assert unlearned.predict(**SHARED | wide).latency_ms == unlearned.predict(**QUERY | wide).latency_ms


def test_a_series_of_shared_rows_alone_does_not_claim_to_know_unshared_ones(db):
    db.import_frame(SHARED_ROWS)
    assert_accurate_on_fresh_batches(db)
    found = db.predict_frame(pd.concat([UNSHARED_ROWS, SHARED_ROWS.drop(columns="prefix_len")]))
    assert (found["source"] == "extrapolated").all() and coverage(found[: len(UNSHARED_ROWS)]) > 0.9


def test_a_few_shared_rows_answer_for_their_own_shapes_alone(db):
    db.import_frame(ROWS[: len(UNSHARED_ROWS) + 5])
    found = db.predict_frame(SHARED_ROWS[:6])
    assert found["source"].tolist() == ["measured"] * 5 + ["extrapolated"]
    assert (found["latency_ms"] == found["latency"])[:5].all()


def test_a_shared_shape_never_goes_to_an_older_version_without_such_rows(db):
    db.import_frame(UNSHARED_ROWS)
    db.import_frame(ROWS[ROWS["isl"] < 8000].assign(version="2"))
    assert [db.predict(**query).series["version"] for query in (QUERY, SHARED)] == ["1", "2"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"prefix_len": 20_000}, "prefix_len is part of every sequence"),
        ({"prefix_len": 19_999, "query_len": 2}, "less query_len"),
        ({"isl": None, "batch_size": 2, "seq_lens": [40_000, 900]}, "shortest of seq_lens"),
        ({"num_prefixes": 65}, "num_prefixes exceeds batch_size"),
        ({"num_prefixes": 0}, "whole number from 1"),
    ],
)
def test_sharing_that_cannot_be_is_refused(learned, fields, message):
    with pytest.raises(PerfDBError, match=message):
        learned.predict(**SHARED | fields)
    assert message in learned.predict_frame(pd.DataFrame([SHARED, SHARED | fields]))["error"][1]


def test_shared_pages_take_memory_once(learned):
    huge = QUERY | {"batch_size": 2000, "isl": 60_000}
    for query, fits in ((huge, False), (huge | {"prefix_len": 59_000}, True)):
        assert any("does not fit" in warning for warning in learned.predict(**query).warnings) != fits


def test_an_export_keeps_shared_rows_but_not_for_aiconfigurator(learned, learned_url, cli, tmp_path):
    for name in ("rows.parquet", "generation_mla_perf.parquet"):
        *_, errors = cli("--db", learned_url, "export", "--out", tmp_path / name)
    assert f"{len(SHARED_ROWS)} rows with shared prefixes are left out" in errors
    for_peer = pd.read_parquet(tmp_path / name)
    assert for_peer["latency"].tolist() == UNSHARED_ROWS["latency"].tolist() and "prefix_len" not in for_peer
    found = learned.predict_frame(pd.read_parquet(tmp_path / "rows.parquet"))
    assert len(found) == len(ROWS) and (found["latency_ms"] == found["latency"]).all()


def test_only_the_records_of_shared_rows_name_those_sizes():
    plain = recorded("holdout/h100_generation_mla")[0]
    shared = replace(plain, shape=plain.shape | {"prefix_len": 64})
    assert b"prefix" not in dump_record(plain)  # so an earlier release reads it
    assert load_records(dump_record(plain) + dump_record(shared), "rows.jsonl", []) == [plain, shared]


def test_the_command_line_and_a_server_agree(learned, cli):
    expected = learned.predict(**SHARED)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SHARED.items()]
    with serving_in_thread(learned) as url, perfdb.connect(url) as server:
        assert json.loads(cli("--db", url, "predict", *flags, "--json")[1]) == vars(expected)
        assert server.predict(**SHARED) == expected
        assert len(server.measurements(prefix_len="1..100000")) == len(SHARED_ROWS)


@pytest.mark.parametrize("name", ["generation_mla_shared", "generation_mla_fp8_shared"])
def test_the_bundled_rows_predict_shared_batches_that_an_h100_ran_and_the_intervals_hold(bundled, name):
    found = bundled.predict_frame(sweeps.recorded("holdout", name))
    assert (found["latency_ms"] / found["latency"] - 1).abs().mean() < 0.05
    assert coverage(found) > 0.82


def beside_unshared(db, shapes, **series):
    """Return the answers for the shapes, and for the same batches with nothing shared."""
    shapes = shapes.assign(op_name="generation_mla", **series)
    return db.predict_frame(shapes), db.predict_frame(shapes.assign(prefix_len=0, num_prefixes=1))


def random_shapes(count=2000):
    """Prefixes of any length in any number of groups, which is far more than a sweep covers."""
    rng = np.random.default_rng(0)
    batch, isl = (2 ** rng.uniform(low, high, count) for low, high in ((1, 9), (8, 16)))
    groups = np.where(rng.random(count) < 0.5, batch ** rng.random(count), rng.uniform(1, batch))
    sizes = {"batch_size": batch, "isl": isl, "prefix_len": (isl - 1) * rng.random(count) ** 2}
    heads = rng.choice([8, 16, 32, 48, 64, 128], count)
    return pd.DataFrame(sizes | {"num_prefixes": groups, "num_heads": heads}).astype(int)


@pytest.mark.parametrize("device", ["H100", "H200"])
def test_sharing_is_never_much_slower_than_sharing_nothing(bundled, device):
    found, plain = beside_unshared(bundled, random_shapes(), device=device, framework="perfdb")
    assert (found["latency_ms"] < 1.05 * plain["latency_ms"]).all()
    assert (found["high_ms"] < 1.05 * plain["high_ms"]).all()
    assert found["latency_ms"].between(found["low_ms"], found["high_ms"]).all()


@pytest.mark.parametrize("series", [{"device": "H100"}, {"device": "H200"}, {"kv_cache_dtype": "fp8"}])
def test_answers_tend_to_the_unshared_ones_as_repeated_tokens_go_to_zero(bundled, series):
    shapes = random_shapes()
    short_prefixes = shapes[shapes["isl"] > 16_000].assign(prefix_len=64)
    one_pair = shapes[shapes["batch_size"] > 250].eval("num_prefixes = batch_size - 1")
    found, plain = beside_unshared(
        bundled, pd.concat([short_prefixes, one_pair]), framework="perfdb", **series
    )
    for name in ("latency_ms", "low_ms", "high_ms"):
        assert found[name].tolist() == pytest.approx(plain[name].tolist(), rel=0.015)


def test_groups_of_one_save_nothing(learned):
    for groups in (32, 40, 48, 56, 63):
        query = SHARED | {"num_prefixes": groups}
        assert learned.predict(**query).latency_ms == pytest.approx(
            bundling_ms(query | {"step": 0}), rel=0.06
        )


def test_rows_may_show_that_sharing_slows_a_kernel(db):
    def contended_ms(point):
        repeated = point["prefix_len"] / point["isl"] * (1 - point["num_prefixes"] / point["batch_size"])
        return bundling_ms(point | {"prefix_len": 0}) * (1 + 0.5 * repeated)

    db.import_frame(rows_of("shared", latency_ms=contended_ms))
    assert db.predict(**SHARED).latency_ms == pytest.approx(contended_ms(SHARED | {"step": 0}), rel=0.05)


def test_intervals_are_wider_where_l2_serves_repeated_keys_by_chance(bundled):
    bundling, by_chance = (
        bundled.predict(**SHARED | {"num_heads": heads}, device="H100", framework="perfdb")
        for heads in (16, 48)
    )
    assert bundling.high_ms < 1.25 * bundling.low_ms and by_chance.high_ms > 1.4 * by_chance.low_ms


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"framework": "perfdb", "kernel_source": "triton"}, "--impl triton --sweep shared"),
        (
            {"framework": "perfdb", "kernel_source": "triton", "kv_cache_dtype": "fp8"},
            "--impl triton --sweep shared --kv-cache-dtype fp8",
        ),
        (
            {"framework": "vllm", "kernel_source": "fa3_paged", "timing": "graph_chained"},
            "--impl vllm-fa3 --sweep shared --timing graph_chained",
        ),
    ],
)
def test_a_guess_names_the_command_that_measures_its_own_series(db, fields, options):
    db.import_frame(UNSHARED_ROWS.assign(**fields))
    assert f"`perfdb collect generation_mla {options}`" in db.predict(**SHARED).warnings[0]


def test_plots_keep_shared_rows_apart(learned, unlearned):
    usual, without = (plot.curve(db, op_name="generation_mla") for db in (learned, unlearned))
    assert [trace.y for trace in usual.data if trace.mode == "markers"] == [
        trace.y for trace in without.data if trace.mode == "markers"
    ]
    along = plot.curve(learned, **QUERY, x="prefix_len", by="none")
    [line] = (trace for trace in along.data if trace.showlegend and trace.mode == "lines")
    latencies = [latency for latency in line.y if latency]
    assert max(line.x) < QUERY["isl"] and latencies[-1] < latencies[0] / 2


def test_a_plot_shares_nothing_unless_it_is_asked_to(learned):
    for sizes in (QUERY, {name: QUERY[name] for name in QUERY if name != "isl"}):
        figure = plot.curve(learned, **sizes)
        assert "prefix" not in figure.layout.xaxis.title.text + figure.layout.title.subtitle.text
        assert figure.data[0].name == "model"
