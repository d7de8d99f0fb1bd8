"""The modules that a user's code imports, found by reading it. Its own are sent to workers, and hashed."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import decode_source, resolve_name
from pathlib import Path
from typing import NamedTuple

from perfdb.collect.worker.user_code import is_installed
from perfdb.core.errors import PerfDBError

# What measuring itself runs on. As with perfdb's kernels, their releases do not change a kernel's version.
TOOLS = frozenset(("perfdb", "torch", "triton", "numpy", *sys.stdlib_module_names))


class Module(NamedTuple):
    path: str | None  # None for a namespace package
    text: str
    folders: list[str] | None  # of a package's submodules


@dataclass
class Imports:
    own_package: str = ""  # counts as the user's own even if it is installed
    modules: dict[str, Module] = field(default_factory=dict)  # the user's own, by name
    may_use_gpu: bool = False  # it imports what could reach a GPU: anything compiled or installed but numpy
    contents: list[str] = field(default_factory=list)  # of all but TOOLS, as text to hash
    _specs: dict[str, ModuleSpec | None] = field(default_factory=dict)

    def add(self, name: str) -> None:
        """A name that is no module, or a module that is not there, is passed over."""
        package, parent = name.partition(".")[0], name.rpartition(".")[0]
        self.may_use_gpu |= package in ("torch", "triton") or name.startswith("perfdb.kernels")
        if name in self._specs or package in TOOLS or package == "__main__":
            return
        if parent:
            self.add(parent)
            if name in self._specs or parent not in self.modules or self.modules[parent].folders is None:
                return
        spec = self._specs[name] = _find(name, self.modules[parent].folders if parent else None)
        if spec is None:
            return
        folders = None if spec.submodule_search_locations is None else _folders(spec)
        place = spec.origin if spec.has_location else next(iter(folders or ()), None)
        if place and is_installed(place) and package != self.own_package:
            self.contents += _installed_hashes(package)
            self.may_use_gpu = True
        elif not (spec.has_location and spec.origin):
            self.modules[name] = Module(None, "", folders)
        elif spec.origin.endswith(".py"):
            self.add_source(name, Module(spec.origin, read_source(Path(spec.origin)), folders))
        else:
            self.add_file(Path(spec.origin))

    def add_source(self, name: str, module: Module) -> None:
        self.modules[name] = module
        self._specs.setdefault(name, None)
        try:
            tree = ast.parse(module.text)
        except (SyntaxError, ValueError):  # importing it says so, if it ever is imported
            self.contents.append(module.text)
            return
        self.contents.append(ast.unparse(tree))  # without comments and layout
        for imported in _imported(tree, name if module.folders is not None else name.rpartition(".")[0]):
            self.add(imported)

    def add_file(self, path: Path) -> None:
        self.may_use_gpu = True
        self.contents.append(hashlib.sha256(_read(path)).hexdigest())


def read_source(path: Path) -> str:
    try:
        return decode_source(_read(path))
    except (SyntaxError, UnicodeDecodeError) as error:
        raise PerfDBError(f"{path} is not Python source: {error}") from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise PerfDBError(f"cannot read {path}: {error.strerror}") from None


def _imported(tree: ast.AST, package: str) -> Iterator[str]:
    """Those inside functions too. `from a import b` may mean the module a.b."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _find(name: str, folders: Sequence[str] | None) -> ModuleSpec | None:
    """Unlike importlib's find_spec, it runs no package, and prefers the path to what was imported before."""
    for finder in sys.meta_path:
        with suppress(KeyError):  # a namespace package looks for its parent among the imported
            if spec := finder.find_spec(name, folders):
                return spec
    inner = [
        str(path) for folder in folders or () if (path := Path(folder, name.rpartition(".")[2])).is_dir()
    ]
    if inner:
        spec = ModuleSpec(name, None)
        spec.submodule_search_locations = inner
        return spec
    return getattr(sys.modules.get(name), "__spec__", None)


def _folders(spec: ModuleSpec) -> list[str]:
    return list(spec.submodule_search_locations or ())


def _installed_hashes(package: str) -> Iterable[str]:
    """Those that the installer recorded, since a package may be built again under one version number."""
    files = (file for name in _distributions().get(package, ()) for file in metadata.files(name) or ())
    return {file.hash.value for file in files if file.hash and file.parts[0].partition(".")[0] == package}


_distributions = cache(metadata.packages_distributions)
