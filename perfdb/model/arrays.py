"""The array types of the models, and their stored form: named arrays, never a pickle."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Rows = NDArray[np.intp]  # indices
Mask = NDArray[np.bool_]

Fitted = TypeVar("Fitted")


def to_bytes(fitted: object) -> bytes:
    """Of a dataclass whose fields are arrays, scalars, lists of arrays, such dataclasses, or None."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **dict(_flatten(fitted, "model")))
    return buffer.getvalue()


def from_bytes(kind: type[Fitted], data: bytes) -> Fitted:
    with np.load(io.BytesIO(data), allow_pickle=False) as stored:
        return cast(Fitted, _rebuild(kind, stored, "model"))


def _flatten(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if is_dataclass(value):
        for name in value.__dataclass_fields__:
            yield from _flatten(getattr(value, name), f"{path}.{name}")
    elif isinstance(value, list):
        yield f"{path}.length", len(value)
        yield from ((f"{path}.{index}", item) for index, item in enumerate(value))
    elif value is not None:
        yield path, value


def _rebuild(kind: Any, stored: Mapping[str, NDArray[Any]], path: str) -> Any:
    if isinstance(kind, UnionType):  # a dataclass, or None
        is_stored = any(name.startswith(f"{path}.") for name in stored)
        return _rebuild(get_args(kind)[0], stored, path) if is_stored else None
    if isinstance(kind, type) and is_dataclass(kind):
        fields = get_type_hints(kind).items()
        return kind(**{name: _rebuild(hint, stored, f"{path}.{name}") for name, hint in fields})
    if get_origin(kind) is list:
        return [stored[f"{path}.{index}"] for index in range(stored[f"{path}.length"])]
    return kind(stored[path]) if kind in (float, int, bool) else stored[path]
