"""`profile`, against a server on loopback whose steps take a known time."""

import itertools
import threading
from contextlib import contextmanager

import httpx
import pytest

import perfdb
from perfdb import PerfDBError
from tests.support.inference_server import InferenceServer
from tests.support.servers import TOKEN

SERVER = {"model": "Llama-3.1-8B", "device": "TPU v6e", "framework": "vllm"}
# Steps are long beside a busy host's delays, and what so short a profile cannot find out is stated.
LIMITS = {"max_num_seqs": 8, "max_num_batched_tokens": 2048}
STEPS = {"step_ms": 20, "token_ms": 0.03, "max_model_len": 2048, "kv_cache_tokens": 64_000} | LIMITS
QUICK = {"name": "prod", "max_duration_s": 10, "overlap_scheduling": False} | LIMITS


@contextmanager
def other_client(url, tokens, pause_s):
    stop = threading.Event()

    def send():
        with httpx.Client(base_url=url) as client:
            for number in itertools.count():
                if stop.wait(pause_s):
                    return
                body = {"model": "served", "prompt": [number] * 2000, "max_tokens": tokens, "stream": True}
                client.post("/v1/completions", json=body)

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_a_profile_through_a_server_is_stored_and_stands_for_the_engine(server):
    with InferenceServer(**STEPS) as engine, perfdb.connect(server, token=TOKEN) as db:
        fit = db.profile(url=engine.url, block_size=32, **QUICK, **SERVER)
        run = db.simulate(calibration="prod", isl=1000, osl=30, concurrency=1, **SERVER)
    assert fit.prior == "roofline" and "the server has block_size=16, but 32 was given" in fit.warnings[0]
    assert {
        "engine_version": "0.24.0",
        "max_model_len": 2048,
        "block_size": 32,
    }.items() <= run.deployment.items()
    assert run.kv_cache_tokens == pytest.approx(64_000, rel=0.001)
    # The bounds leave room for a busy host. benchmarks/real_server.py measures the accuracy.
    assert run.tpot.mean_ms == pytest.approx(20, rel=0.3) and 40 < run.ttft.mean_ms < 90


@pytest.mark.parametrize(
    ("engine_name", "tokens", "pause_s"), [("vllm", 40, 0), (None, 1, 0.07)], ids=["by counters", "by stalls"]
)
def test_other_traffic_is_refused(db, engine_name, tokens, pause_s):
    with (
        InferenceServer(**STEPS, engine=engine_name) as engine,
        other_client(engine.url, tokens, pause_s),
        pytest.raises(PerfDBError, match="other traffic"),
    ):
        db.profile(url=engine.url, **QUICK, **SERVER)
    assert db.calibrations().empty


@pytest.mark.parametrize(
    ("mistake", "token", "cause"),
    [({"model": "Lama"}, TOKEN, "Lama"), ({"tp_size": 3}, TOKEN, "tp_size"), ({}, None, "token")],
    ids=["model", "split", "token"],
)
def test_a_mistake_is_refused_before_any_load(server, mistake, token, cause):
    with InferenceServer(**STEPS) as engine, perfdb.connect(server, token=token) as db:
        with pytest.raises(PerfDBError, match=cause):
            db.profile(url=engine.url, **QUICK, **SERVER | mistake)
        assert not engine.requests


def test_a_server_that_fails_stores_nothing(cli, sqlite_url):
    flags = [word for name, value in (QUICK | SERVER).items() for word in (f"--{name}", value)]
    with InferenceServer(**STEPS, fault=lambda body: 500 if len(body["prompt"]) > 7 else None) as engine:
        status, _, said = cli("--db", sqlite_url, "profile", engine.url, *flags)
    assert status == 1 and "HTTP 500" in said
    assert "prod" not in cli("--db", sqlite_url, "calibrations")[1]
