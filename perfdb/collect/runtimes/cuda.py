"""Timing on an NVIDIA GPU with CUDA events."""

import dataclasses
import gc
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from perfdb.collect.runtimes import Runtime
from perfdb.collect.runtimes.cuda_chain import SustainedLoad, captured, head_start, timed
from perfdb.collect.runtimes.nvml import Sensors
from perfdb.core.devices import find_device
from perfdb.core.errors import PerfDBError
from perfdb.core.names import CHAINED
from perfdb.kernels.tensors import gpu_at

FLUSH_BYTES = 256 * 2**20  # twice the largest L2 of any GPU so far


class CudaRuntime(Runtime):
    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise PerfDBError("torch sees no CUDA GPU", "unsupported")
        import triton  # only now: once imported, it can no longer be switched to its interpreter

        self._triton = triton
        if triton.knobs.runtime.interpret:
            raise PerfDBError("TRITON_INTERPRET is set, and an interpreter's time is no GPU's", "unsupported")
        found = torch.cuda.get_device_properties(0)
        gpu: dict[str, Any] = gpu_at(torch.device("cuda"))._asdict()
        self._sensors = Sensors(str(found.uuid))
        self._name = self._sensors.device_name(found.name, found.multi_processor_count, found.total_memory)
        self.device = dataclasses.replace(find_device(self._name), **gpu)
        self.timings = ("graph_cold", "graph_warm", "eager", CHAINED)
        self._flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
        self._load = SustainedLoad()
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured

    def provenance(self) -> dict[str, Any]:
        return {
            **self._sensors.provenance(),
            "cuda": torch.version.cuda,
            "torch": str(torch.__version__),
            "triton": self._triton.__version__,
            "gpu": self._reported(),
        }

    def _reported(self) -> dict[str, Any]:
        """What the GPU says of itself, in the fields of a device's description."""
        found = torch.cuda.get_device_properties(0)
        reported = {"name": self._name, "memory_gib": round(found.total_memory / 2**30, 2)}
        return reported | self._sensors.bandwidth() | gpu_at(torch.device("cuda"))._asdict()

    def timer(self, call: Callable[[], Any], timing: str) -> Callable[[int], list[float]]:
        # Work queued ahead of a replay keeps the GPU busy while the host launches it, so that
        # the events see device time alone. Eager timing is meant to include the host.
        before: dict[str, Callable[[], Any]] = {
            "graph_cold": self._flush.zero_,
            "graph_warm": head_start,
            "eager": torch.cuda.synchronize,
        }
        run = call if timing == "eager" else captured(call).replay
        run()
        return partial(timed, run, before[timing])

    def chain_timer(self, new_call: Callable[[], Callable[[], Any]]) -> Callable[[int], list[float]]:
        return self._load.timer(new_call)

    def conditions(self) -> dict[str, Any]:
        return self._sensors.conditions()

    def classify(self, error: Exception) -> str | None:
        if isinstance(error, torch.OutOfMemoryError):
            return "out_of_memory"
        return "compile_error" if isinstance(error, self._triton.TritonError) else None

    def recover(self) -> bool:
        self._load.release()
        gc.collect()
        try:
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        except RuntimeError:  # a CUDA fault stays with the context
            return False
        return True
