"""Capturing a CUDA graph."""

import pytest
import torch

import perfdb


@pytest.mark.gpu
def test_a_function_that_waits_for_the_gpu_is_told_of_eager_timing_and_harms_no_other(db):
    op = perfdb.declare_op(
        "double",
        sizes={"n": [8, 16]},
        inputs=lambda n, device: torch.randn(n, device=device),
        reference=lambda x: x + x,
    )

    @perfdb.implementation(op, platforms="cuda")
    def waits_once(x):
        if len(x) == 8:
            x.sum().item()
        return 2 * x

    rows = db.collect(waits_once)
    assert rows["status"].tolist() == ["error", "ok"]
    assert "--timing eager" in rows["error"][0] and "(test_cuda_common.py, line 21)" in rows["error"][0]
