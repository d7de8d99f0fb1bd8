import shutil

import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError
from tests.support import made_up

REPLICA = {"model": "Qwen3-32B", "framework": "vllm", "tp_size": 2}
LOAD = {"isl": 1000, "osl": 20}
QUERY = REPLICA | LOAD | {"batch_size": 4}


def width(estimate):
    return estimate.tpot_high_ms / estimate.tpot_low_ms


def says(answer, words):
    return any(words in warning for warning in answer.warnings)


@pytest.fixture
def copy(tables, tables_url, tmp_path):
    """Of the H200's tables, with their models."""
    tables.estimate(**QUERY, device="H200")
    shutil.copytree(tables_url.removeprefix("sqlite:///").removesuffix("perf.db"), tmp_path / "copy")
    with perfdb.connect(f"sqlite:///{tmp_path}/copy/perf.db") as db:
        yield db


def test_an_estimate_borrows_says_so_and_widens(tables):
    own = tables.estimate(**QUERY, device="H200")
    assert tables.estimate(**QUERY, device="H200", borrow=True) == own
    with pytest.raises(PerfDBError, match="borrow=True"):
        tables.estimate(**QUERY, device="H100")
    near, far = (tables.estimate(**QUERY, device=name, borrow=True) for name in ("H100", "L40S"))
    assert 1.1 < near.tpot_ms / own.tpot_ms < 4800 / 3350 < far.tpot_ms / own.tpot_ms
    assert width(own) < width(near) < width(far)
    assert says(near, "borrowed from NVIDIA H200") and says(far, "near relative")
    parts = [part for part in near.breakdown if part.op_name]
    assert {(part.source, part.series["device"]) for part in parts} == {("borrowed", "NVIDIA H100 80GB HBM3")}
    assert tables.estimate(**near.deployment) == near


def test_a_described_twin_gets_the_latency_of_its_lender(tables):
    twin = tables.estimate(**QUERY, device={"name": "Twin", "like": "H200"}, borrow=True)
    assert twin.tpot_ms == pytest.approx(tables.estimate(**QUERY, device="H200").tpot_ms)


def test_no_gpu_lends_to_a_tpu(tables):
    with pytest.raises(PerfDBError, match="no other TPU can lend"):
        tables.estimate(**QUERY, device="TPU v5p", borrow=True)


def test_weights_without_hardware_are_widened_and_not_borrowed(tables):
    found = tables.estimate(**QUERY, device="A100", gemm_dtype="fp8_block", borrow=True)
    assert {part.series["gemm_dtype"] for part in found.breakdown if part.op_name == "gemm"} == {"bfloat16"}
    assert says(found, "stand in")


def test_a_few_own_rows_correct_a_borrowed_table(copy):
    def gemm_ms():
        found = copy.estimate(**QUERY, device="H200 NVL", borrow=True)
        assert says(found, "few or no vllm rows of gemm")
        return sum(p.latency_ms for p in found.breakdown if (p.step, p.op_name) == ("decode", "gemm"))

    before_ms = gemm_ms()
    rows = made_up.rows("gemm", scale=1.5, device="H200 NVL").query("gemm_dtype == 'bfloat16' and m == 1")
    copy.import_frame(rows)
    assert 1.25 < gemm_ms() / before_ms < 1.6


def test_an_outlier_never_takes_a_tables_place_in_an_estimate(copy):
    before_ms = copy.estimate(**QUERY, device="H200").tpot_ms
    row = dict(made_up.rows("gemm").iloc[0])
    copy.import_frame(pd.DataFrame([row | {"timing": "graph_chained"}, row | {"version": "99"}]))
    assert copy.estimate(**QUERY, device="H200").tpot_ms == before_ms


def test_what_borrows_is_never_validated(tables):
    load = LOAD | {"requests_per_s": 2, "num_requests": 20, "borrow": True}
    plan = tables.plan(**REPLICA | load, device="H200,H100", mode="aggregated", max_ttft_ms=2000)
    kinds = {(each.device, each.borrowed, "borrowed tables" in each.unchecked) for each in plan.options}
    assert kinds == {("NVIDIA H200", False, False), ("NVIDIA H100 80GB HBM3", True, True)}
    assert says(plan, "borrowed from NVIDIA H200")
    run = tables.simulate(**next(each for each in plan.options if each.borrowed).query)
    assert (run.validated, run.deployment["borrow"]) == (False, True)


def test_a_calibration_can_rest_on_borrowed_tables(copy):
    deployment = REPLICA | {"device": "H100", "borrow": True}
    load = LOAD | {"requests_per_s": 2, "num_requests": 12}
    measured = copy.simulate(**deployment | load).requests[["arrival_s", "isl", "osl", "ttft_ms", "tpot_ms"]]
    measured[["ttft_ms", "tpot_ms"]] *= 1.3
    fitted = copy.calibrate(**deployment, name="h100", results=[measured])
    assert fitted.error_after_pct < fitted.error_before_pct / 2
    assert not copy.simulate(**deployment | load, calibration="h100").validated
