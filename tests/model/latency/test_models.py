"""What a latency model must do, with the faults that users have met in similar tools."""

import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb.core.names import SOURCE_FIELDS
from perfdb.core.provenance import L40S_WITHDRAWAL
from perfdb.core.records import Record, Run, SeriesKey
from perfdb.formats.records import dump_record
from perfdb.model.latency.coordinates import coordinates_of, shapes_at
from perfdb.model.latency.fit import fit
from perfdb.model.latency.model import MEASURED, LatencyModel
from perfdb.ops import declared_ops, find_op
from perfdb.ops.shared.fields import grid
from tests.support.samples import CONTEXT_CSV, read_table, sample_rows

TABLE = read_table(CONTEXT_CSV)
PREFILL = {"op_name": "context_mla", "device": "L40S"}
DTYPES = {"mla_dtype": "bfloat16", "kv_cache_dtype": "bfloat16"}


def ask(db, num_heads, batch_size, isl, **more):
    return db.predict(**PREFILL, num_heads=num_heads, batch_size=batch_size, isl=isl, **more)


def width(found):
    return found.high_ms / found.low_ms


def test_latency_keeps_growing_beyond_the_data(db):
    db.import_frame(TABLE.query("isl <= 4096"))
    found = ask(db, 128, 1, 32768)
    truth = TABLE.query("num_heads == 128 and batch_size == 1 and isl == 32768")["latency"].item()
    assert (found.source, found.latency_ms) == ("extrapolated", pytest.approx(truth, rel=0.3))
    assert width(found) > 1.1 * width(ask(db, 128, 1, 3500))
    for axis in range(3):
        far = [
            ask(db, *(size << n * (a == axis) for a, size in enumerate((128, 16, 4096)))) for n in range(12)
        ]
        assert (np.diff(np.log([found.latency_ms for found in far])) > 0.1).all()
        assert width(far[-1]) > width(far[3]) > width(far[1])


def test_small_shapes_keep_the_launch_floor(db):
    db.import_frame(TABLE.query("isl >= 1024"))
    assert ask(db, 16, 1, 16).latency_ms == pytest.approx(0.28, rel=0.15)


@pytest.mark.parametrize(
    "sweep", [{"batch_size": range(128, 257), "isl": 4500}, {"batch_size": 4, "isl": range(900, 4200, 3)}]
)
@pytest.mark.parametrize("num_heads", [3, 128])
def test_there_are_no_cliffs_between_grid_points(bundled, sweep, num_heads):
    latency = bundled.predict_frame(pd.DataFrame(PREFILL | sweep | {"num_heads": num_heads}))["latency_ms"]
    assert np.abs(np.diff(np.log(latency))).max() < 0.015


def test_a_spike_is_not_served_as_truth(bundled):
    found = ask(bundled, 2, 1, 16)
    assert (found.source, found.latency_ms) == ("interpolated", pytest.approx(0.29, rel=0.15))
    assert "2.028 ms" in found.warnings[0]


def test_the_surface_passes_through_all_but_the_spikes(bundled):
    found = bundled.predict_frame(TABLE)
    trusted = found["source"] == "measured"
    assert 0.95 < trusted.mean() < 1
    assert (found["latency_ms"] == found["latency"])[trusted].all()
    beside = bundled.predict_frame(found[trusted].query("isl >= 1024").eval("isl = isl - 1"))
    assert np.allclose(beside["latency_ms"], beside["latency"], rtol=0.005)


def test_a_step_between_kernels_is_no_spike(db):
    isl = np.arange(1, 31) * 100
    db.import_frame(
        sample_rows(30, num_heads=16, batch_size=1, isl=isl, latency=np.where(isl > 1500, 3.0, 1.0))
    )
    assert [ask(db, 16, 1, n).latency_ms for n in (1500, 1600)] == [1, 3]


def test_a_quarter_of_a_small_table_is_never_taken_for_spikes(db):
    """The example's plain norm on a CPU, where wide rows were slow from 256 tokens on."""
    latencies_ms = [0.0547, 0.0597, 0.0683, 0.118, 0.34, 9.52, 13.4, 262.5]
    shapes = grid(num_tokens=[1, 16, 256, 4096], hidden_size=[1024, 4096])
    sizes = [["num_tokens", 1], ["hidden_size", 1]]
    declared = {"doc": "", "sizes": sizes, "bytes": "(2 * num_tokens + 1) * hidden_size * 2"}
    run = Run("run", {"declaration": {"code": "a", "op": declared}})
    series = SeriesKey.of(dict.fromkeys(SOURCE_FIELDS, "mine"))
    records = (
        Record(str(shape), run, series, shape, {}, False, "ok", latency_ms)
        for shape, latency_ms in zip(shapes, latencies_ms, strict=True)
    )
    db.import_bytes(b"".join(map(dump_record, records)), "mine.jsonl")
    found = [db.predict(op_name="mine", num_tokens=n, hidden_size=4096).latency_ms for n in (256, 4095)]
    assert found == pytest.approx([9.52, 262.5], rel=0.01)


