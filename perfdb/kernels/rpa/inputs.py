"""Random batches in the v3 kernel's layout, held on the host."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from perfdb.kernels.gpu import cdiv
from perfdb.kernels.rpa.blocks import LANES, round_up

Array = Any
DTYPES = {
    "bfloat16": jnp.bfloat16,
    "float32": jnp.float32,
    "fp8": jnp.float8_e4m3fn,
    "float8_e5m2": jnp.float8_e5m2,
}
FP8_SCALES = {"k_scale": 0.75, "v_scale": 1.5}  # far enough from 1 that ignoring either fails the check


class Arrays(NamedTuple):
    """The kernel's positional arguments."""

    queries: Array
    keys: Array
    values: Array
    kv_cache: Array
    kv_lens: Array
    page_indices: Array
    cu_q_lens: Array
    distribution: Array


def array_types(point: Mapping[str, Any], kv_lens: Sequence[int]) -> Arrays:
    """The (shape, dtype) of each argument. The cache has one page more than the sequences fill."""
    if point["q_dtype"] not in ("bfloat16", "float32") or point["kv_dtype"] not in DTYPES:
        raise NotImplementedError(f"q_dtype must be bfloat16 or float32, and kv_dtype in {', '.join(DTYPES)}")
    q_dtype, kv_dtype = np.dtype(DTYPES[point["q_dtype"]]), np.dtype(DTYPES[point["kv_dtype"]])
    tokens, heads, head_dim = point["max_num_tokens"], point["num_kv_heads"], point["head_dim"]
    sequences, packing = len(kv_lens), 4 // kv_dtype.itemsize
    pages = sum(cdiv(kv_len, point["page_size"]) for kv_len in kv_lens) + 1
    new = ((tokens, heads, head_dim), kv_dtype)
    cache = (pages, point["page_size"], cdiv(2 * heads, packing), packing, round_up(head_dim, LANES))
    counts = (sequences, sequences * point["pages_per_seq"], sequences + 1, 3)
    queries = ((tokens, point["num_q_heads"], head_dim), q_dtype)
    return Arrays(queries, new, new, (cache, kv_dtype), *(((count,), np.int32) for count in counts))


def options_of(point: Mapping[str, Any]) -> dict[str, Any]:
    """The kernel's keyword arguments, other than its config."""
    options = {name: point[name] for name in ("sliding_window", "soft_cap") if point[name]}
    return (
        {"sm_scale": point["head_dim"] ** -0.5} | options | (FP8_SCALES if "8" in point["kv_dtype"] else {})
    )


def ragged_arrays(point: Mapping[str, Any], lengths: Sequence[tuple[int, int]], spare: int = 0) -> Arrays:
    """Sequences of (new tokens, KV length) in shuffled pages, with NaN in all of the cache not yet written.

    `spare` more sequences have room in the arrays, and are not live.
    """
    rng = np.random.default_rng(0)
    types = array_types(point, [kv_len for _, kv_len in lengths] + [0] * spare)
    arrays = Arrays(*(np.zeros(*shape_and_dtype) for shape_and_dtype in types))
    for new in arrays[:3]:
        new[...] = rng.standard_normal(new.shape, np.float32)
    q_lens, kv_lens = np.array(lengths).T
    arrays.kv_lens[: len(lengths)] = kv_lens
    arrays.cu_q_lens[1 : len(lengths) + 1] = q_lens.cumsum()
    decodes = int(np.cumprod(q_lens == 1).sum())  # only those that lead the batch count
    arrays.distribution[:] = decodes, decodes, len(lengths)
    is_filled = np.arange(point["pages_per_seq"]) * point["page_size"] < arrays.kv_lens[:, None]
    arrays.page_indices[is_filled.ravel()] = 1 + rng.permutation(len(arrays.kv_cache) - 1)

    arrays.kv_cache.view(np.uint8)[...] = 0xFF  # NaN in every floating-point type
    pool = rng.standard_normal(2**16).astype(arrays.kv_cache.dtype)  # quicker to pick from than to draw
    for seq, cached in enumerate(kv_lens - q_lens):
        keys, values = pool[rng.integers(2**16, size=(2, cached, *arrays.keys.shape[1:]), dtype=np.uint16)]
        write_tokens(arrays, seq, 0, keys, values)
    return arrays


def cache_rows(arrays: Arrays, seq: int, first: int, end: int) -> tuple[Array, Array]:
    """The cache as [rows, slots, D], and which of its rows hold those positions of a sequence."""
    pages, page_size, *_, width = arrays.kv_cache.shape
    page, offset = np.divmod(np.arange(first, end), page_size)
    table = arrays.page_indices.reshape(len(arrays.kv_lens), -1).astype(np.int64)
    return arrays.kv_cache.reshape(pages * page_size, -1, width), table[seq, page] * page_size + offset


def write_tokens(arrays: Arrays, seq: int, first: int, keys: Array, values: Array) -> None:
    tokens, heads, head_dim = keys.shape
    cache, rows = cache_rows(arrays, seq, first, first + tokens)
    cache[rows] = 0  # the padding
    cache[rows, 0 : 2 * heads : 2, :head_dim] = keys
    cache[rows, 1 : 2 * heads : 2, :head_dim] = values
