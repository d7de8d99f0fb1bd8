"""On the CPU, torch is timed by the host's clock, and Triton's kernels are only compiled or interpreted."""

import importlib
import os
from typing import Any

import torch

from perfdb.collect.runtimes.host import HostRuntime
from perfdb.core.devices import Device


class CpuRuntime(HostRuntime):
    def provenance(self) -> dict[str, Any]:
        return {"torch": str(torch.__version__), "threads": torch.get_num_threads()}

    def classify(self, error: Exception) -> str | None:
        return "out_of_memory" if "can't allocate memory" in str(error) else None


class TritonCompiler(CpuRuntime):
    def __init__(self) -> None:
        super().__init__()
        os.environ.pop("TRITON_INTERPRET", None)  # which Triton reads as it is imported
        import triton

        self.timings, self._compile_error = (), triton.TritonError

    def classify(self, error: Exception) -> str | None:
        return "compile_error" if isinstance(error, self._compile_error) else super().classify(error)


def triton_interpreter() -> CpuRuntime:
    os.environ["TRITON_INTERPRET"] = "1"  # which Triton reads as it is imported
    importlib.import_module("triton")
    runtime = CpuRuntime()
    runtime.device, runtime.timings = Device("Triton's interpreter"), ()
    return runtime