def test_a_spike_that_repeats_is_trusted(db):
    spike = TABLE.query("num_heads == 2 and batch_size == 1 and isl == 16")
    db.import_frame(pd.concat([TABLE.query("num_heads == 2"), spike.assign(latency=2.0)]))
    assert ask(db, 2, 1, 16).latency_ms == pytest.approx(2.014, rel=0.001)


def test_a_prefix_makes_it_slower(bundled):
    without, cached = (ask(bundled, 16, 1, 16, step=step) for step in (0, 32000))
    assert cached.latency_ms > 1.2 * without.latency_ms
    assert cached.source == "extrapolated"


def test_a_corner_that_the_table_left_out_is_extrapolated(bundled):
    assert [ask(bundled, 128, b, 30000).source for b in (1, 200)] == ["interpolated", "extrapolated"]


def test_repeats_count_as_their_median_in_any_order():
    rows = pd.concat([sample_rows(), sample_rows(1, latency=0.9), sample_rows(1, latency=0.5)])
    answers = []
    for ordered in (rows, rows[::-1]):
        with perfdb.connect("sqlite://") as db:
            db.import_frame(ordered)
            assert len(db.measurements()) == 14
            answers.append(db.predict_frame(pd.concat([sample_rows(1), sample_rows(isl=77)])))
    pd.testing.assert_frame_equal(*answers)
    repeats = rows["latency"].iloc[[0, -2, -1]]
    first = answers[0].iloc[0]
    assert first["latency_ms"] == repeats.median()
    assert first["low_ms"] < repeats.min() < repeats.max() < first["high_ms"]


def test_bad_latencies_are_left_out_of_the_fit(db):
    rows = sample_rows(6, num_heads=16, batch_size=1, isl=[64, 128, 256, 512, 1024, 2048])
    db.import_frame(rows.assign(latency=[1, np.nan, 0, -1, 1, 1]))
    assert ask(db, 16, 1, 256).latency_ms == pytest.approx(1, rel=0.1)


def test_latency_in_seconds_draws_a_warning(db):
    report = db.import_frame(TABLE.query("num_heads == 64").eval("latency = latency / 1000"))
    assert "roofline" in report.warnings[0]
    with pytest.raises(perfdb.PerfDBError, match="unconfirmed"):
        ask(db, 64, 4, 3000)
    db.confirm(*report.runs)
    assert "roofline" in ask(db, 64, 4, 3000).warnings[0]


def test_a_cache_larger_than_memory_draws_a_warning(bundled):
    found = bundled.predict(
        op_name="generation_mla", device="L40S", num_heads=16, batch_size=1024, isl=131072
    )
    assert "does not fit in 44.39 GiB" in found.warnings[-2]
    assert found.warnings[-1] == L40S_WITHDRAWAL


@pytest.mark.parametrize("lengths", [[1024], [1024, 2048], [256, 512, 1024, 2048, 4096]])
def test_a_series_of_few_rows_answers_with_a_wide_interval(db, lengths):
    db.import_frame(TABLE.query("num_heads == 64 and batch_size == 4 and isl in @lengths"))
    assert ask(db, 64, 4, 1024).source == "measured"
    for shape in ((64, 16, 1024), (16, 4, 1024), (128, 2, 8192)):
        found = ask(db, *shape)
        truth = TABLE.set_index(["num_heads", "batch_size", "isl"])["latency"][shape]
        assert found.source == "extrapolated"
        assert found.low_ms < truth < found.high_ms
        assert width(found) > 2


def scattered(rng, count):
    """Made-up decode times with waves of tiles and 1% of noise."""
    heads, batch, isl = (np.round(2 ** rng.uniform(*span, count)) for span in ((3, 7), (0, 9), (4, 15)))
    waves = np.ceil(batch * np.ceil(heads / 64) / 132)
    latency = 0.008 + 0.004 * waves + batch * isl * np.maximum(4e-7, 5e-9 * heads)
    sizes = {"num_heads": heads, "batch_size": batch, "isl": isl}
    others = {size.name: np.full(count, size.default) for size in find_op("generation_mla").sizes}
    return DTYPES | others | sizes, latency * np.exp(rng.normal(0, 0.01, count))


