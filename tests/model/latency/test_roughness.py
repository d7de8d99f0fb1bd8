"""Intervals at sizes between those that a table measured."""

import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb.model.latency import roughness
from perfdb.model.latency.roughness import Margins, margins_needed, roughness_of_op
from tests.support.samples import ROOT

SIZES = ["num_heads", "batch_size", "isl"]
SMOOTH = {"round": {"below": 0, "above": 0}, "odd": {"below": 0, "above": 0}}
NORM = {"framework": "f", "version": "1", "device": "H100", "op_name": "my_norm", "kernel_source": "k"}


def recorded(folder, op_name):
    with perfdb.connect("sqlite://") as db:
        db.import_file(ROOT / "data" / folder / f"h100_{op_name}.jsonl.gz")
        return db.measurements()


def coverage(found):
    return found["latency"].between(found["low_ms"], found["high_ms"]).mean()


def widths(found):
    return (found["high_ms"] / found["low_ms"]).to_numpy()


def use_figures(monkeypatch, pooled, **ops):
    monkeypatch.setattr(roughness, "_figures", lambda: {"pooled": pooled, "ops": ops})


def norm_rows(tokens):
    shapes = pd.MultiIndex.from_product([tokens, [1024, 2048, 2880, 4096]], names=["tokens", "width"])
    return shapes.to_frame(index=False).eval("latency = 0.004 + tokens * width / 5e8").assign(**NORM)


@pytest.mark.parametrize("op_name", ["generation_mla", "context_mla"])
def test_a_lone_table_of_powers_of_two_covers_odd_sizes_and_keeps_its_own(db, monkeypatch, op_name):
    sweep, fresh = recorded("measured", op_name).query("max_kv_len == 0"), recorded("holdout", op_name)
    grid = sweep[(np.log2(sweep[SIZES]) % 1 == 0).all(axis=1) & (sweep["step"] % 1024 == 0)]
    db.import_frame(grid)
    on_grid, off_grid = db.predict_frame(grid), db.predict_frame(fresh)
    assert 0.85 <= coverage(off_grid) <= 0.985

    use_figures(monkeypatch, SMOOTH)
    with perfdb.connect("sqlite://") as smooth:
        smooth.import_frame(grid)
        pd.testing.assert_frame_equal(smooth.predict_frame(grid), on_grid)
        without = smooth.predict_frame(fresh)
    assert coverage(without) < 0.75
    assert (without["latency_ms"] == off_grid["latency_ms"]).all()


def test_an_undeclared_op_takes_the_pooled_figures_at_sizes_off_its_own_grid(db):
    db.import_frame(norm_rows([1, 4, 16, 64, 256, 1024, 1100, 4096]))
    asked = pd.DataFrame({"op_name": "my_norm", "tokens": [2048, 1536, 2049, 1100], "width": 2880})
    power_of_two, round_size, odd_size, measured = widths(db.predict_frame(asked))
    assert odd_size > round_size > power_of_two > measured
    assert widths(db.predict_frame(asked.assign(width=2048)))[0] == pytest.approx(power_of_two, rel=0.01)


def test_a_stored_model_is_fitted_again_when_its_op_s_figures_change(db, sqlite_url, monkeypatch):
    db.import_frame(norm_rows([1, 4, 16, 64, 256, 1024]))
    query = {"op_name": "my_norm", "tokens": 333, "width": 2048}
    first = db.predict(**query)
    use_figures(monkeypatch, SMOOTH, my_norm={"odd": {"below": 0, "above": 5}})
    with perfdb.connect(sqlite_url) as again:
        assert again.predict(**query).high_ms > 1.05 * first.high_ms


def test_an_axis_that_is_odd_all_over_a_regular_grid_does_not_hide_the_roughness(db):
    db.import_frame(recorded("measured", "qsa_attention"))
    assert coverage(db.predict_frame(recorded("holdout", "qsa_attention"))) >= 0.85


@pytest.mark.parametrize("slower_only", [False, True])
def test_the_margins_needed_hold_nine_errors_in_ten(slower_only):
    errors = np.random.default_rng(0).normal(0, 0.1, 2000)
    errors = np.abs(errors) if slower_only else errors
    below, above = margins_needed(errors, np.full(2000, 0.05))
    is_held = (-np.hypot(0.05, below) <= errors) & (errors <= np.hypot(0.05, above))
    assert is_held.mean() == pytest.approx(0.9, abs=0.005)
    assert below == (0 if slower_only else pytest.approx(above, rel=0.3))
    assert margins_needed(errors, np.full(2000, 0.3)) == Margins(0, 0)


def test_an_op_takes_pooled_figures_for_a_kind_that_it_has_not_shown(monkeypatch):
    pooled = {"round": {"below": 0.1, "above": 0.2}, "odd": {"below": 0.3, "above": 0.4}}
    use_figures(monkeypatch, pooled, gemm={"round": {"below": 0, "above": 0.9}})
    assert roughness_of_op("my_norm") == ((0.1, 0.2), (0.3, 0.4))
    assert roughness_of_op("gemm") == ((0, 0.9), (0.3, 0.9))
