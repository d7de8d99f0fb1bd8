"""What every declared op must do. A new op is tested here without a line of its own."""

import math
import pickle
import pkgutil
from dataclasses import replace
from functools import partial

import pytest

from perfdb.collect.jobs import Job
from perfdb.collect.worker.process import Measurer
from perfdb.core.bench import Lazy
from perfdb.core.devices import find_device
from perfdb.ops import declared_ops, find_op
from perfdb.ops.description import describe
from perfdb.service.measuring.sweeps import sweep_points
from tests.support.contract import check_smallest_point, error_against_other_inputs, smallest_point

OPS = list(declared_ops().values())
MEASURABLE = [op for op in OPS if op.bench]
IMPLEMENTATIONS = [(op, impl) for op in MEASURABLE for impl in op.bench.implementations]
A_DEVICE_OF = {"cuda": "H100", "tpu": "TPU v6e"}
USUAL_SIZE = 128  # for sizes with no default; it divides and is a multiple of all that it must


def each_op(ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: op.name)


def each_implementation(platform=None):
    pairs = [(op, impl) for op, impl in IMPLEMENTATIONS if platform in (None, *impl.platforms)]
    return pytest.mark.parametrize(("op", "impl"), pairs, ids=lambda each: each.name)


def points_of(op):
    """Those of all its sweeps, or a made-up one if it has none."""
    if op.sweeps:
        return [point for sweep in op.sweeps for point in sweep_points(op, sweep, {})]
    labels = {label.name: label.default or "bfloat16" for label in op.labels}
    return [op.parse_point(labels | {size.name: USUAL_SIZE for size in op.sizes if size.default is None})]


@each_op(OPS)
def test_it_is_found_by_name_and_described(op):
    described = describe(find_op(op.name.upper()))
    assert (described["op_name"], bool(described["doc"])) == (op.name, True)
    names = [field.name for field in op.fields]
    assert len(set(names)) == len(names)


@each_op(OPS)
def test_its_points_are_valid_and_have_positive_work(op):
    assert all(sweep_points(op, sweep, {}) for sweep in op.sweeps)
    for point in points_of(op):
        assert op.parse_point(point) == point
        assert all(math.isfinite(value) for value in op.coordinates(point).values())
        work = op.work(point)
        assert (work.flops >= 0, 0 < work.bytes < math.inf, work.footprint_bytes > 0) == (True, True, True)


@each_op(MEASURABLE)
def test_a_measurable_op_has_the_usual_sweeps_and_can_reach_a_worker(op):
    assert {"default", "smoke"} <= set(op.sweeps)
    assert pickle.loads(pickle.dumps(op.bench)).tolerance == op.bench.tolerance


@each_implementation()
def test_an_implementation_has_configs_of_one_form(op, impl):
    device = find_device(A_DEVICE_OF.get(impl.platforms[0], "a CPU"))
    for point in sweep_points(op, "smoke", {}):
        default = impl.default_config(point, device)
        assert all(config.keys() == default.keys() for config in impl.configs(point, device))


@each_implementation("cuda")
def test_a_gpu_implementation_names_a_function_that_exists(op, impl):
    prepare = impl.prepare.func if isinstance(impl.prepare, partial) else impl.prepare
    assert callable(pkgutil.resolve_name(prepare.target) if isinstance(prepare, Lazy) else prepare)


@each_op(MEASURABLE)
def test_its_bench_runs_without_an_accelerator(op, request):
    """On the CPU through torch, or else in the interpreter that it names."""
    if on_cpu := [impl for impl in op.bench.implementations if "cpu" in impl.platforms]:
        outcomes = [check_smallest_point(op.name, impl.name, "cpu") for impl in on_cpu]
    else:
        impl, offline = op.bench.implementations[0], request.getfixturevalue("offline")
        outcomes = [offline("check_smallest_point", op.name, impl.name, impl.check_platforms[0])]
    assert [outcome.details.get("error") or outcome.status for outcome in outcomes] == ["ok"] * len(outcomes)


@each_implementation("cpu")
def test_its_check_fails_the_result_of_other_inputs(op, impl):
    assert not error_against_other_inputs(op, impl) <= op.bench.tolerance


@pytest.mark.parametrize(
    ("name", "cache", "factor", "passes"),
    [
        ("flashmla", "fp8", 1.1, True),
        ("flashmla", "fp8", 1.5, False),
        ("flashmla", "bfloat16", 1.1, False),
        ("triton", "fp8", 1.1, False),
    ],
)
def test_only_a_kernel_whose_products_are_fp8_may_be_a_tenth_off(name, cache, factor, passes):
    op = find_op("generation_mla")
    named = {impl.name: impl for impl in op.bench.implementations}

    def scaled(inputs, config):
        return lambda: factor * named["torch"].prepare(inputs, config)()

    impl = replace(named["torch"], prepare=scaled, tolerance=named[name].tolerance, platforms=("cpu",))
    job = Job(smallest_point(op) | {"kv_cache_dtype": cache}, {}, timing=None)
    outcome = Measurer(op.bench, impl).run(job)
    assert outcome.status == "ok" if passes else "relative error" in outcome.details["error"]


@pytest.mark.gpu
@each_implementation("cuda")
def test_its_bench_runs_on_a_gpu(op, impl):
    try:
        impl.version()
    except ImportError as error:
        pytest.skip(str(error))
    outcome = check_smallest_point(op.name, impl.name, "cuda")
    if outcome.status == "unsupported" and impl.framework != "perfdb":
        pytest.skip(outcome.details["error"])
    assert outcome.status == "ok", outcome.details
