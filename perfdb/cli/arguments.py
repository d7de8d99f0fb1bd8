"""The flags that commands share, and the one parser of fields as flags.

An op's fields depend on the op, and a call's are those of its pydantic model, so typer declares neither.
"""

import json
import pkgutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand

from perfdb.cli.files import check_outputs
from perfdb.core.errors import PerfDBError, shown
from perfdb.core.names import BORROW

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
ListAll = Annotated[bool, typer.Option("--all", help="Print every row and column, uncut.")]
Threshold = Annotated[
    float | None, typer.Option(help="The least change that counts. Default: 0.03, or 0.05 for bench.")
]

OP_FIELDS_HELP = (
    "Fields are flags with dashes: --op-name generation_mla --device H100 --batch-size 8. "
    "`perfdb ops` lists each op's fields."
)
OP_SWITCHES = (BORROW,)
MANY_FILES = "results"  # the field that may be given many times
OPERANDS = (MANY_FILES, "url")  # a command's field of these takes every word which follows no other flag


class FieldsCommand(TyperCommand):
    """Takes fields as flags, and refuses an output that would destroy something before any work is done."""

    model_name: str | None = None

    def model_fields(self) -> Mapping[str, Any]:
        """They are loaded only now, so that no other command waits for them."""
        return pkgutil.resolve_name(self.model_name).model_fields if self.model_name else {}

    def invoke(self, ctx: Any) -> Any:
        check_outputs(ctx, lambda: filters_of(ctx))
        return super().invoke(ctx)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        fields = sorted(self.model_fields().items(), key=lambda item: not item[1].is_required())
        if not fields:
            formatter.write_paragraph()
            formatter.write_text(OP_FIELDS_HELP)
            return
        with formatter.section("Fields. A switch may stand alone, and --no-NAME turns it off"):
            formatter.write_dl([(f"--{name.replace('_', '-')}", _help(field)) for name, field in fields])


def takes_fields(model_name: str | None = None) -> dict[str, Any]:
    """Returns the arguments of `app.command` for a command whose other flags are fields.

    model_name: the pydantic model that declares them, as "module:Class". With none, they are an op's.
    """
    return {
        "cls": type("Command", (FieldsCommand,), {"model_name": model_name}),
        "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True},
    }


TAKES_FIELDS = takes_fields()


def fields_of(context: typer.Context) -> dict[str, Any]:
    """Returns the fields that a command was given, each once. A value in braces is JSON."""
    fields: dict[str, Any] = {}
    for name, value in filters_of(context).items():
        if isinstance(value, str):
            fields[name] = json_object(name, value) if value.startswith("{") else value
        elif name == MANY_FILES:
            fields[name] = value
        else:
            raise PerfDBError(f"{shown('--' + name.replace('_', '-'))} is given twice")
    return fields


def filters_of(context: typer.Context) -> dict[str, Any]:
    """Returns the fields that a command was given, as text. A flag that is repeated gives a list."""
    assert isinstance(context.command, FieldsCommand)
    declared = context.command.model_fields()
    switches = [name for name, field in declared.items() if _is_switch(field.annotation)]
    operand = next((name for name in OPERANDS if name in declared), "")
    values = defaultdict(list)
    for name, value in _pairs(context.args, switches if declared else OP_SWITCHES):
        if not (name or operand):
            raise PerfDBError(f"unexpected argument {shown(value)}; fields are given as --name VALUE")
        values[name or operand].append(value)
    return {name: each if len(each) > 1 else each[0] for name, each in values.items()}


def take_operands(context: typer.Context) -> list[str]:
    """Removes and returns the arguments that are neither a flag nor a flag's value."""
    pairs = list(_pairs(context.args, OP_SWITCHES))
    context.args = [f"--{name}={value}" for name, value in pairs if name]
    return [value for name, value in pairs if not name]


def _pairs(arguments: Sequence[str], switches: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yields each flag's field and value. A word that follows no flag has "" for its field."""
    words = list(reversed(arguments))
    while words:
        word = words.pop()
        flag, equals, value = word.removeprefix("--").partition("=")
        name = flag.replace("-", "_")
        if not (word.startswith("--") and name):
            yield "", word
        elif equals:
            yield name, value
        elif name.startswith("no_") and name.removeprefix("no_") in switches:
            yield name.removeprefix("no_"), "false"
        elif words and not words[-1].startswith("--"):
            yield name, words.pop()
        elif name in switches:
            yield name, "true"
        else:
            raise PerfDBError(f"{shown(word)} needs a value")


def _is_switch(annotation: Any) -> bool:
    return annotation is bool or any(map(_is_switch, get_args(annotation)))


def _help(field: Any) -> str:
    if field.is_required():
        return f"{field.description}  [required]"
    return f"{field.description}  [default: {field.default}]" if field.default else str(field.description)


def json_object(name: str, text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise PerfDBError(f"{name} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise PerfDBError(f"{name} must be a JSON object")
    return value
