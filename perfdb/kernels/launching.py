"""Launching Triton kernels in little host time, for calls that engines make outside their CUDA graphs.

To find the compiled kernel for a launch, Triton classifies every argument, formats the options as text,
and checks that no global constant has changed. That takes several times as long as the launch itself.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import torch
from triton import knobs
from triton.runtime import driver

IS_INTERPRETED = knobs.runtime.interpret
VECTOR_BYTES = 16  # Triton compiles a kernel apart for addresses that are multiples of this
BUFFER_ALIGNMENT = 512  # bytes, as in torch's CUDA allocator

# By a call's inputs, and then by the launch: a compiled kernel, and the values of its constexprs.
_COMPILED: defaultdict[Hashable, dict[Hashable, tuple[Any, list[Any]]]] = defaultdict(dict)


class Buffer(int):
    """The address of a part of a workspace. A `Launcher` takes it for a tensor, which is slower to make."""

    place: tuple[torch.Tensor, int, int, torch.dtype]  # the workspace, an offset in bytes, a length, a dtype

    def tensor(self) -> torch.Tensor:
        workspace, offset, length, dtype = self.place
        return workspace[offset:].view(dtype)[:length]


def allocate_buffers(device: torch.device, *sizes: tuple[int, torch.dtype]) -> list[Buffer]:
    """Return an uninitialised buffer for each length and dtype, all from one allocation."""
    places, end = [], 0
    for length, dtype in sizes:
        places.append((end, length, dtype))
        end += length * dtype.itemsize
        end += -end % BUFFER_ALIGNMENT
    workspace = torch.empty(end, dtype=torch.uint8, device=device)
    start, buffers = workspace.data_ptr(), []
    for offset, length, dtype in places:
        buffer = Buffer(start + offset if length else 0)  # an empty tensor's address is null too
        buffer.place = (workspace, offset, length, dtype)
        buffers.append(buffer)
    return buffers


class Launcher:
    """Launches the kernels of one call on the current stream, through Triton's dispatch only the first time.

    `inputs` are all the tensors that the call was given. Their dtypes and alignments must decide those of
    every argument, as they do for tensors and buffers that the call allocates. Integers must fit 32 bits.
    """

    def __init__(self, *inputs: torch.Tensor) -> None:
        self._compiled: dict[Hashable, tuple[Any, list[Any]]] = {}
        self._stream = None
        if IS_INTERPRETED or _is_instrumented():
            return
        active = driver.active
        device = active.get_current_device()
        key = [device]
        for tensor in inputs:
            key += tensor.dtype, tensor.data_ptr() % VECTOR_BYTES == 0
        self._compiled, self._stream = _COMPILED[tuple(key)], active.get_current_stream(device)

    def launch(
        self,
        kernel: Any,
        grid: tuple[int, int, int],
        arguments: tuple[Any, ...],
        variant: Hashable = None,
        **options: Any,
    ) -> None:
        """Do what `kernel[grid](*arguments, **options)` does. Give constexprs by name, and the rest in order.

        `variant` is whatever else changes the arguments' types, such as the length of a tuple.
        A kernel with an integer argument outside its `do_not_specialize` takes Triton's dispatch every time.
        """
        key = (kernel.fn, variant, *options.items())
        if found := self._compiled.get(key):
            compiled, constants = found
            function, metadata = compiled.function, compiled.packed_metadata
            # `compiled[grid]` makes this call too, but takes as long again to serve hooks that are not set.
            compiled.run(*grid, self._stream, function, metadata, None, None, None, *arguments, *constants)
            return
        compiled = kernel[grid](*map(_with_tensors, arguments), **options)
        if self._stream is not None and compiled is not None and _serves_any_values(kernel, arguments):
            named = kernel.params[len(arguments) :]
            self._compiled[key] = compiled, [options.get(each.name, each.default) for each in named]


def _is_instrumented() -> bool:
    """Tell whether Triton's debugging or a profiler's hooks are on. Both need Triton's own dispatch."""
    runtime = knobs.runtime
    on_enter, on_exit = runtime.launch_enter_hook, runtime.launch_exit_hook  # a chain, a function or None
    has_hook = getattr(on_enter, "calls", on_enter) or getattr(on_exit, "calls", on_exit)
    return bool(has_hook or runtime.debug or knobs.compilation.instrumentation_mode)


def _with_tensors(argument: Any) -> Any:
    if type(argument) is tuple:
        return tuple(map(_with_tensors, argument))
    return argument.tensor() if isinstance(argument, Buffer) else argument


def _serves_any_values(kernel: Any, arguments: tuple[Any, ...]) -> bool:
    """Tell whether the compiled kernel is right for other values of the arguments.

    It is not if one is a constexpr, or an integer outside `do_not_specialize`.
    """
    if any(each.is_constexpr != (each.num >= len(arguments)) for each in kernel.params):
        return False
    return not any(
        _holds_integer(argument) and not (parameter.do_not_specialize and type(argument) is int)
        for parameter, argument in zip(kernel.params, arguments, strict=False)
    )


def _holds_integer(argument: Any) -> bool:
    return any(map(_holds_integer, argument)) if isinstance(argument, tuple) else type(argument) is int
