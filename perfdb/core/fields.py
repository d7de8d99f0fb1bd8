"""The two kinds of field that an op has: sizes, which make a shape, and labels, which part its series."""

import math
import numbers
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from perfdb.core.errors import PerfDBError, shown

MAX_SIZE = 2**31 - 1
MAX_TEXT = 200

_NUMBER = re.compile(r"[+-]?\d{1,40}([.,]\d{0,40})?([eE][+-]?\d{1,3})?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+", re.ASCII)


@dataclass(frozen=True)
class Size:
    """A whole-number field. One with no default is required."""

    name: str
    doc: str = ""
    default: int | None = None
    minimum: int = 1
    in_source: bool = True  # if not, exports hold it only where a row departs from the default
    maximum: int = MAX_SIZE

    def allows(self, number: Any) -> Any:
        """Of a whole number, or of each in an array."""
        return (self.minimum <= number) & (number <= self.maximum)

    def parse(self, value: object) -> int:
        number = value if type(value) is int else to_number(self.name, value)
        if not (self.allows(number) and number == int(number)):
            raise PerfDBError(
                f"{self.name} is {shown(value)}; "
                f"it must be a whole number from {self.minimum} to {self.maximum}"
            )
        return int(number)


@dataclass(frozen=True)
class Label:
    """A text field, such as a dtype. Rows that differ in it are never pooled."""

    name: str
    doc: str = ""
    required: bool = True  # in a file of rows; a query may omit any label
    default: str | None = None  # what `collect` measures unless told otherwise


def to_number(name: str, value: object) -> float:
    """Reads what should be a whole number. Returns NaN for what is no number at all."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        text = value.strip()
        if len(text) < 20 and text.isdecimal() and text.isascii():
            return int(text)
        if _GROUPED.fullmatch(text):
            raise PerfDBError(
                f"{name} is {shown(text)}, where the separator could mark thousands or decimals; "
                "write the whole number with digits alone"
            )
        return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    if isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool):
        return float(value)
    return math.nan


def parse_text(name: str, value: object) -> str:
    """The value of a series field: one short line of text."""
    text = str(value).strip() if isinstance(value, str | numbers.Real) else ""
    if not (0 < len(text) <= MAX_TEXT and text.isprintable()):
        raise PerfDBError(f"{name} is {shown(value)}; it must be 1 to {MAX_TEXT} printable characters")
    return text
