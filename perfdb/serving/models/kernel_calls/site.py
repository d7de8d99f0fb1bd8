"""Where a block runs, with the calls that many kinds of block make."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from perfdb.core.devices import Device
from perfdb.core.names import DEFAULT_DTYPE
from perfdb.serving.models.checkpoints.weight_formats import FP8, WeightFormat
from perfdb.serving.models.kernel_calls.calls import (
    Amount,
    Call,
    DeepEpMode,
    Formula,
    Prompts,
    Shape,
    Table,
    Tables,
)
from perfdb.serving.models.kernel_calls.decode_kernels import DecodeKernel
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Matrix

ACTIVATION_BYTES = 2
MEMORY_EFFICIENCY = 0.8  # of the data sheet's bandwidth, for kernels that only stream
COMPUTE_EFFICIENCY = 0.4  # of the data sheet's rate: about what kernels reach that do more than multiply
KERNEL_MS = 0.0015  # the fixed cost of one in a CUDA graph; the bundled H100 rows have 1.1 to 2.1 us
GUESSED_KERNEL_MS = 0.01  # the floor of measured attention kernels
SHORTEST_USEFUL_PREFIX = 1024  # rows with only shorter prefixes say nothing of a chunked prompt
FARTHEST_REACH = 64  # a matrix this many times a table's largest is better priced from a like type's rows


def _gemm_table(dtype: str) -> Table:
    return Table("gemm", (("gemm_dtype", dtype),))


@dataclass(frozen=True)
class Site:
    tables: Tables
    device: Device
    parallelism: Parallelism
    kv_cache_dtype: str
    formats: Mapping[str, WeightFormat]  # of the block's matrices, by their names
    deepep_mode: DeepEpMode = "auto"
    runs_perfdb_decode: bool = False
    mla_decode: DecodeKernel | None = None

    def first_with_rows(self, *options: Table) -> Table:
        """Returns the first table that has rows. If none has, the first is left for the refusal to name."""
        return next(filter(self.tables.has, options), options[0])

    def table_for_weights(
        self, matrix_name: str, table_of: Callable[[str], Table], last_resorts: tuple[str, ...] = ()
    ) -> Table:
        """Returns the table for a matrix's format. Among its own labels, one with the model's shape wins."""
        weights = self.formats[matrix_name]
        own = [table_of(dtype) for dtype in weights.table_dtypes(self.device)]
        stand_ins = []
        for dtype in (*weights.stand_in_dtypes(self.device), *last_resorts):
            table = table_of(dtype)
            warning = f"{table.op_name} has no rows of {weights.dtype} weights; those of {dtype} stand in"
            stand_ins.append(table._replace(warning=warning))
        measured = [table for table in own if table.dimensions and self.tables.has_dimensions(table)]
        return self.first_with_rows(*measured, *own, *stand_ins, table_of(weights.dtype))

    def gemm(self, matrix: Matrix, tokens: Amount) -> Call:
        weights = self.formats[matrix.name]
        table = self._within_reach(self.table_for_weights(matrix.name, _gemm_table), matrix)
        dtype = dict(table.labels)["gemm_dtype"]
        # The tables' fp8 products find their input's scale first. Some checkpoints carry it.
        less = (
            Table("compute_scale", is_difference=True) if weights.static_scales and dtype == "fp8" else None
        )
        shape: Shape = {"m": tokens, "n": matrix.n, "k": matrix.k}
        if dtype == DEFAULT_DTYPE and weights.bits < 8 * ACTIVATION_BYTES:
            shape["n"] = matrix.n * self._share_read(matrix, tokens)
            table = table._replace(warning=f"{table.warning}, narrowed to as many bytes")
        return Call(matrix.name, table, shape, less=less)

    def _within_reach(self, table: Table, matrix: Matrix) -> Table:
        """Rows of only far smaller matrices time little but a launch, so another type's stand in."""

        def reaches(each: Table) -> bool:
            largest = self.tables.largest(each, "n") * self.tables.largest(each, "k")
            return matrix.n * matrix.k <= FARTHEST_REACH * largest

        if not self.tables.has(table) or reaches(table):
            return table
        weights = self.formats[matrix.name]
        is_like_fp8 = weights.bits == FP8.bits and not weights.weight_only
        for dtype in (FP8.dtype, DEFAULT_DTYPE) if is_like_fp8 else (DEFAULT_DTYPE,):
            if reaches(other := _gemm_table(dtype)):
                warning = (
                    f"gemm has only far smaller rows of {weights.dtype} weights; those of {dtype} stand in"
                )
                return other._replace(warning=warning)
        return table

    def _share_read(self, matrix: Matrix, tokens: Amount) -> Amount:
        """Returns the share of a 16-bit product that takes as long as one that widens narrow weights.

        With few tokens that is their share of the bytes. With many, both wait for the same FLOPs.
        """
        narrow = self.formats[matrix.name].bytes(matrix.n, matrix.k) / (
            ACTIVATION_BYTES * matrix.n * matrix.k
        )
        compute_over_memory = self._compute_ms(2 * tokens) / self.streaming_ms(ACTIVATION_BYTES)
        return np.clip(compute_over_memory, narrow, 1)

    def _compute_ms(self, flops: Amount) -> Amount:
        return flops / (COMPUTE_EFFICIENCY * (self.device.bf16_tflops or np.inf) * 1e9)

    def prefill(self, name: str, table: Table, prompts: Prompts, **sizes: Amount) -> Iterator[Call]:
        """Most tables hold only whole prompts. A chunk then lies, by its FLOPs, between two of those."""
        chunk: Shape = {"batch_size": prompts.number, "isl": prompts.new, "step": prompts.cached, **sizes}
        has_rows = self.tables.has(table) and prompts.cached.any()
        if not has_rows or self.tables.largest(table, "step") >= SHORTEST_USEFUL_PREFIX:
            yield Call(name, table, chunk)
            return
        alone: Shape = {**chunk, "step": 0}
        whole: Shape = {**alone, "isl": prompts.length}
        least, flops, most = (self.tables.flops(table, shape) for shape in (alone, chunk, whole))
        share = np.clip((flops - least) / np.maximum(most - least, 1), 0, 1)
        yield Call(name, table, alone, 1 - share)
        yield Call(name, table, whole, share)

    def streaming_ms(self, moved_bytes: Amount) -> Amount:
        return moved_bytes / (MEMORY_EFFICIENCY * (self.device.bandwidth_gbps or 0) * 1e6)

    def elementwise(self, elements: Amount, kernels: int = 1) -> Formula:
        """Prices kernels that read and write so many 16-bit elements in all, and compute little."""
        return Formula("elementwise", self.streaming_ms(ACTIVATION_BYTES * elements) + kernels * KERNEL_MS)

    def fused(self, name: str, op_name: str, shape: Mapping[str, Amount], elements: Amount) -> Call | Formula:
        """Prices an elementwise kernel by any engine's rows, or by its bytes if there are none."""
        labels = (("activation_dtype", DEFAULT_DTYPE),)
        table = Table(op_name, labels, not_kernel="plain", owner="library")
        return Call(name, table, shape) if self.tables.has(table) else self.elementwise(elements)

    def guess(self, name: str, flops: Amount, moved_bytes: Amount, what: str) -> Formula:
        """Prices a kernel that no table can hold by its FLOPs and bytes."""
        latency_ms = GUESSED_KERNEL_MS + np.maximum(self._compute_ms(flops), self.streaming_ms(moved_bytes))
        return Formula(name, latency_ms, f"no table times {what}, so it is priced by its FLOPs and bytes")
