"""Which series a query means, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdb import PerfDBError
from perfdb.service.prediction.predict import predict, predict_many
from perfdb.service.query.frames import with_results
from tests.support.samples import CONTEXT_CSV, read_table, sample_rows

L40S = {"op_name": "context_mla", "device": "L40S", "num_heads": 16, "batch_size": 4, "isl": 3000}
SHAPE = {"op_name": "context_mla", "num_heads": 16, "batch_size": 1}


def lengths(isl, latency=1.0, **series):
    return sample_rows(len(isl), num_heads=16, isl=isl, latency=latency, **series)


def test_names_match_by_case_and_alias(bundled):
    spelled = L40S | {
        "op_name": "MLA_context",
        "device": "nvidia l40s",
        "framework": "vllm",
        "mla_dtype": "FP16",
    }
    assert bundled.predict(**spelled) == bundled.predict(**L40S)


def test_total_heads_replaces_num_heads_and_tp_size_is_a_label(bundled):
    assert bundled.predict(**L40S | {"num_heads": None, "total_heads": 128, "tp_size": 8}) == bundled.predict(
        **L40S
    )


def test_only_the_kv_length_matters_in_generation(bundled):
    query = L40S | {"op_name": "generation_mla"}
    assert bundled.predict(**query) == bundled.predict(**query | {"isl": 1, "step": 2999})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_size": 1.9}, "batch_size"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": -1}, "batch_size"),
        ({"batch_size": True}, "batch_size"),
        ({"batch_size": [1]}, "batch_size"),
        ({"isl": 2**31}, "isl"),
        ({"isl": 10**400}, "isl"),
        ({"isl": None}, "needs isl"),
        (
            {"num_heads": None, "total_heads": 64, "tp_size": 3},
            "total_heads 64 does not divide evenly by tp_size",
        ),
        ({"total_heads": 64, "tp_size": 2}, "num_heads disagrees"),
        ({"batchsize": 1}, "no field 'batchsize'"),
        ({"kv_cache_dtype": "fp8"}, "kv_cache_dtype 'fp8'; those that exist have float16"),
        ({"mla_dtype": "bf16"}, "those that exist have float16"),
        ({"device": "B200"}, "those that exist have .*NVIDIA L40S"),
        ({"device": {"a": 1}}, "device is"),
        ({"op_name": "convolution"}, "ops with rows: .*context_mla"),
    ],
)
def test_a_refusal_names_its_cause(bundled, change, message):
    with pytest.raises(PerfDBError, match=message):
        bundled.predict(**L40S | change)


@pytest.mark.parametrize("field", ["device", "framework", "kernel_source"])
def test_series_are_never_pooled(db, field):
    db.import_frame(
        pd.concat([lengths([64, 128], 1.0, **{field: "one"}), lengths([64, 128], 5.0, **{field: "two"})])
    )
    with pytest.raises(PerfDBError, match=f"{field}=one; {field}=two"):
        db.predict(**SHAPE, isl=64)
    assert db.predict(**SHAPE, isl=64, **{field: "two"}).latency_ms == pytest.approx(5)


def test_omitted_dtype_and_timing_have_defaults(db):
    for dtype in ("float16", "bfloat16"):
        for timing in ("unknown", "eager", "graph_warm"):
            db.import_frame(lengths([64], mla_dtype=dtype, kv_cache_dtype=dtype, timing=timing))
    series = db.predict(**SHAPE, isl=64).series
    assert (series["kv_cache_dtype"], series["timing"]) == ("bfloat16", "graph_warm")


def test_omitted_version_is_the_newest_that_covers_the_shape(db):
    db.import_frame(pd.concat([lengths([64, 4096], version="1.9"), lengths([64, 256], version="1.10")]))
    assert [db.predict(**SHAPE, isl=n).series["version"] for n in (100, 1000, 9000)] == [
        "1.10",
        "1.9",
        "1.10",
    ]


def test_kernels_that_share_no_shapes_need_not_be_named(db):
    db.import_frame(
        pd.concat([lengths([16, 64], kernel_source="short"), lengths([512, 999], kernel_source="long")])
    )
    assert [db.predict(**SHAPE, isl=n).series["kernel_source"] for n in (80, 400)] == ["short", "long"]


def test_a_frame_keeps_its_order_index_and_extra_columns(bundled):
    queries = pd.DataFrame([L40S, L40S | {"isl": 0}, L40S | {"op_name": "generation_mla"}], index=[7, 7, 2])
    answers = bundled.predict_frame(queries.assign(Owner="ops"))
    assert list(answers) == [*queries, "Owner", "latency_ms", "low_ms", "high_ms", "source", "error"]
    assert answers.index.tolist() == [7, 7, 2]
    assert answers["error"].isna().tolist() == [True, False, True]
    assert np.isnan(answers["latency_ms"].iloc[1])
    assert answers["latency_ms"].iloc[0] == pytest.approx(bundled.predict(**L40S).latency_ms)


def test_an_empty_frame_gets_the_result_columns(bundled):
    assert "latency_ms" in bundled.predict_frame(pd.DataFrame(columns=list(L40S)))


def test_a_measured_shape_returns_its_measurement(bundled):
    row = read_table(CONTEXT_CSV).query("num_heads == 64 and batch_size == 4 and isl == 4096").iloc[0]
    found = bundled.predict(**row.drop("latency"))
    assert (found.source, found.latency_ms) == ("measured", pytest.approx(row["latency"]))
    assert found.low_ms < found.latency_ms < found.high_ms


ODD_VALUES = [
    None,
    "",
    " 8 ",
    "8.0",
    "1,000",
    8.0,
    1.5,
    0,
    -1,
    True,
    2**31,
    10**400,
    float("nan"),
    [1],
    "fp16",
    16,
]
CHANGES = st.dictionaries(
    st.sampled_from(
        ["num_heads", "total_heads", "tp_size", "step", "query_len", "version", "mla_dtype", "odd"]
    ),
    st.sampled_from(ODD_VALUES),
    max_size=3,
)


@given(st.lists(st.tuples(st.sampled_from(["context_mla", "generation_mla"]), CHANGES), max_size=20))
def test_a_list_and_a_frame_answer_as_each_query_does_alone(bundled, changes):
    def alone(query, ignore_unknown):
        try:
            return predict(bundled.catalog.now(), bundled.models, query, ignore_unknown)
        except PerfDBError as error:
            return error

    queries = [L40S | {"op_name": op_name, "isl": 8} | change for op_name, change in changes]
    frame = pd.DataFrame(queries, dtype=object)
    many = predict_many(bundled.catalog.now(), bundled.models, queries)
    for found, ignore_unknown in ((with_results(frame, many), False), (bundled.predict_frame(frame), True)):
        expected = with_results(frame, [alone(query, ignore_unknown) for query in queries])
        pd.testing.assert_frame_equal(found.iloc[:, -5:], expected.iloc[:, -5:])


def test_an_op_name_that_two_kinds_share_goes_by_the_labels(db):
    rows = pd.DataFrame(
        {"num_gpus": 8, "message_size": [1024, 4096], "op_name": "all_reduce", "device": "H100"}
    )
    rows = rows.assign(framework="trtllm", version="1", kernel_source="k")
    db.import_frame(rows.assign(allreduce_dtype="bfloat16", latency=1.0))
    assert db.predict(**rows.iloc[0]).series["op_name"] == "custom_allreduce"
    db.import_frame(rows.assign(nccl_dtype="half", latency=2.0))
    assert db.predict(**rows.iloc[0]).latency_ms == 2
    assert db.predict(**rows.iloc[0], allreduce_dtype="bf16").latency_ms == 1
