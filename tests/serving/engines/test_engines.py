import pytest

from perfdb.core.devices import find_device
from perfdb.serving.engines.registry import ENGINES
from perfdb.serving.engines.validated import is_validated
from perfdb.serving.models.parallelism import Parallelism
from tests.support.engines import defaults


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (defaults("vllm", "A100", "0.19.0"), (2048, 256, 16)),
        (defaults("vllm", "L40S", "nightly"), (2048, 256, 16)),
        (defaults("vllm", "H100", "0.35.0rc1"), (8192, 1024, 64)),
        (defaults("vllm", "B200", "0.24.0"), (16384, 1024, 16)),
        (defaults("sglang", "L40S"), (4096, 2048, 1)),
        (defaults("sglang", "H200", attention_dp_size=8), (1024, 2048, 1)),
        (defaults("trtllm", "B200"), (8192, 2048, 32)),
    ],
)
def test_defaults_follow_the_engine_its_version_and_the_gpu(found, expected):
    assert (found.max_num_batched_tokens, found.max_num_seqs, found.block_size) == expected


def test_graphs_pad_as_each_engine_does():
    padded = {engine: [defaults(engine).padded(n) for n in (1, 3, 9, 250, 257)] for engine in ENGINES}
    assert padded == {
        "vllm": [1, 4, 16, 256, 272],
        "sglang": [1, 4, 12, 256, 272],
        "trtllm": [1, 3, 9, 250, 257],
    }


@pytest.mark.parametrize(
    ("device", "framework", "mode", "sizes", "expected"),
    [
        ("H200", "sglang", "aggregated", {"tp_size": 8}, True),
        ("A100", "vllm", "aggregated", {}, False),
        ("B300", "trtllm", "aggregated", {}, False),
        ("H100", "torch", "aggregated", {}, False),
        ("H100", "vllm", "disaggregated", {}, False),
        ("H100", "vllm", "aggregated", {"pp_size": 2}, False),
        ("H100", "vllm", "aggregated", {"attention_dp_size": 16}, False),
    ],
)
def test_only_what_real_runs_checked_is_validated(device, framework, mode, sizes, expected):
    assert is_validated(find_device(device), framework, mode, Parallelism(**sizes)) == expected
