"""Timing on a TPU, by the profiler or by the host's clock. None of this has run on one."""

import logging
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax._src import hardware_utils

from perfdb.collect.runtimes.tpu_common import JaxRuntime
from perfdb.collect.sampling import FEWEST_SAMPLES, MAX_SAMPLES, TIME_CAP_S
from perfdb.core.devices import Device, find_device
from perfdb.core.errors import PerfDBError

# A TPU has no cache between HBM and the core, so every run of a compiled program is cold.
DEVICE_TIME, HOST_CLOCK = "graph_cold", "eager"
PROBE_CALLS = 3


class Events(NamedTuple):
    """Patterns that the whole name of a plane, of a line in it and of an event must match."""

    plane: str
    line: str
    name: str


# UNVERIFIED: no trace from a TPU has been read. A core's plane should have one event in this line for each
# program that it ran. The runtime tries this on a program of its own before it relies on it.
TPU_PROGRAMS = Events(r"/device:TPU:\d+", "XLA Modules", "jit_.*")


def durations_ms(profile: Any, wanted: Events) -> list[float]:
    """From the first line that has any, so that a program that two cores report is counted once."""
    planes = (plane for plane in profile.planes if re.fullmatch(wanted.plane, plane.name))
    for line in (line for plane in planes for line in plane.lines if re.fullmatch(wanted.line, line.name)):
        if found := [
            event.duration_ns / 1e6 for event in line.events if re.fullmatch(wanted.name, event.name)
        ]:
            return found
    return []


def traced_ms(call: Callable[[], Any], count: int, wanted: Events) -> list[float]:
    """Make `count` calls under the profiler."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            for _ in range(count):
                jax.block_until_ready(call())
        (path,) = Path(folder).rglob("*.xplane.pb")
        return durations_ms(jax.profiler.ProfileData.from_file(str(path)), wanted)


class TpuRuntime(JaxRuntime):
    def __init__(self, device: Device) -> None:
        self.device = device
        self.timings = (DEVICE_TIME, HOST_CLOCK) if self._profiler_sees_programs() else (HOST_CLOCK,)

    def timer(self, call: Callable[[], Any], timing: str) -> Callable[[int], list[float]]:
        warm_up_ms = _blocked_ms(call)
        if timing == HOST_CLOCK:
            return lambda count: [_blocked_ms(call) for _ in range(count)]
        # Taking a trace outlasts the time allowed for sampling, so all the samples are traced beforehand.
        calls = max(FEWEST_SAMPLES, min(MAX_SAMPLES, int(TIME_CAP_S * 1e3 / warm_up_ms)))
        held = self._device_ms(call, calls)

        def draw(count: int) -> list[float]:
            if len(held) < count:
                held.extend(self._device_ms(call, count - len(held)))
            return [held.pop() for _ in range(count)]

        return draw

    def recover(self) -> bool:
        try:
            jax.block_until_ready(jnp.zeros(8) + 1)
        except jax.errors.JaxRuntimeError:  # a core that halted stays so
            return False
        return True

    def _device_ms(self, call: Callable[[], Any], count: int) -> list[float]:
        found = traced_ms(call, count, TPU_PROGRAMS)
        if len(found) != count or min(found) <= 0:
            raise RuntimeError(f"the profiler timed {len(found)} programs in {count} calls")
        return found

    def _profiler_sees_programs(self) -> bool:
        """Settled once, so that no series mixes the two methods."""
        square, values = jax.jit(lambda x: x @ x), jnp.ones((256, 256))
        jax.block_until_ready(square(values))
        try:
            self._device_ms(lambda: square(values), PROBE_CALLS)
        except (RuntimeError, ValueError) as error:
            logging.getLogger(__name__).warning("%s, so the host's clock is used (%s)", error, HOST_CLOCK)
            return False
        return True


def _blocked_ms(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(call())
    return (time.perf_counter() - started) * 1e3


def start() -> TpuRuntime:
    # The PCI bus is asked first, because starting libtpu on another host would look for the cloud's metadata.
    chips, _ = hardware_utils.num_available_tpu_chips_and_device_id()
    if not chips:
        raise PerfDBError(
            "this host has no TPU; `perfdb collect --check-only` verifies the numbers without one, "
            "and `perfdb check` compiles for one",
            "unsupported",
        )
    try:
        return TpuRuntime(find_device(jax.devices("tpu")[0].device_kind))
    except RuntimeError as error:
        raise PerfDBError(f"jax cannot open this host's TPU: {error}", "unavailable") from None
