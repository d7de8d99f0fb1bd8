"""How an op is measured that has perfdb's Triton kernels and a plain torch form."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from perfdb.core.bench import Bench, Config, Implementation, Lazy, Point
from perfdb.core.devices import Device
from perfdb.ops.shared.fields import torch_version

TOLERANCE = 0.02  # of a row's relative error; a few times the rounding of bfloat16


def triton_implementation(
    prepare: str, version: Callable[[], str], sources: tuple[str, ...]
) -> Implementation:
    """`prepare` is named as "module:function"."""
    return Implementation("triton", "perfdb", "triton", ("cuda",), version, Lazy(prepare), sources=sources)


def plain_implementation(prepare: str, sources: tuple[str, ...]) -> Implementation:
    return Implementation(
        "torch", "torch", "plain", ("cuda", "cpu"), torch_version, Lazy(prepare), sources=sources
    )


def triton_bench(
    package: str,
    modules: Iterable[str],
    version: Callable[[], str],
    default_config: Callable[[Point, Device], Config],
    configs: Callable[[Point, Device], Iterable[Config]],
    arguments: tuple[str, ...],
) -> Bench:
    """The package has a `bench` and a `reference` module. `modules` are those that hold its kernels."""
    sources = ("perfdb.kernels.softmax", *(f"{package}.{module}" for module in modules))
    triton = triton_implementation(f"{package}.bench:prepare_triton", version, sources)
    triton = replace(triton, default_config=default_config, configs=configs)
    plain = plain_implementation(f"{package}.bench:prepare_plain", (f"{package}.reference",))
    return Bench(
        make_inputs=Lazy(f"{package}.bench:make_inputs"),
        reference=Lazy(f"{package}.bench:reference"),
        error=Lazy(f"{package}.bench:error"),
        tolerance=TOLERANCE,
        implementations=(triton, plain),
        arguments=arguments,
        unwritten=Lazy(f"{package}.bench:poisoned"),
    )
