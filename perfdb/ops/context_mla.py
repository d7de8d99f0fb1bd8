"""MLA prefill: causal attention over up-projected keys (192 wide) and values (128 wide)."""

from typing import Any

from perfdb.core.op import Columns, Op, Work
from perfdb.ops.common import MLA_FIELDS, element_bytes

WIDTH = 192 + 128  # a key and a value; likewise a query and an output


def axes(shape: Columns) -> dict[str, Any]:
    return {name: shape[name] for name in ("num_heads", "batch_size", "isl", "step")}


def work(shape: Columns) -> Work:
    heads = shape["batch_size"] * shape["num_heads"]
    new, cached = shape["isl"], shape["step"]
    pairs = new * cached + new * (new + 1) / 2
    moved = WIDTH * heads * (2 * new + cached) * element_bytes(shape["mla_dtype"])
    return Work(flops=2 * WIDTH * heads * pairs, bytes=moved, footprint_bytes=moved)


OPS = (
    Op(
        name="context_mla",
        doc="MLA prefill of isl new tokens after step cached ones",
        aliases=("mla_context",),
        fields=MLA_FIELDS,
        axes=axes,
        work=work,
    ),
)
