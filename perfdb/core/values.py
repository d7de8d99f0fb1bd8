"""The kinds of value that a capacity query holds. Each is read from text too, as a flag gives it."""

import numbers
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, TypeAdapter, ValidationInfo, WithJsonSchema

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import MAX_SIZE, Size, parse_text
from perfdb.core.names import standard

T = TypeVar("T")

MAX_GPUS = 4096
MAX_PATH = 4096
MAX_LISTED = 32  # devices or engines in one plan
_BOOLEAN = TypeAdapter(bool)


def checked(parse: Callable[[str, Any], Any]) -> BeforeValidator:
    """`parse` takes the field's name, for its refusals, and the value."""

    def validate(value: Any, info: ValidationInfo) -> Any:
        return parse(info.field_name or "", value)

    return BeforeValidator(validate)


def whole(minimum: int, maximum: int) -> BeforeValidator:
    return checked(lambda name, value: Size(name, minimum=minimum, maximum=maximum).parse(value))


def number(name: str, value: object, minimum: float = 1e-6, maximum: float = 1e9) -> float:
    if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            if minimum <= float(value) <= maximum:
                return float(value)
    raise PerfDBError(
        f"{name} is {shown(value)}; it must be a positive number, from {minimum:g} to {maximum:g}"
    )


def parse_switch(name: str, value: object) -> bool:
    try:
        return _BOOLEAN.validate_python(value.strip() if isinstance(value, str) else value)
    except ValueError:
        raise PerfDBError(f"{name} is {shown(value)}; it must be true or false") from None


def between(minimum: float, maximum: float) -> BeforeValidator:
    return checked(lambda name, value: number(name, value, minimum, maximum))


def one_of(choices: tuple[str, ...]) -> BeforeValidator:
    def parse(name: str, value: object) -> str:
        if (choice := parse_text(name, value).casefold().replace("-", "_")) not in choices:
            raise PerfDBError(f"{name} is {shown(value)}; it must be one of {listing(choices)}")
        return choice

    return checked(parse)


def _schema(kind: str, minimum: float, maximum: float) -> WithJsonSchema:
    return WithJsonSchema({"type": kind, "minimum": minimum, "maximum": maximum})


def _label(name: str, value: object) -> str:
    return standard(name, parse_text(name, value))


def _dtype(name: str, value: object) -> str | None:
    """Engines call the checkpoint's own type "auto"."""
    dtype = _label(name, value)
    return None if dtype == "auto" else dtype


def _line(name: str, value: object) -> str:
    """A path may be longer than a label."""
    if not (isinstance(value, str) and value.isprintable() and len(value) <= MAX_PATH):
        raise PerfDBError(f"{name} is {shown(value)}; it must be up to {MAX_PATH} printable characters")
    return value


def _described(name: str, value: object) -> str | dict[str, Any]:
    return (
        {str(key): item for key, item in value.items()}
        if isinstance(value, Mapping)
        else parse_text(name, value)
    )


def _several(name: str, value: object, parse: Callable[[str, object], T]) -> list[T]:
    items = (
        value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
    )
    if not 0 < len(items) <= MAX_LISTED:
        raise PerfDBError(f"{name} must name 1 to {MAX_LISTED} {name}s")
    return [parse(name, item) for item in items]


def _prices(name: str, value: object) -> float | dict[str, float]:
    """One number for all devices, a mapping, or its text: H100=2.5,H200=3.2."""
    if isinstance(value, str) and "=" in value:
        value = dict(pair.rpartition("=")[::2] for pair in value.split(","))
    if isinstance(value, Mapping):
        return {parse_text(f"a device in {name}", key): number(name, price) for key, price in value.items()}
    return number(name, value)


Count = Annotated[int, whole(1, MAX_SIZE), _schema("integer", 1, MAX_SIZE)]
CountOrZero = Annotated[int, whole(0, MAX_SIZE), _schema("integer", 0, MAX_SIZE)]
Gpus = Annotated[int, whole(1, MAX_GPUS), _schema("integer", 1, MAX_GPUS)]
Positive = Annotated[float, between(1e-6, 1e9), _schema("number", 1e-6, 1e9)]
Share = Annotated[float, between(1e-6, 1), _schema("number", 1e-6, 1)]
Switch = Annotated[bool, checked(parse_switch)]
Text = Annotated[str, checked(_label)]
Word = Annotated[str, checked(lambda name, value: parse_text(name, value).casefold())]
Dtype = Annotated[str | None, checked(_dtype)]
Line = Annotated[str, checked(_line)]
Described = Annotated[str | dict[str, Any], checked(_described)]  # by a name, or in full by a mapping
Prices = Annotated[float | dict[str, float], checked(_prices)]
Texts = Annotated[
    list[str],
    checked(lambda name, value: _several(name, value, _label)),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}),
]
SeveralDescribed = Annotated[
    list[str | dict[str, Any]],
    checked(lambda name, value: _several(name, value, _described)),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "object"}, {"type": "array"}]}),
]
