"""Telling whether a stored model was fitted with the op and the device as they are declared today.

A model's weights mean something only beside the formulas that made its features. Those are compared by what
they give for a fixed set of shapes, which covers their helpers and constants, and ignores their wording.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from perfdb.core.devices import Device
from perfdb.core.fields import Size
from perfdb.core.op import Columns, Op
from perfdb.model.arrays import Floats
from perfdb.model.latency.roughness import roughness_of_op

PROBES = 256
MAX_PROBE_OCTAVES = 17


def fingerprint(op: Op, labels: Mapping[str, str], device: Device, *more: Any) -> str:
    """`labels` are the series'. `more` is whatever else the model rests on, as plain values."""
    shapes = {**labels, **{size.name: _probe_values(size) for size in op.sizes}}
    declared = (
        [(size.name, size.default) for size in op.sizes],
        list(op.coordinates(shapes)),
        [formula is None for formula in (op.work, op.tiling, op.costs, op.steps)],
        roughness_of_op(op.name),
        replace(device, aliases=()),
        more,
    )
    digest = hashlib.sha256(repr(declared).encode())
    with np.errstate(all="ignore"):  # some probes are shapes that cannot exist
        for values in _features(op, shapes):
            # In single precision, so that hosts whose last bits differ can share a model.
            digest.update(np.nan_to_num(np.asarray(values, np.float32)).tobytes())
    return digest.hexdigest()[:16]


def _features(op: Op, shapes: Columns) -> Iterator[Any]:
    yield from op.coordinates(shapes).values()
    for formula in (op.work, op.tiling, op.costs):
        yield from formula(shapes) if formula else ()
    if op.steps:
        yield op.steps(shapes)
    if op.sharing:
        yield from op.sharing.costs(shapes)


def _probe_values(size: Size) -> Floats:
    """A mix of the size's default, round values and odd ones, the small ones most often."""
    draw = np.random.RandomState(list(size.name.encode())).random_sample  # whose stream numpy never changes
    octaves = MAX_PROBE_OCTAVES * draw(PROBES) ** 1.5
    power_of_two = 2 ** np.floor(octaves)
    kinds: list[Any] = [size.default or size.minimum, power_of_two, 1.5 * power_of_two, 2**octaves]
    values = np.choose((len(kinds) * draw(PROBES)).astype(int), kinds)
    return np.asarray(values.round().clip(size.minimum, size.maximum))
