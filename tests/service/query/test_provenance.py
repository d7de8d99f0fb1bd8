"""NVIDIA's withdrawal of the L40S tables goes with every answer that rests on them."""

import pandas as pd
import pytest

import perfdb
from perfdb.core.provenance import L40S_WITHDRAWAL
from tests.support.samples import sample_rows

SHAPE = {"op_name": "context_mla", "num_heads": 128, "batch_size": 1, "isl": 20}
pytestmark = pytest.mark.filterwarnings("ignore::perfdb.PerfDBWarning")


def said(frame):
    return "".join(frame.attrs.get("warnings", ()))


def test_a_prediction_says_that_its_rows_were_withdrawn(url, any_db, cli):
    any_db.import_frame(pd.concat([sample_rows(), sample_rows(version="0.11.0")]))
    assert any_db.predict(**SHAPE).warnings[-1] == L40S_WITHDRAWAL
    assert L40S_WITHDRAWAL not in any_db.predict(**SHAPE, version="0.11.0").warnings
    flags = [f"--{name}={value}" for name, value in SHAPE.items()]
    assert "NVIDIA has withdrawn" in "".join(cli("--db", url, "predict", *flags)[1:])
    assert "NVIDIA has withdrawn" in cli("--db", url, "export")[2]


def test_every_kind_of_answer_says_so_through_a_server_too(db, server):
    db.import_frame(pd.concat([sample_rows(), sample_rows(version="0.11.0")]))
    queries = pd.DataFrame([SHAPE | {"version": version} for version in ("0.11.0", "0.12.0")])
    borrowing = SHAPE | {"device": "L4", "borrow": True}
    for each in (db, perfdb.connect(server)):
        assert f"for 1 of the queries, the first at index 1, {L40S_WITHDRAWAL}" in said(
            each.predict_frame(queries)
        )
        assert not said(each.predict_frame(queries.head(1)))
        assert L40S_WITHDRAWAL in each.predict(**borrowing).warnings
        assert L40S_WITHDRAWAL in said(each.predict_frame(pd.DataFrame([borrowing])))
        assert said(each.measurements(op_name="context_mla")) == L40S_WITHDRAWAL
        assert not said(each.measurements(version="0.11.0"))
    ranked = db.rank(**SHAPE).set_index("version")["warnings"]
    assert [L40S_WITHDRAWAL in ranked[version] for version in queries["version"]] == [False, True]
    assert L40S_WITHDRAWAL in said(db.compare(baseline="version=0.11.0", candidate="version=0.12.0"))
    assert L40S_WITHDRAWAL in said(db.regressions(baseline="0.11.0", candidate="0.12.0"))
    assert L40S_WITHDRAWAL in said(db.audit())
    assert not said(db.audit(version="0.11.0"))
