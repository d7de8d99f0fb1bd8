"""Timing by the host's clock, for an implementation that needs neither an accelerator nor torch."""

import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from perfdb.collect.runtimes import Runtime
from perfdb.core.devices import Device


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*:(.+)$", info.read_text(), re.MULTILINE) if info.exists() else None
    return " ".join(found[1].split()) if found else f"{platform.processor() or platform.machine()} CPU"


class HostRuntime(Runtime):
    def __init__(self) -> None:
        self.device = Device(cpu_name())
        self.timings = ("eager",)

    def timer(self, call: Callable[[], Any], timing: str) -> Callable[[int], list[float]]:
        def once() -> float:
            started = time.perf_counter()
            call()
            return (time.perf_counter() - started) * 1e3

        call()
        return lambda count: [once() for _ in range(count)]
