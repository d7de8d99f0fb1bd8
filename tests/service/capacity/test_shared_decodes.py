"""Decodes that share prefixes, and deployments that run perfdb's kernel. All the rows are made up."""

import sqlite3
from contextlib import ExitStack, closing

import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.serving.calibration.applying import differences
from perfdb.serving.cost.overheads import overheads_of
from perfdb.serving.describing import UNMEASURED_SHARING
from perfdb.serving.models.architectures.builtin import BUILT_IN
from tests.support import made_up
from tests.support.replicas import DEEPSEEK
from tests.support.sharing import bundling_ms, rows_of

SERVER = {"model": "DeepSeek-V3", "device": "H200", "framework": "vllm", "tp_size": 8}
OURS = SERVER | {"attention_backend": "perfdb"}
LAYERS, LOAD = 61, {"isl": 20_000, "osl": 400, "concurrency": 32, "num_requests": 32}
ROWS = rows_of("shared", framework="perfdb", device="H200")
UNSHARED_ROWS = ROWS[ROWS["prefix_len"] == 0]


@pytest.fixture(scope="module")
def connect(tables_url, tmp_path_factory):
    def with_rows(rows):
        path = tmp_path_factory.mktemp("sharing") / "perf.db"
        with closing(sqlite3.connect(tables_url.removeprefix("sqlite:///"))) as source:
            source.execute("VACUUM INTO ?", [str(path)])
        db = stack.enter_context(perfdb.connect(f"sqlite:///{path}"))
        db.import_frame(rows)
        return db

    with ExitStack() as stack:
        yield with_rows


@pytest.fixture(scope="module")
def measured(connect):
    return connect(ROWS)


@pytest.mark.parametrize("num_prefixes", [1, 4])
def test_a_step_saves_what_the_kernel_s_rows_do(measured, num_prefixes):
    load = LOAD | {"prefix_len": 18_000, "num_prefixes": num_prefixes}
    runs = [measured.simulate(**OURS | each, record_steps=True) for each in (LOAD | {"isl": 2000}, load)]
    short, shared = (run.steps.query("decodes == 32")["latency_ms"].median() for run in runs)
    shape = {"num_heads": 16, "batch_size": 32, "step": 200, "prefix_len": 0, "num_prefixes": 1}
    calls = LAYERS * overheads_of("vllm").attention_scale
    rest_ms = short - calls * bundling_ms(shape | {"isl": 2000})
    assert shared - rest_ms == pytest.approx(calls * bundling_ms(shape | load), rel=0.1)
    assert UNMEASURED_SHARING.format(dtype="bfloat16") not in runs[1].warnings
    assert "vllm with perfdb's decode" in runs[1].unchecked


def test_without_shared_rows_it_gains_as_any_kernel_does_and_says_so(connect, measured):
    db, load = connect(UNSHARED_ROWS), LOAD | {"prefix_len": 18_000}
    run = db.simulate(**OURS | load)
    assert UNMEASURED_SHARING.format(dtype="bfloat16") in run.warnings
    assert run.itl.p50_ms > 1.1 * measured.simulate(**OURS | load).itl.p50_ms
    assert db.simulate(**OURS | LOAD).tpot == measured.simulate(**OURS | LOAD).tpot


def test_shared_rows_that_one_type_of_cache_lacks_are_asked_for_by_that_type(connect):
    layers = (made_up.rows(f"mla_{phase}_module") for phase in ("context", "generation"))
    db = connect(pd.concat([ROWS, pd.concat([UNSHARED_ROWS, *layers]).assign(kv_cache_dtype="fp8")]))
    run = db.simulate(**OURS | LOAD, prefix_len=18_000, kv_cache_dtype="fp8")
    (warning,) = (each for each in run.warnings if "share prefixes" in each)
    assert "with kv_cache_dtype fp8 share" in warning and "--kv-cache-dtype fp8 --sweep shared" in warning


def test_the_engine_s_own_kernel_never_gains_from_perfdb_s_shared_rows(connect):
    """With no tables of whole layers, perfdb's rows stand in for the engine's."""
    prefill = made_up.rows("mla_context_module").drop(columns="gemm_type").assign(op_name="context_mla")
    query = SERVER | LOAD | {"prefix_len": 18_000, "model": BUILT_IN[DEEPSEEK] | {"q_lora_rank": 1024}}
    first, second = (connect(pd.concat([prefill, rows])).simulate(**query) for rows in (ROWS, UNSHARED_ROWS))
    assert any("those of perfdb 1 (bundling) stand in" in warning for warning in first.warnings)
    assert first.tpot == second.tpot


def test_only_decodes_attention_changes_with_the_back_end(measured):
    usual, ours = (measured.estimate(**query, isl=64, osl=8, batch_size=1) for query in (SERVER, OURS))
    assert ours.ttft_ms == pytest.approx(usual.ttft_ms, rel=1e-3)
    assert ours.tpot_ms == pytest.approx(usual.tpot_ms, abs=LAYERS * 0.005)  # half of a launch
    assert ours.deployment == usual.deployment | {"attention_backend": "perfdb"}
    assert differences(usual.deployment, ours.deployment) == ["attention_backend"]
    assert not differences(usual.deployment, usual.deployment | {"attention_backend": "auto"})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"framework": "sglang"}, "SGLang cannot run perfdb's decode"),
        ({"model": "Llama-3.1-8B"}, "dense latent attention"),
        ({"model": "DeepSeek-V3.2"}, "dense latent attention"),
        ({"device": "MI300X"}, "an NVIDIA GPU"),
        ({"device": "A100", "kv_cache_dtype": "fp8"}, "Ada, Hopper or later"),
        ({"block_size": 8}, "multiple of 16"),
        ({"engine_version": "0.23.1"}, "vLLM 0.24.0 or later, not 0.23.1; give such an engine_version"),
        ({"attention_backend": "flashmla"}, "attention_backend.*perfdb"),
        ({}, "perfdb collect generation_mla --impl triton"),
    ],
)
def test_what_cannot_run_it_is_refused(tables, fields, message):
    with pytest.raises(PerfDBError, match=message):
        tables.simulate(**OURS | LOAD | fields)
