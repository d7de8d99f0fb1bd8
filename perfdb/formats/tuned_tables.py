"""Other projects' tuned tables come in the layouts that ops declare, or inside tpu-inference's source."""

import ast
import re
from collections.abc import Collection, Iterator
from pathlib import PurePath
from typing import Any

import pandas as pd

from perfdb.core.errors import PerfDBError, shown
from perfdb.core.fields import Size, parse_text
from perfdb.core.names import standard
from perfdb.core.rules import TableFormat
from perfdb.core.tables import Contents, TunedTable
from perfdb.formats import cells
from perfdb.formats.cells import Source
from perfdb.formats.delimited import decode
from perfdb.kernels.rpa.blocks import LANES, Blocks
from perfdb.ops import declared_ops

VARIABLE = "TUNED_BLOCK_SIZES"
MAX_BYTES = 4 * 2**20  # over ten times the largest release's; a syntax tree takes a hundred times its source

# The keys of each level below the device. Newer releases put the window beside the length.
_LEVELS = (
    re.compile(r"(?P<page_size>\d+)"),
    re.compile(r"q_(?P<q_dtype>\w{1,40}?)_kv_(?P<kv_dtype>\w{1,40})"),
    re.compile(r"q_head-(?P<num_q_heads>\d+)_kv_head-(?P<num_kv_heads>\d+)_head-(?P<head_dim>\d+)"),
    re.compile(r"(?:max_model_len-)?(?P<max_model_len>\d+)(?:-sw-(?P<sliding_window>\d+|None))?"),
)


def table_formats() -> dict[str, TableFormat]:
    return {op.name: op.rule.table for op in declared_ops().values() if op.rule and op.rule.table}


def column_formats() -> dict[str, TableFormat]:
    """Those that a file's columns identify."""
    return {op_name: layout for op_name, layout in table_formats().items() if not layout.files}


def is_named_table(name: str) -> bool:
    return any(t.files and t.files.is_named(PurePath(name).name) for t in table_formats().values())


def read_named_table(name: str, content: Any, device: str | None) -> TunedTable | None:
    """None if the JSON is no table of the kind that an engine finds by its name."""
    for op_name, layout in table_formats().items():
        try:
            found = layout.files and layout.files.read(name, content, device)
        except PerfDBError as error:
            raise PerfDBError(f"{name}: {error}", error.code) from None
        if found:
            owner, key, entries = found
            return TunedTable(op_name, owner, entries, key)
    return None


def op_with_table(columns: Collection[str]) -> str | None:
    """The op whose tuned table has these (lower-case) columns."""
    for op_name, layout in column_formats().items():
        if all(column.casefold() in columns for column in layout.columns):
            return op_name
    return None


def read_tuned_tables(
    op_name: str, frame: pd.DataFrame, source: Source, device: str | None
) -> Iterator[TunedTable]:
    """One table a device. Entries keep their order and their repeats, since lookups depend on both."""
    layout = table_formats()[op_name]
    columns: dict[str, Any] = {}
    for name in layout.columns:
        column = frame[name.casefold()]
        is_text = name in layout.text_columns
        columns[name] = cells.texts(column, source) if is_text else cells.sizes(column, Size(name), source)
    if "device" in frame:
        owners = list(cells.texts(frame["device"], source))
    elif owner := device or layout.device:
        owners = [owner] * len(frame)
    else:
        raise PerfDBError(f"{source.name} does not say which device it was tuned on; give one")
    devices = pd.Series([standard("device", name) for name in owners])
    for name, entries in pd.DataFrame(columns).groupby(devices, sort=False):
        yield TunedTable(
            op_name, str(name), [{str(k): v for k, v in e.items()} for e in entries.to_dict("records")]
        )


def read_tuned_source(data: bytes, name: str, device: str | None) -> Contents:
    """Parse the table out of tpu-inference's tuned_block_sizes.py. Nothing in the file is run."""
    if device:
        raise PerfDBError(f"{name} names its own devices")
    if len(data) > MAX_BYTES:
        raise PerfDBError(f"{name} is over {MAX_BYTES // 2**20} MiB, so it is no tuned table", "too_large")
    source, contents = decode(data, name), Contents(name)
    try:
        for owner, nested in _items(_table(source)):
            entries = list(_entries(nested, {}))
            if entries and (op_name := op_with_table(entries[0])):
                device = standard("device", parse_text("device", owner))
                contents.tuned_tables.append(TunedTable(op_name, device, entries))
    except (PerfDBError, ValueError) as error:  # the second, of a number too long to print
        raise PerfDBError(f"{name} is not a tuned table of tpu-inference's v3 kernel: {error}") from None
    if not contents.tuned_tables:
        raise PerfDBError(f"{name}: {VARIABLE} has no entries")
    return contents


def _table(source: str) -> Any:
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise PerfDBError(f"it is not valid Python ({error})") from None
    for statement in reversed(statements):  # the last assignment stands
        match statement:
            case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(
                ast.Name(target), _, ast.expr() as value
            ):
                if target == VARIABLE:
                    return _literal(value)
    raise PerfDBError(f"it does not set {VARIABLE}")


def _literal(value: ast.expr) -> Any:
    try:
        return ast.literal_eval(value)
    except (ValueError, TypeError, RecursionError):
        raise PerfDBError(f"{VARIABLE} holds code, and only plain values are read") from None


def _items(level: Any) -> Any:
    if not isinstance(level, dict):
        raise PerfDBError(f"{shown(level)} stands where a dictionary should")
    return level.items()


def _entries(nested: Any, above: dict[str, Any], depth: int = 0) -> Iterator[dict[str, Any]]:
    if depth == len(_LEVELS):
        if not (isinstance(nested, tuple | list) and len(nested) == len(Blocks._fields)):
            raise PerfDBError(f"{shown(nested)} is not a pair of block sizes")
        if above["head_dim"] % LANES:  # it would replace the table in use, and no lookup would ever hit it
            raise PerfDBError(f"it has head size {above['head_dim']}, which another kernel serves")
        yield above | {
            name: Size(name).parse(size) for name, size in zip(Blocks._fields, nested, strict=True)
        }
        return
    for key, inner in _items(nested):
        if not (found := _LEVELS[depth].fullmatch(str(key))):
            raise PerfDBError(f"the key {shown(key)} is of another layout")
        fields = {name: _field(name, text) for name, text in found.groupdict().items() if text}
        yield from _entries(inner, above | fields, depth + 1)


def _field(name: str, text: str) -> str | int:
    if name.endswith("dtype"):
        return text
    return 0 if text == "None" else Size(name).parse(text)
