"""A user's op in two files. It needs no torch, so that its workers start at once."""

import perfdb
from perfdb.collect.jobs import Job
from perfdb.collect.own.finding import op_to_measure
from perfdb.collect.worker.process import Measurer
from tests.support.contract import smallest_point

KERNEL = """\
import time


def doubled(x, pause_ms):
    time.sleep(pause_ms / 1000)
    return 2 * x
"""
DECLARATION = """\
import numpy as np

import perfdb
from doubling import doubled

op = perfdb.declare_op(
    "double",
    sizes={"n": [8, 32]},
    labels={"dtype": "float32"},
    inputs=lambda n, dtype: np.arange(1, n + 1, dtype=dtype),
    reference=lambda x: x + x,
    flops="n",
    bytes="2 * n * itemsize(dtype)",
)


@perfdb.implementation(op, configs=lambda n: {"pause_ms": [6, 1]})
def sleepy(x, pause_ms):
    return doubled(x, pause_ms)
"""


def write_own_op(folder, declaration=DECLARATION, kernel=KERNEL):
    folder.mkdir(exist_ok=True)
    (folder / "doubling.py").write_text(kernel)
    (folder / "double.py").write_text(declaration)
    return folder / "double.py"


def statuses(op, function, configs):
    """Of checking each config in turn, in this process, as one worker would."""
    declared = perfdb.implementation(op, platforms="cpu", configs=configs)(function)
    measurable = op_to_measure(declared)
    measurer = Measurer(measurable.bench, measurable.bench.implementations[0])
    return [measurer.run(Job(smallest_point(measurable), each, None)).status for each in declared.configs]
