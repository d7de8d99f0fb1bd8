"""Reading the dimensions in a Hugging Face config.json."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import Size

MAX_LAYERS = 10_000


class Config:
    """Reads a config, or a part of one. Where a field has several names, the first one stated counts."""

    def __init__(self, fields: Mapping[str, Any], name: str = "the config") -> None:
        self.fields, self._name = fields, name

    @cached_property
    def hidden(self) -> int:
        return self.size("hidden_size")

    @cached_property
    def layers(self) -> range:
        return self.limited(self.size("num_hidden_layers"))

    def limited(self, layers: int) -> range:
        if not 0 < layers <= MAX_LAYERS:
            raise PerfDBError(f"{self._name} has {layers} layers; the most is {MAX_LAYERS}", "too_large")
        return range(layers)

    def has(self, name: str) -> bool:
        return self.fields.get(name) is not None

    def size(self, *names: str, default: int | None = None, minimum: int = 1) -> int:
        name = next(filter(self.has, names), None)
        if name is None and default is None:
            raise PerfDBError(f"{self._name} has no {names[0]}")
        size = Size(f"{self._name}'s {name or names[0]}", minimum=minimum)
        return size.parse(self.fields[name] if name else default)

    def optional(self, *names: str) -> int:
        """Returns a size, or 0 if it is absent or null."""
        return self.size(*names, default=0, minimum=0)

    def number(self, name: str, default: float, most: float) -> float:
        value = self.fields[name] if self.has(name) else default
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
            raise PerfDBError(
                f"{self._name}'s {name} is {shown(value)}; it must be a number from 0 to {most}"
            )
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.fields[name] if self.has(name) else default
        if value not in (True, False):
            raise PerfDBError(f"{self._name}'s {name} is {shown(value)}; it must be true or false")
        return bool(value)

    def section(self, name: str) -> "Config":
        """Returns a nested part, which is empty if it is absent."""
        return self.part(self.fields.get(name) or {}, name)

    def part(self, fields: object, name: str) -> "Config":
        if not isinstance(fields, Mapping):
            raise PerfDBError(f"{self._name}'s {name} must be a JSON object")
        return Config(fields, f"{self._name}'s {name}")

    def entries(self, name: str) -> Sequence[Any]:
        """Returns a list, which is empty if it is absent."""
        value = self.fields.get(name) or []
        if not isinstance(value, list | tuple):
            raise PerfDBError(f"{self._name}'s {name} must be a list")
        return value

    def whole_numbers(self, name: str) -> list[int]:
        entry = Size(f"an entry of {self._name}'s {name}", minimum=0)
        return [entry.parse(value) for value in self.entries(name)[: 2 * MAX_LAYERS]]

    def per_layer(
        self, name: str, kinds: Sequence[Any], default: Sequence[Any] | None = None
    ) -> Sequence[Any]:
        """Returns one of `kinds` for each layer. Entries past the last layer belong to draft layers."""
        if default is not None and not self.has(name):
            return default
        found = self.covering(name, self.entries(name))
        for kind in found:
            if kind not in kinds:
                raise PerfDBError(
                    f"{self._name}'s {name} has layers of kind {shown(kind)}, which are not supported; "
                    f"these are: {listing(map(str, kinds))}",
                    "unsupported",
                )
        return found

    def covering(self, name: str, entries: Sequence[Any]) -> Sequence[Any]:
        if len(entries) < len(self.layers):
            raise PerfDBError(
                f"{self._name}'s {name} has {len(entries)} entries for {len(self.layers)} layers"
            )
        return entries[: len(self.layers)]

    def refuse(self, name: str, what: str) -> None:
        """Refuses the config if the field turns on something that perfdb does not model."""
        if self.fields.get(name):
            raise PerfDBError(f"{self._name} sets {name}; {what} is not supported", "unsupported")
