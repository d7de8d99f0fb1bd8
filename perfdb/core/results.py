"""What perfdb answers with."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from html import escape
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args, get_origin

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Result = TypeVar("Result", bound="DataclassInstance")
Progress = Callable[[int, int], None]  # is told how much of the work is done, and the total

PredictionSource = Literal["measured", "interpolated", "extrapolated", "borrowed"]
PREDICTION_SOURCES: tuple[PredictionSource, ...] = get_args(PredictionSource)


def tell(progress: Callable[..., None] | None, done: int, total: int, best: str = "") -> None:
    """A function that has a parameter `best` is also told a search's best answer so far."""
    if progress and best and "best" in inspect.signature(progress).parameters:
        progress(done, total, best=best)
    elif progress:
        progress(done, total)


def result_of(kind: type[Result], body: Mapping[str, Any]) -> Result:
    """Builds a result, and those inside it, from JSON. Keys that only a newer server knows are left out."""
    values = {name: value for name, value in body.items() if name in kind.__dataclass_fields__}
    return kind(
        **values | {name: _built(hint, values[name]) for name, hint in _nested(kind) if name in values}
    )


@cache
def _nested(kind: type) -> list[tuple[str, Any]]:
    """Returns the names and types of the fields that hold a result, or a list or mapping of results."""
    hints = ((each.name, each.type) for each in fields(kind))
    return [(name, hint) for name, hint in hints if any(map(is_dataclass, (hint, *get_args(hint))))]


def _built(hint: Any, value: Any) -> Any:
    inner: Any = next(filter(is_dataclass, (hint, *get_args(hint))))
    if get_origin(hint) is dict:
        return {key: result_of(inner, each) for key, each in value.items()}
    if isinstance(value, list):
        return [result_of(inner, each) for each in value]
    return None if value is None else result_of(inner, value)


class PerfDBWarning(UserWarning):
    """A table is returned, but may not be what was meant: a filter's value matched nothing, say."""

    def __init__(self, message: str) -> None:
        super().__init__(message)


class Readable:
    """Makes a dataclass show in Jupyter as a table of the fields that are filled."""

    def _repr_html_(self) -> str:
        values = {f.name: _html(getattr(self, f.name)) for f in fields(self) if f.repr}  # type: ignore[arg-type]
        rows = (
            f'<tr><th>{name}</th><td style="text-align: left">{text}</td></tr>'
            for name, text in values.items()
            if text
        )
        return f"<table><caption>{type(self).__name__}</caption>{''.join(rows)}</table>"


def _html(value: object) -> str:
    if is_dataclass(value):
        return _html(vars(value))
    if isinstance(value, Mapping):
        return ", ".join(f"{escape(str(name))}={_html(item)}" for name, item in value.items())
    if isinstance(value, list):
        return "<br>".join(map(_html, value))
    return "" if value is None else f"{value:.5g}" if isinstance(value, float) else escape(str(value))


@dataclass  # not frozen, which takes three times as long to build
class Prediction(Readable):
    """A latency, with a 90% interval for a fresh measurement of the same shape."""

    latency_ms: float
    low_ms: float
    high_ms: float
    source: PredictionSource
    series: dict[str, str]
    warnings: list[str]


@dataclass(frozen=True)
class Recommendation(Readable):
    """A kernel config. Where trials exist, `speedup` is over the kernel's default config."""

    config: dict[str, Any]
    source: Literal["measured", "interpolated", "table", "default"]
    warnings: list[str] = field(default_factory=list)
    latency_ms: float | None = None
    speedup: float | None = None
    series: dict[str, str] | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ConfigTable(Readable):
    """Recommended configs for many shapes. An entry holds the fields of its key, then those of its config."""

    op_name: str
    device: str
    entries: list[dict[str, Any]]
    warnings: list[str] = field(default_factory=list)


@dataclass
class ImportReport(Readable):
    """What an import did.

    `skipped` names the files of a folder or wheel that it could not use. `runs` now hold its rows.
    """

    added: int = 0
    already_stored: int = 0
    warnings: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)

    def __add__(self, other: "ImportReport") -> "ImportReport":
        return ImportReport(**{name: value + getattr(other, name) for name, value in vars(self).items()})


@dataclass(frozen=True)
class RunReport(Readable):
    """What a change to a run did: how many rows, of any run, entered answers and how many left them."""

    run: str
    activated: int
    deactivated: int
    warnings: list[str]
