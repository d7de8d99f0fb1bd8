"""These call a user's function, look into the tensors that it takes and returns, and explain its errors."""

import inspect
import sysconfig
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from perfdb.core.errors import PerfDBError, listing

_NOT_THE_USERS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2])


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter] | None:
    """None if it takes any keyword, or does not say what it takes."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        return None
    return None if any(each.kind == each.VAR_KEYWORD for each in parameters.values()) else parameters


def taken_by(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    parameters = parameters_of(function)
    return {name: value for name, value in offered.items() if parameters is None or name in parameters}


def call_with(function: Callable[..., Any], offered: Mapping[str, Any]) -> Any:
    return function(**taken_by(function, offered))


def check_callable(what: str, function: object) -> None:
    if not callable(function):
        raise PerfDBError(f"{what} must be a function, not {type(function).__name__}")


def check_takes(what: str, function: Callable[..., Any], offered: Collection[str]) -> None:
    check_callable(what, function)
    needed = [name for name, each in (parameters_of(function) or {}).items() if each.default is each.empty]
    if unknown := [name for name in needed if name not in offered]:
        raise PerfDBError(f"{what} takes {listing(unknown)}; it can take, by name, {listing(offered, 40)}")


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


def is_installed(file: str) -> bool:
    """Whether it is part of Python, of perfdb, or of a package that was not installed as editable."""
    path = Path(file)
    in_site = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_site or any(map(path.is_relative_to, _NOT_THE_USERS))


def explained(error: BaseException, limit: int = 500) -> str:
    """The error, with the last line of the user's code that it passed through."""
    text = str(error) if isinstance(error, PerfDBError) else f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        each for each in frames if not (each.filename.startswith("<frozen") or is_installed(each.filename))
    ]
    if not own or isinstance(error, SyntaxError):  # which names its own line
        return text[:limit]
    return f"{text[:limit]} ({Path(own[-1].filename).name}, line {own[-1].lineno})"
