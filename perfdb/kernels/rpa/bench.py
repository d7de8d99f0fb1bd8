"""What the collector and `perfdb check` call. A kernel is named by the function that loads it."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from perfdb.kernels.rpa import absent, attention, inputs, reference
from perfdb.kernels.rpa.blocks import CHIPS
from perfdb.kernels.rpa.workload import lengths_of

CACHE = inputs.Arrays._fields.index("kv_cache")


class Kernel(NamedTuple):
    attend: Callable[..., Any]  # the v3 kernel's arguments and results
    # If it does not write the cache, it is given one already written, as [pages, page size, slots, D].
    writes_cache: bool = True
    uses_views: bool = False  # it reshapes or bitcasts refs, which jax's interpreter cannot follow unaided


class Inputs(NamedTuple):
    arrays: inputs.Arrays
    options: dict[str, Any]
    interpreted: bool


def ours() -> Kernel:
    return Kernel(attention.ragged_paged_attention)


def make_inputs(point: Mapping[str, Any], platform: str) -> Inputs:
    arrays = inputs.ragged_arrays(point, lengths_of(point))
    return Inputs(arrays, inputs.options_of(point), interpreted=platform != "tpu")


def expected(batch: Inputs) -> reference.Expected:
    return reference.expected(batch.arrays, batch.options)


def prepare(load: Callable[[], Kernel], batch: Inputs, config: Mapping[str, Any]) -> Callable[[], Any]:
    """Compile the step. Each call gives up the cache and keeps the one returned, which holds the same."""
    kernel, host_arrays = load(), batch.arrays
    if not kernel.writes_cache:
        cache = reference.after_write(host_arrays).kv_cache
        host_arrays = host_arrays._replace(kv_cache=cache.reshape(_merged(cache.shape)))
    if batch.interpreted and kernel.uses_views:
        from perfdb.kernels.rpa import interpreter_views  # noqa: F401  It changes jax as it is imported.

    arrays = [jnp.array(array) for array in host_arrays]
    with absent.interpreting() if batch.interpreted else nullcontext():
        step = _step(kernel, batch.options, config).lower(*arrays).compile()

    def call() -> Any:
        output, arrays[CACHE] = step(*arrays)
        return output, arrays[CACHE]

    return call


def compile_only(
    load: Callable[[], Kernel], point: Mapping[str, Any], config: Mapping[str, Any], device: str
) -> dict[str, Any]:
    kernel, chip = load(), CHIPS[device]
    types = inputs.array_types(point, [kv_len for _, kv_len in lengths_of(point)])
    if not kernel.writes_cache:
        types = types._replace(kv_cache=(_merged(types.kv_cache[0]), types.kv_cache[1]))
    compiled = absent.compile_for(chip, _step(kernel, inputs.options_of(point), config), types)
    return {
        "vmem_bytes": absent.vmem_bytes(compiled),
        "hbm_temporary_bytes": compiled.memory_analysis().temp_size_in_bytes,
    }


def _step(kernel: Kernel, options: Mapping[str, Any], config: Mapping[str, Any]) -> Any:
    """Only the cache is donated: the outer jit overrules a kernel that would give up its queries too."""
    static = {name: tuple(value) if isinstance(value, list) else value for name, value in config.items()}
    return jax.jit(partial(kernel.attend, **options, **static), donate_argnums=CACHE)


def _merged(cache_shape: tuple[int, ...]) -> tuple[int, ...]:
    pages, page_size, words, packing, width = cache_shape
    return pages, page_size, words * packing, width
