"""A dense layer: m tokens of width k, times an n by k weight matrix."""

from perfdb.core.fields import Label, Size
from perfdb.core.op import Columns, Op, Tiling, Work, blocks
from perfdb.ops.dense import sweeps
from perfdb.ops.shared.benches import DENSE, sampled_bench, torch_implementation
from perfdb.ops.shared.fields import element_bytes, grid

LINEAR = torch_implementation("linear", DENSE, "prepare_gemm")


def work(shape: Columns) -> Work:
    m, n, k = shape["m"], shape["n"], shape["k"]
    moved = n * k * element_bytes(shape["gemm_dtype"]) + 2 * m * (n + k)
    return Work(flops=2 * m * n * k, bytes=moved, footprint_bytes=moved)


def tiling(shape: Columns) -> Tiling:
    return Tiling(blocks(shape["m"], 128) * blocks(shape["n"], 128), steps=blocks(shape["k"], 64))


OPS = (
    Op(
        name="gemm",
        doc="A matrix product of m tokens by an n x k weight",
        fields=(
            Label("gemm_dtype", "Type of the weights", default="bfloat16"),
            Size("m", "Tokens"),
            Size("n", "Output width"),
            Size("k", "Input width"),
        ),
        work=work,
        tiling=tiling,
        costs=lambda shape: (shape["m"] * shape["n"], shape["n"] * shape["k"], shape["m"] * shape["k"]),
        sweeps={"default": sweeps.gemm, "smoke": lambda: grid(m=[1, 8, 64], n=[64, 256], k=[128])},
        bench=sampled_bench(
            f"{DENSE}:gemm_inputs", f"{DENSE}:gemm_reference", ("activations", "weights"), LINEAR
        ),
    ),
)
