"""The Pallas kernel that copies a step's new keys and values into their pages."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from perfdb.kernels.rpa.kernel import Ref, Scalar, start, wait


def write_cache(
    indices: tuple[jax.Array, ...], keys: jax.Array, values: jax.Array, cache: jax.Array
) -> jax.Array:
    """`indices` is (kv_lens, page_indices, cu_q_lens, distribution). The cache is written in place."""
    (tokens, heads, head_dim), (words, packing, width) = keys.shape, cache.shape[2:]
    rows = jnp.stack([keys, values], axis=2).reshape(tokens, 2 * heads, head_dim)
    rows = jnp.pad(rows, [(0, 0), (0, words * packing - 2 * heads), (0, width - head_dim)])
    in_hbm = pl.BlockSpec(memory_space=pltpu.HBM)
    return pl.pallas_call(
        _kernel,
        out_shape=jax.ShapeDtypeStruct(cache.shape, cache.dtype),
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=len(indices),
            in_specs=[in_hbm, in_hbm],
            out_specs=in_hbm,
            scratch_shapes=[pltpu.SemaphoreType.DMA(())],
        ),
        input_output_aliases={len(indices) + 1: 0},
        name="perfdb_rpa_write",
    )(*indices, rows.reshape(tokens, words, packing, width), cache)


def _kernel(
    kv_lens: Ref,
    page_indices: Ref,
    cu_q_lens: Ref,
    distribution: Ref,
    rows: Ref,
    aliased_cache: Ref,
    cache: Ref,
    semaphore: Ref,
) -> None:
    page_size, pages_per_seq = cache.shape[1], page_indices.shape[0] // kv_lens.shape[0]

    def copy_sequence(action: Callable[[Ref], None], seq: Scalar) -> None:
        kv_len = kv_lens[seq]
        shift = kv_len - cu_q_lens[seq + 1]  # from a token's row in the batch to its position
        first = cu_q_lens[seq] + shift

        @pl.loop(lax.div(first, page_size), pl.cdiv(kv_len, page_size))
        def _(page: Scalar) -> None:
            low = jnp.maximum(first, page * page_size)
            count = jnp.minimum(kv_len, (page + 1) * page_size) - low
            target = cache.at[page_indices[seq * pages_per_seq + page], pl.ds(low - page * page_size, count)]
            action(pltpu.make_async_copy(rows.at[pl.ds(low - shift, count)], target, semaphore))

    for action in (start, wait):  # so that all the copies are in flight at once
        pl.loop(0, distribution[2])(partial(copy_sequence, action))
