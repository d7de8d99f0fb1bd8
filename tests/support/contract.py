"""Running an op's bench in this process, as a worker would."""

from dataclasses import replace

from perfdb.collect.jobs import Job
from perfdb.collect.worker.process import Measurer
from perfdb.ops import find_op
from perfdb.service.measuring.sweeps import sweep_points


def smallest_point(op):
    return min(sweep_points(op, "smoke", {}), key=lambda point: op.work(point).bytes)


def check_smallest_point(op_name, impl_name, platform):
    op = find_op(op_name)
    [impl] = [impl for impl in op.bench.implementations if impl.name == impl_name]
    measurer, point = Measurer(op.bench, replace(impl, platforms=(platform,))), smallest_point(op)
    return measurer.run(Job(point, impl.default_config(point, measurer.host.device), timing=None))


def error_against_other_inputs(op, impl):
    ours, others = (op.bench.make_inputs(smallest_point(op), "cpu") for _ in range(2))
    return op.bench.error(impl.prepare(ours, {})(), op.bench.reference(others))
