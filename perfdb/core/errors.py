"""The one exception that perfdb raises on purpose."""

from collections.abc import Iterable
from typing import Literal

Code = Literal[
    "invalid_input",
    "not_found",
    "ambiguous",
    "too_large",
    "unauthorized",
    "read_only",
    "unsupported",
    "unavailable",  # an outage or a full server: the same call may succeed later
    "internal",  # a fault of perfdb: the same call will fail again
]


class PerfDBError(Exception):
    """A refusal. The message is for people; `code` names its kind for programs."""

    def __init__(self, message: str, code: Code = "invalid_input") -> None:
        super().__init__(message)
        self.code: Code = code


def with_notes(error: PerfDBError) -> str:
    """Returns the message with its notes, which a server never sends to its clients."""
    return "".join([str(error), *(f" ({note})" for note in getattr(error, "__notes__", ()))])


def shown(value: object, limit: int = 60) -> str:
    """Quote a user's value in a message: escaped, and cut short if it is long."""
    text = repr(str(value))
    return text if len(text) <= limit else f"{text[:limit]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listing(items: Iterable[object], limit: int = 12, separator: str = ", ") -> str:
    """Join the distinct items for a message, counting those past the limit."""
    distinct = list(dict.fromkeys(map(str, items)))
    rest = [f"and {len(distinct) - limit} more"] if len(distinct) > limit else []
    return separator.join(distinct[:limit] + rest)
