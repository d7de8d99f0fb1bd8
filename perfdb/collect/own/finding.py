"""The op that a command names: one of perfdb's, or one in a file, an installed package or a variable."""

import importlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import metadata
from pathlib import Path
from types import ModuleType

from perfdb.collect.own.benches import op_measuring
from perfdb.collect.own.declaring import OwnImplementation, OwnOp
from perfdb.collect.own.modules import Module, read_source
from perfdb.collect.own.parcel import Parcel, pack, pack_named, refuse_while_loading, run_source
from perfdb.collect.worker.user_code import explained, is_installed
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.op import Op
from perfdb.ops import declared_ops, find_op, ops_named

ENTRY_POINTS = "perfdb.ops"  # each is named for an op, and points at the module that implements it
_FILE = re.compile(r"(?P<path>.+\.py)(:(?P<op_name>\w+))?", re.DOTALL)

Measurable = str | os.PathLike[str] | OwnImplementation


def op_to_measure(target: Measurable, impl_name: str | None = None) -> Op:
    refuse_while_loading()
    if isinstance(target, OwnImplementation):
        return op_measuring([pack(target)])
    if not isinstance(target, str | os.PathLike):
        given = f"the op {target.name} itself" if isinstance(target, OwnOp) else type(target).__name__
        raise PerfDBError(
            f"give an op's name, a .py file, or a function under @perfdb.implementation, not {given}"
        )
    name = os.fspath(target)
    if file := _FILE.fullmatch(name):
        return op_measuring(_from_file(Path(file["path"]).expanduser(), file["op_name"]))
    built_in = find_op(name) if ops_named(name) else None
    if built_in and not _lacks(built_in, impl_name):
        return built_in
    wanted = built_in.name if built_in else name.strip().casefold()
    parcels = [
        parcel
        for entry in metadata.entry_points(group=ENTRY_POINTS, name=wanted)
        for parcel in _from_entry_point(entry)
    ]
    named = [each for each in parcels if each.open().name == (impl_name or "").casefold()]
    if built_in and parcels and not named:
        names = listing([*_implementation_names(built_in), *(each.open().name for each in parcels)])
        raise PerfDBError(f"{built_in.name} has no --impl {shown(impl_name)}; it has {names}")
    if parcels:
        return op_measuring(named or parcels)
    if built_in:
        return built_in
    names = listing([*offered_ops(), *declared_ops()], 40)
    raise PerfDBError(
        f"no op is named {shown(name)}; give the .py file that declares yours, or one of {names}", "not_found"
    )


def offered_ops() -> list[str]:
    """The names of installed packages' entry points, none of which is loaded."""
    return sorted(metadata.entry_points(group=ENTRY_POINTS).names)


def _lacks(op: Op, impl_name: str | None) -> bool:
    return impl_name is not None and impl_name.casefold() not in _implementation_names(op)


def _implementation_names(op: Op) -> list[str]:
    return [impl.name for impl in op.bench.implementations] if op.bench else []


def _from_file(path: Path, op_name: str | None) -> list[Parcel]:
    file = Module(str(path.resolve()), read_source(path), None)
    module = ModuleType("perfdb_file_" + re.sub(r"\W", "_", path.stem))  # its own could hide another's
    with _importing_from(path.resolve().parent, module):
        with _running(str(path)):
            run_source(module, str(file.path), file.text)
        found = _implementations(module, str(path), op_name)
        return [pack_named(declared, module.__name__, name, file) for declared, name in found.items()]


def _from_entry_point(entry: metadata.EntryPoint) -> list[Parcel]:
    origin = f"the entry point {entry.name} = {entry.value}"
    with _running(origin):
        module = importlib.import_module(entry.module)
    found = _implementations(module, origin, entry.name)
    return [pack_named(declared, entry.module, name) for declared, name in found.items()]


def _implementations(module: ModuleType, origin: str, op_name: str | None) -> dict[OwnImplementation, str]:
    """Those of one op, each with its name in the module."""
    found = {value: name for name, value in vars(module).items() if isinstance(value, OwnImplementation)}
    op_names = list(dict.fromkeys(declared.op_name for declared in found))
    if not found:
        raise PerfDBError(f"{origin} has no function under @perfdb.implementation(op)")
    if op_name is None and len(op_names) > 1:
        raise PerfDBError(
            f"{origin} implements {listing(op_names)}; name one, as in {origin}:{op_names[0]}", "ambiguous"
        )
    if op_name not in (None, *op_names):
        raise PerfDBError(f"{origin} implements {listing(op_names)}, and not {op_name}", "not_found")
    return {declared: name for declared, name in found.items() if op_name in (None, declared.op_name)}


@contextmanager
def _running(origin: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):  # standard output is for results
            yield
    except (Exception, SystemExit) as error:
        raise PerfDBError(f"cannot load {origin}: {explained(error)}") from error


@contextmanager
def _importing_from(folder: Path, module: ModuleType) -> Iterator[None]:
    """Its neighbours are forgotten afterwards, so that the next file, or an edit, gets its own."""
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    sys.modules[module.__name__] = module
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in sys.modules.keys() - before:
            file = str(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
            if file.endswith(".py") and Path(file).is_relative_to(folder) and not is_installed(file):
                del sys.modules[name]