def test_scattered_rows_are_met_exactly_and_predict_their_like():
    op, rng = find_op("generation_mla"), np.random.default_rng(0)
    (columns, latency), (fresh, truth) = scattered(rng, 400), scattered(rng, 1000)
    model = LatencyModel(op, fit(op, columns, latency))
    found = model.predict(fresh, 1000)
    assert np.median(np.abs(found.latency_ms / truth - 1)) < 0.02
    assert 0.85 < ((found.low_ms < truth) & (truth < found.high_ms)).mean() < 0.96
    assert (model.predict(columns, 400).source == MEASURED).all()
    beside = model.predict(columns | {"isl": columns["isl"] * 0.99999}, 400)
    assert np.allclose(beside.latency_ms, latency, rtol=0.002)


@pytest.mark.parametrize("op", [op for op in declared_ops().values() if op.work], ids=lambda op: op.name)
def test_every_op_is_modelled_alike_from_arrays_and_from_numbers(op):
    rng = np.random.default_rng(0)
    columns = {label.name: label.default or "bfloat16" for label in op.labels}
    columns |= {
        s.name: np.full(90, float(s.default)) if s.default is not None else 2.0 ** rng.integers(3, 9, 90)
        for s in op.sizes
    }
    assert np.allclose(
        coordinates_of(op, shapes_at(op, columns, places := coordinates_of(op, columns, 90)), 90), places
    )
    work = op.work(columns)
    latency = 0.01 + work.flops / 5e11 + work.bytes / 2e9
    seen = {name: values[:60] if np.ndim(values) else values for name, values in columns.items()}
    model = LatencyModel(op, fit(op, seen, latency[:60]))
    found = model.predict(columns, 90)
    assert np.median(np.abs(found.latency_ms / latency - 1)[60:]) < 0.05
    for row in range(50, 90):
        shape = {name: values[row].item() if np.ndim(values) else values for name, values in columns.items()}
        expected = [column[row] for column in found]
        assert np.hstack(model.predict(shape, 1)) == pytest.approx(expected, rel=1e-5, nan_ok=True)


def test_an_undeclared_op_is_modelled_from_its_columns(db):
    shapes = pd.MultiIndex.from_product([2 ** np.arange(12), [512, 2048, 8192]], names=["tokens", "width"])
    rows = shapes.to_frame(index=False).eval("latency = 0.004 + tokens * width / 5e8")
    db.import_frame(rows.assign(framework="f", version="1", device="H100", op_name="norm", kernel_source="k"))
    for tokens, tolerance in ((700, 0.05), (16384, 0.3)):
        found = db.predict(op_name="norm", tokens=tokens, width=4096)
        assert found.latency_ms == pytest.approx(0.004 + tokens * 4096 / 5e8, rel=tolerance)


def test_the_largest_sizes_give_finite_answers(bundled):
    for op_name in ("context_mla", "generation_mla"):
        sizes = dict.fromkeys(["num_heads", "batch_size", "isl", "step"], 2**31 - 1)
        found = bundled.predict(op_name=op_name, device="L40S", **sizes)
        assert 0 < found.low_ms < found.latency_ms < found.high_ms < np.inf


def test_a_stored_model_answers_without_fitting(db, sqlite_url, monkeypatch):
    db.import_frame(sample_rows())
    first = ask(db, 16, 3, 100)
    monkeypatch.delattr("perfdb.model.ragged.fit.fit_series")
    with perfdb.connect(sqlite_url) as again:
        assert ask(again, 16, 3, 100) == first


def test_a_large_series_is_solved_in_neighbourhoods_without_seams():
    op, rng = find_op("generation_mla"), np.random.default_rng(1)
    (columns, latency), (fresh, truth) = scattered(rng, 4000), scattered(rng, 1000)
    found = LatencyModel(op, fit(op, columns, latency)).predict(fresh, 1000)
    assert np.quantile(np.abs(found.latency_ms / truth - 1), 0.9) < 0.03
    assert 0.85 < ((found.low_ms < truth) & (truth < found.high_ms)).mean() < 0.96


def test_intervals_hold_off_the_grid_where_round_sizes_are_lucky():
    def padded(columns):
        return 0.01 + columns["batch_size"] * np.ceil(columns["isl"] / 256) * 1e-4

    op, rng = find_op("generation_mla"), np.random.default_rng(2)
    rows, fresh = scattered(rng, 800)[0], scattered(rng, 1000)[0]
    for name in ("num_heads", "batch_size", "isl"):
        rows[name][150:] = 2 ** np.log2(rows[name][150:]).round()
    found = LatencyModel(op, fit(op, rows, padded(rows))).predict(fresh, 1000)
    assert ((found.low_ms < padded(fresh)) & (padded(fresh) < found.high_ms)).mean() > 0.85
