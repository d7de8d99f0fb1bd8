"""An op is measured through torch, through perfdb's Triton kernels, or through those that engines deploy."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from perfdb.core.bench import Bench, Config, Implementation, Lazy, Point
from perfdb.core.devices import Device
from perfdb.ops.shared.fields import torch_version

DENSE = "perfdb.kernels.dense"
ATTENTION_REFERENCE = f"{DENSE}:attention_reference"
ATTENTION_ARGUMENTS = ("q", "k", "v", "q_starts", "k_starts")
TOLERANCE = 0.02  # of a row's relative error; rounding to bfloat16 alone gives about 0.003
DEPLOYED = "perfdb.kernels.deployed"


def torch_implementation(kernel_source: str, module: str, prepare: str) -> Implementation:
    call = Lazy(f"{module}:{prepare}")
    return Implementation(
        "torch", "torch", kernel_source, ("cuda", "cpu"), torch_version, call, sources=(module,)
    )


SDPA = torch_implementation("sdpa", DENSE, "prepare_sdpa")


def sampled_bench(
    inputs: str, reference: str, arguments: tuple[str, ...], *implementations: Implementation
) -> Bench:
    """Its reference covers a sample of the rows. Functions are named as "module:function"."""
    error = Lazy("perfdb.kernels.checking:sampled_error")
    return Bench(Lazy(inputs), Lazy(reference), error, TOLERANCE, implementations, arguments=arguments)


def triton_implementation(
    prepare: str, version: Callable[[], str], sources: tuple[str, ...]
) -> Implementation:
    """`prepare` is named as "module:function"."""
    return Implementation("triton", "perfdb", "triton", ("cuda",), version, Lazy(prepare), sources=sources)


def plain_implementation(bench_module: str) -> Implementation:
    return torch_implementation("plain", bench_module, "prepare_plain")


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
    plain = replace(plain_implementation(f"{package}.bench"), sources=(f"{package}.reference",))
    return Bench(
        make_inputs=Lazy(f"{package}.bench:make_inputs"),
        reference=Lazy(f"{package}.bench:reference"),
        error=Lazy(f"{package}.bench:error"),
        tolerance=TOLERANCE,
        implementations=(triton, plain),
        arguments=arguments,
        unwritten=Lazy(f"{package}.bench:poisoned"),
    )


def deployed(
    name: str, kernel_source: str, entry_point: str, framework: str | None = None, **configs: Any
) -> Implementation:
    """Declare an engine's kernel, called where it is installed. Its --impl is also its default framework."""
    version, prepare = partial(Lazy(f"{DEPLOYED}:version"), entry_point), Lazy(f"{DEPLOYED}:{entry_point}")
    return Implementation(
        name, framework or name, kernel_source, ("cuda",), version, prepare, sources=(DEPLOYED,), **configs
    )
