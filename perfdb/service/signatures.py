"""Giving a method that takes `**query` the typed keywords of a pydantic model.

A type checker takes them from the model's constructor. `inspect.signature` and `help` get them when the
method is first looked up, so that connecting loads no model.
"""

import importlib
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, get_type_hints

Keywords = ParamSpec("Keywords")
Owner = TypeVar("Owner")
Result = TypeVar("Result")


class LazyModule:
    """Stands for a module, which is imported when one of its names is first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


def takes(
    model: Callable[[], Callable[Keywords, object]],
) -> Callable[[Callable[Concatenate[Owner, ...], Result]], Callable[Concatenate[Owner, Keywords], Result]]:
    """Decorates a method. `model` returns the pydantic model whose fields are the method's keywords."""
    return lambda method: cast(Any, _UntilFirstUse(method, model))


class _UntilFirstUse:
    """Describes the method, and then leaves it in its own place."""

    def __init__(self, method: Any, model: Callable[[], Any]) -> None:
        self._method, self._model = method, model
        self._signature, self._doc = inspect.signature(method), inspect.getdoc(method)

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner = owner

    def __get__(self, instance: object, owner: type) -> Any:
        method, model = self._method, self._model()
        keywords = _keywords(model)
        first, *_, others = self._signature.parameters.values()
        method.__signature__ = self._signature.replace(parameters=[first, *keywords, others])
        method.__annotations__ |= {each.name: each.annotation for each in keywords}
        lines = (f"{each.name}: {text}." for each in keywords if (text := _description(model, each.name)))
        method.__doc__ = "\n".join([f"{self._doc}\n", *lines])
        setattr(self._owner, method.__name__, method)
        return method.__get__(instance, owner)


class _Required:
    """Shown as a default, since omitting such a keyword is a PerfDBError and no TypeError."""

    def __repr__(self) -> str:
        return "<required>"


def _keywords(model: Any) -> list[inspect.Parameter]:
    fields = sorted(model.model_fields.items(), key=lambda item: not item[1].is_required())
    return [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=_Required() if field.is_required() else field.default,
            annotation=_without_validators(field.annotation),
        )
        for name, field in fields
    ]


def _without_validators(annotation: Any) -> Any:
    return get_type_hints(SimpleNamespace(__annotations__={"value": annotation}))["value"]


def _description(model: type, name: str) -> str | None:
    """A field whose type was widened is described in a base."""
    declared = (getattr(base, "model_fields", {}).get(name) for base in model.__mro__)
    return next((field.description for field in declared if field and field.description), None)
