"""The parts of the tests that need jax. They run in the process of `isolation.Offline`."""

import sys
import time
from dataclasses import replace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from perfdb.collect import runtimes
from perfdb.collect.jobs import Job
from perfdb.collect.runtimes import tpu
from perfdb.collect.worker.process import Measurer
from perfdb.core.devices import Device
from perfdb.kernels.rpa import absent, attention, bench, inputs, reference
from perfdb.kernels.rpa.blocks import CHIPS
from perfdb.kernels.rpa.workload import lengths_of
from tests.support import contract
from tests.support.tpu.shapes import OP

check_smallest_point = contract.check_smallest_point
MARKED = tpu.Events("/host:CPU", ".*", "wanted")


def measurer(impl_name, platform):
    (impl,) = (impl for impl in OP.bench.implementations if impl.name == impl_name)
    return Measurer(OP.bench, replace(impl, platforms=(platform,)))


def interpreted(point, lengths, config, spare=0, poisoned=None, **options):
    """Our kernel on the stock interpreter: (its error, its output). `poisoned` is a token of NaN."""
    assert "perfdb.kernels.rpa.interpreter_views" not in sys.modules
    arrays, options = inputs.ragged_arrays(point, lengths, spare), inputs.options_of(point) | options
    if poisoned is not None:
        arrays.values[poisoned] = np.nan
    result = bench.prepare(bench.ours, bench.Inputs(arrays, options, interpreted=True), config)()
    return reference.error(result, reference.expected(arrays, options)), np.asarray(result[0], np.float32)


def errors_of_wrong_results(point, lengths):
    arrays, options = inputs.ragged_arrays(point, lengths), inputs.options_of(point)
    right = reference.expected(arrays, options)
    results = {"right": (right.output, right.kv_cache), "unwritten": (right.output, arrays.kv_cache)}
    for name in options:
        others = {other: value for other, value in options.items() if other != name}
        results[name] = reference.expected(arrays, others).output, right.kv_cache
    return {name: reference.error(result, right) for name, result in results.items()}


def reference_against_jax(point, new, kv_len):
    """The largest difference from jax's dense attention, for one sequence read out of its pages by hand."""
    arrays = inputs.ragged_arrays(point, [(new, kv_len)])
    wanted = reference.expected(arrays, inputs.options_of(point))
    kv = wanted.kv_cache[arrays.page_indices].reshape(-1, point["num_kv_heads"], 2, point["head_dim"])[
        :kv_len
    ]
    np.testing.assert_array_equal(kv[-new:], np.stack([arrays.keys, arrays.values], axis=2))
    q = np.pad(arrays.queries[:new], [(kv_len - new, 0), (0, 0), (0, 0)])
    window = (point["sliding_window"] - 1, 0)
    dense = jax.nn.dot_product_attention(
        q, kv[:, :, 0], kv[:, :, 1], is_causal=True, local_window_size=window
    )
    return float(np.abs(np.asarray(dense)[-new:][wanted.tokens] - wanted.output).max())


def refusal(point, config, **replaced):
    """What our kernel raises, with some arguments of another (shape, dtype)."""
    types = inputs.array_types(point, [16, 16])._replace(**replaced)
    try:
        with absent.interpreting():
            attention.ragged_paged_attention.trace(*(jax.ShapeDtypeStruct(*t) for t in types), **config)
    except (ValueError, NotImplementedError) as error:
        return str(error)


def lowered(point, config, device):
    """Our kernel as the TPU compiler would be given it. jax needs no libtpu for that."""
    types = inputs.array_types(point, [kv_len for _, kv_len in lengths_of(point)])
    with absent.tracing_for(CHIPS[device]):
        traced = attention.ragged_paged_attention.trace(*(jax.ShapeDtypeStruct(*t) for t in types), **config)
        return traced.lower(lowering_platforms=("tpu",)).as_text()


def compiled(impl_name, point, config, device):
    return measurer(impl_name, "tpu_compiler").run(Job(point, config, None, target=device))


def checked(impl_name, point, config):
    return measurer(impl_name, "tpu_interpreter").run(Job(point, config, None))


def timed_on_the_cpu(point, config):
    """The TPU runtime over the interpreter. A mark around each call stands for the TPU's event."""

    def traced_ms(call, count, wanted, trace=tpu.traced_ms):
        marked = jax.profiler.annotate_function(lambda: jax.block_until_ready(call()), "wanted")
        return trace(marked, count, MARKED)

    with mock.patch.object(tpu, "traced_ms", traced_ms):
        with mock.patch.object(runtimes, "start", return_value=tpu.TpuRuntime(Device("no TPU"))):
            timing = measurer("pallas", "tpu_interpreter")
        return {method: timing.run(Job(point, config, method)) for method in timing.host.timings}


def timings_where_no_tpu_event_is_found():
    return tpu.TpuRuntime(Device("no TPU")).timings


def traced_sleeps(seconds, count):
    def call():
        with jax.profiler.TraceAnnotation("wanted"):
            time.sleep(seconds)
        with jax.profiler.TraceAnnotation("wanted by nobody"):
            return jnp.ones(4) + 1

    started = time.perf_counter()
    found = tpu.traced_ms(call, count, MARKED)
    return found, (time.perf_counter() - started) * 1e3


def tpu_programs_in(text):
    return tpu.durations_ms(jax.profiler.ProfileData.from_text_proto(text), tpu.TPU_PROGRAMS)
