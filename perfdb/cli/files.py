"""The files that commands write. None may replace a database, an input, or another output.

A command declares each with `output_option`, and writes it with `output_file`.
"""

import os
import secrets
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import typer

from perfdb.cli.output import note
from perfdb.core.errors import PerfDBError, listing

if TYPE_CHECKING:
    import pandas as pd

    from perfdb.core.plans import Plan

FRAME_ENDINGS = (".csv", ".parquet", ".json")
FIGURE_ENDINGS = (".html", ".json")
INPUTS = ("file", "requests", "results", "sweep", "model", "device")  # the flags that may name a file to read
SQLITE_HEADER = b"SQLite format 3\0"
SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")
OUTPUTS = "perfdb.outputs"  # the key of a command's outputs in its context's `meta`


def output_option(help: str, endings: tuple[str, ...] = ()) -> Any:
    """Returns a typer option that names a file to write, with one of these endings if any are given."""

    def declare(context: typer.Context, path: Path | None) -> Path | None:
        if path:
            if endings and path.suffix.casefold() not in endings:
                raise PerfDBError(f"{path} must end in {listing(endings)}")
            context.meta.setdefault(OUTPUTS, []).append(path)
        return path

    return typer.Option(help=help, callback=declare)


def check_outputs(context: typer.Context, fields: Callable[[], Mapping[str, Any]]) -> None:
    """Refuses the command if one of its declared outputs is a file that must stay, or cannot be made."""
    outputs: list[Path] = [path for path in context.meta.get(OUTPUTS, ()) if not _is_stream(path)]
    inputs = list(_inputs({**context.params, **fields()})) if outputs else []
    for place, path in enumerate(outputs):
        _refuse_database(path)
        try:
            tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
        except OSError as error:
            raise PerfDBError(f"cannot write to {path}: {error.strerror}") from None
        for others, role in ((inputs, "an input"), (outputs[:place], "another output")):
            if same := [other for other in others if _is_same_file(path, other)]:
                raise PerfDBError(f"{path} would replace {same[0]}, which is {role}; name another file")


def check_folder(
    context: typer.Context, folder: Path, names: Iterable[str], fields: Mapping[str, Any]
) -> None:
    """Checks these files of a folder as outputs. A folder that is yet to be made must have a place."""
    missing = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    context.meta.setdefault(OUTPUTS, []).extend(missing[-1:] or [folder / name for name in names])
    check_outputs(context, lambda: fields)


def _inputs(given: Mapping[str, Any]) -> Iterator[Path]:
    for name in filter(given.get, INPUTS):
        for value in given[name] if isinstance(given[name], list) else [given[name]]:
            if name in ("model", "device"):
                from perfdb.service.capacity.files import paths_in

                yield from paths_in(name, value)
            else:
                yield Path(os.path.expanduser(value))  # noqa: PTH111, since Path's raises on an unknown user


def _is_same_file(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)  # one of them does not exist yet


def _is_stream(path: Path) -> bool:
    """Whether it is written in place, as /dev/null and a pipe are."""
    return os.path.exists(path) and not os.path.isfile(path)  # noqa: PTH110, PTH113, which never raise


def _refuse_database(path: Path) -> None:
    """A database is known by its contents, so no spelling of its URL hides it, and a server's is safe too."""
    target = os.path.realpath(path)
    for database in {Path(target.removesuffix(suffix)) for suffix in SQLITE_SUFFIXES}:
        with suppress(OSError):
            if database.is_file():
                with database.open("rb") as file:
                    if file.read(len(SQLITE_HEADER)) == SQLITE_HEADER:
                        raise PerfDBError(f"{path} would destroy the database {database}; name another file")


@contextmanager
def output_file(path: Path | None) -> Iterator[BinaryIO]:
    """Yields standard output, or a file that takes the place of `path` only once it is whole."""
    if path is None:
        yield sys.stdout.buffer
        return
    try:
        with path.open("wb") if _is_stream(path) else _replacement(path) as file:
            yield file
    except OSError as error:
        raise PerfDBError(f"cannot write to {path}: {error.strerror}") from None


@contextmanager
def _replacement(path: Path) -> Iterator[BinaryIO]:
    """The file that a link leads to is replaced, and keeps its mode and its owner."""
    _refuse_database(path)  # again, as the command itself may have created it
    target = Path(os.path.realpath(path))
    old = target.stat() if os.path.lexists(target) else None
    draft, mode = target.with_name(f".perfdb-{secrets.token_hex(8)}.tmp"), 0o600 if old else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        if old:
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):  # only root may give a file away
                    os.chown(draft, *owner)
            draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_frame(frame: "pd.DataFrame", path: Path) -> None:
    from perfdb.formats.writing import write_frames

    with output_file(path) as output:
        write_frames([frame], path.suffix.casefold(), output)
    note(f"wrote {path}")


def write_texts(texts: Mapping[str, str], folder: Path) -> None:
    for name, text in texts.items():
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise PerfDBError(f"cannot make {folder}: {error.strerror}") from None
        with output_file(folder / Path(name).name) as output:  # a server chose the name
            output.write(text.encode())
        note(f"wrote {folder / name}")


def write_figure(figure: Mapping[str, Any], path: Path | None, as_json: bool = False) -> None:
    """Writes a page that needs no network, or Plotly's JSON."""
    import plotly.io

    if as_json or (path and path.suffix.casefold() == ".json"):
        text = plotly.io.to_json(figure, validate=False)
    else:
        text = plotly.io.to_html(figure, {"displaylogo": False}, validate=False)
    with output_file(path) as output:
        output.write(text.encode() + b"\n")
    if path:
        note(f"wrote {path}")


def write_report(plan: "Plan", path: Path) -> None:
    from perfdb.plot.reports import report_html

    with output_file(path) as output:
        output.write(report_html(plan).encode())
    note(f"wrote {path}")
