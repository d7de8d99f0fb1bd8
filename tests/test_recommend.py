import pytest

from perfdb import PerfDBError
from perfdb.core.devices import find_device
from perfdb.core.records import Record, Run, SeriesKey
from perfdb.formats.records import dump_record
from perfdb.ops.generation_mla import OPS, TRITON
from tests.support import METAX_JSON

DECODE = {"op_name": "generation_mla"}


@pytest.mark.parametrize(
    ("batch", "length", "splits", "stages"),
    [
        (64, 2048, 3, 1),  # the first of two entries with this key
        (64, 100000, 3, 1),
        (1, 3, 8, 2),
        (12, 512, 13, 2),
        (48, 4096, 13, 1),
        (200, 32768, 2, 1),
        (10000, 1, 2, 1),
    ],
)
def test_metax_lookup(bundled, batch, length, splits, stages):
    found = bundled.recommend(**DECODE, device="MetaX", batch_size=batch, isl=length)
    assert (found.config, found.source) == ({"num_kv_splits": splits, "num_stages": stages}, "table")
    assert found.latency_ms is None


def test_a_tuned_table_imports_once_and_serves_only_its_device(any_db):
    assert [any_db.import_file(METAX_JSON).added for _ in range(2)] == [164, 0]
    shape = {"num_heads": 16, "batch_size": 64, "isl": 2048}
    assert any_db.recommend(**DECODE, device="metax", **shape).source == "table"
    assert any_db.recommend(**DECODE, device="H100", **shape).source == "default"
    any_db.import_file(METAX_JSON, device="H100")
    assert any_db.recommend(**DECODE, device="H100", **shape).source == "table"


def test_an_unknown_device_is_refused_with_those_that_are_known(bundled):
    with pytest.raises(PerfDBError, match="MetaX"):
        bundled.recommend(**DECODE, device="Abacus", num_heads=16, batch_size=1, isl=1)


def trial_file(latency_by_splits):
    """Made-up records of one shape; None is the default config."""
    point = OPS[0].parse_point({"num_heads": 16, "batch_size": 8, "isl": 4096})
    labels = {name: point.pop(name) for name in ("mla_dtype", "kv_cache_dtype")}
    series = SeriesKey(
        "perfdb", TRITON.version(), "H100", "generation_mla", "triton", "graph_cold", tuple(labels.items())
    )
    default = TRITON.default_config(point | labels, find_device("H100"))
    lines = []
    for splits, latency in latency_by_splits.items():
        config = default | ({"num_kv_splits": splits} if splits else {})
        lines.append(
            dump_record(
                Record(str(splits), Run("run", {}), series, point, config, bool(splits), "ok", latency)
            )
        )
    return b"".join(lines)


def test_trials_recommend_and_never_predict(db):
    db.import_bytes(trial_file({None: 2.0, 4: 1.0, 8: 9.0}), "trials.jsonl")
    query = DECODE | {"device": "H100", "num_heads": 16, "batch_size": 8, "isl": 4096}
    found = db.recommend(**query)
    assert (found.config["num_kv_splits"], found.source, found.latency_ms, found.speedup) == (
        4,
        "measured",
        1,
        2,
    )
    assert db.predict(**query).latency_ms == pytest.approx(2)
    assert db.measurements()["latency"].tolist() == [2]
    assert db.recommend(**query | {"batch_size": 2048}).source == "default"
