"""The TPU's compiler and interpreter run on any host. Nothing here loads jax until it is called."""

import importlib
import os
from importlib import metadata
from typing import Any

import platformdirs

from perfdb.collect.runtimes import Runtime
from perfdb.core.devices import Device
from perfdb.kernels.rpa.blocks import INTERPRETER

# Off a TPU host, libtpu would ask the cloud's metadata server for these facts. One accelerator type serves
# every topology, and nothing listens on the discard port.
OFFLINE = {
    "JAX_PLATFORMS": "cpu",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v6e-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "TPU_NAME": "local",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "GCE_METADATA_IP": "127.0.0.1:9",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}
COMPILER_ERRORS = ("MosaicError", "LoweringException", "VerificationError")


class JaxRuntime(Runtime):
    def provenance(self) -> dict[str, Any]:
        found = (next(iter(metadata.distributions(name=name)), None) for name in ("jax", "jaxlib", "libtpu"))
        return {package.name: package.version for package in found if package}

    def classify(self, error: Exception) -> str | None:
        if "RESOURCE_EXHAUSTED" in str(error):  # of VMEM, SMEM or HBM; the message says which
            return "out_of_memory"
        if type(error).__name__ in COMPILER_ERRORS:
            return "compile_error"
        return "unsupported" if str(error).startswith("Not implemented") else None


class OfflineRuntime(JaxRuntime):
    """jax on the CPU, kept off the network and off any TPU. It times nothing."""

    def __init__(self, name: str) -> None:
        logs = platformdirs.user_log_path("perfdb", ensure_exists=True)
        os.environ |= OFFLINE | {"TPU_LOG_DIR": str(logs)}
        import jax

        jax.config.update("jax_platforms", "cpu")  # looking for a TPU may have imported it already
        self.device = Device(name)

    def recover(self) -> bool:
        from jax.experimental.pallas import tpu as pltpu

        pltpu.reset_tpu_interpret_mode_state()
        return True


def tpu_compiler() -> OfflineRuntime:
    runtime = OfflineRuntime("TPU compiler")
    importlib.import_module("libtpu")  # jax can be installed without it
    return runtime


def tpu_interpreter() -> OfflineRuntime:
    return OfflineRuntime(INTERPRETER)
