"""Each table holds a short convolution and, but for Mamba's, a recurrence. kernel_source tells which."""

from typing import Any

from perfdb.core.fields import Label, Size
from perfdb.core.op import Columns, Op, Work
from perfdb.ops.shared.fields import BATCH_SIZE

CONVOLUTION = "conv1d"  # in the names of its kernels
PHASE = Label("phase", "context for prefill, generation for decode, or verify for draft tokens")
MODEL_NAME = Label("model_name", "The checkpoint whose layer ran")
LEADING = (
    PHASE,
    BATCH_SIZE,
    Size("seq_len", "New tokens a sequence"),
    Size("num_tokens", "batch_size x seq_len; a label that does not change latency"),
    Size("d_model", "Width of a token; a label that does not change latency"),
)
CONV_WIDTH = Size("d_conv", "Tokens that the convolution spans")
DELTA_FIELDS = (
    *LEADING,
    CONV_WIDTH,
    Size("num_k_heads", "Query and key heads on this device"),
    Size("head_k_dim", "Width of a key"),
    Size("num_v_heads", "Value heads on this device"),
    Size("head_v_dim", "Width of a value"),
    MODEL_NAME,
)
MAMBA_FIELDS = (
    *LEADING,
    Size("d_state", "Width of the state of each channel"),
    CONV_WIDTH,
    Size("nheads", "Heads on this device"),
    Size("head_dim", "Channels of a head"),
    Size("n_groups", "Groups of heads that share the scan's vectors"),
    Size("chunk_size", "Tokens that the scan takes at once"),
    MODEL_NAME,
)


def _work(shape: Columns, channels: Any) -> Work:
    """The least that any of the kernels does is to read its inputs."""
    elements = shape["batch_size"] * shape["seq_len"] * channels
    return Work(flops=2 * shape["d_conv"] * elements, bytes=2 * elements, footprint_bytes=4 * elements)


def _delta_channels(shape: Columns) -> Any:
    return 2 * shape["num_k_heads"] * shape["head_k_dim"] + shape["num_v_heads"] * shape["head_v_dim"]


def delta_axes(shape: Columns) -> dict[str, Any]:
    names = ("batch_size", "seq_len", "num_v_heads", "head_k_dim", "head_v_dim", "d_conv")
    return {name: shape[name] for name in names} | {"group": shape["num_v_heads"] / shape["num_k_heads"]}


def delta_costs(shape: Columns) -> tuple[Any, ...]:
    """Moving each state, updating it for each token, and the chunks of a sequence, which run in turn."""
    states = shape["batch_size"] * shape["num_v_heads"] * shape["head_k_dim"] * shape["head_v_dim"]
    return states, states * shape["seq_len"], shape["seq_len"]


def _mamba_channels(shape: Columns) -> Any:
    return shape["nheads"] * shape["head_dim"] + 2 * shape["n_groups"] * shape["d_state"]


def mamba_axes(shape: Columns) -> dict[str, Any]:
    names = ("batch_size", "seq_len", "d_conv")
    return {name: shape[name] for name in names} | {"channels": _mamba_channels(shape)}


OPS = (
    *(
        Op(
            name,
            doc,
            DELTA_FIELDS,
            axes=delta_axes,
            work=lambda shape: _work(shape, _delta_channels(shape)),
            costs=delta_costs,
            stages=(CONVOLUTION,),
            shares_name=True,
        )
        for name, doc in (
            ("gdn", "A kernel of a Gated DeltaNet layer"),
            ("kda", "A kernel of Kimi Delta Attention"),
        )
    ),
    Op(
        "mamba2",
        "A kernel of a Mamba-2 layer",
        MAMBA_FIELDS,
        axes=mamba_axes,
        work=lambda shape: _work(shape, _mamba_channels(shape)),
        costs=lambda shape: (shape["batch_size"] * _mamba_channels(shape),),
        stages=(CONVOLUTION,),
        shares_name=True,
    ),
)
