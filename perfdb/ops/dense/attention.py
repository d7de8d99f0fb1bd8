"""Causal attention with grouped KV heads: prefill (context) and decode (generation)."""

from functools import partial
from typing import Any

from perfdb.core.fields import Label, Size
from perfdb.core.op import Columns, Op, Tiling, Work, blocks
from perfdb.core.ragged import Ragged
from perfdb.ops.dense import sweeps
from perfdb.ops.shared.benches import ATTENTION_ARGUMENTS, ATTENTION_REFERENCE, DENSE, SDPA, sampled_bench
from perfdb.ops.shared.fields import (
    BATCH_SIZE,
    HEAD_DIM,
    ISL,
    KV_CACHE_DTYPE,
    NUM_HEADS,
    NUM_KV_HEADS,
    STEP,
    element_bytes,
)

FIELDS = (
    BATCH_SIZE,
    ISL,
    NUM_HEADS,
    NUM_KV_HEADS,
    HEAD_DIM,
    Size("window_size", "Keys that a query sees; 0 is all", default=0, minimum=0),
    Size("beam_width", "Beams a sequence", default=1),
    Label("attn_dtype", "Type of the products", default="bfloat16"),
    KV_CACHE_DTYPE,
    STEP,
)
OTHER_THAN_LENGTH = [f.name for f in FIELDS if isinstance(f, Size) and f not in (ISL, STEP)]


def _windowed(shape: Columns, keys: Any) -> Any:
    window = shape["window_size"]
    return keys - (window > 0) * (keys > window) * (keys - window)


def _work(shape: Columns, new: Any, pairs: Any, keys_read: Any) -> Work:
    per_head = shape["batch_size"] * shape["head_dim"]
    cache = 2 * per_head * shape["num_key_value_heads"] * keys_read * element_bytes(shape["kv_cache_dtype"])
    moved = cache + 2 * 2 * per_head * shape["num_heads"] * new
    return Work(flops=4 * per_head * shape["num_heads"] * pairs, bytes=moved, footprint_bytes=moved)


def context_work(shape: Columns) -> Work:
    def pairs_before(tokens: Any) -> Any:
        seen = _windowed(shape, tokens)
        return seen * (seen + 1) / 2 + (tokens - seen) * seen

    new, cached = shape["isl"], shape["step"]
    return _work(
        shape, new, pairs_before(cached + new) - pairs_before(cached), new + _windowed(shape, cached)
    )


def generation_work(shape: Columns) -> Work:
    seen = _windowed(shape, shape["isl"] + shape["step"])
    return _work(shape, 1, seen, seen)


def tiling(new: str | None, rows: int, keys: int, shape: Columns) -> Tiling:
    """A tile takes `rows` queries of the heads that share a KV head, and `keys` keys a step."""
    kv_heads = shape["num_key_value_heads"]
    queries = (shape[new] if new else 1) * shape["num_heads"] / kv_heads
    seen = _windowed(shape, shape["isl"] + shape["step"])
    return Tiling(shape["batch_size"] * kv_heads * blocks(queries, rows), blocks(seen, keys))


def context_costs(shape: Columns) -> tuple[Any, ...]:
    batch, heads, kv_heads = shape["batch_size"], shape["num_heads"], shape["num_key_value_heads"]
    return batch * kv_heads, batch, batch * heads * shape["isl"], heads / kv_heads


def generation_costs(shape: Columns) -> tuple[Any, ...]:
    batch, heads, kv_heads = shape["batch_size"], shape["num_heads"], shape["num_key_value_heads"]
    return batch * heads, batch * kv_heads * _windowed(shape, shape["isl"] + shape["step"]), heads / kv_heads


def generation_axes(shape: Columns) -> dict[str, Any]:
    return {name: shape[name] for name in OTHER_THAN_LENGTH} | {"kv_len": shape["isl"] + shape["step"]}


OPS = (
    Op(
        name="context_attention",
        doc="Prefill of isl new tokens after step cached ones",
        fields=FIELDS,
        ragged=Ragged(is_context=True, key_limit="window_size"),
        work=context_work,
        tiling=partial(tiling, "isl", 128, 128),
        costs=context_costs,
        sweeps={"default": sweeps.context_attention, "smoke": sweeps.attention_smoke},
        bench=sampled_bench(f"{DENSE}:context_inputs", ATTENTION_REFERENCE, ATTENTION_ARGUMENTS, SDPA),
    ),
    Op(
        name="generation_attention",
        doc="Decode over a cache of isl + step tokens a sequence",
        fields=FIELDS,
        ragged=Ragged(is_context=False, key_limit="window_size"),
        axes=generation_axes,
        work=generation_work,
        tiling=partial(tiling, None, 32, 64),
        costs=generation_costs,
        sweeps={"default": sweeps.generation_attention, "smoke": sweeps.attention_smoke},
        bench=sampled_bench(f"{DENSE}:generation_inputs", ATTENTION_REFERENCE, ATTENTION_ARGUMENTS, SDPA),
    ),
)
