"""Kernel times from a device's data sheet alone: the prior of a calibration where there are no tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfdb.core.devices import Device
from perfdb.core.fields import MAX_SIZE
from perfdb.core.names import DEFAULT_DTYPE
from perfdb.core.op import Op, Work
from perfdb.model.arrays import Floats
from perfdb.model.latency.roofline import arithmetic_of, peak_tflops
from perfdb.ops import find_op
from perfdb.serving.cost.costs import NO_SERIES
from perfdb.serving.models.kernel_calls.calls import Amount, Table, Timings
from perfdb.serving.models.kernel_calls.collectives import LINK_LATENCY_MS

# Round figures for a tuned kernel. A calibration corrects them, so they only need to be near.
FLOOR_MS = 0.003
MEMORY_EFFICIENCY, COMPUTE_EFFICIENCY, LINK_EFFICIENCY = 0.85, 0.7, 0.7
ATTENTION_EFFICIENCY = 0.55  # of the rate, for kernels that do more than multiply
RIDGE_SHARPNESS = 3  # a kernel near the ridge takes somewhat longer than either of its limits
USUAL_FLOPS_A_BYTE = 300  # for a device whose description has no rate


@dataclass(frozen=True)
class RooflineTables:
    """It has every table at every shape."""

    device: Device

    def has(self, table: Table) -> bool:
        return not table.is_difference

    def has_dimensions(self, table: Table) -> bool:
        return self.has(table)

    def largest(self, table: Table, size: str) -> int:
        return MAX_SIZE

    def require(self, tables: Sequence[Table]) -> None:
        """Nothing is missing."""

    def predict(self, table: Table, shapes: Mapping[str, Floats]) -> Timings:
        op, device = find_op(table.op_name), self.device
        work, gbps = _work(op, table, shapes), device.bandwidth_gbps or 0
        if op.peers:
            passes = 2 if "all_reduce" in (op.name, *op.filed_as) else 1
            latency_ms = LINK_LATENCY_MS * np.log2(np.maximum(2, op.peers(shapes)))
            latency_ms = latency_ms + passes * work.bytes / (LINK_EFFICIENCY * device.link_gbps * 1e6)
        else:
            tflops = peak_tflops(device, arithmetic_of(op, dict(table.labels)))
            efficiency = COMPUTE_EFFICIENCY if op.name == "gemm" else ATTENTION_EFFICIENCY
            compute_ms = work.flops / (efficiency * (tflops or USUAL_FLOPS_A_BYTE * gbps / 1000) * 1e9)
            memory_ms = work.bytes / (MEMORY_EFFICIENCY * gbps * 1e6)
            latency_ms = (compute_ms**RIDGE_SHARPNESS + memory_ms**RIDGE_SHARPNESS) ** (1 / RIDGE_SHARPNESS)
        none = np.zeros(len(next(iter(shapes.values()))), np.int64)
        return Timings(FLOOR_MS + latency_ms + none, np.zeros(len(none)), none, none + NO_SERIES)

    def flops(self, table: Table, shapes: Mapping[str, Amount]) -> Floats:
        return np.asarray(_work(find_op(table.op_name), table, shapes).flops)

    def warnings(self, table: Table) -> Sequence[str]:
        return ()


def _work(op: Op, table: Table, shapes: Mapping[str, Amount]) -> Work:
    assert op.work is not None
    columns: dict[str, Any] = {size.name: size.default for size in op.sizes}
    columns |= {label.name: label.default or DEFAULT_DTYPE for label in op.labels}
    return op.work(columns | dict(reversed(table.preferred)) | dict(table.labels) | dict(shapes))
