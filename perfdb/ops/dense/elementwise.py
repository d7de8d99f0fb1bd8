"""The fused kernels between a layer's matrix products: norm, rotary embedding and activation."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from perfdb.core.bench import Bench, Lazy, Point
from perfdb.core.fields import Label, Size
from perfdb.core.op import Columns, Constraint, Op, Work
from perfdb.ops.shared.benches import TOLERANCE, plain_implementation, triton_implementation
from perfdb.ops.shared.fields import HEAD_DIM, NUM_HEADS, NUM_KV_HEADS, element_bytes, grid

KERNELS, BENCH = "perfdb.kernels.elementwise.fused", "perfdb.kernels.elementwise.bench"
DTYPE = Label("activation_dtype", "Type of the inputs and outputs", default="bfloat16")
NUM_TOKENS = Size("num_tokens", "Tokens in the call")
TOKENS = (1, 6, 32, 100, 256, 700, 1500, 4096, 11000, 32768)
FLOPS_AN_ELEMENT = 2  # of those read or written; roughly, for memory bounds these kernels by far


def revision() -> str:
    """The rows' `version`. Raise it with any change to the kernels that moves their latency."""
    return "1"


def _streaming(shape: Columns, elements_a_token: Any) -> Work:
    elements = shape["num_tokens"] * elements_a_token
    moved = elements * element_bytes(shape["activation_dtype"])
    return Work(flops=FLOPS_AN_ELEMENT * elements, bytes=moved, footprint_bytes=moved)


def norm_work(shape: Columns) -> Work:
    """Reads a layer's output and the residual; writes their sum and its norm."""
    return _streaming(shape, 4 * shape["hidden_size"])


def rotary_work(shape: Columns) -> Work:
    """Reads and writes each query, key and value."""
    return _streaming(shape, 2 * (shape["num_heads"] + 2 * shape["num_key_value_heads"]) * shape["head_dim"])


def activation_work(shape: Columns) -> Work:
    """Reads the gate and the up projection; writes their product."""
    return _streaming(shape, 3 * shape["inter_size"])


def rotary_sweep() -> Iterator[Point]:
    for heads, kv_heads, head_dim in (
        (4, 1, 128),
        (14, 2, 128),
        (32, 8, 128),
        (64, 8, 128),
        (32, 8, 64),
        (16, 8, 256),
    ):
        yield from grid(
            num_heads=[heads], num_key_value_heads=[kv_heads], head_dim=[head_dim], num_tokens=TOKENS
        )


def _bench(kernel: str, *arguments: str) -> Bench:
    fused = triton_implementation(f"{BENCH}:prepare_fused", revision, sources=(KERNELS,))
    plain = plain_implementation(BENCH)
    return Bench(
        make_inputs=Lazy(f"{BENCH}:{kernel}_inputs"),
        reference=Lazy(f"{BENCH}:reference"),
        error=Lazy(f"{BENCH}:error"),
        tolerance=TOLERANCE,
        implementations=(fused, plain),
        arguments=arguments,
        unwritten=deepcopy,  # engines' kernels for these work in place
    )


OPS = (
    Op(
        name="add_rms_norm",
        doc="Adding a layer's output to the residual, and the RMS norm of the sum",
        fields=(DTYPE, NUM_TOKENS, Size("hidden_size", "Width of a token")),
        work=norm_work,
        sweeps={
            "default": lambda: grid(hidden_size=[896, 2048, 3072, 4096, 5376, 8192], num_tokens=TOKENS),
            "smoke": lambda: grid(hidden_size=[96], num_tokens=[1, 8]),
        },
        bench=_bench("norm", "x", "residual", "weight"),
    ),
    Op(
        name="rotary_cache_write",
        doc="Rotary embedding of queries and keys, and writing the keys and values to the cache",
        fields=(DTYPE, NUM_TOKENS, NUM_HEADS, NUM_KV_HEADS, HEAD_DIM),
        constraints=(Constraint(lambda shape: shape["head_dim"] % 2 == 0, "head_dim must be even"),),
        work=rotary_work,
        sweeps={
            "default": rotary_sweep,
            "smoke": lambda: grid(num_heads=[4], num_key_value_heads=[2], head_dim=[64], num_tokens=[1, 8]),
        },
        bench=_bench("rotary", "qkv", "cos_sin", "positions", "slots", "k_cache", "v_cache"),
    ),
    Op(
        name="silu_and_mul",
        doc="A gated MLP's activation: SiLU of the gate, times the up projection",
        fields=(
            DTYPE,
            NUM_TOKENS,
            Size("inter_size", "Width of the gate on this device"),
        ),
        work=activation_work,
        sweeps={
            "default": lambda: grid(inter_size=[768, 2048, 4864, 11008, 18944, 32768], num_tokens=TOKENS),
            "smoke": lambda: grid(inter_size=[96], num_tokens=[1, 8]),
        },
        bench=_bench("activation", "gate_up"),
    ),
)
