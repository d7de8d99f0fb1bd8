import pytest

from perfdb.core.devices import find_device
from perfdb.serving.engines.validated import is_validated
from perfdb.serving.models.parallelism import Parallelism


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
