"""What a user's function must do to pass the check, and the labels and inputs that it is given."""

import numpy as np
import pytest
import torch

import perfdb
from tests.support.own_op import DECLARATION, statuses, write_own_op

ARRAYS = {
    "numpy": lambda n: np.arange(1.0, n + 1),
    "torch": lambda n: torch.arange(1.0, n + 1),
    "fp8": lambda n: torch.arange(1.0, n + 1).to(torch.float8_e4m3fn),
    "whole": lambda n: torch.arange(1, n + 1),
}


def copying(inputs, reference=lambda x: x):
    return perfdb.declare_op("copying", sizes={"n": 8}, inputs=inputs, reference=reference, bytes="n")


@pytest.mark.parametrize("inputs", ARRAYS.values(), ids=ARRAYS)
def test_a_config_cannot_pass_on_the_output_that_the_last_one_left(inputs):
    kept = inputs(8)

    def into_one_buffer(x, count):
        kept[:count] = x[:count]
        return kept

    assert statuses(copying(inputs), into_one_buffer, {"count": [8, 7]}) == ["ok", "wrong_result"]


def test_a_sum_that_is_never_cleared_fails_and_padding_cleared_once_does_not():
    op = copying(ARRAYS["numpy"], lambda x: np.pad(x, (0, 2)))
    buffers = {True: np.zeros(10), False: np.zeros(10)}

    def padded(x, adds):
        buffers[adds][:8] = x + adds * buffers[adds][:8]
        return buffers[adds]

    assert statuses(op, padded, {"adds": [False, True]}) == ["ok", "wrong_result"]


def test_a_result_may_be_a_view_that_cannot_be_written():
    op = copying(lambda n: (torch.ones(n), np.ones(n)), lambda x, y: (x.repeat(2, 1), np.tile(y, (2, 1))))

    def views(x, y, rows):
        return x.expand(rows, -1), np.broadcast_to(y, (rows, len(y)))

    assert statuses(op, views, {"rows": 2}) == ["ok"]


def test_inputs_may_come_out_of_a_module_and_keep_their_strides():
    def strided(x, first):
        assert x.stride() == (first, 8)
        return x * 1

    assert statuses(copying(lambda n: torch.nn.Linear(n, 4).weight.t()), strided, {"first": 1}) == ["ok"]


def test_a_label_is_its_value_however_that_is_spelt(db, tmp_path):
    labels = '"dtype": "float32", "alpha": [0.5, 2.0], "eps": 1e-5, "bias": [True, False], "shift": [1, 0]'
    file = write_own_op(tmp_path, DECLARATION.replace('"dtype": "float32"', labels))
    [row] = db.collect(file, n=8, alpha="2", eps="0.00001", bias=False, shift=0).itertuples()
    assert (row.alpha, row.eps, row.bias, row.shift) == ("2.0", "1e-05", "False", "0")
    assert db.predict(op_name="double", n=8, alpha=2, eps="1e-5", shift="0.0").source == "measured"
    with pytest.raises(perfdb.PerfDBError, match="those that exist have 1e-05"):
        db.predict(op_name="double", n=8, eps="1e-6")
