"""Tracing, interpreting and compiling for a chip that the host does not have."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax import sharding
from jax.experimental import topologies
from jax.experimental.pallas import tpu as pltpu

from perfdb.kernels.rpa.blocks import INTERPRETED_CHIP, Chip

# Undocumented: each kernel's line in the compiled program lists what it was given; space 1 is VMEM.
_SCOPED_VMEM = re.compile(r'"used_scoped_memory_configs":\[[^\]]*?"memory_space":"1"[^}]*?"size":"(\d+)"')


def device_kind() -> str:
    """Of the chip that kernels are being traced for."""
    device = sharding.get_abstract_mesh().abstract_device or jax.devices()[0]
    return str(device.device_kind)


def tracing_for(chip: Chip) -> Any:
    device = sharding.AbstractDevice(device_kind=chip.device_kind, num_cores=1, platform="tpu")
    return sharding.use_abstract_mesh(sharding.AbstractMesh((), (), abstract_device=device))


@contextmanager
def interpreting() -> Iterator[None]:
    """Run kernels on the CPU. Memory starts as NaN and a DMA lands only when waited for, so races show."""
    with tracing_for(INTERPRETED_CHIP), pltpu.force_tpu_interpret_mode(pltpu.InterpretParams()):
        yield


def compile_for(chip: Chip, jitted: Any, types: Iterable[Any]) -> Any:
    """`types` has the (shape, dtype) of each argument. This loads libtpu; see `runtimes/tpu_common.py`."""
    place = sharding.SingleDeviceSharding(topologies.get_topology_desc(chip.topology, "tpu").devices[0])
    with tracing_for(chip):
        lowered = jitted.lower(*(jax.ShapeDtypeStruct(*each, sharding=place) for each in types))
    return lowered.compile()


def vmem_bytes(compiled: Any) -> int | None:
    """The most that any one kernel of a program uses, or None if this compiler does not say."""
    return max(map(int, _SCOPED_VMEM.findall(compiled.as_text())), default=None)
