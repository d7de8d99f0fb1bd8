"""The tensors in what a user's function takes or returns, be they torch's or numpy's."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)
    elif hasattr(value, "shape"):
        yield value


def is_torch(value: object) -> bool:
    return hasattr(value, "is_cuda")


def is_on_gpu(result: Any) -> bool:
    return any(is_torch(tensor) and tensor.is_cuda for tensor in tensors_in(result))


def spoil(result: Any) -> None:
    """Double it where it lies, so that a buffer which the function keeps no longer holds the answer.

    Zeros stay, since a kernel may rely on padding that it cleared once.
    """
    for tensor in tensors_in(result):
        with suppress(RuntimeError, TypeError, ValueError):  # it is read-only, broadcast or not of numbers
            if is_torch(tensor):
                tensor.detach().copy_(2 * (tensor.float() if tensor.itemsize == 1 else tensor))
            else:
                tensor += tensor
