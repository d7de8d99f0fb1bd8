"""DeepSeek-V4's hyper-connections. The tables name the two kernels only `pre` and `post`."""

from perfdb.core.fields import Label, Size
from perfdb.core.op import Columns, Op, Work

FIELDS = (
    Label("architecture", "The model's class"),
    Size("num_tokens", "Tokens in the call"),
    Size("num_sites", "Blocks of a layer that the row covers"),
    Size("hc_mult", "Residual streams"),
    Size("hidden_size", "Width of a stream"),
    Size("sinkhorn_iters", "Iterations that normalise the mixing matrix", minimum=0),
)


def work(shape: Columns) -> Work:
    """Either kernel reads every stream."""
    elements = shape["num_sites"] * shape["num_tokens"] * shape["hc_mult"] * shape["hidden_size"]
    return Work(flops=2 * elements, bytes=2 * elements, footprint_bytes=2 * elements / shape["num_sites"])


OPS = (
    Op(
        "pre",
        "Hyper-connections: mixing the streams into a block's input",
        FIELDS,
        work=work,
        shares_name=True,
    ),
    Op("post", "Hyper-connections: mixing a block's output into them", FIELDS, work=work, shares_name=True),
)
