"""Running the real TPU compiler on a host that need not have a TPU."""

import importlib

from perfdb.collect.runtimes.tpu_common import OfflineRuntime


def start() -> OfflineRuntime:
    runtime = OfflineRuntime("TPU compiler")
    importlib.import_module("libtpu")  # jax can be installed without it
    return runtime
