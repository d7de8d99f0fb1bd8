import sys

import numpy as np
import pytest
import torch

from perfdb.collect.jobs import WrongResultError
from perfdb.collect.own.outputs import relative_error
from perfdb.collect.worker.process import _refuse_false_timing
from perfdb.kernels.own.checking import checked_call

pytestmark = pytest.mark.parametrize("tensor", [np.array, torch.tensor])


def test_the_worst_row_of_any_tensor_counts(tensor):
    right = tensor([[3.0, 4.0], [30.0, -np.inf]])
    off = tensor([[3.0, 4.5], [30.0, -np.inf]])
    assert relative_error((right, {"a": right}), (right, {"a": right})) == 0
    assert relative_error((right, {"a": off}), (right, {"a": right})) == pytest.approx(0.1)
    assert np.isnan(relative_error((right, right * np.nan), (right, right)))


@pytest.mark.parametrize("wrong", [0, 50_000, 99_999])
def test_one_wrong_element_of_a_long_row_shows(tensor, wrong):
    output = np.ones(100_000)
    output[wrong] = 0
    assert relative_error(tensor(output), tensor(np.ones(100_000))) == pytest.approx(1 / 16)


def test_a_result_of_another_form_is_wrong(tensor):
    ids = tensor([1000, 2000])
    for output, message in [
        (tensor([1000, 2001]), "1 whole numbers differ"),
        (ids[:1], r"shape \(1,\), and the reference \(2,\)"),
        (None, "returned None"),
        ((ids,), "returned a tuple"),
    ]:
        with pytest.raises(WrongResultError, match=message):
            relative_error(output, ids)


def test_memory_that_a_kernel_leaves_unwritten_fails(tensor):
    output = checked_call(lambda: torch.empty_like(torch.ones(4)))
    assert output.isnan().all()
    assert np.isnan(relative_error(output, tensor([1.0] * 4)))


def test_work_on_the_cpu_is_not_timed_as_a_gpus(tensor, monkeypatch):
    monkeypatch.delitem(sys.modules, "triton.runtime.interpreter", raising=False)
    with pytest.raises(NotImplementedError, match="not on the GPU"):
        _refuse_false_timing((tensor([1.0]),), "cuda")
