"""Unpacking a file, and refusing one that is past the limits before it is parsed."""

import gzip
import io
import zlib
from pathlib import PurePath

from perfdb.core import limits
from perfdb.core.errors import PerfDBError


def ending_of(name: str) -> str:
    """The ending that tells a file's format, which may stand before `.gz`."""
    return PurePath(name.casefold().removesuffix(".gz")).suffix


def unpacked(data: bytes, name: str) -> bytes:
    if name.casefold().endswith(".gz"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.MAX_FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise PerfDBError(f"{name} is not a readable gzip file: {error}") from None
    check_bytes(len(data), name, limits.MAX_FILE_BYTES)
    return data


def check_bytes(count: int, name: str, limit: int) -> None:
    if count > limit:
        raise _too_large(name, f"{limit / 2**20:,g} MiB unpacked")


def check_table(
    name: str, rows: int = 0, columns: int = 0, cells: int = 0, series: int = 0, scale: int = 1
) -> None:
    """`scale` multiplies the limits on rows and cells."""
    for count, limit, unit in (
        (rows, scale * limits.MAX_FILE_ROWS, "rows"),
        (columns, limits.MAX_FILE_COLUMNS, "columns"),
        (cells, scale * limits.MAX_FILE_CELLS, "cells"),
        (series, limits.MAX_FILE_SERIES, "series"),
    ):
        if count > limit:
            raise _too_large(name, f"{limit:,} {unit}")


def check_json(data: bytes, name: str) -> None:
    """Each value inside another follows one of three characters. Those within strings are counted too."""
    if sum(map(data.count, b",[{")) > limits.MAX_JSON_VALUES:
        raise _too_large(name, f"{limits.MAX_JSON_VALUES:,} JSON values")


def count_lines(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")


def _too_large(name: str, limit: str) -> PerfDBError:
    return PerfDBError(f"{name} holds over {limit}, the most in one file; split it", "too_large")
