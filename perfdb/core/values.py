"""The kinds of value that a capacity query holds. Each is read from text too, as a flag gives it.

pydantic checks the bounds, and `Checked` words its findings as refusals.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Annotated, Any, Self, TypeVar, cast

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import MAX_SIZE, parse_text, to_number
from perfdb.core.names import standard

T = TypeVar("T")

MAX_GPUS = 4096
MAX_PATH = 4096
MAX_LISTED = 32  # values of one field, such as the devices of a plan


class Checked(BaseModel):
    """A model whose refusal names the field, the value and what is allowed."""

    @model_validator(mode="wrap")
    @classmethod
    def _refuse_in_words(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0]) if fault["loc"] else cls.__name__
            if name not in cls.model_fields or fault["type"] == "missing":
                raise PerfDBError(f"{shown(name)}: {fault['msg']}") from None
            kind: TypeAdapter[Any] = TypeAdapter(cls.model_fields[name].rebuild_annotation())
            raise _refusal(kind, name, given[name]) from None


def _refusal(kind: TypeAdapter[Any], name: str, value: object) -> PerfDBError:
    return PerfDBError(f"{name} is {shown(value)}; it must be {_allowed(kind.json_schema())}")


def _allowed(schema: Mapping[str, Any]) -> str:
    """Returns what a JSON schema allows, in words."""
    match schema:
        case {"anyOf": kinds}:
            return " or ".join(_allowed(kind) for kind in kinds if kind.get("type") != "null")
        case {"enum": choices}:
            return f"one of {listing(choices)}"
        case {"type": "integer", "minimum": least, "maximum": most}:
            return f"a whole number from {least} to {most}"
        case {"type": "number", "minimum": least, "maximum": most}:
            return f"a {'positive ' if least > 0 else ''}number, from {least:g} to {most:g}"
        case {"type": "array", "minItems": least, "maxItems": most}:
            return f"a list of {least} to {most} values"
    words = {"boolean": "true or false", "string": "text", "object": "a mapping", "array": "a list"}
    return words.get(schema.get("type", ""), "a number")


def parser_of(kind: Any) -> Callable[[str, object], Any]:
    """Returns a function of a name and a value, which checks one value that is no model's field."""
    adapter: TypeAdapter[Any] = TypeAdapter(kind)

    def parse(name: str, value: object) -> Any:
        try:
            return adapter.validate_python(value)
        except ValidationError:
            raise _refusal(adapter, name, value) from None

    return parse


def checked(parse: Callable[[str, Any], Any]) -> BeforeValidator:
    """`parse` takes the field's name, for its refusals, and the value."""

    def validate(value: Any, info: ValidationInfo) -> Any:
        return parse(info.field_name or "", value)

    return BeforeValidator(validate)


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
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    return parse_text(name, value)


def _listed(value: object) -> object:
    if isinstance(value, str):
        return value.split(",")
    if isinstance(value, range) or getattr(value, "ndim", 0) == 1:  # an array, or a column of a frame
        return list(islice(cast(Iterable[object], value), MAX_LISTED + 1))
    return value if isinstance(value, list | tuple) else [value]


def _pairs(value: object) -> object:
    """Text such as H100=2.5,H200=3.2 becomes a mapping."""
    if isinstance(value, str) and "=" in value:
        return dict(pair.rpartition("=")[::2] for pair in value.split(","))
    return value


# Each of these three goes after a field's bounds, as in `Annotated[int, Field(ge=1, le=8), WHOLE]`.
WHOLE = checked(to_number)  # as an op's sizes are read: pydantic would take True, and "1.000" for one
REAL = BeforeValidator(lambda value: math.nan if isinstance(value, bool) else value)
CHOICE = checked(lambda name, value: parse_text(name, value).casefold().replace("-", "_"))

Count = Annotated[int, Field(ge=1, le=MAX_SIZE), WHOLE]
CountOrZero = Annotated[int, Field(ge=0, le=MAX_SIZE), WHOLE]
Gpus = Annotated[int, Field(ge=1, le=MAX_GPUS), WHOLE]
Positive = Annotated[float, Field(ge=1e-6, le=1e9), REAL]
Share = Annotated[float, Field(ge=1e-6, le=1), REAL]
Switch = Annotated[bool, BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)]
Name = Annotated[str, checked(parse_text)]
Text = Annotated[str, checked(_label)]
Word = Annotated[str, checked(lambda name, value: parse_text(name, value).casefold())]
Dtype = Annotated[str | None, checked(_dtype)]
Line = Annotated[str, checked(_line)]
Described = Annotated[str | dict[str, Any], checked(_described)]  # by a name, or in full by a mapping
Prices = Annotated[Positive | dict[Name, Positive], BeforeValidator(_pairs)]

_Some = Annotated[list[T], Field(min_length=1, max_length=MAX_LISTED)]
Listed = Annotated[_Some[T], BeforeValidator(_listed)]
Texts = Annotated[_Some[Text], BeforeValidator(_listed, json_schema_input_type=Text | _Some[Text])]
SeveralDescribed = Annotated[
    _Some[Described], BeforeValidator(_listed, json_schema_input_type=Described | _Some[Described])
]

parse_switch: Callable[[str, object], bool] = parser_of(Switch)
