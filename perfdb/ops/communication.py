"""These ops are traffic between devices: collectives, and sending tokens to their experts and back."""

from functools import partial
from operator import itemgetter
from typing import Any

from perfdb.core.fields import Label, Size
from perfdb.core.op import Columns, Op, Work
from perfdb.ops.shared.fields import element_bytes

COLLECTIVE_SIZES = (
    Size("num_gpus", "Devices that take part"),
    Size("message_size", "Elements in the message"),
)
LIBRARY_OPS = {
    "all_reduce": "Every device gets the sum of all messages",
    "all_gather": "Every device gets every share of a message",
    "reduce_scatter": "Every device gets its share of the sum",
    "alltoall": "Every device sends a share to every other",
}
HIDDEN = Size("hidden_size", "Width of a token")
EXPERTS = Size("num_experts", "Experts over all devices")
HOSTS = Size("node_num", "Hosts that take part")
TOKENS, TOPK = Size("num_tokens", "Tokens of this device"), Size("topk", "Experts a token")
NVLINK_FIELDS = (
    Label("moe_dtype", "Type of the experts' weights"),
    *(TOKENS, HIDDEN, TOPK, EXPERTS),
    Size("moe_ep_size", "Devices that take part"),
    Label("distribution", "How tokens were routed"),
)
NVLINK_PARTS = {
    "prepare": "exchanging the routing",
    "dispatch": "sending tokens to their experts",
    "combine": "summing the experts' results",
    "combine_low_precision": "the same in a narrow type",
}
DEEPEP_FIELDS = (HOSTS, HIDDEN, Size("num_token", TOKENS.doc), Size("num_topk", TOPK.doc), EXPERTS)
LEAST_BYTES = 0.5  # an element, as in FP4
USUAL_GPUS_PER_HOST = 8  # for tables that count only hosts


def collective_work(dtype_field: str, shape: Columns) -> Work:
    """What passes through one device's memory. The links' own speed is left to the measurements."""
    moved = shape["message_size"] * element_bytes(shape[dtype_field])
    return Work(flops=shape["message_size"] / shape["num_gpus"], bytes=moved, footprint_bytes=moved)


def _peers(shape: Columns) -> Any:
    stated = [shape[name] for name in ("moe_ep_size", "ep_size") if name in shape]
    return stated[0] if stated else USUAL_GPUS_PER_HOST * shape[HOSTS.name]


def _op(name: str, doc: str, fields: tuple[Size | Label, ...], tokens: str, topk: str, **more: Any) -> Op:
    def work(shape: Columns) -> Work:
        """What passes through one device's memory. The links' own speed is left to the measurements."""
        elements = shape[tokens] * shape["hidden_size"]
        return Work(elements * shape[topk], LEAST_BYTES * elements, 2 * elements * shape[topk])

    def costs(shape: Columns) -> tuple[Any, ...]:
        return shape[tokens], shape["num_experts"]

    return Op(name, doc, fields, work=work, costs=costs, peers=_peers, shares_name=True, **more)


OPS = (
    *(
        Op(
            name=name,
            doc=doc,
            aliases=("nccl", "oneccl"),
            fields=(Label("nccl_dtype", "Type of the elements"), *COLLECTIVE_SIZES),
            work=partial(collective_work, "nccl_dtype"),
            peers=itemgetter("num_gpus"),
        )
        for name, doc in LIBRARY_OPS.items()
    ),
    Op(
        name="custom_allreduce",
        doc="An engine's own all-reduce",
        filed_as=("all_reduce",),
        fields=(
            Label("allreduce_dtype", "Type of the elements"),
            *COLLECTIVE_SIZES,
            Label("backend", "The engine and how it launched, such as vllm_graph", required=False),
        ),
        work=partial(collective_work, "allreduce_dtype"),
        peers=itemgetter("num_gpus"),
    ),
    *(
        _op(f"alltoall_{part}", f"TensorRT-LLM's all-to-all: {doc}", NVLINK_FIELDS, "num_tokens", "topk")
        for part, doc in NVLINK_PARTS.items()
    ),
    _op(
        "moe_a2a",
        "DeepEP's dispatch or combine, as an engine calls it",
        (
            Label("comm_backend", "deepep_ht for throughput or deepep_ll for latency, perhaps after trtllm_"),
            Label("phase", "dispatch or combine"),
            Label("comm_dtype", "Type of the elements sent"),
            Size("ep_size", "Devices that take part"),
            *(HOSTS, HIDDEN, TOPK, EXPERTS, TOKENS),
            Size("sms", "Multiprocessors that the kernel takes; 0 is its own choice", minimum=0),
        ),
        "num_tokens",
        "topk",
    ),
    _op(
        "wideep_deepep_ll",
        "DeepEP's dispatch and combine together, in its low-latency mode",
        DEEPEP_FIELDS,
        "num_token",
        "num_topk",
        filed_as=("ll",),
        latency_columns_us=("dispatch_avg_t_us", "combine_avg_t_us"),
    ),
    _op(
        "wideep_deepep_normal",
        "The same in its high-throughput mode",
        (
            *DEEPEP_FIELDS,
            Size("dispatch_sms", "Multiprocessors that dispatch takes"),
            Size("combine_sms", "Those that combine takes"),
        ),
        "num_token",
        "num_topk",
        filed_as=("normal",),
        latency_columns_us=(
            "dispatch_transmit_us",
            "dispatch_notify_us",
            "combine_transmit_us",
            "combine_notify_us",
        ),
    ),
)
