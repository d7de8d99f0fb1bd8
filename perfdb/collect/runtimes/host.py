"""Timing by the host's clock, for an implementation that needs neither an accelerator nor torch."""

import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from perfdb.core.devices import Device


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*:(.+)$", info.read_text(), re.MULTILINE) if info.exists() else None
    return " ".join(found[1].split()) if found else f"{platform.processor() or platform.machine()} CPU"


class HostRuntime:
    def __init__(self) -> None:
        self.device = Device(cpu_name())
        self.timings: tuple[str, ...] = ("eager",)

    def provenance(self) -> dict[str, Any]:
        return {}

    def timer(self, call: Callable[[], Any], timing: str) -> Callable[[int], list[float]]:
        def once() -> float:
            started = time.perf_counter()
            call()
            return (time.perf_counter() - started) * 1e3

        call()
        return lambda count: [once() for _ in range(count)]

    def conditions(self) -> dict[str, Any]:
        return {}

    def classify(self, error: Exception) -> str | None:
        return None

    def recover(self) -> bool:
        return True
