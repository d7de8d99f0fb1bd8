"""The shapes at which a model calls its routed experts, for `--model`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from perfdb.core.errors import PerfDBError, listing
from perfdb.core.fields import Size
from perfdb.core.op import Op
from perfdb.ops.shared.fields import grid
from perfdb.service.capacity.checkpoints import checkpoint_of, model_read
from perfdb.serving.models.architectures.blocks.experts import Experts
from perfdb.serving.models.architectures.reading import architecture_of
from perfdb.serving.models.parallelism import Parallelism

Fields = Mapping[str, Sequence[Any]]  # each field's values
DEPLOYMENT = ("model", "tp_size", "moe_ep_size")
FROM_MODEL = ("hidden_size", "inter_size", "topk", "num_experts", "moe_tp_size")


def model_fields(op: Op, fields: Fields) -> Iterator[Fields]:
    """The fields of each distinct layer of experts, in place of `model` and `tp_size`."""
    if not op.field_names.issuperset(FROM_MODEL):
        raise PerfDBError(f"--model gives the shapes of routed experts, and {op.name} has no such fields")
    if given := [name for name in FROM_MODEL if name in fields]:
        raise PerfDBError(f"{listing(given)} cannot be set: it follows from model, tp_size and moe_ep_size")
    others = {name: values for name, values in fields.items() if name not in DEPLOYMENT}
    for deployment in grid(**{name: fields.get(name, [1]) for name in DEPLOYMENT}):
        tp_size, ep_size = (Size(name).parse(deployment[name]) for name in ("tp_size", "moe_ep_size"))
        if tp_size % ep_size:
            raise PerfDBError(f"tp_size {tp_size} does not divide evenly by moe_ep_size {ep_size}")
        split = Parallelism(tp_size=tp_size, moe_tp_size=tp_size // ep_size, moe_ep_size=ep_size)
        for layer in _layers(deployment["model"], split):
            yield {**{name: [value] for name, value in layer.items()}, **others}


def _layers(model: Any, split: Parallelism) -> Iterator[dict[str, Any]]:
    read: Any = model_read(model)
    checkpoint = checkpoint_of(read if isinstance(read, Mapping) else str(read))
    architecture = architecture_of(checkpoint.config)
    if architecture.experts is None:
        raise PerfDBError(f"{checkpoint.name} has no routed experts")
    for block, layers in architecture.groups:
        if not isinstance(block, Experts):
            continue
        if fault := block.split_fault(split):
            raise PerfDBError(fault)
        if not block.is_gated:
            raise PerfDBError(
                f"{checkpoint.name} has experts without a gate, which perfdb cannot measure", "unsupported"
            )
        sizes = (block.token_width, block.width, block.topk, block.count, split.moe_tp_size)
        shape = dict(zip(FROM_MODEL, sizes, strict=True), moe_ep_size=split.moe_ep_size)
        formats = (checkpoint.quantization.format_of("experts", block.routed_module, n) for n in layers)
        for dtype in dict.fromkeys(each.dtype for each in formats):
            yield {**shape, "moe_dtype": dtype}
