"""From a user's declarations to the `Op` that the collector measures. Its parts open their parcel late."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from perfdb.collect.own.declaring import DEVICE, OwnImplementation, OwnOp, spelt_as_declared
from perfdb.collect.own.outputs import relative_error
from perfdb.collect.own.parcel import Parcel
from perfdb.collect.worker.user_code import call_with, explained, taken_by, tensors_in
from perfdb.core.bench import Bench, Compiler, Config, Implementation, Lazy, Point
from perfdb.core.devices import Device, find_device
from perfdb.core.errors import PerfDBError, listing
from perfdb.core.op import Op
from perfdb.ops import find_op
from perfdb.ops.shared.fields import gpu_of, grid
from perfdb.ops.stored import CODE

KERNELS = "perfdb.kernels.own"


def op_measuring(parcels: Sequence[Parcel]) -> Op:
    """The one op that they all implement, with only these implementations."""
    names = [parcel.open().name for parcel in parcels]
    if twice := [name for name in names if names.count(name) > 1]:
        raise PerfDBError(f"two implementations are named {listing(twice)}; name= sets another name")
    own = parcels[0].open().op
    op = find_op(own) if isinstance(own, str) else _declared_op(own, parcels)
    assert op.bench
    bench = replace(op.bench, implementations=())
    impls = tuple(_implementation(parcel, bench) for parcel in parcels)
    return replace(op, bench=replace(bench, implementations=impls))


def _declared_op(own: OwnOp, parcels: Sequence[Parcel]) -> Op:
    if any(parcel.open().op is not own for parcel in parcels):
        raise PerfDBError(f"the op {own.name} is declared twice; give each its own name")
    values: dict[str, Any] = {**own.labels, **own.sizes}
    first = {name: each[:1] for name, each in values.items()}
    sweeps = {"default": partial(grid, **values), "smoke": partial(grid, **first)}
    inputs, reference = partial(_inputs, parcels[0]), partial(_reference, parcels[0])
    bench = Bench(inputs, reference, relative_error, own.tolerance, implementations=())
    spelt = partial(spelt_as_declared, own.labels, own.label_types)
    return replace(own.without_bench(), sweeps=sweeps, bench=bench, complete=spelt)


def _implementation(parcel: Parcel, bench: Bench) -> Implementation:
    declared = parcel.open()
    declaration: dict[str, Any] = {CODE: parcel.code, "configs_vary": callable(declared.configs)}
    if isinstance(declared.op, OwnOp):
        declaration["op"] = declared.op.data
    impl = Implementation(
        name=declared.name,
        framework=declared.framework,
        kernel_source=declared.name,
        platforms=declared.platforms,
        version=partial(_version, parcel),
        prepare=partial(_prepare, parcel, bench),
        declaration=declaration,
    )
    if declared.configs:
        impl = replace(
            impl, default_config=partial(_default_config, parcel), configs=partial(_configs, parcel)
        )
    if not (parcel.may_use_gpu or bench.arguments) and "cpu" in declared.platforms:
        return replace(impl, platforms=("host",))  # whose worker needs no torch
    impl = replace(impl, checked_call=Lazy(f"{KERNELS}.checking:checked_call"))
    if "cuda" not in declared.platforms:
        return impl
    compile_only = partial(_compile_only, parcel, bench)
    return replace(
        impl, check_platforms=("triton_interpreter",), compiler=Compiler("triton_compiler", compile_only)
    )


def _version(parcel: Parcel) -> str:
    parcel.open()  # so that code which the worker cannot load is refused before anything is measured
    return f"src-{parcel.code}"


def _own_op(parcel: Parcel) -> OwnOp:
    op = parcel.open().op
    assert isinstance(op, OwnOp)
    return op


def _inputs(parcel: Parcel, point: Point, platform: str) -> Any:
    device = "cpu" if platform == "host" else platform
    op = _own_op(parcel)
    inputs = call_with(op.inputs, op.arguments_at(point) | {DEVICE: device})
    if inputs is None:
        raise ValueError("inputs returned None; it must return the function's arguments")
    return inputs


def _bound(function: Callable[..., Any], inputs: Any, config: Config) -> Callable[[], Any]:
    """To a copy of the inputs, since the function may write to them."""
    copies: dict[int, Any] = {}
    for tensor in tensors_in(inputs):
        if getattr(tensor, "grad_fn", None):  # torch refuses to copy these, such as a module's weight.T
            copies[id(tensor)] = copy.deepcopy(tensor.detach(), copies)
    inputs = copy.deepcopy(inputs, copies)
    if isinstance(inputs, Mapping):
        return partial(function, **inputs, **config)
    return partial(function, *(inputs if isinstance(inputs, tuple | list) else [inputs]), **config)


def _reference(parcel: Parcel, inputs: Any) -> Any:
    return _bound(_own_op(parcel).reference, inputs, {})()


def _prepare(parcel: Parcel, bench: Bench, inputs: Any, config: Config) -> Callable[[], Any]:
    function = parcel.open().function
    if not bench.arguments:  # the op is the user's too
        return _bound(function, inputs, config)
    inputs = bench.unwritten(inputs) if bench.unwritten else inputs
    offered = {name: getattr(inputs, name, None) for name in bench.arguments}
    return partial(function, **taken_by(function, offered), **config)


def _compile_only(parcel: Parcel, bench: Bench, point: Point, config: Config, device: str) -> dict[str, Any]:
    gpu = gpu_of(find_device(device))
    call = _prepare(parcel, bench, bench.make_inputs(point, "cpu"), config)
    return dict(Lazy(f"{KERNELS}.compiling:compile_only")(call, gpu))


def _configs(parcel: Parcel, point: Point, device: Device) -> list[Config]:
    declared: OwnImplementation = parcel.open()
    try:
        return declared.configs_at(point)
    except Exception as error:
        raise PerfDBError(f"the configs of {declared.name} at {point}: {explained(error)}") from None


def _default_config(parcel: Parcel, point: Point, device: Device) -> Config:
    return _configs(parcel, point, device)[0]
