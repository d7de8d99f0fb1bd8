"""Configs that others have published for an op, as a tuned table or a formula."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from perfdb.core.bench import Point
from perfdb.core.results import Recommendation

Entry = Mapping[str, Any]


TableKey = dict[str, str]  # tells apart the tables of one op and device


@dataclass(frozen=True)
class TableFiles:
    """Tables that an engine finds by name in a folder, one JSON file for each key."""

    is_named: Callable[[str], bool]  # whether a file's name is one of theirs
    # (path, content, the user's device) to (device, key, entries), or None for a file of another kind.
    read: Callable[[str, Any, str | None], tuple[str, TableKey, list[dict[str, Any]]] | None]
    lookup_size: str  # the field by which an engine takes a file's nearest entry
    name_of: Callable[[Entry], str]  # of the file with this key
    fits: Callable[[Entry, Mapping[str, Any]], bool]  # whether a key agrees with the fields that a query has
    key_of: Callable[[Point, str], TableKey]  # of the file that holds a point on a device
    # (entries with their keys, a release of Triton) to each file's content, by its path in the folder.
    write: Callable[[Sequence[Entry], str | None], dict[str, Any]]


@dataclass(frozen=True)
class TableFormat:
    """A tuned table's layout. A file whose entries have these columns is imported as one."""

    key_columns: tuple[str, ...]
    config_columns: tuple[str, ...]
    text_columns: tuple[str, ...] = ()  # all others are whole numbers
    device: str | None = None  # whose table it is, where neither the entries nor the user say
    bundled: str | None = None  # the name of such a table in data/
    # For export: the tuned points, to each key worth an entry with the shape that stands for it.
    shapes: Callable[[Sequence[Point]], Iterable[tuple[dict[str, Any], Point]]] | None = None
    fixed: tuple[tuple[str, Any], ...] = ()  # values of the config columns that a kernel does not expose
    files: TableFiles | None = None  # such a table is known by its name, and not by its columns
    column_docs: tuple[tuple[str, str], ...] = ()  # of the key columns that are no field of the op

    @property
    def columns(self) -> tuple[str, ...]:
        return self.key_columns + self.config_columns


@dataclass(frozen=True)
class Rule:
    # (query, the device's table or nothing) to an answer, or None where the rule has no say.
    answer: Callable[[Mapping[str, Any], Sequence[Entry]], Recommendation | None]
    table: TableFormat | None = None
    fields: tuple[str, ...] = ()  # what it takes beside the op's own fields
    # (query, config) to details that go with any answer, whatever its source.
    explain: Callable[[Mapping[str, Any], Mapping[str, Any]], dict[str, Any]] | None = None
