"""A runtime times calls on one kind of device. It is started by the name of its platform."""

import pkgutil
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from perfdb.core.devices import Device

PLATFORMS = {
    "cuda": "cuda:CudaRuntime",
    "cpu": "cpu:CpuRuntime",
    "host": "host:HostRuntime",
    "tpu": "tpu:start",
    "triton_compiler": "cpu:TritonCompiler",
    "triton_interpreter": "cpu:triton_interpreter",
    "tpu_compiler": "tpu_common:tpu_compiler",
    "tpu_interpreter": "tpu_common:tpu_interpreter",
}


class Runtime:
    device: Device
    timings: tuple[str, ...] = ()  # the methods that it has, its default first

    def provenance(self) -> dict[str, Any]:
        """Return the driver and libraries in use."""
        return {}

    def timer(self, call: Callable[[], Any], timing: str) -> Callable[[int], list[float]]:
        """Return a function that times `call` n times, in milliseconds."""
        raise NotImplementedError(f"{self.device.name} has no timing")

    def conditions(self) -> dict[str, Any]:
        """Read clocks and the like, just after timing."""
        return {}

    def classify(self, error: Exception) -> str | None:
        """Return the failure status of an error that is particular to this platform."""
        return None

    def recover(self) -> bool:
        """Clean up after a failure. Return False if the process can no longer use the device."""
        return True


@runtime_checkable
class ChainingRuntime(Protocol):
    """A runtime that has the chained timing, for which one set of inputs is not enough."""

    def chain_timer(self, new_call: Callable[[], Callable[[], Any]]) -> Callable[[int], list[float]]:
        """As `timer`. Each `new_call()` gives the same call on inputs of its own."""


def start(platform: str) -> Runtime:
    """Raises PerfDBError or ImportError on a host that lacks the platform."""
    runtime: Runtime = pkgutil.resolve_name(f"{__name__}.{PLATFORMS[platform]}")()
    return runtime
