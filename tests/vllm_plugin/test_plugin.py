"""What the plugin does before it is chosen, what it refuses, and where its configs come from."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from benchmarks.vllm_servers import write_entry_points
from perfdb.core.devices import find_device
from perfdb.kernels.mla.latent_config import HOPPER, NARROW, revision
from perfdb.ops.shared.fields import gpu_of
from perfdb.vllm_plugin.configs import TUNED_KV_LEN, Decodes, recommended
from perfdb.vllm_plugin.refusals import Setup, refusals
from tests.support.recorded import OURS, recorded, store
from tests.support.samples import ROOT

H100 = Setup(sm_version=90, head_size=576, dtype="bfloat16")
DECODES = Decodes(
    "NVIDIA H100 80GB HBM3", gpu_of(find_device("H100")), 16, 64, "bfloat16", "bfloat16", 10**5, 1
)
DEFAULT, FEWER_SPLITS = HOPPER._replace(num_kv_splits=9), HOPPER._replace(num_kv_splits=4)  # at a batch of 16


def test_loading_the_entry_point_imports_nothing_else(tmp_path):
    script = """
import sys
from importlib.metadata import entry_points
points, before = entry_points(group="vllm.general_plugins"), set(sys.modules)
print(points["perfdb"].load().__name__, *sorted(set(sys.modules) - before))
"""
    environment = {"PYTHONPATH": f"{ROOT}:{write_entry_points(tmp_path)}"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == ["register", "perfdb", "perfdb.vllm_plugin"]


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"kv_cache_dtype": "fp8", "sm_version": 89},
        {"kv_cache_dtype": "bfloat16", "sm_version": 80},
        {"calculate_kv_scales": True},
    ],
)
def test_it_serves(change):
    assert refusals(H100._replace(**change)) == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"use_mla": False, "head_size": 128}, "only MLA layers"),
        ({"use_sparse": True}, "sparse"),
        ({"head_size": 320}, "576, not 320"),
        ({"dtype": "float32"}, "not float32"),
        ({"sm_version": 75}, "Ampere or later"),
        ({"sm_version": None}, "NVIDIA"),
        ({"sm_version": 86, "kv_cache_dtype": "fp8_e4m3"}, "FP8 cache only on Ada"),
        ({"kv_cache_dtype": "fp8", "calculate_kv_scales": True}, "--calculate-kv-scales"),
        ({"kv_cache_dtype": "fp8_ds_mla"}, "not fp8_ds_mla"),
        ({"kv_cache_dtype": "float16"}, "not float16"),
        ({"decode_context_parallel_size": 2}, "context parallelism"),
        ({"prefill_context_parallel_size": 2}, "context parallelism"),
        ({"use_batch_invariant": True}, "VLLM_BATCH_INVARIANT"),
    ],
)
def test_it_refuses_with_the_cause(change, cause):
    [reason] = refusals(H100._replace(**change))
    assert cause in reason


@pytest.fixture
def configs_at(monkeypatch):
    def ask(url):
        monkeypatch.setenv("PERFDB_URL", url)
        return recommended.__wrapped__(DECODES)

    return ask


def store_trials(db, winner, version):
    """Made-up latencies at one shape, in which `winner` takes half the default's time."""
    trial = next(record for record in recorded(OURS) if record.is_trial)
    shape = {
        "num_heads": 16,
        "batch_size": 16,
        "isl": TUNED_KV_LEN,
        "step": 0,
        "tp_size": 1,
        "page_size": 64,
        "query_len": 1,
    }
    trial = replace(trial, shape=shape, series=replace(trial.series, version=version))
    timings = [(DEFAULT, 0.2), (winner, 0.1)] * 3
    store(db, [replace(trial, config=config._asdict(), latency_ms=ms) for config, ms in timings])


def test_a_batch_takes_the_winner_at_or_below_it_and_nothing_is_written(
    db, migrated_url, tmp_path, configs_at
):
    store_trials(db, FEWER_SPLITS, revision())
    db.close()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    configs = configs_at(migrated_url)
    assert [configs.at(16, 1), configs.at(23, 1), configs.at(16, 2), configs.at(1024, 1)] == [
        FEWER_SPLITS
    ] * 2 + [None] * 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("winner", "version"), [(NARROW[0]._replace(num_kv_splits=9), revision()), (FEWER_SPLITS, "1")]
)
def test_a_narrower_tile_or_another_revision_is_passed_over(db, migrated_url, configs_at, winner, version):
    store_trials(db, winner, version)
    configs = configs_at(migrated_url)
    assert configs.at(16, 1) is None
    assert "has no trials" in configs.origin


@pytest.mark.parametrize("is_named", [False, True])
def test_a_missing_database_is_not_created(tmp_path, monkeypatch, sqlite_url, configs_at, is_named):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    configs = configs_at(sqlite_url if is_named else "")
    assert (configs.by_step, list(tmp_path.iterdir())) == ({}, [])
    assert "no database" in configs.origin


def test_an_old_database_is_not_migrated(tmp_path, sqlite_url, configs_at):
    with closing(sqlite3.connect(tmp_path / "perf.db")) as old:
        old.executescript((ROOT / "tests/frozen/schema-0003.sqlite.sql").read_text())
    before = (tmp_path / "perf.db").read_bytes()
    assert "does not have schema" in configs_at(sqlite_url).origin
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_it_starts_without_sqlalchemy(monkeypatch, sqlite_url, configs_at):
    for name in ("connections.local", "store.store", "store.engine"):
        monkeypatch.delitem(sys.modules, f"perfdb.{name}")
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    assert configs_at(sqlite_url).origin.startswith("default configs: import of sqlalchemy")
