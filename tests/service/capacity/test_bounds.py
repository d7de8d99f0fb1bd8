"""Queries whose fields are all within their limits, but whose work is not. No test here reads a clock."""

import pytest

from perfdb import PerfDBError
from perfdb.serving.engines.scheduling import scheduler
from perfdb.serving.models.architectures.builtin import BUILT_IN
from perfdb.serving.simulator import prefixes, work
from perfdb.serving.simulator.server import Server
from tests.support import made_up

SERVER = {"model": "Llama-3.1-8B", "device": "H200", "framework": "vllm"}
ENDLESS = BUILT_IN["meta-llama/Llama-3.1-8B"] | {"max_position_embeddings": 2 * 10**8}
HUGE = {"max_num_seqs": 10**7, "max_num_batched_tokens": 10**7, "kv_cache_tokens": 2 * 10**9}
FOUR = {"isl": 1, "osl": 10**8, "concurrency": 4, "num_requests": 4, "max_num_batched_tokens": 2}
FOUR |= {"kv_cache_tokens": 15 * 10**7, "model": ENDLESS}
RANKS = {"model": "Qwen3-30B-A3B", "attention_dp_size": 128, "isl": 10, "osl": 10, "requests_per_s": 9}
CRUMBS = {"max_num_batched_tokens": 2}
RESULT = {
    "completed": 8000,
    "total_input_tokens": 4 * 10**6,
    "total_output_tokens": 16_000,
    "median_ttft_ms": 9,
}


@pytest.fixture
def wakings(monkeypatch):
    """Fails the test if its servers wake more often than `wakings.most`."""
    wake = Server.wake

    def counted(server):
        counted.most -= 1
        assert counted.most >= 0
        return wake(server)

    counted.most = 1000
    monkeypatch.setattr(Server, "wake", counted)
    return counted


@pytest.mark.parametrize(
    ("call", "query", "message"),
    [
        ("estimate", HUGE | {"isl": 1, "osl": 1, "batch_size": 10**7}, "lower batch_size"),
        ("simulate", FOUR, "recomputed after a preemption"),
        ("simulate", FOUR | {"prefix_caching": False, "block_size": 1}, "recomputed after a preemption"),
        ("simulate", FOUR | {"isl": 10**6, "osl": 10**7}, "limit of 201,024"),
        ("simulate", RANKS | {"num_requests": 700_000}, "attention ranks"),
        (
            "plan",
            CRUMBS | {"isl": 2000, "osl": 10, "requests_per_s": 0.01, "tp_size": 1},
            "steps of 2 tokens",
        ),
        (
            "plan",
            {"isl": 9, "osl": 9, "device": "H100,H200,A100", "framework": list("abcdefghijklmnopqrstuv")},
            "64",
        ),
        ("calibrate", CRUMBS | {"name": "slow", "results": [RESULT]}, "steps of 2 tokens"),
        ("calibrate", {"name": "slow", "results": [RESULT] * 9}, "give fewer runs"),
    ],
)
def test_too_much_work_is_refused_at_once(tables, wakings, call, query, message):
    with pytest.raises(PerfDBError, match=message) as refusal:
        getattr(tables, call)(**SERVER | query)
    assert refusal.value.code == "too_large"


def test_a_storm_of_preemptions_is_refused_long_before_the_limit(tables, wakings, monkeypatch):
    monkeypatch.setattr(work, "MAX_BATCHES", 50_000)
    storm = {"isl": 1, "osl": 20_000, "concurrency": 50, "kv_cache_tokens": 40_000, "prefix_caching": False}
    wakings.most = 5000
    with pytest.raises(PerfDBError, match="over 50,000 batches"):
        tables.simulate(**SERVER, **storm, max_num_batched_tokens=64)


def test_a_load_within_the_limit_is_never_refused_on_its_pace(tables, monkeypatch):
    monkeypatch.setattr(work, "MAX_BATCHES", 5000)
    for load in ({"requests_per_s": 10}, {"concurrency": 1000}):
        assert (
            tables.simulate(**SERVER, **load, isl=900, osl=90, range_ratio=0.1, num_requests=1000).completed
            == 1000
        )


def test_the_simulations_of_a_plan_share_a_limit(tables, monkeypatch):
    monkeypatch.setattr(work, "MAX_CALL_BATCHES", 3000)
    with pytest.raises(PerfDBError, match="over 3,000 batches in all"):
        tables.plan(**SERVER, isl=2000, osl=100, requests_per_s=40, max_ttft_p99_ms=300, tp_size=1)


def test_a_scheduler_s_scans_are_bounded(db, monkeypatch):
    for op_name in ("gemm", "context_attention", "generation_attention"):
        db.import_frame(made_up.rows(op_name, framework="sglang", version="0.5.14"))
    monkeypatch.setattr(scheduler, "MAX_SCANNED_REQUESTS", 10_000)
    crowd = {"isl": 1, "osl": 8000, "concurrency": 2000, "num_requests": 2000, "max_num_seqs": 2000}
    with pytest.raises(PerfDBError, match="lower max_num_seqs"):
        db.simulate(**SERVER | {"framework": "sglang"}, **crowd, kv_cache_tokens=10**7)


def test_prefixes_of_too_many_lengths_are_refused(tables, wakings, monkeypatch):
    monkeypatch.setattr(prefixes, "MAX_SHARED_SPANS", 10_000)
    with pytest.raises(PerfDBError, match="too many different lengths"):
        tables.simulate(
            **SERVER, isl=9000, osl=2, prefix_len=9000, range_ratio=0.1, block_size=1, requests_per_s=1
        )
