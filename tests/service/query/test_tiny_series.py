import pandas as pd
import pytest

from tests.support import made_up

SHAPE = {"m": 16, "n": 256, "k": 256}
ROWS = (
    made_up.rows("gemm").query("gemm_dtype == 'bfloat16'").assign(gemm_dtype="float16", timing="graph_warm")
)


@pytest.mark.parametrize(
    ("field", "value"),
    [("gemm_dtype", "bfloat16"), ("timing", "graph_cold"), ("version", "2.0"), ("kernel_source", "other")],
)
def test_a_default_that_picks_one_stray_row_says_so(db, field, value):
    db.import_frame(ROWS)
    query = {"op_name": "gemm", "m": 9, "n": 256, "k": 200}
    assert not any("only" in warning for warning in db.predict(**query).warnings)
    db.import_frame(pd.DataFrame([dict(ROWS.iloc[0]) | SHAPE | {"m": 8, field: value}]))
    usual = ROWS[field].iloc[0]
    expected = f"series of only 1 row answers ({field}={value}); one with {field}={usual} has 20 rows"
    assert any(expected in warning for warning in db.predict(**query).warnings)
    for named in (value, usual):
        assert not any("only" in warning for warning in db.predict(**query | {field: named}).warnings)


def test_a_stray_row_that_lends_is_told_of_too(db):
    db.import_frame(pd.concat([ROWS, ROWS.head(1).assign(gemm_dtype="bfloat16")]))
    found = db.predict(**SHAPE, op_name="gemm", device="H100", borrow=True)
    assert any("only 1 row answers (gemm_dtype=bfloat16)" in warning for warning in found.warnings)
