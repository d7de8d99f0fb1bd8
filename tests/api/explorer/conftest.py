"""One database, one server and one page for the explorer's tests."""

import pandas as pd
import pytest

from perfdb.connections.opening import open_database
from tests.plot.test_plot import trial_records
from tests.support import made_up
from tests.support.browser import HOSTILE, Explorer, chromium
from tests.support.samples import CONTEXT_CSV, METAX_JSON, ROOT, read_table, sample_rows
from tests.support.servers import serving_in_thread


def gemm_rows(gemm_dtype, scale=1, **series):
    rows = made_up.rows("gemm", scale, **series)
    return rows[rows["gemm_dtype"] == "bfloat16"].assign(gemm_dtype=gemm_dtype)


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """vLLM can serve on an H200 and, half as fast, on an H100. TRTLLM has GEMMs of other types.

    A user's op has a label `m`, which is a size of gemm.
    """
    dense = ("gemm", "context_attention", "generation_attention")
    frames = [
        made_up.rows(op, scale, device=gpu) for op in dense for gpu, scale in (("H200", 1), ("H100", 2))
    ]
    frames += [gemm_rows(dtype, framework="TRTLLM", version="2.0") for dtype in ("fp8", "nvfp4", "int8")]
    frames += [gemm_rows("nvfp4"), gemm_rows("fp8", version="0.9")]
    frames += [gemm_rows("nvfp4", 8, framework="wide").query("n > 256")]
    prefill = read_table(CONTEXT_CSV).query("num_heads <= 4")
    frames += [prefill, sample_rows(device=HOSTILE, kernel_source=HOSTILE)]
    frames += [sample_rows(device="H200", step=255, mla_dtype="bfloat16")]
    frames += [
        pd.DataFrame(
            {"op_name": "mine", "device": "H200", "framework": "x", "version": "1", "kernel_source": "k"}
            | {"m": "wide", "tokens": [1, 2], "latency": 1.0}
        )
    ]
    with open_database(f"sqlite:///{tmp_path_factory.mktemp('explorer')}/perf.db") as db:
        for frame in frames:
            db.import_frame(frame)
        db.import_bytes(trial_records(), "trials.jsonl")
        db.import_file(ROOT / "data" / "measured" / "h100_moe_trials.jsonl.gz")
        db.import_file(METAX_JSON)
        db.import_file(ROOT / "data" / "rpa_tuned_block_sizes.csv")
        yield db


@pytest.fixture(scope="package")
def shared_explorer(stored):
    with serving_in_thread(stored) as address, chromium() as browser:
        yield Explorer(browser, address)


@pytest.fixture
def explorer(shared_explorer):
    """Fails the test on a script's error, a dialog, or a request to any other host."""
    yield shared_explorer
    assert not shared_explorer.reset()


@pytest.fixture
def page(explorer):
    return explorer.page
