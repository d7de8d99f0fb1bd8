from dataclasses import replace

import pytest

from perfdb.serving.deployment import Deployment
from perfdb.serving.models.architectures.builtin import BUILT_IN
from perfdb.serving.validated import _checked_replicas, _replica_features, unchecked
from perfdb.serving.workloads.workload import Metric, shared_start
from tests.support.engines import ONE_REQUEST, group_of
from tests.support.replicas import replica_of

SHARED = {"prefixes": (shared_start(0, 1),)}
CLOSED = {"concurrency": 1}


def reasons(engine="vllm", load=None, limits=(), replicas=1, **fields):
    group = replace(group_of(engine, **fields), count=replicas)
    deployment = Deployment("model", engine, None, group, None, "round_robin")
    return unchecked(deployment, replace(ONE_REQUEST, **load or {}), limits)


@pytest.mark.parametrize(
    "query",
    [
        {"tp_size": 8, "load": SHARED, "limits": [Metric("ttft_ms", 90), Metric("tpot_ms", None)]},
        {"model": "Qwen3-30B-A3B"},
        {"model": "Qwen3.5-27B", "load": SHARED},  # its prefix cache is off, as in the recording
        {"engine": "sglang", "model": "DeepSeek-V3", "device": "H200", "tp_size": 8, "load": CLOSED},
        {"engine": "trtllm", "engine_version": "1.3.0rc20", "load": CLOSED},
    ],
)
def test_what_real_runs_had_is_validated(query):
    assert reasons(**query) == []


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ({"device": "A100"}, "vllm on NVIDIA A100"),
        ({"model": "gemma-3-27b-it"}, "such a model"),
        ({"model": "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"}, "Mamba"),
        ({"model": "DeepSeek-V3.2", "device": "B200", "tp_size": 8}, "sparse attention"),
        ({"model": "Qwen3.5-27B", "tp_size": 2}, "such a model"),
        ({"gemm_dtype": "w4a16"}, "int4_wo weights"),
        ({"pp_size": 2}, "a pipeline"),
        ({"replicas": 2}, "round_robin router"),
        ({"speculative_tokens": 2}, "speculative decoding"),
        ({"engine_version": "0.36.0"}, "vllm 0.36.0"),
        ({"limits": [Metric("ttft_ms", 99.9)]}, "p99.9 TTFT"),
        ({"limits": [Metric("tpot_ms", 99)]}, "p99 TPOT"),
        ({"limits": [Metric("itl_ms", 99.9)]}, "p99.9 ITL"),
        ({"model": "Qwen3.5-27B", "prefix_caching": True, "load": SHARED}, "prefix hits in Gated DeltaNet"),
        ({"engine": "sglang"}, "an open loop"),
        ({"load": {"isl": ONE_REQUEST.isl * 50_000}}, "prompts of over 19,000"),
    ],
)
def test_each_thing_that_no_run_had_is_named(query, reason):
    [found] = reasons(**query)
    assert reason in found


def test_the_list_spells_features_as_models_have_them():
    known = {
        feature for name in BUILT_IN for feature in _replica_features(replica_of(name, 1, 2, cache="fp8"))
    }
    assert {feature for checked in _checked_replicas() for feature in checked.features} <= known
