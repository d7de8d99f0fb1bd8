"""Checking a TPU kernel's numbers on the CPU."""

from perfdb.collect.runtimes.tpu_common import OfflineRuntime
from perfdb.kernels.rpa.blocks import INTERPRETER


def start() -> OfflineRuntime:
    return OfflineRuntime(INTERPRETER)
