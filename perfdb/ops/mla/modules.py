"""These ops hold the projections around MLA: whole layers, and decode's two products for each head."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from perfdb.core.fields import Label, Size
from perfdb.core.op import Columns, Op, Work
from perfdb.core.ragged import Ragged
from perfdb.ops.mla import context, generation
from perfdb.ops.shared.fields import (
    BATCH_SIZE,
    ISL,
    KV_CACHE_DTYPE,
    MLA_DTYPE,
    NUM_HEADS,
    STEP,
    TP_SIZE,
    element_bytes,
)

HEAD_WIDTH, LATENT_WIDTH = 128, 512
BMM_FIELDS = (Label("bmm_dtype", "Type of the weights"), Size("num_tokens", "Tokens in the call"), NUM_HEADS)
FIELDS = (
    Label("model", "The checkpoint whose layer ran", required=False),
    Label("architecture", "Its model class", required=False),
    MLA_DTYPE,
    KV_CACHE_DTYPE,
    Label("gemm_type", "Type of the projections' weights", required=False),
    *(NUM_HEADS, BATCH_SIZE, ISL, TP_SIZE, STEP),
)


def bmm_work(shape: Columns) -> Work:
    weights, tokens = shape["num_heads"] * HEAD_WIDTH * LATENT_WIDTH, shape["num_tokens"]
    activations = 2 * tokens * shape["num_heads"] * (HEAD_WIDTH + LATENT_WIDTH)
    moved = weights * element_bytes(shape["bmm_dtype"]) + activations
    return Work(flops=2 * weights * tokens, bytes=moved, footprint_bytes=moved)


class MlaWidths(NamedTuple):
    hidden: int
    query_rank: int  # 0 if queries are not compressed
    latent: int
    nope: int  # of a head's key, without its rotary part
    rope: int
    value: int

    def weights(self, heads: Any) -> Any:
        """Down to the latent queries and cache; and up from them and out, for each head."""
        a_head = self.query_rank * (self.nope + self.rope) + self.latent * (self.nope + self.value)
        return self.hidden * (self.query_rank + self.latent + self.rope) + heads * (
            a_head + self.value * self.hidden
        )


# The MLA tables have no columns for these widths, so they hold for no others.
DEEPSEEK = MlaWidths(hidden=7168, query_rank=1536, latent=512, nope=128, rope=64, value=128)
DEEPSEEK_CLASS = "DeepseekV3ForCausalLM"


def with_projections(attention: Work, weights: Any, shape: Columns, tokens: Any) -> Work:
    held = weights * element_bytes(shape.get("gemm_type", shape["mla_dtype"]))
    return Work(
        attention.flops + 2 * weights * tokens, attention.bytes + held, attention.footprint_bytes + held
    )


def context_work(shape: Columns) -> Work:
    weights, tokens = DEEPSEEK.weights(shape["num_heads"]), shape["batch_size"] * shape["isl"]
    return with_projections(context.work(shape), weights, shape, tokens)


def generation_work(shape: Columns) -> Work:
    attention = generation.unshared_work({**shape, "query_len": 1})
    return with_projections(attention, DEEPSEEK.weights(shape["num_heads"]), shape, shape["batch_size"])


def generation_axes(shape: Columns) -> dict[str, Any]:
    return {name: shape[name] for name in ("num_heads", "batch_size")} | {"kv_len": generation.kv_len(shape)}


_prefill = partial(Op, fields=FIELDS, ragged=Ragged(is_context=True), axes=context.axes)
_decode = partial(Op, fields=FIELDS, ragged=Ragged(is_context=False), axes=generation_axes)
_context = partial(_prefill, work=context_work, tiling=context.tiling, costs=context.costs)
_generation = partial(_decode, work=generation_work, tiling=generation.tiling, costs=generation.costs)
OPS = (
    Op(
        "mla_gen_pre",
        "Queries into the latent space, before MLA decode",
        BMM_FIELDS,
        ("mla_bmm",),
        work=bmm_work,
    ),
    Op(
        "mla_gen_post",
        "Outputs out of the latent space, after MLA decode",
        BMM_FIELDS,
        ("mla_bmm",),
        work=bmm_work,
    ),
    _context("mla_context_module", "MLA prefill with its projections"),
    _generation("mla_generation_module", "MLA decode with its projections"),
    _context(
        "wideep_context_mla", "The same prefill under wide expert parallelism", filed_as=("mla_context",)
    ),
    _generation(
        "wideep_generation_mla", "The same decode under wide expert parallelism", filed_as=("mla_generation",)
    ),
)


def _sparse_prefill_costs(shape: Columns) -> tuple[Any, ...]:
    """Norms and copies for each token and head, and picking a token's keys among all the earlier ones."""
    tokens = shape["batch_size"] * shape["isl"]
    return (
        tokens,
        tokens * shape["num_heads"],
        tokens * (shape["step"] + shape["isl"] / 2),
        shape["batch_size"],
    )


def _sparse_decode_costs(shape: Columns) -> tuple[Any, ...]:
    batch, length = shape["batch_size"], shape["isl"] + shape["step"]
    return batch, batch * shape["num_heads"], batch * length, length


def sparse_layer_ops(
    pattern: str, doc: str, work: Callable[[Columns], Work], *more_sizes: Size
) -> tuple[Op, Op]:
    """Declare a sparse layer's two ops. `pattern` has {} for the phase. `work` is that of a prefill."""

    def decode_work(shape: Columns) -> Work:
        return work({**shape, "isl": 1, "step": shape["isl"] + shape["step"] - 1})

    shared: dict[str, Any] = {"fields": (*FIELDS, *more_sizes), "shares_name": True}
    return (
        _prefill(
            pattern.format("context"), f"Prefill of {doc}", work=work, costs=_sparse_prefill_costs, **shared
        ),
        _decode(
            pattern.format("generation"),
            f"Decode of {doc}",
            work=decode_work,
            costs=_sparse_decode_costs,
            **shared,
        ),
    )
