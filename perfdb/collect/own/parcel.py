"""A user's implementation, packed so that a worker on any host runs exactly the code that was hashed."""

import hashlib
import io
import linecache
import marshal
import pickle
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from perfdb.collect.own.declaring import OwnImplementation
from perfdb.collect.own.functions import Description, is_importable, is_triton_kernel, kernel_options
from perfdb.collect.own.modules import Imports, Module
from perfdb.collect.worker.user_code import explained
from perfdb.core.bench import Lazy
from perfdb.core.errors import PerfDBError

HASH_DIGITS = 12
_is_running_source = ContextVar("is_running_source", default=False)


@dataclass
class Parcel:
    """Modules travel as source, and are run again. What is in no module travels as a pickle."""

    code: str  # the hash of it all
    may_use_gpu: bool
    modules: dict[str, Module]
    lines: dict[str, list[str]]  # by file name, the source of what is pickled: Triton compiles from it
    folder: str | None  # to import from, beside the worker's own path
    target: str | bytes  # "module:name", or the pickle
    loaded: OwnImplementation | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"loaded": None}

    def open(self) -> OwnImplementation:
        if self.loaded is None:
            for filename, lines in self.lines.items():
                _remember_source(filename, lines)
            sys.meta_path.insert(0, _Importer(self.modules))
            sys.path[:0] = [self.folder] if self.folder else []
            try:
                is_named = isinstance(self.target, str)
                self.loaded = pkgutil.resolve_name(self.target) if is_named else pickle.loads(self.target)  # type: ignore[arg-type]
            except Exception as error:
                raise PerfDBError(f"the worker cannot load the code: {explained(error)}") from None
        return self.loaded


def pack_named(declared: OwnImplementation, module: str, name: str, file: Module | None = None) -> Parcel:
    """Of what a module holds under a name. `file` is that module, if it is not on the path."""
    imports = Imports(own_package=module.partition(".")[0])
    if file:
        imports.add_source(module, file)
    else:
        imports.add(module)
    folder = str(Path(file.path).parent) if file and file.path else None
    return replace(_parcel(declared, imports, {}, f"{module}:{name}"), folder=folder)


def pack(declared: OwnImplementation) -> Parcel:
    module = getattr(declared.function, "__module__", None) or "__main__"
    if module != "__main__":
        for name, value in getattr(sys.modules.get(module), "__dict__", {}).items():
            if value is declared:
                return pack_named(declared, module, name)
    imports, pickled = Imports(), io.BytesIO()
    description = Description(imports)
    try:
        _Pickler(pickled).dump(declared)
        imports.contents.append(description.of(replace(declared, sources=())))
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise PerfDBError(
            f"{declared.name} refers to something that cannot be sent to the worker process ({error}); "
            "make that inside the function, or move the function to a file"
        ) from None
    lines = {filename: linecache.getlines(filename) for filename in description.filenames}
    return _parcel(declared, imports, lines, pickled.getvalue())


def _parcel(
    declared: OwnImplementation, imports: Imports, lines: dict[str, list[str]], target: str | bytes
) -> Parcel:
    for path in declared.sources:
        imports.add_file(path)
    code = hashlib.sha256(repr(sorted(imports.contents)).encode()).hexdigest()[:HASH_DIGITS]
    return Parcel(code, imports.may_use_gpu, imports.modules, lines, None, target, declared)


def run_source(module: ModuleType, path: str, text: str) -> None:
    _remember_source(path, text.splitlines(keepends=True))
    module.__file__ = path
    token = _is_running_source.set(True)
    try:
        exec(compile(text, path, "exec"), vars(module))
    finally:
        _is_running_source.reset(token)


def refuse_while_loading() -> None:
    """Each worker would otherwise start another, without end."""
    if _is_running_source.get():
        raise PerfDBError('it measures as it is loaded; put that under `if __name__ == "__main__":`')


def _remember_source(filename: str, lines: list[str]) -> None:
    """With no time of change, linecache never looks at the file, which may be edited or absent."""
    linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)


class _Importer(MetaPathFinder, Loader):
    def __init__(self, modules: Mapping[str, Module]) -> None:
        self._modules = modules

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        spec = ModuleSpec(name, self, origin=self._modules[name].path)
        spec.submodule_search_locations = self._modules[name].folders
        return spec

    def exec_module(self, module: ModuleType) -> None:
        path, text, _ = self._modules[module.__name__]
        if path:
            run_source(module, path, text)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A Triton kernel holds locks and compiled code, so it is made anew from its function."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops its file name, by which Triton finds its source
            return marshal.loads, (marshal.dumps(value),)
        if not is_triton_kernel(value):
            return super().reducer_override(value)
        if is_importable(value):
            return pkgutil.resolve_name, (f"{value.fn.__module__}:{value.fn.__qualname__}",)
        is_gluon = "Gluon" in type(value).__name__
        return _kernel, (value.fn, kernel_options(value), is_gluon)


def _kernel(function: Any, options: Mapping[str, Any], is_gluon: bool) -> Any:
    return Lazy("triton.experimental.gluon:jit" if is_gluon else "triton:jit")(function, **options)
