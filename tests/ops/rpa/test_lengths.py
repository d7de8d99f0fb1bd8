"""Lists of lengths for ragged paged attention, and sglang-jax's timings of it."""

import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.core.ragged import SPREAD_NAMES
from perfdb.kernels.rpa.workload import Workload, lengths_of
from perfdb.ops import declared_ops
from perfdb.ops.rpa.attention import FIELDS
from perfdb.service.measuring.sweeps import sweep_points
from tests.support.samples import ROOT
from tests.support.tpu.shapes import HEADS, NAME, OP

PREFILLS, DECODES = (pd.read_csv(ROOT / f"data/sglang_jax_rpa_{kind}.csv") for kind in ("prefill", "decode"))
SERIES_AND_HEADS = ["op_name", "device", "version", *HEADS]


@pytest.mark.parametrize(
    ("listed", "plain"),
    [
        ({"seq_lens": [90] * 3}, {"max_num_tokens": 3, "num_decodes": 3}),
        ({"seq_lens": "90,90", "num_decodes": 0}, {"max_num_tokens": 180, "num_decodes": 0}),
        ({"seq_lens": [7, 1, 90], "prefix_lens": [83, 89, 0]}, {"max_num_tokens": 98, "num_decodes": 1}),
    ],
)
def test_equal_lengths_are_the_plain_point(listed, plain):
    assert OP.parse_point(HEADS | listed) == OP.parse_point(
        HEADS | plain | {"kv_len": 90, "pages_per_seq": 6}
    )


@pytest.mark.parametrize(
    ("listed", "lengths"),
    [
        ({"seq_lens": [90, 7]}, [(1, 90), (1, 7)]),
        ({"seq_lens": [90, 7, 30], "num_decodes": 1}, [(1, 90), (7, 7), (30, 30)]),
        ({"seq_lens": [5, 5, 1], "prefix_lens": [20, 20, 24]}, [(1, 25), (5, 25), (5, 25)]),
    ],
)
def test_the_listed_batch_is_measured_with_its_decodes_first(listed, lengths):
    [point] = sweep_points(OP, "smoke", {name: [value] for name, value in listed.items()})
    assert lengths_of(point) == lengths and OP.parse_point(point) == point
    assert point["max_num_tokens"] == sum(new for new, _ in lengths)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"seq_lens": [5, 40], "pages_per_seq": 2}, "longest sequence exceeds"),
        ({"seq_lens": [5, 9], "num_decodes": 3}, "num_decodes is 3, where the lists of lengths make it 2"),
        ({"seq_lens": [5, 9], "max_num_tokens": 14}, "max_num_tokens is 14"),
        ({"prefix_lens": [5, 9]}, "needs seq_lens$"),
        ({}, "needs max_num_tokens .*, or seq_lens"),
        ({"max_num_tokens": 2, "pages_per_seq": 2, "kv_len": 20, "max_kv_len": 5}, "describe no batch"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(fields, message):
    with pytest.raises(PerfDBError, match=message):
        OP.parse_point(HEADS | fields)


@pytest.mark.parametrize("window", [0, 10**5, 150])
def test_the_equal_batch_sees_as_many_keys_in_decodes_and_in_prefills(window):
    rng = random.Random(window)
    for _ in range(40):
        decodes = [(1, rng.randint(200, 9000)) for _ in range(rng.choice([0, 2, 60]))]
        prefills = [
            (rng.randint(200, 2000), rng.choice([0, 9000]))
            for _ in range(rng.choice([0, 2, 5] if decodes else [2, 5]))
        ]
        new, cached = zip(*decodes, *prefills, strict=True)
        shape = OP.parse_shape(HEADS | {"seq_lens": new, "prefix_lens": cached, "sliding_window": window})
        equal = Workload.of(OP.ragged.equal_batch(shape))
        keys = [np.arange(c + 1, c + n + 1).clip(max=window or None).sum() for n, c in decodes + prefills]
        assert equal.pairs(window) == pytest.approx(sum(keys), rel=0.01)
        if decodes:
            assert equal.decodes * equal.window(window) == pytest.approx(sum(keys[: len(decodes)]), rel=0.01)


def test_the_decodes_are_filed_as_uniform_lengths_would_be():
    uniform = OP.parse_shape(HEADS | {"seq_lens": range(1025, 2049)})
    per_sequence = DECODES.assign(score_tiles=DECODES["score_tiles"] * 1024 // DECODES["num_decodes"])
    for name in ("kv_len", *SPREAD_NAMES):
        assert set(per_sequence[name]) == {uniform[name]}


@pytest.mark.filterwarnings("ignore::perfdb.PerfDBWarning")
def test_rows_stored_before_the_op_had_a_spread_are_the_same_rows(sqlite_url, monkeypatch):
    with monkeypatch.context() as earlier_release:
        without_spread = replace(OP, fields=FIELDS, constraints=(), ragged=None)
        earlier_release.setitem(declared_ops(), NAME, without_spread)
        with perfdb.connect(sqlite_url) as earlier:
            earlier.import_frame(PREFILLS)
    with perfdb.connect(sqlite_url) as db:
        assert db.import_frame(PREFILLS).added == 0
        assert db.measurements()["latency"].tolist() == PREFILLS["latency"].tolist()
        db.import_frame(DECODES)
        rows = pd.concat([PREFILLS, DECODES], ignore_index=True).query("device == 'TPU v7'")
        assert db.predict_frame(rows)["latency_ms"].tolist() == pytest.approx(rows["latency"].tolist())


def test_each_of_sglang_jax_s_timings_is_an_answer_of_the_default_database(bundled):
    rows = pd.concat([PREFILLS, DECODES], ignore_index=True)
    with pytest.warns(perfdb.PerfDBWarning, match="own TPU kernel is untimed"):
        found = bundled.predict_frame(rows)
    assert len(found) == 95 and set(found["source"]) == {"measured"}
    assert found["latency_ms"].tolist() == pytest.approx(rows["latency"].tolist())
    with pytest.raises(PerfDBError, match="those that exist have sglang-jax"):
        bundled.predict(op_name=NAME, device="v6e", framework="perfdb", **HEADS, seq_lens=[9])


def test_fresh_decodes_are_answered_from_the_decodes_and_not_from_the_prefills(bundled):
    rng = np.random.default_rng(0)
    for row in DECODES.to_dict("records"):
        query = {name: row[name] for name in SERIES_AND_HEADS}
        for lengths in (rng.integers(1025, 2049, row["num_decodes"]), [1536] * row["num_decodes"]):
            found = bundled.predict(**query, seq_lens=lengths, pages_per_seq=row["pages_per_seq"])
            assert (found.source, found.latency_ms) == (
                "interpolated",
                pytest.approx(row["latency"], rel=0.08),
            )
            with_less_room = bundled.predict(**query, seq_lens=lengths)
            assert with_less_room.latency_ms == pytest.approx(found.latency_ms, rel=0.02)


@pytest.mark.parametrize("prompt", [2, 16, 300])
def test_a_short_prompt_adds_little_to_many_decodes(bundled, prompt):
    query = (
        {"op_name": NAME, "device": "v7", "pages_per_seq": 320, "num_decodes": 128}
        | HEADS
        | {"page_size": 128}
    )
    alone, mixed = (bundled.predict(**query, seq_lens=[1536] * 128 + more) for more in ([], [prompt]))
    assert mixed.latency_ms == pytest.approx(alone.latency_ms, rel=0.1)
