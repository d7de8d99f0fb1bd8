"""The files that a path stands for: itself, or the tables inside a folder or a wheel."""

import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any, BinaryIO

from perfdb.core import limits
from perfdb.core.errors import PerfDBError, shown
from perfdb.formats.files import READERS, parse_json
from perfdb.formats.tuned_tables import is_named_table
from perfdb.formats.unpacking import check_bytes, ending_of

ARCHIVES = (".whl", ".zip")
MAX_CONFIG_BYTES = 2**24  # a checkpoint's list of every expert's format takes a few megabytes
_DATA_FOLDER = re.compile(r"(?:^|/)systems/data/.*_perf\.[^/]+$")


@dataclass(frozen=True)
class Member:
    name: str
    read: Callable[[], bytes]
    named_by_user: bool  # if not, a fault in it skips this file instead of stopping the import


def read_bytes(path: Path) -> bytes:
    data = read_start(path)
    check_bytes(len(data), str(path), limits.MAX_FILE_BYTES)
    return data


def read_start(path: Path) -> bytes:
    """At most one byte more than a file may hold."""
    with opened(path) as file:
        return file.read(limits.MAX_FILE_BYTES + 1)


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        try:
            file = path.open("rb")
        except ValueError:
            raise PerfDBError(f"{shown(path)} cannot be a file's name") from None
        with file:
            yield file
    except OSError as error:
        raise PerfDBError(f"cannot read {path}: {error.strerror}", "not_found") from None


def read_object(path: Path) -> dict[str, Any]:
    if os.path.isfile(path) and path.stat().st_size > MAX_CONFIG_BYTES:  # noqa: PTH113
        raise PerfDBError(f"{path} is too large to be a config", "too_large")
    content = parse_json(read_bytes(path), str(path))
    if not isinstance(content, dict):
        raise PerfDBError(f"{path} holds no JSON object, so it is not a config")
    return content


@contextmanager
def members(path: Path) -> Iterator[list[Member]]:
    if path.is_dir():
        inside = (str(p) for p in path.rglob("*") if p.is_file() and _is_table(p.relative_to(path)))
        yield _some([Member(p, partial(read_bytes, Path(p)), False) for p in _in_order(inside)], path)
    elif path.suffix.casefold() in ARCHIVES:
        try:
            archive = zipfile.ZipFile(path)
        except (OSError, zipfile.BadZipFile) as error:
            raise PerfDBError(f"cannot open {path}: {error}") from None
        with archive:
            names = _in_order(name for name in archive.namelist() if _is_table(PurePath(name)))
            if path.suffix.casefold() == ".whl":  # an engine's other files are not tables
                names = list(filter(is_named_table, names)) or names
            check_bytes(sum(archive.getinfo(n).file_size for n in names), str(path), limits.MAX_ARCHIVE_BYTES)
            yield _some([Member(name, partial(_unzip, archive, name), False) for name in names], path)
    else:
        yield [Member(str(path), partial(read_bytes, path), True)]


def _in_order(names: Iterable[str]) -> list[str]:
    """Of tuned tables that share a name the last counts: the outermost, and then the newest release's."""

    def place(name: str) -> tuple[int, list[int]]:
        folder = PurePath(name).parent
        return -len(folder.parts), [int(number) for number in re.findall(r"\d{1,9}", folder.name)]

    names = sorted(names)
    # AIConfigurator's other files, such as its models' configs, are not measurements.
    tables = [name for name in names if _DATA_FOLDER.search(PurePath(name).as_posix())] or names
    named = sorted(filter(is_named_table, tables), key=place)
    return [name for name in tables if not is_named_table(name)] + named


def _is_table(path: PurePath) -> bool:
    hidden = any(part.startswith((".", "__MACOSX", "~$")) for part in path.parts)  # ~$: Excel's locks
    return not hidden and ending_of(path.name) in READERS


def _some(found: list[Member], path: Path) -> list[Member]:
    if not found:
        raise PerfDBError(f"{path} holds no file ending in {', '.join(READERS)}", "not_found")
    return found


def _unzip(archive: zipfile.ZipFile, name: str) -> bytes:
    size = archive.getinfo(name).file_size
    check_bytes(size, name, limits.MAX_FILE_BYTES)
    try:
        with archive.open(name) as file:
            return file.read(size + 1)
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError, OSError, EOFError) as error:
        raise PerfDBError(f"cannot unpack {name}: {error}") from None
