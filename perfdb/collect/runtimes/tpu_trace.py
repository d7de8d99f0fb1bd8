"""Durations of events in a trace from jax's profiler."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax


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
