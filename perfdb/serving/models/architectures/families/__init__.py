"""The families of models. Each module of this package that has a `FAMILIES` tuple adds to them."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from perfdb.serving.models.architectures.blocks.block import Block
from perfdb.serving.models.architectures.config import Config

Fields = dict[str, Any]
Layers = Sequence[Sequence[Block]]  # the blocks of each layer


@dataclass(frozen=True, eq=False)
class Family:
    names: tuple[str, ...]  # its classes in `architectures`, and its values of `model_type`
    layers: Callable[[Config], Layers]
    built_in: Mapping[str, Fields] = field(default_factory=dict)  # published dimensions, by Hugging Face id
    defaults: Fields = field(default_factory=dict)  # of fields that its configs leave out
    is_rotary: bool = True


@cache
def families() -> tuple[Family, ...]:
    modules = (importlib.import_module(m.name) for m in pkgutil.iter_modules(__path__, f"{__name__}."))
    return tuple(family for module in modules for family in getattr(module, "FAMILIES", ()))
