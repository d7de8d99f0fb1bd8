import pandas as pd
import pytest

from perfdb.ops.shared.fields import grid

SOURCE = {"framework": "sglang", "version": "1", "device": "H200", "kernel_source": "made_up"}


def test_deepep_rows_have_the_sum_of_their_phases_as_latency(db, tmp_path):
    shape = {"node_num": 1, "hidden_size": 4096, "num_topk": 8, "num_experts": 128}
    results = {"combine_avg_t_us": 30.5, "combine_bandwidth_gbps": 9.5, "dispatch_bandwidth_gbps": 7.5}
    rows = [
        SOURCE | {"op_name": "ll", "num_token": n, "dispatch_avg_t_us": n} | shape | results
        for n in (1, 8, 64)
    ]
    pd.DataFrame(rows).to_parquet(tmp_path / "wideep_deepep_ll_perf.parquet")
    report = db.import_file(tmp_path / "wideep_deepep_ll_perf.parquet")
    assert (report.added, report.warnings) == (3, [])
    assert db.predict(op_name="wideep_deepep_ll", num_token=8, **shape).latency_ms == pytest.approx(0.0385)
    exported = db.measurements(op_name="ll")
    assert exported[list(rows[0])].to_dict("records") == rows


@pytest.mark.parametrize("op_name", ["pre", "normal", "gdn", "dsa_context_module"])
def test_a_users_table_of_the_same_name_is_still_known_by_its_own_columns(db, op_name):
    rows = [SOURCE | {"op_name": op_name, "width": n, "latency": n / 10} for n in (1, 2, 4, 8)]
    db.import_frame(pd.DataFrame(rows))
    assert db.predict(op_name=op_name, width=4).latency_ms == pytest.approx(0.4)
    assert db.measurements(op_name=op_name).to_dict("records") == rows


def test_rows_stored_before_their_op_was_declared_join_its_series(db, monkeypatch):
    labels = {"op_name": "gdn", "phase": "generation", "model_name": "made-up"}
    fixed = {"seq_len": 1, "d_model": 512, "d_conv": 4, "num_k_heads": 2, "head_k_dim": 64, "head_v_dim": 64}
    shapes = [
        fixed | s | {"num_tokens": s["batch_size"]} for s in grid(batch_size=[1, 8, 64], num_v_heads=[4, 8])
    ]
    rows = pd.DataFrame(SOURCE | labels | s | {"latency": 0.01 + s["batch_size"] / 1000} for s in shapes)
    with monkeypatch.context() as before:
        before.setattr("perfdb.formats.rows.op_of_table", lambda *given: None)
        db.import_frame(rows[:4])
    db.import_frame(rows[4:])
    assert [series["rows"] for series in db.series().to_dict("records")] == [6]
    assert [db.predict(**labels, **shape).latency_ms for shape in shapes] == pytest.approx(list(rows.latency))
    assert db.measurements(op_name="gdn")[list(rows)].equals(rows)
