"""Checking a part of a checkpoint's config against the fields that it may have."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from perfdb.core.errors import PerfDBError, shown

MAX_RULES = 4096  # groups or regexes that each give a format

Bits = Annotated[int, Field(ge=1, le=32)]
Side = Annotated[int, Field(ge=1, le=2**31)]
GroupSize = Annotated[int, Field(ge=-1, le=2**31)]  # -1 means all the inputs


class Section(BaseModel):
    """Exporters write many fields that do not bear on size or speed; those are ignored."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_unstated(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {name: value for name, value in given.items() if value is not None}

    @classmethod
    def parse(cls, given: object, source: str) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            place = shown(".".join(map(str, fault["loc"])), 100) if fault["loc"] else "its content"
            raise PerfDBError(f"in {source}, {place} is not valid: {fault['msg'].lower()}") from None
